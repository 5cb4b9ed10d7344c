//! What a connection has yet to send: bytes of its own, and long bodies that it may share with others.

use std::collections::VecDeque;
use std::sync::Arc;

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

#[derive(Default)]
pub(super) struct Output {
    /// Empty unless a long body is unsent, which is then the last of these.
    pieces: VecDeque<Piece>,
    /// What follows the pieces. Replies and events are appended here.
    pub tail: Vec<u8>,
    /// Of the first piece, or of the tail if there is none.
    sent: usize,
    in_pieces: usize,
    in_long_bodies: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.in_pieces + self.tail.len() - self.sent
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that it holds beside long bodies.
    pub fn own_bytes(&self) -> usize {
        self.in_pieces - self.in_long_bodies + self.tail.len()
    }

    /// The memory that those take.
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

    /// In order.
    pub fn unsent(&self) -> impl Iterator<Item = &[u8]> {
        let mut sent = self.sent;
        let all = self.pieces.iter().map(Piece::bytes).chain([&self.tail[..]]);
        all.map(move |bytes| &bytes[std::mem::take(&mut sent)..]).filter(|bytes| !bytes.is_empty())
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
        if self.pieces.is_empty() && self.sent >= self.tail.len() / 2 {
            self.tail.drain(..std::mem::take(&mut self.sent));
        }
    }

    /// Gives back memory that it has no use for, beyond `spare` bytes.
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
    use crate::long_replies::{LongReplies, Size};

    #[test]
    fn bytes_leave_in_order_however_the_socket_cuts_them_and_then_count_no_more() {
        for cut in 1..=20 {
            let (pool, mut output, mut received) = (LongReplies::within(20), Output::default(), Vec::new());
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
            assert!(!pool.has_room(Size::Long));
            while !output.is_empty() {
                send(&mut output);
            }
            assert_eq!(received, b"first long longer last");
            assert!(pool.has_room(Size::Long) && output.own_bytes() == 0);
        }
    }
}
