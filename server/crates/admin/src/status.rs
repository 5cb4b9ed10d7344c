//! A server's report on itself, which is the body of `GET /status`.

use serde::{Deserialize, Serialize};

/// One server's report on itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The server's myid.
    pub id: u64,
    /// The version of the server's program.
    pub version: String,
    /// The ensemble that the volume belongs to, if zoo.cfg names an ensemble.
    pub ensemble_id: Option<String>,
    /// A random id, drawn when the server first sees its data directory. A wiped volume therefore has a new id.
    pub volume_id: String,
    pub role: Role,
    /// The leader's myid, while this server serves clients.
    pub leader: Option<u64>,
    pub epoch: u32,
    /// The last transaction that the server has applied.
    pub zxid: u64,
    /// The last transaction in the server's log. Without a quorum, this may be far ahead of `zxid`.
    #[serde(default)]
    pub last_logged: u64,
    /// The myids of the voters in the latest committed membership that this server knows of.
    pub voters: Vec<u64>,
    /// Whether weighted groups say which voters are a quorum. If not, any majority is.
    #[serde(default)]
    pub has_groups: bool,
    /// Every server in that membership, observers included.
    #[serde(default)]
    pub members: Vec<Member>,
    /// The version of that membership, which only rises. Zero means that the membership comes from zoo.cfg alone.
    #[serde(default)]
    pub membership_version: u64,
    /// A change of membership is logged and not committed, or is committed and not yet on this server's disk.
    #[serde(default)]
    pub reconfiguring: bool,
    /// On the leader: every server that is in step with it, whether a member or not.
    #[serde(default)]
    pub learners: Vec<Learner>,
    /// The server has been told to stop, and is closing its clients' connections.
    #[serde(default)]
    pub draining: bool,
    /// The generation of the session bounds that are in force.
    #[serde(default)]
    pub generation: u64,
    /// The size of the file system that holds the log.
    #[serde(default)]
    pub disk_total_bytes: u64,
    /// The free space of that file system.
    #[serde(default)]
    pub disk_free_bytes: u64,
    /// The tree against the server's memory limit. Absent while the server loads its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Usage>,
    /// The tree against the server's volumes. Absent while the server loads its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<Usage>,
    pub tick_time_ms: u64,
    pub min_session_timeout_ms: u64,
    pub max_session_timeout_ms: u64,
    pub nodes: u64,
    /// The sessions of the whole ensemble.
    pub sessions: u64,
    /// The client connections of this server.
    pub connections: u64,
    /// Apache's digest of the tree at `zxid`.
    pub digest: u64,
    /// The number of transactions after which the tree's digest differed from the leader's.
    pub digest_mismatches: u64,
    /// The certificates that new connections between servers use, if those connections have TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_certificates: Option<Certificates>,
    /// The admin port accepts TLS, with the certificate that the server shows to other servers.
    #[serde(default)]
    pub admin_tls: bool,
    /// The server, when it leads, takes [`Change::SetClientAddresses`](crate::Change::SetClientAddresses).
    #[serde(default)]
    pub sets_client_addresses: bool,
    /// Why this server takes no part in the ensemble, if something other than a lack of peers keeps it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
}

/// What a server is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Reading its data directory.
    #[default]
    Loading,
    /// A voter without data, which waits to bootstrap the ensemble or for a leader to copy from.
    Empty,
    /// A voter that was empty and is copying from a leader. It does not vote yet.
    Recovering,
    /// Looking for a leader.
    Electing,
    /// A leader is chosen, and the learners' histories are being synchronised with the leader's.
    Syncing,
    Leader,
    Follower,
    Observer,
    /// In step with the leader, but not a member: the server can be added as a voter, or has been removed.
    Standby,
    /// A role that a later version has added. No server reports this value, and the rest of the report still holds.
    #[serde(other)]
    Unknown,
}

impl Role {
    /// Every role that a server of this version can have, and so not [`Role::Unknown`].
    pub const ALL: [Self; 9] = [
        Self::Loading,
        Self::Empty,
        Self::Recovering,
        Self::Electing,
        Self::Syncing,
        Self::Leader,
        Self::Follower,
        Self::Observer,
        Self::Standby,
    ];

    /// Whether a server in this role is known to answer clients.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Leader | Self::Follower | Self::Observer)
    }
}

/// One server of a membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: u64,
    /// The value of the member's `server.N` line.
    pub address: String,
}

/// A follower or an observer, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learner {
    pub id: u64,
    /// The learner only hears of commits. It is an observer, or a voter that is still recovering.
    pub observer: bool,
    /// The committed transactions that are not yet on the learner's disk or, for an observer, not yet sent.
    pub lag: u64,
}

/// How much of one resource the tree takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// An estimate of the tree's size: in memory, or as one snapshot.
    pub tree_bytes: u64,
    /// The size at which the tree stops growing. The rest of the resource is for snapshots, logs and clients.
    pub limit_bytes: u64,
    pub state: UsageState,
}

/// How close the tree is to its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UsageState {
    Ample,
    /// The tree is past four fifths of the limit.
    Filling,
    /// If this server is a voter, the ensemble refuses writes that grow the tree.
    Full,
    /// A state that a later version has added. No server reports this value.
    #[serde(other)]
    Unknown,
}

/// What keeps a server out of its ensemble.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub reason: ObstacleReason,
    /// What the server has found, in a sentence for people.
    pub message: String,
    /// What a person with a shell beside the server can do about the obstacle.
    pub remedy: String,
}

/// The kind of an [`Obstacle`], for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObstacleReason {
    /// The server has no data, or has lost some, and there is no leader to copy from.
    NoLeaderToCopy,
    /// The server's files are not as the server left them, and the other voters have not yet confirmed them.
    Unconfirmed,
    /// The server's history and the other servers' history each hold what the other lacks. A person must choose.
    HistoryConflict,
    /// Another process answers at the address that is listed for the server's myid.
    Duplicate,
    /// The leader has not admitted the server, as happens when the leader cannot reach the server's listed address.
    NotAdmitted,
    /// The server's tree does not match the digests in its transactions.
    TreeDiffers,
    /// The server's member list was edited, and too few of the previous voters are present.
    PreviousVotersMissing,
    /// Too few voters are heard from, or too few have joined a restored history.
    VotersMissing,
    /// A reason that a later version has added. No server reports this value.
    #[serde(other)]
    Other,
}

/// Fingerprints of certificates. Each is the SHA-256 of a certificate's DER, in hexadecimal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificates {
    /// The certificate that the server presents.
    pub own: String,
    /// The certificates in the server's trust store.
    pub trusted: Vec<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_and_fields_from_a_later_version_do_not_spoil_a_report() {
        let mut report = serde_json::to_value(Status { id: 3, zxid: 77, ..Status::default() }).unwrap();
        report["role"] = json!("witness");
        report["memory"] = json!({"treeBytes": 1, "limitBytes": 2, "state": "swapping"});
        report["obstacle"] = json!({"reason": "ClockSkew", "message": "m", "remedy": "r"});
        report["addedLater"] = json!(true);

        let status: Status = serde_json::from_value(report).unwrap();

        assert_eq!((status.id, status.zxid), (3, 77));
        assert_eq!(status.role, Role::Unknown);
        assert_eq!(status.memory, Some(Usage { tree_bytes: 1, limit_bytes: 2, state: UsageState::Unknown }));
        assert_eq!(status.obstacle.unwrap().reason, ObstacleReason::Other);
    }

    #[test]
    fn an_unknown_role_does_not_serve_and_is_not_among_a_servers_roles() {
        assert!(!Role::Unknown.is_serving());
        assert!(!Role::ALL.contains(&Role::Unknown));
    }
}
