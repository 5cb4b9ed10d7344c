use std::time::Duration;

use crate::SessionBounds;

#[derive(Clone, Debug)]
pub struct Settings {
    pub zab: zabra_zab::Settings,
    /// A standalone server shows no membership in `/zookeeper/config`.
    pub standalone: bool,
    pub session_bounds: SessionBounds,
    /// The longest request: `jute.maxbuffer`.
    pub max_request: usize,
    /// The `user:hash` that makes a client the super user.
    pub super_digest: Option<String>,
    pub snapshots: SnapshotPolicy,
    pub shards: usize,
}

impl Settings {
    /// How long clients are kept waiting for a new leader before they are sent to look elsewhere.
    pub(crate) const HOLD_TIME: Duration = Duration::from_secs(3);

    /// What Apache accepts from a peer with the same `jute.maxbuffer`.
    pub(crate) fn max_txn(&self) -> usize {
        self.max_request + self.max_request.max(1024)
    }
}

/// When to take a snapshot, by what has been logged since the last.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotPolicy {
    /// `snapCount`: after between half and all of this many transactions.
    Count(u64),
    /// When the log rivals the tree in size, so that snapshots take a fixed share of the disk's work.
    Proportional,
}
