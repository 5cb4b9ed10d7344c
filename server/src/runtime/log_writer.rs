//! The log thread, which performs the writer's disk work in order.
//!
//! One fsync covers all that arrived during the previous fsync, so its cost is shared among more writes as the
//! load rises. Any error ends the server, so nothing is ever acknowledged after a failed write.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::oneshot;
use zabra_storage::{DraftPacer, Op, OsDirectory, Snapshot, Store};

use super::mailbox::Mailbox;
use super::messages::{LogMessage, WriterMessage};
use super::timings;
use crate::process::{RateLimitedLog, memory};

/// A renewal of the ledger costs two syncs. The interval is also the limit of what the ledger can detect: a copy of the
/// data directory that is younger than this when the server crashes can be put back unnoticed.
const LEDGER_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// A long backlog is synced in parts of this length, so that a slow disk shows progress and is not taken for stalled.
const MAX_SYNC_BYTES: usize = 4 << 20;
/// While the log waits for a snapshot draft, it checks on the draft at this interval.
const WAITING_ROUND: Duration = Duration::from_millis(5);
/// If the store allows a trickle, the waiting log writes about [`TRICKLE_BYTES`] after this many rounds.
const TRICKLE_ROUNDS: u32 = 20;
const TRICKLE_BYTES: usize = 64 << 10;

/// Has the log thread write the ledger again, and waits until the ledger is durable.
pub async fn renew_ledger(log: &Sender<LogMessage>) {
    let (done, is_done) = oneshot::channel();
    // If the log thread has ended, its error is ending the server.
    let _ = log.send(LogMessage::RenewLedger(done));
    let _ = is_done.await;
}

pub async fn renew_ledger_periodically(log: Sender<LogMessage>) {
    loop {
        tokio::time::sleep(LEDGER_RENEWAL_INTERVAL).await;
        renew_ledger(&log).await;
    }
}

pub struct LogWriter {
    store: Store<OsDirectory>,
    messages: Receiver<LogMessage>,
    /// The messages that have been received and not yet performed.
    queue: VecDeque<LogMessage>,
    /// Leads to the snapshot thread.
    snapshots: Sender<Snapshot>,
    writer: Mailbox<WriterMessage>,
    warnings: RateLimitedLog,
}

impl LogWriter {
    pub fn new(
        store: Store<OsDirectory>,
        messages: Receiver<LogMessage>,
        snapshots: Sender<Snapshot>,
        writer: Mailbox<WriterMessage>,
    ) -> Self {
        Self { store, messages, queue: VecDeque::new(), snapshots, writer, warnings: RateLimitedLog::default() }
    }

    pub fn run(mut self) -> Result<()> {
        loop {
            if self.queue.is_empty() {
                let Ok(message) = self.messages.recv() else { return Ok(()) };
                self.queue.push_back(message);
            }
            self.queue.extend(self.messages.try_iter());
            let allowed_bytes = self.wait_for_room()?;
            self.write_and_sync(allowed_bytes)?;
        }
    }

    /// Waits while the log would take the space that a snapshot draft needs, and returns how much may be written.
    ///
    /// To the writer this looks like a slow disk, so the clients slow down and nothing fails.
    fn wait_for_room(&mut self) -> Result<usize> {
        let mut rounds = 0;
        loop {
            let may_trickle = match self.store.throttle() {
                DraftPacer::Off => return Ok(MAX_SYNC_BYTES),
                DraftPacer::Trickle => true,
                DraftPacer::TrickleIfLight => self.queued_bytes() <= TRICKLE_BYTES,
                DraftPacer::Halt => false,
            };
            if may_trickle && rounds >= TRICKLE_ROUNDS {
                return Ok(TRICKLE_BYTES);
            }
            match self.take_end_of_draft() {
                Some(end) => self.store.perform(end)?,
                None => std::thread::sleep(WAITING_ROUND),
            }
            self.queue.extend(self.messages.try_iter());
            rounds += 1;
        }
    }

    /// The length of the transactions that wait to be appended.
    fn queued_bytes(&self) -> usize {
        let mut bytes = 0;
        for message in &self.queue {
            let LogMessage::Batch { ops, .. } = message else { continue };
            for op in ops {
                if let Op::Append(record) = op {
                    bytes += record.bytes.len();
                }
            }
        }
        bytes
    }

    /// Takes the operation that publishes or discards the draft out of the queue. The log is waiting for that very
    /// operation, so the operation must overtake the appends before it.
    ///
    /// Overtaking is safe, because the snapshot depends on nothing that is still queued. The draft began only once the
    /// log held every transaction that the draft covers. All of those are committed, so no queued truncation removes
    /// them. And if the writer has replaced the history since, it discards the draft and does not publish it.
    fn take_end_of_draft(&mut self) -> Option<Op> {
        for message in &mut self.queue {
            if let LogMessage::Batch { ops, .. } = message
                && let Some(position) = ops.iter().position(|op| matches!(op, Op::Publish(_) | Op::Discard(_)))
            {
                return Some(ops.remove(position));
            }
        }
        None
    }

    /// Performs queued batches until about `allowed_bytes` are written, syncs once, and tells the writer.
    fn write_and_sync(&mut self, allowed_bytes: usize) -> Result<()> {
        let mut latest_ticket = None;
        let mut transactions = 0;
        let mut ledger_renewals = Vec::new();
        while self.store.unflushed_bytes() < allowed_bytes
            && let Some(message) = self.queue.pop_front()
        {
            match message {
                LogMessage::Batch { ops, ticket, snapshot } => {
                    for op in ops {
                        match op {
                            Op::Append(_) => transactions += 1,
                            Op::Committed(_) | Op::KeepLogsAfter(_) => {}
                            // The store would sync the log before this operation anyway, and no metric would show it.
                            _ => self.sync(std::mem::take(&mut transactions))?,
                        }
                        self.store.perform(op)?;
                    }
                    // A ticket stands for all earlier tickets too.
                    latest_ticket = ticket.or(latest_ticket);
                    if let Some(snapshot) = snapshot {
                        self.begin_draft(snapshot)?;
                    }
                }
                LogMessage::RenewLedger(done) => ledger_renewals.push(done),
            }
        }
        self.sync(transactions)?;
        if let Some(ticket) = latest_ticket {
            self.writer.send(WriterMessage::Stored(ticket));
        }

        // The rest comes after the ticket, so that no client waits for it.
        self.store.watch_volume()?;
        for done in ledger_renewals {
            self.store.renew_ledger()?;
            memory::return_own_pages();
            let _ = done.send(());
        }
        Ok(())
    }

    /// Makes all performed operations durable. Only a sync that has transactions to write counts in the metrics.
    fn sync(&mut self, transactions: u64) -> Result<()> {
        let has_transactions = self.store.unflushed_bytes() > 0;
        let began = Instant::now();
        self.store.flush()?;
        if has_transactions {
            timings::note_log_sync(began.elapsed(), transactions);
        }
        Ok(())
    }

    /// Passes a snapshot to the snapshot thread, if the volume has room for it.
    fn begin_draft(&mut self, snapshot: Snapshot) -> Result<()> {
        if self.store.make_room_for_draft(snapshot.zxid, snapshot.length)? {
            // If the snapshot thread has ended, its error is ending the server.
            let _ = self.snapshots.send(snapshot);
        } else {
            let mib = snapshot.length >> 20;
            self.warnings.warn(format_args!("the volume has no room for a snapshot of {mib} MiB, so the log grows"));
            self.writer.send(WriterMessage::SnapshotEnded { is_written: false });
        }
        Ok(())
    }
}
