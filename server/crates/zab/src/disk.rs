//! How far the disk has got with the writes that were asked of it.

use std::collections::VecDeque;
use std::time::Duration;

use zabra_wire::Zxid;

use crate::Ticket;

#[derive(Debug)]
struct Batch {
    ticket: Ticket,
    /// The end of the log once this batch is written.
    last: Zxid,
    bytes: usize,
    issued_at: Duration,
}

#[derive(Debug)]
pub(crate) struct Disk {
    issued: Ticket,
    done: Ticket,
    in_flight: VecDeque<Batch>,
    /// The size of the batch being gathered, if it has begun.
    open_bytes: Option<usize>,
    backlog_bytes: usize,
    durable: Zxid,
    progressed_at: Duration,
}

impl Disk {
    pub fn holding(durable: Zxid) -> Self {
        Self {
            issued: Ticket::default(),
            done: Ticket::default(),
            in_flight: VecDeque::new(),
            open_bytes: None,
            backlog_bytes: 0,
            durable,
            progressed_at: Duration::ZERO,
        }
    }

    pub fn note_write(&mut self, bytes: usize) {
        *self.open_bytes.get_or_insert(0) += bytes;
        self.backlog_bytes += bytes;
    }

    /// The ticket that covers every write so far.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.issued.0 + u64::from(self.open_bytes.is_some()))
    }

    /// Ends the batch being gathered, if any.
    pub fn close_batch(&mut self, last: Zxid, now: Duration) -> Option<Ticket> {
        self.issued = self.ticket();
        self.in_flight.push_back(Batch { bytes: self.open_bytes.take()?, ticket: self.issued, last, issued_at: now });
        Some(self.issued)
    }

    pub fn finish(&mut self, ticket: Ticket, now: Duration) {
        self.progressed_at = now;
        while let Some(batch) = self.in_flight.pop_front_if(|batch| batch.ticket <= ticket) {
            (self.done, self.durable) = (batch.ticket, batch.last);
            self.backlog_bytes -= batch.bytes;
        }
    }

    pub fn has_done(&self, ticket: Ticket) -> bool {
        self.done >= ticket
    }

    /// The end of the log as it would be found after a crash, given that no truncation is in flight.
    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    /// How long it has had work and finished none. A disk that is only slow keeps this short.
    pub fn stalled_for(&self, now: Duration) -> Duration {
        let since = self.in_flight.front().map(|batch| batch.issued_at.max(self.progressed_at));
        now.saturating_sub(since.unwrap_or(now))
    }
}
