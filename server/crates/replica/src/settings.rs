use std::time::Duration;

use zabra_tree::Rules;
use zabra_tree::password::Entropy;

use crate::{Access, Budgets, SessionBounds};

#[derive(Clone, Debug)]
pub struct Settings {
    pub zab: zabra_zab::Settings,
    pub session_bounds: SessionBounds,
    /// The longest request: `jute.maxbuffer`.
    pub max_request: usize,
    /// How much longer a transaction may be: `jute.maxbuffer.extrasize`.
    pub txn_extra: Option<usize>,
    pub access: Access,
    pub entropy: Entropy,
    pub snapshots: SnapshotPolicy,
    pub shards: usize,
    pub budgets: Budgets,
    pub features: Features,
}

/// What zoo.cfg can switch on. The defaults are Apache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub rules: Rules,
    /// How often the leader looks for containers and nodes with a TTL that are due to go.
    pub reap_interval: Duration,
    /// Whether a server that has lost its quorum serves the clients that accept stale reads.
    pub read_only: bool,
    /// Whether Apache servers may write for sessions that the leader has never heard of.
    pub local_sessions: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            reap_interval: Duration::from_secs(60),
            read_only: false,
            local_sessions: false,
        }
    }
}

impl Settings {
    /// How long clients are kept waiting for a new leader before they are sent to look elsewhere.
    pub(crate) const HOLD_TIME: Duration = Duration::from_secs(3);

    /// What Apache accepts from a peer with the same `jute.maxbuffer`.
    pub(crate) fn max_txn(&self) -> usize {
        self.max_request + self.txn_extra.unwrap_or(self.max_request).max(1024)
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
