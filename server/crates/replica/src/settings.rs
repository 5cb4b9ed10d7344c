//! All that configures a server, as plain data. The server's binary fills it in from zoo.cfg.

use std::time::Duration;

use zabra_tree::Rules;

use crate::{Access, Budgets, Entropy};

#[derive(Clone, Debug)]
pub struct Settings {
    pub zab: zabra_zab::Settings,
    /// The bounds at the start. [`crate::SharedState::set_session_bounds`] can change them.
    pub session_bounds: SessionBounds,
    /// The longest request: `jute.maxbuffer`.
    pub max_request: usize,
    /// How much longer than `max_request` a transaction may be: `jute.maxbuffer.extrasize`.
    pub txn_extra: Option<usize>,
    pub access: Access,
    pub entropy: Entropy,
    pub snapshots: SnapshotPolicy,
    pub shards: usize,
    pub budgets: Budgets,
    pub features: Features,
}

/// The range that a session's timeout is clamped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionBounds {
    pub min_ms: i32,
    pub max_ms: i32,
}

/// What zoo.cfg can switch on. The defaults are Apache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub rules: Rules,
    /// How often the leader looks for expired containers and TTL nodes.
    pub reap_interval: Duration,
    /// Whether a server that has lost its quorum serves the clients that accept stale reads.
    pub read_only: bool,
    /// Whether Apache servers may write for sessions that the leader has never heard of.
    pub local_sessions: bool,
    /// `reconfigEnabled`. A standalone server takes no reconfig either way, and this only decides on the error.
    pub reconfig_is_enabled: bool,
    /// How long a new connection may take to send its first request.
    pub greeting_time: Duration,
    /// Whether a reconfig may give a member several addresses.
    pub several_addresses: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            reap_interval: Duration::from_secs(60),
            read_only: false,
            local_sessions: false,
            reconfig_is_enabled: false,
            greeting_time: Duration::from_secs(10),
            several_addresses: false,
        }
    }
}

impl Settings {
    /// How long clients stay connected while they wait for a new leader. After that they are disconnected, and try
    /// another server.
    pub(crate) const HOLD_TIME: Duration = Duration::from_secs(3);

    /// The longest transaction that Apache accepts from a peer with the same `jute.maxbuffer`.
    pub(crate) fn max_txn(&self) -> usize {
        self.max_request + self.txn_extra.unwrap_or(self.max_request).max(1024)
    }
}

/// When to take a snapshot, by what has been logged since the last.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotPolicy {
    /// `snapCount`: after a number of transactions that lies between half of this count and all of it.
    Count(u64),
    /// When the log nears the size of the tree, so that snapshots take a fixed share of the disk's work.
    Proportional,
}
