//! Judges a run from outside the servers: by what clients were told, and by the trees that servers show.
//!
//! Most of what a client is told can be judged only once it is known which writes took effect. So the checker records
//! replies and events during the run, and compares them with the final tree. Each write bumps the version of the
//! counter node and creates a node that is named after the write. The `czxid`s of those nodes are the whole history,
//! and the counter's version at any zxid must be the number of writes up to that zxid.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zabra_tree::Tree;
use zabra_tree::auth::Caller;
use zabra_wire::client::{ReplyHeader, Request};
use zabra_wire::{OpCode, Put, Reader, SessionId, Zxid};

use crate::Tally;
use crate::guarantees::{broken, require};
use crate::network::Socket;

/// The node whose version counts the writes. Every tree starts with this node, so clients have nothing to set up.
pub(crate) const COUNTER: &str = "/zookeeper";
/// Each session has one ephemeral child of the root, whose name starts with this.
pub(crate) const SESSION_NODE_PREFIX: &str = "session-";

/// Names one write of one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId {
    pub client: usize,
    /// Counts the client's writes, in the order in which it sent them.
    pub serial: u32,
}

impl WriteId {
    /// The node that the write creates. That node is sequential, so a write that is applied twice leaves two nodes.
    pub(crate) fn path(self) -> String {
        format!("/write-{}-{}-", self.client, self.serial)
    }

    /// The write that has created the root's child with this name.
    pub(crate) fn of_node(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("write-")?.split('-');
        Some(Self { client: parts.next()?.parse().ok()?, serial: parts.next()?.parse().ok()? })
    }
}

/// What a client knows of a write that it has sent.
struct SentWrite {
    session: SessionId,
    acknowledged_as: Option<Zxid>,
    /// If the write's connection was lost, the first zxid that its client was shown after reconnecting.
    first_shown_after_reconnecting: Option<Zxid>,
}

/// What has been seen of one session.
#[derive(Clone, Copy, Debug, Default)]
pub struct SessionRecord {
    pub timeout: Duration,
    /// When a server last sent anything on one of the session's connections.
    pub last_answered_at: Duration,
    /// When the session first was missing from the most advanced tree.
    pub ended_at: Option<Duration>,
    /// The servers' answers have promised that the session does not expire before this time.
    promised_until: Duration,
    /// Its client has asked to close it, which releases the servers from that promise.
    was_closed: bool,
}

/// Enough of a tree to tell whether two trees are the same. The digest covers the nodes, and not the sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TreeSummary {
    digest: u64,
    sessions: usize,
}

/// A reply that showed the counter node.
struct ShownVersion {
    zxid: Zxid,
    version: i32,
}

/// An event for the counter node.
struct WatchEvent {
    /// The version that the client had seen when it set the watch.
    watched_version: i32,
    zxid: Zxid,
}

#[derive(Default)]
pub(crate) struct Checker {
    pub tally: Tally,
    latest_shown: Zxid,
    /// The first tree that was seen at each zxid.
    trees: BTreeMap<Zxid, TreeSummary>,
    /// The sessions in the most advanced tree.
    open_sessions: BTreeSet<SessionId>,
    sessions: BTreeMap<SessionId, SessionRecord>,
    /// By the client's end of each connection.
    session_of_socket: BTreeMap<Socket, SessionId>,
    writes: BTreeMap<WriteId, SentWrite>,
    versions: Vec<ShownVersion>,
    events: Vec<WatchEvent>,
}

impl Checker {
    /// The latest zxid in any reply to any client.
    pub fn latest_shown(&self) -> Zxid {
        self.latest_shown
    }

    pub fn session(&self, id: SessionId) -> SessionRecord {
        self.sessions[&id]
    }

    /// Checks that all trees at one zxid are the same, and notes the sessions that have ended.
    pub fn note_tree(&mut self, server: u64, tree: &Tree, now: Duration) {
        let zxid = tree.zxid();
        let is_most_advanced = self.trees.last_key_value().is_none_or(|(latest, _)| zxid > *latest);
        let summary = TreeSummary { digest: tree.digest(), sessions: tree.sessions().len() };
        let first = *self.trees.entry(zxid).or_insert(summary);
        require!(Agreement, summary == first, "at {zxid} server {server} has {summary:?}, and another had {first:?}");
        if is_most_advanced {
            // A session that ends in steps has a timeout of zero from the first of those steps.
            let open = tree.sessions().filter(|(_, timeout_ms)| *timeout_ms != 0).map(|(session, _)| session).collect();
            for id in self.open_sessions.difference(&open) {
                self.sessions.entry(*id).or_default().ended_at = Some(now);
            }
            self.open_sessions = open;
        }
    }

    /// A server that admits a client promises its session a whole timeout from when the client asked.
    pub fn note_admitted(&mut self, socket: Socket, id: SessionId, timeout: Duration, asked_at: Duration) {
        self.session_of_socket.insert(socket, id);
        let session = self.sessions.entry(id).or_default();
        session.timeout = timeout;
        session.promised_until = session.promised_until.max(asked_at + timeout);
    }

    /// A server that sends a client anything promises its session a further third of the timeout.
    pub fn note_server_sent(&mut self, to: Socket, now: Duration) {
        let Some(id) = self.session_of_socket.get(&to) else { return };
        let session = self.sessions.entry(*id).or_default();
        session.last_answered_at = now;
        session.promised_until = session.promised_until.max(now + session.timeout / 3);
    }

    pub fn note_closing(&mut self, id: SessionId) {
        self.sessions.entry(id).or_default().was_closed = true;
    }

    pub fn note_told_expired(&mut self, id: SessionId) {
        require!(Sessions, !self.open_sessions.contains(&id), "a client was told that {id} had expired, which is open");
        if self.sessions.get(&id).is_some_and(|session| !session.was_closed) {
            self.tally.expiries += 1;
        }
    }

    pub fn note_shown(&mut self, zxid: Zxid) {
        self.latest_shown = self.latest_shown.max(zxid);
    }

    pub fn note_sent(&mut self, id: WriteId, session: SessionId) {
        self.writes.insert(id, SentWrite { session, acknowledged_as: None, first_shown_after_reconnecting: None });
    }

    pub fn note_acknowledged(&mut self, id: WriteId, zxid: Zxid) {
        self.tally.writes += 1;
        self.sent_write(id).acknowledged_as = Some(zxid);
    }

    /// The connection of a write was lost, and its client has been shown `zxid` on a new connection.
    pub fn note_reconnected_after(&mut self, id: WriteId, zxid: Zxid) {
        self.sent_write(id).first_shown_after_reconnecting = Some(zxid);
    }

    fn sent_write(&mut self, id: WriteId) -> &mut SentWrite {
        self.writes.get_mut(&id).expect("a client notes each write as it sends it")
    }

    pub fn note_version(&mut self, zxid: Zxid, version: i32) {
        self.tally.reads += 1;
        self.versions.push(ShownVersion { zxid, version });
    }

    pub fn note_event(&mut self, watched_version: i32, zxid: Zxid) {
        self.tally.events += 1;
        self.events.push(WatchEvent { watched_version, zxid });
    }

    /// Compares all that clients were told with the tree that the ensemble has ended with. Returns the run's tally.
    pub fn check_against_final_tree(&self, tree: &Tree) -> Tally {
        let mut applied = BTreeMap::new();
        for name in children_of_root(tree) {
            let stat = tree.stat(&format!("/{name}")).expect("a listed child exists");
            if let Some(id) = WriteId::of_node(&name) {
                let earlier = applied.insert(id, stat.czxid);
                require!(SessionOrder, earlier.is_none(), "{id:?} was applied twice");
            } else if name.starts_with(SESSION_NODE_PREFIX) {
                let has_owner = tree.session_timeout_ms(stat.ephemeral_owner).is_some();
                require!(Sessions, has_owner, "/{name} outlived its session");
            }
        }
        self.check_writes(&applied);

        let mut history: Vec<Zxid> = applied.into_values().collect();
        history.sort();
        self.check_versions(&history);
        self.check_events(&history);
        self.check_leases();

        let epochs: BTreeSet<_> = self.trees.keys().map(|zxid| zxid.epoch()).collect();
        Tally { runs: 1, epochs: epochs.len() as u64, ..self.tally }
    }

    /// `applied` has the zxid of each write that took effect.
    fn check_writes(&self, applied: &BTreeMap<WriteId, Zxid>) {
        let mut latest_of_session = BTreeMap::new();
        // The map yields each client's writes in the order in which they were sent.
        for (id, write) in &self.writes {
            let applied_as = applied.get(id).copied();
            if let Some(acknowledged_as) = write.acknowledged_as {
                require!(
                    Durability,
                    applied_as == Some(acknowledged_as),
                    "{id:?} was acknowledged as {acknowledged_as}, and the final tree has it as {applied_as:?}"
                );
            }
            let Some(zxid) = applied_as else { continue };
            if let Some(shown) = write.first_shown_after_reconnecting {
                require!(NoLateWrite, zxid <= shown, "{id:?} took effect at {zxid}, after its client had seen {shown}");
            }
            if let Some(earlier) = latest_of_session.insert(write.session, zxid) {
                require!(SessionOrder, earlier < zxid, "{id:?} overtook an earlier write of its session");
            }
        }
    }

    /// `history` has the zxids of all writes, in order.
    fn check_versions(&self, history: &[Zxid]) {
        for &ShownVersion { zxid, version } in &self.versions {
            let writes = history.partition_point(|write| *write <= zxid);
            require!(
                Agreement,
                writes == version as usize,
                "a reply at {zxid} showed {version} writes, and the final history has {writes} by then"
            );
        }
    }

    /// A watch that was set after N writes must fire for write N + 1, which has index N in `history`.
    fn check_events(&self, history: &[Zxid]) {
        for &WatchEvent { watched_version, zxid } in &self.events {
            let Some(&change) = history.get(watched_version as usize) else {
                broken!(Watches, "an event came at version {watched_version}, after which nothing changed");
            };
            require!(Watches, zxid == change || zxid == Zxid::NONE, "an event named {zxid} for the change {change}");
        }
    }

    fn check_leases(&self) {
        for (id, &SessionRecord { ended_at, promised_until, was_closed, .. }) in &self.sessions {
            if let Some(at) = ended_at
                && !was_closed
            {
                require!(Leases, at >= promised_until, "{id} expired at {at:?}, and was good until {promised_until:?}");
            }
        }
    }
}

/// Lists the root as a client would.
pub(crate) fn children_of_root(tree: &Tree) -> Vec<String> {
    let mut body = Vec::new();
    let mut frame = Vec::new();
    tree.read(
        &Request { xid: 1, op: OpCode::GET_CHILDREN, body: body.put("/").put(false) },
        Caller::ANONYMOUS,
        &mut frame,
    );
    let mut reply = Reader::new(&frame[4..]);
    reply.get::<ReplyHeader>().expect("a reply has a header");
    reply.get::<Vec<&str>>().expect("the root lists its children").into_iter().map(Into::into).collect()
}
