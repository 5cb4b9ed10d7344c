//! Messages to a thread that sleeps in `epoll`.

use std::io;
use std::sync::{Arc, mpsc};

use mio::{Poll, Token, Waker};

/// No socket has this token.
const WAKE: Token = Token(usize::MAX);

/// Senders bound what they have outstanding, so the channel needs no bound of its own.
pub struct Mailbox<T> {
    sender: mpsc::Sender<T>,
    waker: Arc<Waker>,
}

/// The thread's own end.
pub struct Inbox<T> {
    pub poll: Poll,
    pub messages: mpsc::Receiver<T>,
}

pub fn mailbox<T>() -> io::Result<(Mailbox<T>, Inbox<T>)> {
    let poll = Poll::new()?;
    let (sender, messages) = mpsc::channel();
    Ok((Mailbox { sender, waker: Arc::new(Waker::new(poll.registry(), WAKE)?) }, Inbox { poll, messages }))
}

impl<T> Mailbox<T> {
    pub fn send(&self, message: T) {
        // The receiver goes only when the process is ending.
        let _ = self.sender.send(message);
        self.wake();
    }

    pub fn wake(&self) {
        self.waker.wake().expect("an eventfd takes a write");
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), waker: self.waker.clone() }
    }
}

impl<T> Inbox<T> {
    pub fn wait(&mut self, events: &mut mio::Events, timeout: std::time::Duration) -> io::Result<()> {
        match self.poll.poll(events, Some(timeout)) {
            // As after SIGSTOP and SIGCONT.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                self.poll.poll(events, Some(Default::default()))
            }
            result => result,
        }
    }
}
