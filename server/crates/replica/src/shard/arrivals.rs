//! When the bytes in a connection's input were read from the socket, so that a request's wait there counts as latency.

use std::collections::VecDeque;
use std::time::Duration;

/// Past this many, further bytes count as having arrived with the last part. A client that sends a byte at a time
/// therefore costs no more memory than any other.
const MAX_LATER_PARTS: usize = 32;

/// Bytes that were read while earlier bytes still waited.
struct Part {
    /// How many bytes the connection had received before this part.
    start: u64,
    at: Duration,
}

/// The input as a row of parts, each with the time at which it was read.
///
/// Nothing is done here when a request leaves the input. Instead, a caller says how many bytes are left.
#[derive(Default)]
pub(super) struct Arrivals {
    /// How many bytes the connection has ever received.
    received: u64,
    first_at: Duration,
    later: VecDeque<Part>,
}

/// The part of the input that holds its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FirstPart {
    pub at: Duration,
    /// How many bytes of the input come after this part.
    pub bytes_after: usize,
}

impl Arrivals {
    /// `count` bytes have been read, behind `waiting` bytes that are still in the input.
    #[inline]
    pub fn note(&mut self, count: usize, waiting: usize, now: Duration) {
        if waiting == 0 {
            self.first_at = now;
            self.later.clear();
        } else if self.later.len() < MAX_LATER_PARTS {
            self.later.push_back(Part { start: self.received, at: now });
        }
        self.received += count as u64;
    }

    #[inline]
    pub fn first_part(&mut self, waiting: usize) -> FirstPart {
        while let Some(next) = self.later.front() {
            let bytes_after = (self.received - next.start) as usize;
            if waiting > bytes_after {
                return FirstPart { at: self.first_at, bytes_after };
            }
            self.first_at = next.at;
            self.later.pop_front();
        }
        FirstPart { at: self.first_at, bytes_after: 0 }
    }

    pub fn received(&self) -> u64 {
        self.received
    }
}
