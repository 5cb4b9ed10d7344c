//! The history as one learner gets it: in order, and no faster than its link takes it.
//!
//! What is no longer in memory is read back from the log. So a learner that is far behind costs the leader no memory,
//! and needs no snapshot.

use std::collections::VecDeque;

use zabra_wire::Zxid;
use zabra_wire::txn::Record;

use crate::context::Context;
use crate::history::weight;
use crate::{Action, LinkId};

#[derive(Debug)]
pub(super) struct Feed {
    /// The last record that was taken.
    sent: Zxid,
    /// The bytes that the link can take before its owner next reports on it.
    pub room: usize,
    /// What follows `sent`, from the log.
    read_back: VecDeque<Record>,
    is_reading: bool,
}

impl Feed {
    pub fn new(room: usize) -> Self {
        Self { sent: Zxid::ZERO, room, read_back: VecDeque::new(), is_reading: false }
    }

    pub fn start_after(&mut self, zxid: Zxid) {
        self.sent = zxid;
    }

    pub fn sent(&self) -> Zxid {
        self.sent
    }

    pub fn is_behind_memory(&self, context: &Context) -> bool {
        self.sent < context.history.floor()
    }

    /// Whether no [`Action::ReadLog`] awaits its answer.
    pub fn is_idle(&self) -> bool {
        !self.is_reading
    }

    /// Whether [`Self::take`] would yield something, or ask for it.
    pub fn can_move(&self, through: Zxid) -> bool {
        self.room > 0 && self.sent < through && !self.is_reading
    }

    /// Offers the next records up to `through`, as far as they are at hand and the link has room.
    pub fn take(
        &mut self,
        context: &mut Context,
        link: LinkId,
        through: Zxid,
        mut send: impl FnMut(&mut Vec<Action>, &Record),
    ) {
        while self.can_move(through)
            && let Some(record) = self.read_back.pop_front_if(|record| record.zxid <= through)
        {
            self.note_sent(&record);
            send(&mut context.actions, &record);
        }
        if !self.can_move(through) || !self.read_back.is_empty() {
            return;
        }
        if self.is_behind_memory(context) {
            return self.read_back_from(context, link, self.sent);
        }
        for record in context.history.range(self.sent, through) {
            if self.room == 0 {
                break;
            }
            self.note_sent(record);
            send(&mut context.actions, record);
        }
    }

    fn note_sent(&mut self, record: &Record) {
        (self.sent, self.room) = (record.zxid, self.room.saturating_sub(weight(record)));
    }

    /// Asks once, until the answer is given to [`Self::fill`].
    pub fn read_back_from(&mut self, context: &mut Context, link: LinkId, after: Zxid) {
        if !std::mem::replace(&mut self.is_reading, true) {
            context.actions.push(Action::ReadLog { link, after, through: context.history.floor() });
        }
    }

    pub fn fill(&mut self, records: Vec<Record>) {
        (self.read_back, self.is_reading) = (records.into(), false);
    }
}
