//! The figures that the four-letter words, `/commands` and `/metrics` all report, under Apache's names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;
use zabra_admin::Role;
use zabra_replica::{
    ClientTotals, ConnectionStats, Consensus, ConsensusTotals, SessionBounds, Shard, SharedState, Traffic,
};
use zabra_tree::Tree;
use zabra_wire::{Address, Member, OpCode, SessionId};

use super::handle::{ServerHandle, role_of};
use crate::process::Account;
use crate::runtime::{Mailbox, ShardMessage};

/// Some clients choose their features by the release of Apache's that this string starts with.
pub const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"), ", built on 1970-01-01 00:00 UTC");
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";
/// Each shard's list of watches, and the list of ephemerals, stop after this many bytes of paths.
const MAX_PATH_BYTES: usize = 8 << 20;
/// A report that has waited this long for other reports is dropped. Its caller has given up, and may have asked again.
const REPORT_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// Named values, in the order in which Apache prints them.
pub type Fields = Vec<(&'static str, Value)>;

/// What a report needs from the shards. A shard's clients wait meanwhile, so each report asks for as little as it can.
#[derive(Clone, Copy)]
pub enum ShardQuery {
    None,
    /// The stats of each connection.
    Connections,
    /// The stats of each connection, with the paths that it watches.
    Watches,
    ResetServerStats,
    ResetConnectionStats,
}

impl ShardQuery {
    fn run(self, shard: &mut Shard) -> Vec<ConnectionStats> {
        match self {
            Self::None => {}
            Self::Connections => return shard.connection_stats(0),
            Self::Watches => return shard.connection_stats(MAX_PATH_BYTES),
            Self::ResetServerStats => shard.reset_traffic(),
            Self::ResetConnectionStats => shard.reset_traffic_of_connections(),
        }
        Vec::new()
    }

    /// Asks one shard after another, so that the other shards keep serving.
    async fn run_on_all(self, shards: &[Mailbox<ShardMessage>]) -> Vec<ConnectionStats> {
        let mut connections = Vec::new();
        if let Self::None = self {
            return connections;
        }
        for shard in shards {
            let (sender, result) = oneshot::channel();
            shard.send(ShardMessage::Call(Box::new(move |shard| {
                let _ = sender.send(self.run(shard));
            })));
            connections.extend(result.await.unwrap_or_default());
        }
        connections
    }
}

/// Takes a stats snapshot, and runs `format` on a thread that serves neither clients nor probes.
///
/// Returns `None` while the data is loading, and if too many reports are waiting.
pub async fn report<T: Send + 'static>(
    server: &Arc<ServerHandle>,
    query: ShardQuery,
    format: impl FnOnce(&StatsSnapshot) -> T + Send + 'static,
) -> Option<T> {
    let lock = timeout(REPORT_QUEUE_TIMEOUT, server.report_lock.clone().lock_owned()).await.ok()?;
    let running = server.running()?;
    if let ShardQuery::ResetServerStats = query {
        server.call_writer(|writer| writer.reset_stats()).await;
    }
    let stats = StatsSnapshot {
        server: server.clone(),
        consensus: running.shared.consensus()?,
        read_only: running.shared.is_read_only(),
        connections: query.run_on_all(&running.shards).await,
        tree: running.shared.tree(),
        traffic: running.shared.traffic(),
        clients: running.shared.client_totals(),
        totals: running.shared.consensus_totals(),
        shared: running.shared.clone(),
        session_bounds: running.shared.session_bounds(),
    };
    // The lock moves into the task, so that it is held until the work is done even if the caller hangs up.
    let task = tokio::task::spawn_blocking(move || {
        let report = format(&stats);
        drop(lock);
        report
    });
    task.await.ok()
}

/// Like [`report`], but also returns `None` unless the server serves clients, as Apache's reports do.
pub async fn report_if_serving<T: Send + 'static>(
    server: &Arc<ServerHandle>,
    query: ShardQuery,
    format: impl FnOnce(&StatsSnapshot) -> T + Send + 'static,
) -> Option<T> {
    report(server, query, |stats| if stats.is_serving() { Some(format(stats)) } else { None }).await?
}

/// A server's state at one moment.
pub struct StatsSnapshot {
    pub server: Arc<ServerHandle>,
    pub consensus: Consensus,
    pub tree: Tree,
    pub traffic: Traffic,
    pub clients: ClientTotals,
    pub totals: ConsensusTotals,
    /// For the figures that few reports need.
    pub shared: Arc<SharedState>,
    pub session_bounds: SessionBounds,
    pub read_only: bool,
    /// Empty unless the [`ShardQuery`] asked for the connections.
    pub connections: Vec<ConnectionStats>,
}

/// Apache's "server state".
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    ReadOnly,
    Standalone,
    Leader,
    Follower,
    Observer,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
        }
    }

    /// Apache's name for the state and phase of ZAB, in the modes that take part in an ensemble.
    pub fn peer_state(self) -> Option<&'static str> {
        match self {
            Self::ReadOnly | Self::Standalone => None,
            Self::Leader => Some("leading - broadcast"),
            Self::Follower => Some("following - broadcast"),
            Self::Observer => Some("observing - broadcast"),
        }
    }
}

/// The bytes of the files in each history directory.
pub struct DirectorySizes {
    pub snapshots: u64,
    pub logs: u64,
}

pub struct WatchSummary {
    /// The connections that have at least one watch.
    pub connections: usize,
    /// The distinct paths that are watched.
    pub paths: usize,
    /// The pairs of a connection and a path.
    pub watches: usize,
}

/// The latency of requests, in milliseconds.
pub struct Latency {
    pub min: u64,
    /// Rounded to four decimal places.
    pub average: f64,
    pub max: u64,
}

impl Latency {
    pub fn of(traffic: &Traffic) -> Self {
        let average = traffic.total_latency.as_secs_f64() * 1e3 / traffic.answered.max(1) as f64;
        Self {
            min: millis(traffic.min_latency.unwrap_or_default()),
            average: to_four_places(average),
            max: millis(traffic.max_latency),
        }
    }
}

/// How much a report says of each connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionDetail {
    /// The address and the counts of packets.
    Brief,
    /// Also the session, the last request and the latency.
    Full,
}

impl StatsSnapshot {
    fn is_serving(&self) -> bool {
        let role = role_of(&self.consensus);
        self.read_only || role.is_serving() || (role == Role::Standby && self.consensus.leader.is_some())
    }

    pub fn mode(&self) -> Mode {
        if self.read_only {
            return Mode::ReadOnly;
        }
        if self.is_standalone() {
            return Mode::Standalone;
        }
        match role_of(&self.consensus) {
            Role::Leader => Mode::Leader,
            Role::Observer => Mode::Observer,
            _ => Mode::Follower,
        }
    }

    pub fn is_standalone(&self) -> bool {
        self.server.config.replica.zab.standalone
    }

    /// Whether Apache would call this server a leader, which a standalone server is not.
    pub fn is_leader(&self) -> bool {
        self.mode() == Mode::Leader
    }

    pub fn myid(&self) -> u64 {
        self.server.config.replica.zab.id.0
    }

    /// This server's `server.N` line. A standalone server has only a placeholder, which is not reported.
    pub fn own_member(&self) -> Option<&Member> {
        if self.is_standalone() {
            return None;
        }
        self.consensus.membership.members.get(&self.server.config.replica.zab.id)
    }

    /// Apache counts the root twice, as `/` and as the empty path.
    pub fn node_count(&self) -> usize {
        self.tree.node_count() + 1
    }

    /// On the leader: the myids of the observers that are in step.
    pub fn observers(&self) -> impl Iterator<Item = u64> {
        self.consensus.lags.iter().filter(|lag| lag.observer).map(|lag| lag.id.0)
    }

    pub fn directory_sizes(&self) -> DirectorySizes {
        let size = |directory: &Path| {
            let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
        };
        DirectorySizes { snapshots: size(&self.server.volume.snapshots), logs: size(&self.server.volume.logs) }
    }

    /// Lists every session that owns ephemerals, and their paths up to [`MAX_PATH_BYTES`] in all.
    pub fn ephemerals(&self) -> BTreeMap<SessionId, BTreeSet<&str>> {
        let mut path_bytes = 0;
        let mut by_session = BTreeMap::new();
        for (session, paths) in self.tree.ephemerals_by_session() {
            let mut listed = BTreeSet::new();
            for path in paths {
                path_bytes += size_of::<String>() + path.len();
                if path_bytes >= MAX_PATH_BYTES {
                    break;
                }
                listed.insert(path);
            }
            by_session.insert(session, listed);
        }
        by_session
    }

    fn watches(&self) -> impl Iterator<Item = (SessionId, &str)> {
        let in_session = self.connections.iter().filter_map(|client| Some((client.session?.0, &client.watched)));
        in_session.flat_map(|(session, paths)| paths.iter().map(move |path| (session, path.as_str())))
    }

    pub fn watches_by_session(&self) -> BTreeMap<SessionId, BTreeSet<&str>> {
        group_by_key(self.watches())
    }

    pub fn watches_by_path(&self) -> BTreeMap<&str, BTreeSet<SessionId>> {
        group_by_key(self.watches().map(|(session, path)| (path, session)))
    }

    pub fn watch_summary(&self) -> WatchSummary {
        let counts = || self.connections.iter().map(|client| client.traffic.watches).filter(|count| *count > 0);
        WatchSummary { connections: counts().count(), paths: self.watches_by_path().len(), watches: counts().sum() }
    }
}

fn group_by_key<K: Ord, V: Ord>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, BTreeSet<V>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().insert(value);
    }
    groups
}

/// The fields of `envi`. Those that describe Java have the value that Apache gives to what it does not know.
pub fn environment() -> Fields {
    const UNKNOWN: &str = "<NA>";
    let system = rustix::system::uname();
    let account = Account::current();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into();
    vec![
        ("zookeeper.version", VERSION.into()),
        ("host.name", text(system.nodename())),
        ("java.version", UNKNOWN.into()),
        ("java.vendor", UNKNOWN.into()),
        ("java.home", UNKNOWN.into()),
        ("java.class.path", UNKNOWN.into()),
        ("java.library.path", UNKNOWN.into()),
        ("java.io.tmpdir", UNKNOWN.into()),
        ("java.compiler", UNKNOWN.into()),
        ("os.name", text(system.sysname())),
        ("os.arch", text(system.machine())),
        ("os.version", text(system.release())),
        ("user.name", account.name.into()),
        ("user.home", account.home.as_deref().unwrap_or(UNKNOWN).into()),
        ("user.dir", std::env::current_dir().unwrap_or_default().to_string_lossy().into()),
    ]
}

/// Apache rounds its averages so.
pub fn to_four_places(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

/// Apache reports a port that is off as -1.
pub fn port_number(address: Option<&Address>) -> i32 {
    address.map_or(-1, |address| address.port.into())
}

/// Apache's short name for an operation, in the stats of a connection.
pub fn abbreviation(op: Option<OpCode>) -> &'static str {
    let Some(op) = op else { return "NA" };
    match op {
        OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => "CREA",
        OpCode::DELETE => "DELE",
        OpCode::EXISTS => "EXIS",
        OpCode::GET_DATA => "GETD",
        OpCode::SET_DATA => "SETD",
        OpCode::GET_ACL => "GETA",
        OpCode::SET_ACL => "SETA",
        OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2 => "GETC",
        OpCode::SYNC => "SYNC",
        OpCode::PING => "PING",
        OpCode::MULTI => "MULT",
        OpCode::MULTI_READ => "MLTR",
        OpCode::RECONFIG => "RECO",
        OpCode::CHECK_WATCHES => "CHKW",
        OpCode::REMOVE_WATCHES => "REMW",
        OpCode::SET_WATCHES => "SETW",
        OpCode::SET_WATCHES2 => "STW2",
        OpCode::ADD_WATCH => "ADDW",
        OpCode::GET_EPHEMERALS => "GETE",
        OpCode::GET_ALL_CHILDREN_NUMBER => "GETACN",
        OpCode::WHO_AM_I => "HOMI",
        OpCode::CREATE_SESSION => "SESS",
        OpCode::CLOSE_SESSION => "CLOS",
        _ => "NA",
    }
}
