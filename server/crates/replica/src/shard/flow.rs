//! Flow control: what a shard's connections hold of its [`Budgets`], and how much more each may take.
//!
//! Every counter in [`Usage`] is the sum of what the connections hold. The counters are private to this module, and
//! change only together with a connection's own part: a [`BufferCharge`], a [`Reservation`] or its [`InFlightWrites`].

use std::collections::VecDeque;
use std::time::Duration;

use crate::Budgets;
use crate::budgets::ITEM_WORK;

/// The limits on one connection's buffers.
#[derive(Clone, Copy)]
pub(super) struct BufferLimits {
    /// Reading stops at this much input, unless the first request is longer and has a [`Reservation`].
    pub input: usize,
    /// Requests wait while this much output is unsent.
    pub output: usize,
    /// A reply of this length is not copied for each connection, and counts against [`Budgets::long_replies`].
    pub long_reply: usize,
    /// The most capacity that an empty output keeps until the next sweep.
    pub spare: usize,
}

impl BufferLimits {
    /// While the shard is within [`Budgets::buffers`].
    pub const AMPLE: Self = Self { input: 64 << 10, output: 256 << 10, long_reply: 64 << 10, spare: 16 << 10 };
    /// Past that budget. This is enough for any client to go on with short requests, however many other clients do not
    /// read their replies.
    pub const TIGHT: Self = Self { input: 2 << 10, output: 2 << 10, long_reply: 4 << 10, spare: 0 };
}

/// What all the connections of a shard hold, and the shard's share of the budgets.
pub(super) struct Usage {
    budgets: Budgets,
    /// Counts against [`Budgets::buffers`].
    buffered: usize,
    /// Counts against [`Budgets::long_requests`].
    reserved: usize,
    in_flight: Load,
}

impl Usage {
    pub fn new(budgets: Budgets) -> Self {
        Self { budgets, buffered: 0, reserved: 0, in_flight: Load::default() }
    }

    #[inline]
    pub fn buffers_are_full(&self) -> bool {
        self.buffered >= self.budgets.buffers
    }

    #[inline]
    pub fn buffer_limits(&self) -> BufferLimits {
        if self.buffers_are_full() { BufferLimits::TIGHT } else { BufferLimits::AMPLE }
    }

    pub fn has_capacity_for_long_request(&self) -> bool {
        self.reserved < self.budgets.long_requests
    }

    pub fn has_capacity_for_write(&self) -> bool {
        self.in_flight.weight < self.budgets.writes
    }

    /// Whether more reads may travel with writes. Their replies will arrive in the buffers whether or not those are
    /// full.
    pub fn has_capacity_for_carried_reads(&self) -> bool {
        self.in_flight.reply_bytes < self.budgets.buffers
    }

    pub fn requests_in_flight(&self) -> usize {
        self.in_flight.requests
    }
}

/// The bytes that one connection's buffers count for in [`Usage`].
#[derive(Default)]
pub(super) struct BufferCharge(usize);

impl BufferCharge {
    #[inline]
    pub fn set(&mut self, bytes: usize, usage: &mut Usage) {
        usage.buffered = usage.buffered - self.0 + bytes;
        self.0 = bytes;
    }
}

/// The capacity that one connection holds for a long request, or none.
#[derive(Default)]
pub(super) struct Reservation(usize);

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.0
    }

    pub fn is_held(&self) -> bool {
        self.0 > 0
    }

    /// Replaces what is held by `bytes`.
    #[inline]
    pub fn set(&mut self, bytes: usize, usage: &mut Usage) {
        usage.reserved = usage.reserved - self.0 + bytes;
        self.0 = bytes;
    }
}

/// What some writes in flight count for, together with the reads that they carry.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    requests: usize,
    /// Counts against [`Budgets::writes`].
    weight: usize,
    /// The expected length of the replies to the reads.
    reply_bytes: usize,
}

impl Load {
    /// The load of one write and its reads, which are `requests` requests in `length` bytes.
    pub fn new(requests: usize, length: usize, reply_bytes: usize) -> Self {
        Self { requests, weight: length + 2 * ITEM_WORK * requests, reply_bytes }
    }

    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.weight += other.weight;
        self.reply_bytes += other.reply_bytes;
    }

    fn subtract(&mut self, other: Self) {
        self.requests -= other.requests;
        self.weight -= other.weight;
        self.reply_bytes -= other.reply_bytes;
    }
}

/// A write that has been submitted to the writer and is not yet answered.
pub(super) struct InFlightWrite {
    load: Load,
    /// The length of the longest write up to this one, since the connection last had none in flight.
    longest: usize,
    pub timing: WriteTiming,
}

/// What the stats need to know of a write when it is answered.
#[derive(Clone, Copy)]
pub(super) struct WriteTiming {
    /// When the first byte of the write, or of the reads that it carries, was read.
    pub arrived_at: Duration,
    pub submitted_at: Duration,
    /// How many of the carried requests are not pings.
    pub reads: u64,
}

impl InFlightWrite {
    /// The write itself, and the reads that it carries.
    pub fn requests(&self) -> usize {
        self.load.requests
    }
}

/// One connection's writes in flight. They are answered in order.
#[derive(Default)]
pub(super) struct InFlightWrites {
    writes: VecDeque<InFlightWrite>,
    total: Load,
}

impl InFlightWrites {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// The writes, and the reads that they carry.
    pub fn requests(&self) -> usize {
        self.total.requests
    }

    /// The expected length of the replies to the carried reads.
    pub fn reply_bytes(&self) -> usize {
        self.total.reply_bytes
    }

    /// An upper bound on the data that any of these writes stores.
    pub fn longest_write(&self) -> usize {
        self.writes.back().map_or(0, |write| write.longest)
    }

    pub fn push(&mut self, load: Load, write_length: usize, timing: WriteTiming, usage: &mut Usage) {
        let longest = self.longest_write().max(write_length);
        self.writes.push_back(InFlightWrite { load, longest, timing });
        self.total.add(load);
        usage.in_flight.add(load);
    }

    /// Takes the oldest write, which has been answered.
    pub fn pop(&mut self, usage: &mut Usage) -> Option<InFlightWrite> {
        let write = self.writes.pop_front()?;
        self.total.subtract(write.load);
        usage.in_flight.subtract(write.load);
        Some(write)
    }

    /// Stops counting the writes of a connection that closes. They may still commit.
    pub fn abandon(self, usage: &mut Usage) {
        usage.in_flight.subtract(self.total);
    }
}
