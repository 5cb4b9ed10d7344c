//! What a connection has yet to send: bytes of its own, and long bodies that it may share with other connections.
//!
//! Replies and events go into the same stream, so the client receives them in the order in which they were appended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use zabra_wire::client::Event;
use zabra_wire::{Encode, put_frame};

use super::flow::BufferLimits;
use super::input::LENGTH_PREFIX;
use crate::long_replies::Body;

enum Piece {
    Own(Vec<u8>),
    Long(Arc<Body>),
}

impl Piece {
    fn length(&self) -> usize {
        match self {
            Self::Own(bytes) => bytes.len(),
            Self::Long(body) => body.length(),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Long(body) => body.bytes(),
        }
    }
}

/// The unsent bytes are `pieces` and then `tail`, less the first `sent` bytes.
#[derive(Default)]
pub(super) struct Output {
    /// Empty unless a long body is unsent. The last piece is always a long body.
    pieces: VecDeque<Piece>,
    /// Replies and events are appended here.
    tail: Vec<u8>,
    /// How much has been sent of the first piece, or of the tail if there are no pieces.
    sent: usize,
    /// The length of all pieces.
    in_pieces: usize,
    /// The length of the pieces that are long bodies.
    in_long_bodies: usize,
    /// An upper bound on how many of the unsent bytes are events.
    event_backlog: usize,
    /// Since when the socket has accepted nothing.
    blocked_since: Option<Duration>,
}

impl Output {
    pub fn len(&self) -> usize {
        self.in_pieces + self.tail.len() - self.sent
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the connection's requests must wait until the client has read more.
    #[inline]
    pub fn is_full(&self, limits: BufferLimits) -> bool {
        self.len() >= limits.output
    }

    /// The buffer to append a reply to. The caller must leave the bytes that are already there alone.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// Returns the length of the event, without its length prefix.
    pub fn push_event(&mut self, event: Event<'_>) -> usize {
        let start = self.tail.len();
        put_frame(&mut self.tail, |out| event.encode(out));
        let framed_length = self.tail.len() - start;
        self.event_backlog += framed_length;
        framed_length - LENGTH_PREFIX
    }

    /// A number that grows by the length of each reply that is appended, and not by that of an event.
    #[inline]
    pub fn reply_backlog(&self) -> usize {
        self.len() - self.event_backlog
    }

    pub fn event_backlog(&self) -> usize {
        self.event_backlog
    }

    pub fn blocked_since(&self) -> Option<Duration> {
        self.blocked_since
    }

    pub fn set_blocked_since(&mut self, since: Option<Duration>) {
        self.blocked_since = since;
    }

    /// The bytes held, not counting long bodies.
    pub fn own_bytes(&self) -> usize {
        self.in_pieces - self.in_long_bodies + self.tail.len()
    }

    /// The memory that [`Self::own_bytes`] take.
    pub fn allocated(&self) -> usize {
        self.in_pieces - self.in_long_bodies + self.tail.capacity()
    }

    pub fn has_long_body(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub fn push_long(&mut self, body: Arc<Body>) {
        self.in_pieces += self.tail.len() + body.length();
        self.in_long_bodies += body.length();
        self.pieces.extend([Piece::Own(self.tail.clone()), Piece::Long(body)]);
        self.tail.clear();
    }

    /// The bytes to send, in order.
    pub fn unsent(&self) -> impl Iterator<Item = &[u8]> {
        let all = self.pieces.iter().map(Piece::bytes).chain([&self.tail[..]]);
        let unsent = all.enumerate().map(|(index, bytes)| if index == 0 { &bytes[self.sent..] } else { bytes });
        unsent.filter(|bytes| !bytes.is_empty())
    }

    pub fn note_sent(&mut self, count: usize) {
        self.sent += count;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.length() <= self.sent) {
            self.sent -= piece.length();
            self.in_pieces -= piece.length();
            if let Piece::Long(body) = piece {
                self.in_long_bodies -= body.length();
            }
        }
        // Waiting until half has been sent keeps the cost of moving the rest proportional to the bytes sent.
        if self.pieces.is_empty() && self.sent >= self.tail.len() / 2 {
            self.tail.drain(..self.sent);
            self.sent = 0;
        }
        self.event_backlog = self.event_backlog.min(self.len());
    }

    /// Frees unused capacity beyond `spare` bytes.
    pub fn shrink(&mut self, spare: usize) {
        self.tail.shrink_to(spare.max(self.tail.len() * 2));
        if self.pieces.is_empty() {
            self.pieces = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::long_replies::{LongReplies, SizeClass};

    #[test]
    fn bytes_leave_in_order_however_the_socket_cuts_them_and_then_count_no_more() {
        for cut in 1..=20 {
            let pool = LongReplies::within(20);
            let mut output = Output::default();
            let mut received = Vec::new();
            let mut send = |output: &mut Output| {
                let bytes: Vec<u8> = output.unsent().flatten().copied().take(cut).collect();
                output.note_sent(bytes.len());
                received.extend(bytes);
            };
            output.tail.extend(b"first ");
            send(&mut output);
            output.push_long(pool.adopt(b"long ".into()));
            output.push_long(pool.adopt(b"longer ".into()));
            output.tail.extend(b"last");
            assert!(!pool.has_capacity(SizeClass::Long));
            while !output.is_empty() {
                send(&mut output);
            }
            assert_eq!(received, b"first long longer last");
            assert!(pool.has_capacity(SizeClass::Long) && output.own_bytes() == 0);
        }
    }
}
