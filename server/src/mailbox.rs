//! Threads that sleep in `epoll`, and the ways to give them work.
//!
//! Waking a thread takes longer than a small write's share of work on it. So a thread that has just given a little
//! work to a sleeping one takes that one's turn itself.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::{Events, Poll, Registry, Token, Waker};
use parking_lot::Mutex;

use crate::clock;

/// No socket has this token.
const WAKE: Token = Token(usize::MAX);
/// More items than this are worth a thread of their own, which can run on another core.
pub const FEW: usize = 16;

pub trait Worker<T>: Send {
    /// Does what can be done now, and returns the uptime at which the next turn is due.
    fn take_turn(&mut self, turn: Turn<'_, T>) -> io::Result<Duration>;

    /// Whether at most a [`FEW`] items wait for it.
    fn has_little_to_do(&self) -> bool;
}

pub struct Turn<'a, T> {
    /// `None` on another thread than the worker's own.
    pub events: Option<&'a Events>,
    pub messages: &'a mpsc::Receiver<T>,
    pub registry: &'a Registry,
}

struct Desk<T> {
    worker: Box<dyn Worker<T>>,
    messages: mpsc::Receiver<T>,
    registry: Registry,
    /// When its own thread wakes at the latest.
    due: Duration,
    /// From another thread's turn, for its own to end with.
    failure: Option<io::Error>,
}

impl<T> Desk<T> {
    fn take_turn(&mut self, events: Option<&Events>) -> io::Result<Duration> {
        match self.failure.take() {
            Some(failure) => Err(failure),
            None => self.worker.take_turn(Turn { events, messages: &self.messages, registry: &self.registry }),
        }
    }

    /// Whether its own thread may go on sleeping.
    fn stand_in(&mut self) -> bool {
        // One that is overdue, as after a pause, must read its sockets before it takes anyone for silent.
        if clock::uptime() >= self.due || !self.worker.has_little_to_do() {
            return false;
        }
        match self.take_turn(None) {
            Ok(due) => due >= self.due,
            Err(failure) => self.failure.replace(failure).is_some(),
        }
    }
}

struct Shared<T> {
    waker: Waker,
    /// Empty until the thread runs.
    desk: Mutex<Option<Desk<T>>>,
}

/// Senders bound what they have outstanding, so the channel needs no bound of its own.
pub struct Mailbox<T> {
    sender: mpsc::Sender<T>,
    shared: Arc<Shared<T>>,
}

/// The thread's own end.
pub struct Inbox<T> {
    poll: Poll,
    messages: mpsc::Receiver<T>,
    shared: Arc<Shared<T>>,
}

pub fn mailbox<T>() -> io::Result<(Mailbox<T>, Inbox<T>)> {
    let poll = Poll::new()?;
    let (sender, messages) = mpsc::channel();
    let shared = Arc::new(Shared { waker: Waker::new(poll.registry(), WAKE)?, desk: Mutex::new(None) });
    Ok((Mailbox { sender, shared: shared.clone() }, Inbox { poll, messages, shared }))
}

impl<T> Mailbox<T> {
    pub fn send(&self, message: T) {
        self.post(message);
        self.wake();
    }

    /// Follow this with [`Self::hurry`].
    pub fn post(&self, message: T) {
        // The receiver goes only when the process is ending.
        let _ = self.sender.send(message);
    }

    /// Sees that the worker has a turn, perhaps on this thread, which must therefore hold none of the board's locks.
    pub fn hurry(&self) {
        if !self.shared.desk.try_lock().is_some_and(|mut desk| desk.as_mut().is_some_and(Desk::stand_in)) {
            self.wake();
        }
    }

    pub fn wake(&self) {
        self.shared.waker.wake().expect("an eventfd takes a write");
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), shared: self.shared.clone() }
    }
}

impl<T> Inbox<T> {
    /// Gives the worker its turns, until one fails.
    pub fn run(self, worker: impl Worker<T> + 'static) -> anyhow::Result<()> {
        let Self { mut poll, messages, shared } = self;
        let (registry, mut due, mut events) =
            (poll.registry().try_clone()?, Duration::ZERO, Events::with_capacity(1024));
        *shared.desk.lock() = Some(Desk { worker: Box::new(worker), messages, registry, due, failure: None });
        loop {
            match poll.poll(&mut events, Some(due.saturating_sub(clock::uptime()))) {
                // As after SIGSTOP and SIGCONT.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            let mut desk = shared.desk.lock();
            let desk = desk.as_mut().expect("it was filled above");
            due = desk.take_turn(Some(&events))?;
            desk.due = due;
        }
    }
}
