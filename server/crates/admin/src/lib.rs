//! The server's admin API: all that the operator knows of a server.
//!
//! An operator outlives many server versions, so a new field needs a default.

use serde::{Deserialize, Serialize};

/// `GET`: 200 unless the server is stuck. It holds while loading and without a quorum.
pub const LIVENESS_PATH: &str = "/livez";
/// `GET`: 200 while the server serves clients, and through a short election.
pub const READINESS_PATH: &str = "/readyz";
/// `GET`: Prometheus's text format.
pub const METRICS_PATH: &str = "/metrics";
/// `GET`: a [`Status`].
pub const STATUS_PATH: &str = "/status";
/// `POST` a [`Found`] with the bearer token. 204 once the volume is a member's, 409 for another volume.
pub const FOUND_PATH: &str = "/found";
/// `POST` a [`ChangeMembers`] to the leader with the bearer token. 204 once proposed, 409 with the reason if not.
pub const MEMBERS_PATH: &str = "/members";
/// `POST` a [`HandOver`] to the leader with the bearer token. 204 once begun, 409 with the reason if not.
pub const HANDOVER_PATH: &str = "/handover";
/// `POST` a [`SessionBounds`] with the bearer token. 204 if it or a later one is in force.
pub const SESSION_BOUNDS_PATH: &str = "/session-bounds";
/// `GET` with the bearer token: a snapshot file, exact as of one zxid. 503 unless the server serves.
pub const BACKUP_PATH: &str = "/backup";
/// `POST` a backup with the bearer token. 204 as the server restarts to found on it, 400 if it is damaged, 409 unless
/// the server is a voter without data and without a leader.
pub const RESTORE_PATH: &str = "/restore";
/// `POST` a [`Rebuild`] with the bearer token. 204 as the server restarts to found on its own data, 409 if it has
/// none, or has a leader.
pub const REBUILD_PATH: &str = "/rebuild";

/// One server's report on itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The last transaction in its log. Without a quorum this may be far ahead of `zxid`.
    #[serde(default)]
    pub last_logged: u64,
    /// The myids of the voters in the latest committed membership that this server knows of.
    pub voters: Vec<u64>,
    /// All that this membership lists, observers too.
    #[serde(default)]
    pub members: Vec<Member>,
    /// That membership's version. It only rises. Zero means that only zoo.cfg vouches for it.
    #[serde(default)]
    pub membership_version: u64,
    /// A change of membership is logged and not committed, or committed and not yet on this server's disk.
    #[serde(default)]
    pub reconfiguring: bool,
    /// On the leader: every server that is in step with it, members or not.
    #[serde(default)]
    pub learners: Vec<Learner>,
    /// It has been told to stop, and is letting its clients go.
    #[serde(default)]
    pub draining: bool,
    /// The stamp of the session bounds in force.
    #[serde(default)]
    pub generation: u64,
    /// Of the file system that holds the log.
    #[serde(default)]
    pub disk_total_bytes: u64,
    #[serde(default)]
    pub disk_free_bytes: u64,
    /// The tree against the server's memory limit, and against its volumes. Both are left out while it loads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<Usage>,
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
    /// What new connections between servers use, if they have TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_certificates: Option<Certificates>,
    /// Why this server takes no part in the ensemble, while something other than a lack of peers keeps it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// An estimate of what the tree takes: in memory, or as one snapshot.
    pub tree_bytes: u64,
    /// Where the tree stops growing. The rest of the resource is for snapshots, logs and clients.
    pub limit_bytes: u64,
    pub state: UsageState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UsageState {
    Ample,
    /// The tree is past four fifths of the limit.
    Filling,
    /// If this server is a voter, the ensemble refuses writes that grow the tree.
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub reason: ObstacleReason,
    /// What the server has found, in a sentence for people.
    pub message: String,
    /// What a person with a shell beside the server can do about it.
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObstacleReason {
    /// It has no data, or has lost some, and there is no leader to copy from.
    NoLeaderToCopy,
    /// Its files were not left by this server as they are, and the other voters have not yet confirmed them.
    Unconfirmed,
    /// Its history and the other servers' each hold what the other lacks. A person must choose.
    HistoryConflict,
    /// Another process answers at the address that is listed for its myid.
    Duplicate,
    /// The leader has not let it in, as happens when the leader cannot reach it at its listed address.
    NotAdmitted,
    /// Its tree does not match the digests in its transactions.
    TreeDiffers,
    /// Its member list was edited, and too few of the previous voters are here.
    PreviousVotersMissing,
    /// Too few voters are heard from, or have joined a restored history.
    VotersMissing,
    /// A reason that a later version has added.
    #[serde(other)]
    Other,
}

/// Each is the SHA-256 of a certificate's DER, in hexadecimal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificates {
    pub own: String,
    pub trusted: Vec<String>,
}

/// What a server is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Reading its data directory.
    #[default]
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
    /// In step with the leader and not a member: it can be added as a voter, or has been removed.
    Standby,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: u64,
    /// The value of its `server.N` line.
    pub address: String,
}

/// A server as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learner {
    pub id: u64,
    /// It only hears of commits: an observer, or a voter that is still recovering.
    pub observer: bool,
    /// Committed transactions that are not yet on its disk. For an observer, those not yet sent.
    pub lag: u64,
}

impl Role {
    pub const ALL: [Self; 9] = {
        use Role::*;
        [Loading, Empty, Recovering, Electing, Syncing, Leader, Follower, Observer, Standby]
    };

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

/// Founds the ensemble again on this server's data, giving up whatever only the other voters held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebuild {
    /// The call holds for this [`Status::volume_id`] and [`Status::last_logged`] only.
    pub volume_id: String,
    pub last_logged: u64,
}

/// The query of a restore or a rebuild, which may be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewEpoch {
    /// The latest epoch that the caller knows of, from other members or from clients. The new one is well past it.
    #[serde(default)]
    pub after_epoch: u32,
}

/// Adds or removes one voter. It commits only if a majority of the new voters is in step with the leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeMembers {
    /// The call holds for this [`Status::membership_version`] only.
    pub from_version: u64,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// `address` is the value of a `server.N` line. The server must be on [`Role::Standby`].
    Add { id: u64, address: String },
    /// A leader that removes itself then hands over.
    Remove { id: u64 },
}

/// Passes leadership on. Writes pause for up to a second, and if no successor catches up the leader stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandOver {
    /// The call holds in this [`Status::epoch`] only.
    pub epoch: u32,
    /// Without one, whichever voter first has everything.
    pub successor: Option<u64>,
}

/// Sets the bounds for new handshakes, until a restart reads zoo.cfg again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionBounds {
    /// Ignored unless above [`Status::generation`], which starts at zoo.cfg's `zabra.generation`.
    pub generation: u64,
    pub min_ms: u32,
    pub max_ms: u32,
}
