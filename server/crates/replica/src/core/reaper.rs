//! The leader's round of the containers and the nodes with a TTL, a few at each step so that it stalls nothing.

use std::time::Duration;

use zabra_tree::{Pending, Tree};

use super::Now;

pub(super) struct Reaper {
    interval: Duration,
    due: Duration,
    /// The last path seen in this round.
    cursor: String,
}

impl Reaper {
    /// How many nodes one step looks at.
    pub const STRIDE: usize = 256;

    pub fn new(interval: Duration, now: Now) -> Self {
        Self { interval, due: now.monotonic + interval, cursor: String::new() }
    }

    pub fn is_due(&self, now: Now) -> bool {
        now.monotonic >= self.due
    }

    /// Looks at the round's next node, and returns it if it is to be deleted.
    pub fn advance<'a>(&mut self, pending: &Pending, tree: &'a Tree, now: Now) -> Option<&'a str> {
        let next = tree.perishables_after(&self.cursor).next();
        next.unwrap_or_default().clone_into(&mut self.cursor);
        if next.is_none() {
            self.due = now.monotonic + self.interval;
        }
        next.filter(|path| pending.has_perished(tree, path, now.unix_ms))
    }
}
