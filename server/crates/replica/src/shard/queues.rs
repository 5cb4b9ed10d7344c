//! The queues in which a shard's connections wait: to run, or for capacity in one of the budgets.
//!
//! A connection can be in several queues, and in each at most once. A queue may still hold the id of a connection that
//! has been removed, which is skipped when it reaches the front.

use std::collections::VecDeque;

use crate::ConnectionId;
use crate::long_replies::SizeClass;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Something has happened to the connection. This queue runs before `Backlogged`, so a client that asks little is
    /// answered at once.
    Ready,
    /// The connection had more to do than fits in one slice.
    Backlogged,
    /// The connection's next reply could show a change whose events have not all been passed on.
    AfterEvents,
    /// The connection waits for capacity in [`crate::Budgets::writes`].
    Writes,
    /// The connection waits for capacity in [`crate::Budgets::long_requests`].
    LongRequests,
    /// The connection waits for capacity in [`SizeClass::Long`].
    LongReplies,
    /// The connection waits for capacity in [`SizeClass::VeryLong`].
    VeryLongReplies,
    /// The connection has been given events. It need not run, but its output must be sent.
    HasEvents,
}

impl Queue {
    const COUNT: usize = 8;
    /// The queues whose connections run, in the order in which a step serves them.
    pub const RUNNABLE: [Self; 7] = [
        Self::AfterEvents,
        Self::Writes,
        Self::LongRequests,
        Self::LongReplies,
        Self::VeryLongReplies,
        Self::Ready,
        Self::Backlogged,
    ];

    pub fn for_reply(length: usize) -> Self {
        match SizeClass::of(length) {
            SizeClass::Long => Self::LongReplies,
            SizeClass::VeryLong => Self::VeryLongReplies,
        }
    }

    /// Whether the connections in this queue wait for capacity in a budget.
    pub fn is_for_capacity(self) -> bool {
        matches!(self, Self::Writes | Self::LongRequests | Self::LongReplies | Self::VeryLongReplies)
    }

    /// How much of a step's work this queue may use. Each has a share to itself, so that none can starve another.
    pub fn share_of(self, step: usize) -> usize {
        if matches!(self, Self::Ready | Self::Backlogged) { step / 2 } else { step / 4 }
    }
}

/// The queues that one connection is in.
#[derive(Default)]
pub(super) struct QueueSet([bool; Queue::COUNT]);

impl QueueSet {
    pub fn contains(&self, queue: Queue) -> bool {
        self.0[queue as usize]
    }

    pub fn remove(&mut self, queue: Queue) {
        self.0[queue as usize] = false;
    }
}

/// All the queues of one shard.
#[derive(Default)]
pub(super) struct Queues([VecDeque<ConnectionId>; Queue::COUNT]);

impl Queues {
    /// Adds a connection to a queue, unless it is already there. `queued_in` is that connection's own set.
    pub fn push(&mut self, queue: Queue, id: ConnectionId, queued_in: &mut QueueSet) {
        // A backlogged connection must not gain a second slice in a step by sending more.
        let will_run_anyway = queue == Queue::Ready && queued_in.contains(Queue::Backlogged);
        if will_run_anyway || queued_in.contains(queue) {
            return;
        }
        queued_in.0[queue as usize] = true;
        self.0[queue as usize].push_back(id);
    }

    /// The caller must [remove](QueueSet::remove) the queue from the connection's own set.
    pub fn pop(&mut self, queue: Queue) -> Option<ConnectionId> {
        self.0[queue as usize].pop_front()
    }

    pub fn len(&self, queue: Queue) -> usize {
        self.0[queue as usize].len()
    }

    pub fn is_empty(&self, queue: Queue) -> bool {
        self.0[queue as usize].is_empty()
    }

    pub fn any_waits_for_long_reply(&self) -> bool {
        !self.is_empty(Queue::LongReplies) || !self.is_empty(Queue::VeryLongReplies)
    }
}
