//! What the writer and the shards report about themselves, for probes, metrics and admin commands.

use std::time::Duration;

use zabra_tree::Footprint;
use zabra_wire::quorum::Capacity;
use zabra_wire::{Epoch, Membership, ServerId, Zxid};
use zabra_zab::{Activity, DataState, Lag, Obstacle};

use crate::Summary;

/// The writer's latest report on the server's place in the ensemble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consensus {
    pub activity: Activity,
    pub data_state: DataState,
    /// What keeps this server out of the ensemble, if anything does.
    pub obstacle: Option<Obstacle>,
    pub leader: Option<ServerId>,
    /// When this server last began or ceased to serve under a leader.
    pub leader_changed_at: Duration,
    pub epoch: Epoch,
    pub last_logged: Zxid,
    /// The committed membership.
    pub membership: Membership,
    pub membership_is_settled: bool,
    /// On the leader, how far behind each learner is.
    pub lags: Vec<Lag>,
    /// Whether clients are served, or are kept connected for a leader that is expected soon.
    pub takes_clients: bool,
    pub digest_mismatches: u64,
    pub totals: Totals,
    pub footprint: Footprint,
    /// How large a tree this server can hold.
    pub capacity: Capacity,
    /// When the report was made, which shows whether the writer still runs.
    pub at: Duration,
}

/// Counts since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub commits: u64,
    /// How often the server has begun to serve under a leader.
    pub leaderships: u64,
    /// How long the server had been without a leader before each of those times.
    pub times_between_leaderships: Summary,
}

/// Counts of client traffic, for one connection, one shard or the whole server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub connections: usize,
    pub watches: usize,
    /// Requests that have gone to the writer and are not yet answered.
    pub outstanding: usize,
    pub received: u64,
    pub sent: u64,
    pub answered: u64,
    /// Latency runs from a request's dispatch to its reply. So a read that waits for no write counts as taking no time.
    pub total_latency: Duration,
    pub min_latency: Option<Duration>,
    pub max_latency: Duration,
}

impl Traffic {
    pub(crate) fn note_answers(&mut self, count: usize, latency: Duration) {
        self.answered += count as u64;
        self.sent += count as u64;
        self.total_latency += latency * count as u32;
        self.min_latency = Some(self.min_latency.map_or(latency, |min| min.min(latency)));
        self.max_latency = self.max_latency.max(latency);
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            connections: self.connections + other.connections,
            watches: self.watches + other.watches,
            outstanding: self.outstanding + other.outstanding,
            received: self.received + other.received,
            sent: self.sent + other.sent,
            answered: self.answered + other.answered,
            total_latency: self.total_latency + other.total_latency,
            min_latency: self.min_latency.into_iter().chain(other.min_latency).min(),
            max_latency: self.max_latency.max(other.max_latency),
        }
    }
}
