//! Applying committed transactions to the tree.
//!
//! Applying is cut into steps, so that consensus goes on in between. The tree can therefore be behind what ZAB has
//! committed, and a sync that ZAB has finished must still wait for the tree.

use std::collections::VecDeque;

use zabra_tree::Tree;
use zabra_wire::client::EventKind;
use zabra_wire::txn::{Record, Txn};
use zabra_wire::{Mismatch, OpCode, Reader, SessionId, Zxid};

use super::Writer;
use super::forwarder::Forwarder;
use super::snapshots::DiskLoad;
use crate::audit;
use crate::budgets::ITEM_WORK;
use crate::messages::CommitBatch;
use crate::shared_state::View;

/// The transactions that are committed and not yet applied, and the syncs that wait for them.
#[derive(Default)]
pub(super) struct Unapplied {
    records: VecDeque<Record>,
    /// The work of applying all of `records`.
    work: usize,
    /// Oldest first.
    syncs: VecDeque<WaitingSync>,
    /// The latest transaction that may end a session. A createSession may, as the first of several steps.
    last_session_change: Zxid,
    /// Whether applying has stopped because a shard has too many events to pass on. That shard wakes the writer when it
    /// has caught up.
    waits_for_shard: bool,
}

/// A sync that the leader has answered. Each field is a zxid that the tree must reach.
struct WaitingSync {
    /// Activity reports wait only for the transactions that may end a session. This is `None` once they are confirmed.
    for_reports: Option<Zxid>,
    /// Clients wait for all that was committed before the answer.
    for_clients: Zxid,
}

fn work_of(record: &Record) -> usize {
    ITEM_WORK + record.bytes.len()
}

impl Unapplied {
    pub fn push(&mut self, record: Record) {
        self.work += work_of(&record);
        if matches!(record.op(), Some(OpCode::CLOSE_SESSION | OpCode::CREATE_SESSION)) {
            self.last_session_change = record.zxid;
        }
        self.records.push_back(record);
    }

    pub fn push_sync(&mut self) {
        let for_clients = self.records.back().map_or(Zxid::ZERO, |record| record.zxid);
        self.syncs.push_back(WaitingSync { for_reports: Some(self.last_session_change.min(for_clients)), for_clients });
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Whether another step could apply something at once.
    pub fn can_go_on(&self) -> bool {
        !self.is_empty() && !self.waits_for_shard
    }

    /// In the unit of [`crate::Budgets::step`].
    pub fn work(&self) -> usize {
        self.work
    }

    fn pop(&mut self) -> Option<Record> {
        let record = self.records.pop_front()?;
        self.work -= work_of(&record);
        Some(record)
    }

    /// Releases the waiters of the syncs that the tree has caught up with.
    fn release_syncs(&mut self, forwarder: &mut Forwarder, batch: &mut CommitBatch) {
        let is_applied = |zxid: Zxid| self.records.front().is_none_or(|next| next.zxid > zxid);
        while self.syncs.front().is_some_and(|sync| is_applied(sync.for_clients)) {
            self.syncs.pop_front();
            forwarder.finish_sync(batch);
        }
        for (position, sync) in self.syncs.iter_mut().enumerate() {
            if sync.for_reports.is_some_and(is_applied) {
                sync.for_reports = None;
                forwarder.confirm_reports(position, batch);
            }
        }
    }
}

/// How much to apply under one hold of the tree's lock.
#[derive(Clone, Copy)]
struct ApplyLimit {
    /// In the unit of [`crate::Budgets::step`].
    work: usize,
    /// About how many events any shard may be left to pass on.
    events: usize,
}

impl Writer {
    /// Applies as much as this step and the shards have capacity for.
    pub(super) fn apply_some(&mut self) {
        let step = self.settings.budgets.step;
        self.apply_up_to(ApplyLimit { work: step.saturating_sub(self.work_applied), events: step / 4 });
    }

    /// Applies everything, for an action that needs the tree to be as far on as ZAB says that it is.
    pub(super) fn apply_all(&mut self) {
        self.apply_up_to(ApplyLimit { work: usize::MAX, events: usize::MAX / 2 });
    }

    fn apply_up_to(&mut self, limit: ApplyLimit) {
        if !self.unapplied.is_empty() && limit.work > 0 {
            self.change_view(|writer, view| writer.apply_batch(view, limit));
        }
        self.unapplied.release_syncs(&mut self.forwarder, &mut self.batch);
    }

    fn apply_batch(&mut self, view: &mut View, limit: ApplyLimit) {
        let is_watched = self.shared.is_watched() && !self.integrity.is_rejected();
        let end_of_work = self.work_applied.saturating_add(limit.work);
        let max_changes = self.shared.capacity_for_changes(limit.events);
        let mut first_mismatch = None;
        let mut applied = 0;
        while self.work_applied < end_of_work && self.batch.change_count() < max_changes {
            if applied % Tree::PREFETCH_BATCH == 0 {
                view.tree.prefetch(self.unapplied.records.iter().take(Tree::PREFETCH_BATCH).filter_map(Record::target));
            }
            let Some(record) = self.unapplied.pop() else { break };
            let replies_before = self.batch.reply_bytes();
            let mismatch = self.apply(&record, &mut view.tree, is_watched);
            first_mismatch = first_mismatch.or(mismatch);
            self.work_applied += work_of(&record) + (self.batch.reply_bytes() - replies_before) / 4;
            applied += 1;
        }
        self.unapplied.waits_for_shard = !self.unapplied.is_empty() && self.batch.change_count() >= max_changes;
        if self.unapplied.waits_for_shard {
            self.shared.wake_writer_on_catching_up();
        }
        if self.leadership.is_some()
            && let Some(mismatch) = first_mismatch
        {
            self.reject_tree(view, mismatch);
        }
        if let Some(leader) = &mut self.leader {
            leader.retire(view.tree.zxid());
        }
        self.snapshot_if_due(&view.tree);
    }

    /// Applies one transaction, and adds its changes and replies to the batch. Returns a mismatch if the tree then
    /// differs from the leader's.
    fn apply(&mut self, record: &Record, tree: &mut Tree, is_watched: bool) -> Option<Mismatch> {
        let txn = transaction_of(record);
        let batch = &mut self.batch;
        let request = self.forwarder.before_apply(&txn, tree, batch);
        // Changes are left out of the batch if nobody watches. A carried read may have set the first watch just now.
        let needs_changes = is_watched || batch.sets_watches();
        let ending_session = self.forwarder.audit.as_ref().and_then(|_| audit::ending_session(&txn, tree));
        tree.apply(&txn, &mut self.stats, |change| {
            if let Some(session) = ending_session
                && change.kind == EventKind::Deleted
                && let Some(audit) = &mut self.forwarder.audit
            {
                audit.note_ephemeral_deleted(session, change.path);
            }
            if needs_changes {
                batch.push_change(record.zxid, change);
            }
        });
        self.forwarder.after_apply(request, &txn, &self.stats, tree, batch);
        if let Some(audit) = &mut self.forwarder.audit
            && txn.op == OpCode::RECONFIG
            && txn.header.session == SessionId::NONE
            && self.leader.is_some()
        {
            audit.note_own_reconfig();
        }
        self.snapshots.note_applied(record);
        self.totals.commits += 1;
        self.tally.note_applied(txn.header.time, self.now);
        self.integrity.compare(&txn, tree)
    }

    fn snapshot_if_due(&mut self, tree: &Tree) {
        // A snapshot of a wrong tree would replace the log from which the right tree can be rebuilt.
        if self.integrity.is_rejected() || self.integrity.mismatch().is_some() {
            return;
        }
        let disk_is_behind = self.zab.disk_backlog() > self.settings.zab.backlog_bytes / 8;
        let load = if self.leadership.is_none() || disk_is_behind { DiskLoad::CatchingUp } else { DiskLoad::Normal };
        if let Some(roll) =
            self.snapshots.roll_if_due(tree, self.zab.last_logged(), &self.resources, load, self.now.monotonic)
        {
            self.output.disk.push(roll);
        }
        if let Some(snapshot) = self.snapshots.begin_if_ready(tree, &self.resources) {
            self.output.snapshot = Some(snapshot);
        }
    }
}

/// Decodes a committed transaction.
///
/// # Panics
///
/// If the record cannot be decoded. Going on without the transaction would serve a tree that no other server has.
pub(crate) fn transaction_of(record: &Record) -> Txn<'_> {
    Reader::new(&record.bytes).get().unwrap_or_else(|cause| panic!("transaction {}: {cause}", record.zxid))
}
