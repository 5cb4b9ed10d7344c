//! What a server says of its own clients: the queries and the bodies of `GET /top` and `GET /clients`.
//!
//! Paths and identities are whatever clients have sent, so they must be escaped before a terminal gets them.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Requests, and the bytes of requests, replies and events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// Every request that is neither a write nor a ping.
    pub reads: u64,
    pub writes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl AddAssign for Workload {
    fn add_assign(&mut self, other: Self) {
        self.reads = self.reads.saturating_add(other.reads);
        self.writes = self.writes.saturating_add(other.writes);
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
    }
}

/// The query string of `GET /top`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopQuery {
    /// How long to count, from 1 to [`Self::MAX_SECONDS`].
    pub seconds: u32,
    pub sort: TopOrder,
    /// A path counts towards its ancestor that has this many names. Zero leaves paths whole.
    pub depth: u32,
}

impl TopQuery {
    pub const MAX_SECONDS: u32 = 300;
}

impl Default for TopQuery {
    fn default() -> Self {
        Self { seconds: 2, sort: TopOrder::Requests, depth: 0 }
    }
}

/// The figure by which one session or path is busier than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TopOrder {
    /// Reads and writes together.
    Requests,
    Reads,
    Writes,
    /// The bytes in both directions together.
    Bytes,
}

impl TopOrder {
    pub const ALL: [Self; 4] = [Self::Requests, Self::Reads, Self::Writes, Self::Bytes];

    /// The value in a query string.
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Bytes => "bytes",
        }
    }

    pub fn weigh(self, workload: &Workload) -> u64 {
        match self {
            Self::Requests => workload.reads.saturating_add(workload.writes),
            Self::Reads => workload.reads,
            Self::Writes => workload.writes,
            Self::Bytes => workload.bytes_in.saturating_add(workload.bytes_out),
        }
    }
}

/// What one server's clients did during the seconds of a [`TopQuery`]. The lists have the busiest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Top {
    /// The work of all sessions, whether listed or not.
    pub total: Workload,
    /// These figures are exact.
    pub sessions: Vec<BusySession>,
    pub paths: Vec<BusyPath>,
    /// 1 if every request's path was counted. Otherwise the paths' figures are estimates, from a sample that at its
    /// sparsest was one request in this many.
    pub sampled_one_in: u64,
}

impl Top {
    /// The most sessions, and the most paths, that a server lists.
    pub const MAX_ROWS: usize = 200;
}

/// The work of one session over one connection, which may have closed since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusySession {
    /// In hexadecimal, because many readers of JSON would round so large a number.
    pub session: String,
    pub address: SocketAddr,
    /// As in [`Connection::identities`].
    pub identities: Vec<String>,
    #[serde(flatten)]
    pub workload: Workload,
}

/// The requests for one path. Each step of a multi counts, and watch events do not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusyPath {
    /// A very long path is cut short, and then ends in `…`.
    pub path: String,
    #[serde(flatten)]
    pub workload: Workload,
}

/// The query string of `GET /clients`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientsQuery {
    pub sort: ClientOrder,
    /// How many connections to list, up to [`Self::MAX_LIMIT`].
    pub limit: u32,
}

impl ClientsQuery {
    pub const MAX_LIMIT: u32 = 10_000;
}

impl Default for ClientsQuery {
    fn default() -> Self {
        Self { sort: ClientOrder::Address, limit: 1000 }
    }
}

/// The order of a list of connections: by address, or with the greatest figure first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClientOrder {
    Address,
    Requests,
    Queued,
    Unsent,
    Watches,
    Ephemerals,
}

impl ClientOrder {
    pub const ALL: [Self; 6] =
        [Self::Address, Self::Requests, Self::Queued, Self::Unsent, Self::Watches, Self::Ephemerals];

    /// The value in a query string.
    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Requests => "requests",
            Self::Queued => "queued",
            Self::Unsent => "unsent",
            Self::Watches => "watches",
            Self::Ephemerals => "ephemerals",
        }
    }

    /// Connections are listed in the order of this key.
    pub fn key(self, connection: &Connection) -> impl Ord + use<> {
        let figure = match self {
            Self::Address => 0,
            Self::Requests => TopOrder::Requests.weigh(&connection.workload),
            Self::Queued => connection.queued,
            Self::Unsent => connection.unsent_bytes,
            Self::Watches => connection.watches,
            Self::Ephemerals => connection.ephemerals,
        };
        (Reverse(figure), connection.address)
    }
}

/// One server's client connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clients {
    /// How many there are, whether listed or not.
    pub count: u64,
    pub connections: Vec<Connection>,
}

/// One client connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub address: SocketAddr,
    /// In hexadecimal. This and the timeout are absent before the handshake has ended, and while the connection closes.
    pub session: Option<String>,
    pub timeout_ms: Option<u64>,
    /// Each as `scheme:name`, without the client's address and without any hash of a password. A very long list is cut
    /// short, and then ends in `…`.
    pub identities: Vec<String>,
    /// The time since the connection was accepted.
    pub age_ms: u64,
    /// The time since the client last sent anything, even a ping.
    pub silent_ms: u64,
    /// The requests that are on their way through the leader.
    pub queued: u64,
    /// The bytes of requests that have been read, and wait for their turn.
    pub waiting_bytes: u64,
    /// The bytes of replies and events that the client has not taken.
    pub unsent_bytes: u64,
    /// The paths that the connection watches.
    pub watches: u64,
    /// The nodes that the session owns.
    pub ephemerals: u64,
    /// Since the connection was accepted.
    #[serde(flatten)]
    pub workload: Workload,
}
