//! Reading the writer's commit batches: replies go to their connections, and changes become events for their watchers.
//!
//! Entries are read in order, which keeps [events before replies](crate::shared_state). One transaction can cause more
//! events than fit in a step, so reading may stop at a change and go on in the next step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracing::warn;
use zabra_tree::Acl;
use zabra_wire::Zxid;
use zabra_wire::client::Event;

use super::Shard;
use super::queues::Queue;
use super::state::{ACL_CHECK_WORK, ShardState};
use super::sweep::FREE_EVENT_BACKLOG;
use crate::Refusal;
use crate::budgets::ITEM_WORK;
use crate::messages::{BatchEntry, CommitBatch, Delivery, ReportId};
use crate::shared_state::Unthrottled;

/// What it costs to look at a watcher, whether or not it gets the event, in the unit of [`crate::Budgets::step`].
const LOOK_WORK: usize = 4;
/// Events cannot wait, so a client that falls this many bytes behind with them is disconnected.
const EVENT_BACKLOG_LIMIT: usize = 32 << 20;

/// The batches that a shard has taken from its queue, and not yet read to the end.
#[derive(Default)]
pub(super) struct UnreadBatches {
    batches: VecDeque<Arc<CommitBatch>>,
    /// How many entries of the first batch have been read.
    entries_read: usize,
    /// The events appended since the watchers' output was last offered for sending. An event with a long path counts as
    /// several.
    unflushed_events: usize,
}

impl UnreadBatches {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }
}

impl Shard {
    /// Goes on where the last step stopped, until every batch is read or this step has done its share of work.
    pub(super) fn read_batches(&mut self, new: Vec<Arc<CommitBatch>>) {
        self.unread.batches.extend(new.iter().cloned());
        self.state.events_passed_through = self.read_in_order();
        let still_unread = self.unread.batches.len().min(new.len());
        for batch in &new[new.len() - still_unread..] {
            self.read_ahead_for_leases(batch);
        }
        for batch in new {
            self.release(batch);
        }
        self.flush_events();
    }

    /// The last shard to let go of a batch counts the watches that it has fired, because only then is each change's
    /// number of watchers complete.
    fn release(&mut self, batch: Arc<CommitBatch>) {
        let Some(batch) = Arc::into_inner(batch) else { return };
        for (kind, watchers) in batch.fired_watches() {
            self.state.fired_watches.record(kind, watchers);
        }
    }

    /// If it stops before the end, returns the zxid up to which every event has been passed on.
    fn read_in_order(&mut self) -> Option<Zxid> {
        while let Some(batch) = self.unread.batches.front().cloned() {
            for entry in &batch.entries()[self.unread.entries_read..] {
                if let BatchEntry::Change { zxid, .. } = entry
                    && self.state.work >= self.state.step_budget()
                {
                    return Some(Zxid(zxid.0 - 1));
                }
                self.unread.entries_read += 1;
                self.read_entry(entry, &batch);
            }
            self.unread.batches.pop_front();
            self.unread.entries_read = 0;
            self.release(batch);
        }
        None
    }

    #[inline]
    fn read_entry(&mut self, entry: &BatchEntry, batch: &CommitBatch) {
        match entry {
            BatchEntry::Change { zxid, kind, path, acl, fired } => {
                let watchers = self.fire_watches(Event { zxid: *zxid, kind: *kind, path: batch.path(path) }, acl);
                if watchers > 0 {
                    fired.fetch_add(watchers, Ordering::Relaxed);
                }
            }
            BatchEntry::ActivityConfirmed(report) => self.confirm_activity(*report),
            BatchEntry::To(id, delivery) => {
                if id.shard() == self.index {
                    self.update(*id, |connection, shard| connection.deliver(delivery, batch, shard));
                }
            }
        }
    }

    /// Renews leases from a batch that must wait behind events, so that a storm of events does not make leases lapse.
    ///
    /// A close that precedes a confirmation must take effect first, or the confirmation would renew the lease of a
    /// session that has ended. Both entries are read again in their turn, which does no harm.
    fn read_ahead_for_leases(&mut self, batch: &CommitBatch) {
        for entry in batch.entries() {
            match entry {
                BatchEntry::ActivityConfirmed(report) => self.confirm_activity(*report),
                BatchEntry::To(id, Delivery::Close) => {
                    if let Some(lease) = self.connections.get_mut(id).and_then(|connection| connection.lease_mut()) {
                        lease.revoke();
                    }
                }
                BatchEntry::Change { .. } | BatchEntry::To(..) => {}
            }
        }
    }

    fn confirm_activity(&mut self, report: ReportId) {
        if report.shard != self.index {
            return;
        }
        for activity in self.state.reports.take_confirmed(report.serial) {
            let Some(connection) = self.connections.get_mut(&activity.connection) else { continue };
            let Some(lease) = connection.lease_mut() else { continue };
            let had_lapsed = lease.lapses_at() <= self.state.now;
            lease.confirm(activity.at);
            // Its requests and replies may have been held back.
            if had_lapsed {
                connection.charge_buffers(&mut self.state);
                connection.enqueue(Queue::Ready, &mut self.state);
            }
        }
    }

    /// Appends the event to the output of each connection that watches the node and may read it. Returns the number
    /// of watchers, whether or not they may.
    fn fire_watches(&mut self, event: Event<'_>, acl: &Acl) -> u32 {
        let ShardState { watches, traffic, totals, queues, work, now, .. } = &mut self.state;
        let mut watchers = 0;
        let looked_at = watches.fire(event.kind, event.path, |id| {
            watchers += 1;
            *work += ITEM_WORK + event.path.len() + acl.checks() * ACL_CHECK_WORK;
            let Some(watcher) = self.connections.get_mut(&id) else { return };
            if !watcher.may_get_event(acl) {
                return;
            }
            let backlog_before = watcher.output().event_backlog();
            totals.note_event(watcher.push_event(event, traffic, queues), *now);
            // From this length on, a backlog counts against the client. So it is sent at once, and not held for the
            // next flush.
            if backlog_before < FREE_EVENT_BACKLOG && watcher.output().event_backlog() >= FREE_EVENT_BACKLOG {
                self.changed.push(id);
            }
            self.unread.unflushed_events += 1 + event.path.len() / 32;
        });
        *work += looked_at * LOOK_WORK;
        watchers
    }

    /// Offers the watchers' output for sending. Each send is a system call, so while more events are to come, this
    /// waits until the average watcher has gathered enough.
    fn flush_events(&mut self) {
        const EVENTS_WORTH_A_SEND: usize = 128;
        let watchers = self.state.queues.len(Queue::HasEvents);
        if !self.unread.is_empty() && self.unread.unflushed_events < watchers * EVENTS_WORTH_A_SEND {
            return;
        }
        self.unread.unflushed_events = 0;
        while let Some(id) = self.state.queues.pop(Queue::HasEvents) {
            let Some(watcher) = self.connections.get_mut(&id) else { continue };
            watcher.note_dequeued(Queue::HasEvents);
            if watcher.output().event_backlog() > EVENT_BACKLOG_LIMIT {
                warn!(client = %watcher.address(), "closing a connection that does not keep up with its watch events");
                self.state.note_refusal(Refusal::Evicted);
                watcher.abort(&mut self.state);
            }
            watcher.charge_buffers(&mut self.state);
            self.changed.push(id);
        }
        if watchers > 0 && self.state.usage.buffers_are_full() {
            self.enforce_budget(Unthrottled::Events);
        }
    }
}
