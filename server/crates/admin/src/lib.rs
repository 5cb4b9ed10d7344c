//! The server's admin API: all that the operator knows of a server.
//!
//! An operator outlives many server versions, so a new field needs a default.

use serde::{Deserialize, Serialize};

/// `GET`: 200 unless the server is stuck. It holds while loading and without a quorum.
pub const LIVENESS_PATH: &str = "/livez";
/// `GET`: 200 while the server serves clients, and through a short election.
pub const READINESS_PATH: &str = "/readyz";
/// `GET`: a [`Status`].
pub const STATUS_PATH: &str = "/status";
/// `POST` a [`Found`] with the bearer token. 204 once the volume is a member's, 409 for another volume.
pub const FOUND_PATH: &str = "/found";

/// One server's report on itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The server's myid.
    pub id: u64,
    pub version: String,
    /// The ensemble that the volume belongs to, where zoo.cfg names one.
    pub ensemble_id: Option<String>,
    /// Drawn when the server first sees its data directory, so a wiped volume has a new one.
    pub volume_id: String,
    pub role: Role,
    /// The leader's myid, while this server serves.
    pub leader: Option<u64>,
    pub epoch: u32,
    /// The last transaction applied.
    pub zxid: u64,
    /// The myids of the voters, as this server knows them.
    pub voters: Vec<u64>,
    pub tick_time_ms: u64,
    pub min_session_timeout_ms: u64,
    pub max_session_timeout_ms: u64,
    pub nodes: u64,
    pub sessions: u64,
    pub connections: u64,
    /// Apache's digest of the tree at `zxid`.
    pub digest: u64,
    /// Transactions after which the tree's digest differed from the leader's.
    pub digest_mismatches: u64,
}

/// What a server is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Reading its data directory.
    Loading,
    /// A voter without data. It waits to found the ensemble, or for a leader to copy from.
    Empty,
    /// A voter that was empty and is copying from a leader. It does not vote yet.
    Recovering,
    /// Looking for a leader.
    Electing,
    /// A leader is chosen, and histories are being brought level.
    Syncing,
    Leader,
    Follower,
    Observer,
}

impl Role {
    /// Whether a server in this role answers clients.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Leader | Self::Follower | Self::Observer)
    }
}

/// Lets an empty voter vote, to found a new ensemble.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    /// The call holds for this volume only, so a late or repeated one cannot found a wiped voter again.
    pub volume_id: String,
}
