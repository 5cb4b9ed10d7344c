//! The lines that connections wait in: for a turn, or for room in one of the budgets.

use std::collections::VecDeque;

use crate::ConnectionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// Something has happened to it. These go first, so that a client who asks little is answered at once.
    Fresh,
    /// It had more to do than fits in one turn.
    Busy,
    Writes,
    LongRequests,
    LongReplies,
}

impl Line {
    const COUNT: usize = 5;
    pub const FOR_ROOM: [Self; 3] = [Self::Writes, Self::LongRequests, Self::LongReplies];
}

/// The lines that one connection stands in, each at most once.
#[derive(Default)]
pub(super) struct Places([bool; Line::COUNT]);

impl Places {
    pub fn leave(&mut self, line: Line) {
        self.0[line as usize] = false;
    }
}

#[derive(Default)]
pub(super) struct Lines([VecDeque<ConnectionId>; Line::COUNT]);

impl Lines {
    pub fn join(&mut self, line: Line, id: ConnectionId, places: &mut Places) {
        // A busy connection gets no second turn in a round by sending more.
        let has_a_turn_coming = line == Line::Fresh && places.0[Line::Busy as usize];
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

    pub fn are_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }
}
