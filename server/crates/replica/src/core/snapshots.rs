//! When to write a snapshot. One is written at a time, in the background, from a clone of the tree.

use zabra_storage::{Op, Snapshot};
use zabra_tree::{ImageWriter, Tree};
use zabra_wire::Zxid;
use zabra_wire::txn::Record;

use crate::SnapshotPolicy;

/// A log shorter than this replays too quickly to be worth a snapshot.
const SHORT_LOG: usize = 64 << 20;
/// A restart replays the log since the last snapshot, so `snapCount` cannot put one off for ever.
const LONG_LOG: usize = 256 << 20;

/// The tree as it is now. The snapshot shares its nodes, and is encoded only as it is written.
pub fn snapshot_of(tree: &Tree) -> Snapshot {
    Snapshot { zxid: tree.zxid(), digest: tree.digest(), image: Box::new(ImageWriter::new(tree.clone())) }
}

enum Draft {
    Current(Zxid),
    /// Of a history that a leader's snapshot has since replaced.
    Obsolete(Zxid),
}

/// What has been applied since the last snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    transactions: u64,
    bytes: usize,
}

impl Backlog {
    pub fn note(&mut self, record: &Record) {
        self.transactions += 1;
        self.bytes += record.bytes.len();
    }
}

pub(super) struct Snapshots {
    policy: SnapshotPolicy,
    /// 50 to 99: differs between servers, so that a quorum is not busy with snapshots at once.
    percent: u64,
    pub backlog: Backlog,
    draft: Option<Draft>,
}

impl Snapshots {
    pub fn new(policy: SnapshotPolicy, seed: u64, backlog: Backlog) -> Self {
        Self { policy, percent: 50 + seed % 50, backlog, draft: None }
    }

    pub fn take_if_due(&mut self, tree: &Tree) -> Option<Snapshot> {
        let outweighs =
            |floor: usize| self.backlog.bytes as u64 * 100 >= floor.max(tree.data_size()) as u64 * self.percent;
        let is_due = match self.policy {
            SnapshotPolicy::Count(count) => {
                self.backlog.transactions * 100 >= count.saturating_mul(self.percent) || outweighs(LONG_LOG)
            }
            SnapshotPolicy::Proportional => outweighs(SHORT_LOG),
        };
        (is_due && self.draft.is_none()).then(|| {
            (self.backlog, self.draft) = (Backlog::default(), Some(Draft::Current(tree.zxid())));
            snapshot_of(tree)
        })
    }

    pub fn history_replaced(&mut self) {
        self.backlog = Backlog::default();
        self.draft = self.draft.take().map(|(Draft::Current(zxid) | Draft::Obsolete(zxid))| Draft::Obsolete(zxid));
    }

    pub fn written(&mut self) -> Option<Op> {
        self.draft.take().map(|draft| match draft {
            Draft::Current(zxid) => Op::Publish(zxid),
            Draft::Obsolete(zxid) => Op::Discard(zxid),
        })
    }
}
