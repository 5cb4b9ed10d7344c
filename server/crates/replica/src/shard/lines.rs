//! The lines that connections wait in: for a turn, or for room in one of the budgets.

use std::collections::VecDeque;

use crate::ConnectionId;
use crate::long_replies::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// Something has happened to it. These go first, so that a client who asks little is answered at once.
    Fresh,
    /// It had more to do than fits in one turn.
    Busy,
    Writes,
    LongRequests,
    LongReplies,
    VeryLongReplies,
    /// Its next reply could show a change whose events are not yet out.
    AfterEvents,
    /// It has been given events, and needs only to send them.
    HasEvents,
}

impl Line {
    const COUNT: usize = 8;
    pub const FOR_ROOM: [Self; 5] =
        [Self::AfterEvents, Self::Writes, Self::LongRequests, Self::LongReplies, Self::VeryLongReplies];

    pub fn for_reply(size: Size) -> Self {
        match size {
            Size::Long => Self::LongReplies,
            Size::VeryLong => Self::VeryLongReplies,
        }
    }
}

/// The lines that one connection stands in, each at most once.
#[derive(Default)]
pub(super) struct Places([bool; Line::COUNT]);

impl Places {
    pub fn is_in(&self, line: Line) -> bool {
        self.0[line as usize]
    }

    pub fn leave(&mut self, line: Line) {
        self.0[line as usize] = false;
    }
}

#[derive(Default)]
pub(super) struct Lines([VecDeque<ConnectionId>; Line::COUNT]);

impl Lines {
    pub fn join(&mut self, line: Line, id: ConnectionId, places: &mut Places) {
        // A busy connection gets no second turn in a round by sending more.
        let has_a_turn_coming = line == Line::Fresh && places.is_in(Line::Busy);
        if !has_a_turn_coming && !std::mem::replace(&mut places.0[line as usize], true) {
            self.0[line as usize].push_back(id);
        }
    }

    /// The connection must then [leave](Places::leave) the line.
    pub fn pop(&mut self, line: Line) -> Option<ConnectionId> {
        self.0[line as usize].pop_front()
    }

    pub fn of(&self, line: Line) -> &VecDeque<ConnectionId> {
        &self.0[line as usize]
    }

    pub fn has_one_for_a_reply(&self) -> bool {
        !self.of(Line::LongReplies).is_empty() || !self.of(Line::VeryLongReplies).is_empty()
    }

    pub fn are_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }
}
