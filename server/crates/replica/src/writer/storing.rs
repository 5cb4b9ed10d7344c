//! From ZAB's disk writes to the store's operations, and replacing the tree whenever the history is replaced.

use tracing::info;
use zabra_storage::{Op, SetAsideReason};
use zabra_tree::Tree;
use zabra_wire::{Put, Zxid};
use zabra_zab::{DiskWrite, LinkId};

use super::compactor::Compactor;
use super::{Writer, snapshot_of};
use crate::shared_state::Service;

impl Writer {
    pub(super) fn store(&mut self, write: DiskWrite) {
        let op = match write {
            DiskWrite::Append(record) => {
                // A learner has counted these bytes as it read them.
                if self.leader.is_some() {
                    self.throttle.note_taken(record.bytes.len());
                }
                self.tally.note_appended(&record, self.now);
                Op::Append(record)
            }
            DiskWrite::Truncate(zxid) => Op::Truncate(zxid),
            DiskWrite::AcceptedEpoch(epoch) => Op::AcceptedEpoch(epoch),
            DiskWrite::CurrentEpoch(epoch) => Op::CurrentEpoch(epoch),
            DiskWrite::EnsembleInfo(ensemble_info) => {
                let mut bytes = Vec::new();
                bytes.put(&*ensemble_info);
                Op::EnsembleInfo(bytes)
            }
            DiskWrite::AcceptCopy => Op::AcceptCopy,
            DiskWrite::SetAside { is_damaged } => {
                self.apply_all();
                self.output.disk.push(Op::SetAside(if is_damaged {
                    SetAsideReason::Damaged
                } else {
                    SetAsideReason::Replaced
                }));
                self.install(Tree::default())
            }
            DiskWrite::Mark(ticket) => {
                self.output.ticket = Some(ticket);
                self.tally.note_ticket(ticket);
                self.noted_commit = self.zab.committed();
                Op::Committed(self.noted_commit)
            }
            DiskWrite::Recovering(recovering) if self.has_snapshot => Op::Recovering(recovering),
            // A directory without a snapshot counts as empty, so it gets its first snapshot here.
            DiskWrite::Recovering(recovering) => {
                self.output.disk.push(Op::Recovering(recovering));
                self.install(self.shared.tree())
            }
            DiskWrite::InstallSnapshot => {
                self.apply_all();
                let tree = self.offered_tree.take().expect("ZAB installs only the snapshot that it was just offered");
                self.install(tree)
            }
        };
        self.output.disk.push(op);
    }

    /// Frees a large tree before the leader's snapshot arrives to replace it, so that the server never holds both.
    ///
    /// The files stay as they are, and so does all that ZAB knows. If the snapshot never arrives whole, the next leader
    /// most likely sends another. If the tree is needed before that, the server loads it by starting again.
    pub(super) fn free_tree_for_snapshot(&mut self, link: LinkId, zxid: Zxid) {
        self.poll();
        let is_large = self.shared.read().tree.footprint().memory > self.settings.budgets.spare_tree as u64;
        let replaces_it =
            self.zab.is_link_to_leader(link) && self.leadership.is_none() && zxid > self.zab.last_logged();
        if is_large && replaces_it {
            info!(%zxid, "freeing the tree to make room for the leader's snapshot");
            self.apply_all();
            self.snapshots.abandon(&mut self.output.garbage);
            self.replace_tree(Tree::default());
            self.is_tree_freed = true;
            self.awaiting_leader_since = None;
            self.change_view(|_, view| view.service = Service::Closed);
        }
    }

    /// Makes `tree` the whole history in memory. Returns the operation that does the same on disk.
    fn install(&mut self, tree: Tree) -> Op {
        self.has_snapshot = true;
        self.integrity.note_tree_replaced();
        self.snapshots.note_history_replaced(&mut self.output.garbage);
        let op = Op::Install(snapshot_of(&tree));
        self.replace_tree(tree);
        op
    }

    fn replace_tree(&mut self, tree: Tree) {
        self.is_tree_freed = false;
        self.compactor = Compactor::default();
        // Every connection is closed, because a snapshot says neither which watches would have fired nor which writes
        // it holds.
        let old = self.change_view(|writer, view| {
            view.generation = writer.forwarder.forget_all();
            std::mem::replace(&mut view.tree, tree)
        });
        self.output.garbage.push(Box::new(old));
    }
}
