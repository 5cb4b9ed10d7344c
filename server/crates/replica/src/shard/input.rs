//! What a connection has received and not yet handled.
//!
//! The buffer is also the queue of the connection's requests. A request that must wait simply stays in the buffer, and
//! once the buffer is full the socket is not read. TCP then pushes back on the client.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use zabra_wire::split_frame;

use super::arrivals::{Arrivals, FirstPart};
use super::flow::{BufferLimits, Reservation, Usage};

/// The bytes that precede the contents of a frame.
pub(super) const LENGTH_PREFIX: usize = 4;

pub(super) struct Input {
    bytes: BytesMut,
    /// The most that `bytes` has held since it was allocated.
    high_water: usize,
    /// Covers the first request while that request is a long one. It is released when the request leaves the buffer.
    reservation: Reservation,
    /// When bytes last arrived, or the reservation was made.
    progress_at: Duration,
    /// Whether the client has shut down its side of the socket.
    has_ended: bool,
    arrivals: Arrivals,
}

impl Input {
    pub fn new(now: Duration) -> Self {
        Self {
            bytes: BytesMut::new(),
            high_water: 0,
            reservation: Reservation::default(),
            progress_at: now,
            has_ended: false,
            arrivals: Arrivals::default(),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// When the first byte was read, and how far the bytes that were read with it reach.
    #[inline]
    pub fn first_part(&mut self) -> FirstPart {
        self.arrivals.first_part(self.bytes.len())
    }

    /// How many bytes the client has ever sent.
    pub fn received(&self) -> u64 {
        self.arrivals.received()
    }

    pub fn progress_at(&self) -> Duration {
        self.progress_at
    }

    pub fn has_whole_request(&self) -> bool {
        matches!(split_frame(&self.bytes, usize::MAX), Ok(Some(_)))
    }

    /// How many more bytes may be read from the socket.
    pub fn capacity(&self, limits: BufferLimits) -> usize {
        if self.has_ended {
            return 0;
        }
        limits.input.max(self.reservation.bytes()).saturating_sub(self.bytes.len())
    }

    /// The bytes that no reservation covers.
    pub fn unreserved_bytes(&self) -> usize {
        self.bytes.len().saturating_sub(self.reservation.bytes())
    }

    /// An empty slice marks the end of the input.
    pub fn receive(&mut self, bytes: &[u8], now: Duration) {
        self.arrivals.note(bytes.len(), self.bytes.len(), now);
        self.bytes.extend_from_slice(bytes);
        self.high_water = self.high_water.max(self.bytes.len());
        self.progress_at = now;
        self.has_ended |= bytes.is_empty();
    }

    /// Removes whole requests from the front, and returns them without a copy.
    #[inline]
    pub fn take(&mut self, length: usize, usage: &mut Usage) -> Bytes {
        self.reservation.set(0, usage);
        self.bytes.split_to(length).freeze()
    }

    /// Removes whole requests from the front.
    #[inline]
    pub fn discard(&mut self, length: usize, usage: &mut Usage) {
        self.reservation.set(0, usage);
        self.bytes.advance(length);
    }

    pub fn clear(&mut self, usage: &mut Usage) {
        self.reservation.set(0, usage);
        self.bytes = BytesMut::new();
    }

    /// A buffer keeps its allocation while requests leave it, so a short remainder moves to a new buffer.
    pub fn shrink(&mut self) {
        if !self.reservation.is_held() && self.bytes.len() <= self.high_water / 2 {
            self.bytes = self.bytes[..].into();
            self.high_water = self.bytes.len();
        }
    }

    /// The length of the first request, if that request is long, has not all arrived, and has no reservation yet.
    pub fn needed_reservation(&self, max_request: usize) -> Option<usize> {
        let length = LENGTH_PREFIX + u32::from_be_bytes(*self.bytes.first_chunk()?) as usize;
        let is_long = length > BufferLimits::TIGHT.input.max(self.bytes.len());
        // A request past the limit gets no capacity. It closes the connection when the pipeline reaches it.
        let is_allowed = length <= LENGTH_PREFIX + max_request;
        (is_long && is_allowed && !self.reservation.is_held()).then_some(length)
    }

    pub fn reserve(&mut self, length: usize, now: Duration, usage: &mut Usage) {
        self.reservation.set(length, usage);
        self.progress_at = now;
        self.bytes.reserve(length - self.bytes.len());
    }

    pub fn has_reservation(&self) -> bool {
        self.reservation.is_held()
    }

    /// If the reserved request has not all arrived, the time since which nothing more of it has come.
    pub fn incomplete_since(&self) -> Option<Duration> {
        (self.bytes.len() < self.reservation.bytes()).then_some(self.progress_at)
    }
}
