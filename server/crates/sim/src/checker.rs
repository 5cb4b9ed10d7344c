//! The guarantees, judged from outside: by what clients were told, and by the trees that servers show.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zabra_tree::Tree;
use zabra_wire::client::{ReplyHeader, Request};
use zabra_wire::{OpCode, Put, Reader, SessionId, Zxid};

use crate::network::Socket;

/// A node that every tree starts with, so that clients have nothing to set up.
pub(crate) const COUNTER: &str = "/zookeeper";

/// What a run got through. A test of the simulator itself checks that none of these stays at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub runs: u64,
    pub writes: u64,
    pub reads: u64,
    pub events: u64,
    pub expiries: u64,
    pub connections_lost: u64,
    pub epochs: u64,
    /// Snapshots sent to a learner, and reads of the log for one.
    pub catch_ups: u64,
    pub log_reads: u64,
    pub reconfigs: u64,
    pub crashes: u64,
    pub disks_lost: u64,
    pub mishaps: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.writes += other.writes;
        self.reads += other.reads;
        self.events += other.events;
        self.expiries += other.expiries;
        self.connections_lost += other.connections_lost;
        self.epochs += other.epochs;
        self.catch_ups += other.catch_ups;
        self.log_reads += other.log_reads;
        self.reconfigs += other.reconfigs;
        self.crashes += other.crashes;
        self.disks_lost += other.disks_lost;
        self.mishaps += other.mishaps;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriteId {
    pub client: usize,
    pub serial: u32,
}

impl WriteId {
    pub fn path(self) -> String {
        format!("/write-{}-{}-", self.client, self.serial)
    }

    fn of(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("write-")?.split('-');
        Some(Self { client: parts.next()?.parse().ok()?, serial: parts.next()?.parse().ok()? })
    }
}

struct Write {
    session: SessionId,
    acknowledged_as: Option<Zxid>,
    /// The first zxid that its client was shown after reconnecting.
    settled_by: Option<Zxid>,
}

#[derive(Default)]
struct Session {
    /// It may not expire before this.
    promised_until: Duration,
    ended_at: Option<Duration>,
    was_closed: bool,
    timeout: Duration,
}

#[derive(Default)]
pub(crate) struct Checker {
    pub tally: Tally,
    /// The latest zxid in any reply to any client.
    pub latest_shown: Zxid,
    digests: BTreeMap<Zxid, (u64, usize)>,
    open_sessions: BTreeSet<SessionId>,
    sessions: BTreeMap<SessionId, Session>,
    sockets: BTreeMap<Socket, SessionId>,
    writes: BTreeMap<WriteId, Write>,
    versions: Vec<(Zxid, i32)>,
    events: Vec<(i32, Zxid)>,
}

impl Checker {
    /// Agreement: all trees at one zxid are the same.
    pub fn saw_tree(&mut self, server: u64, tree: &Tree, now: Duration) {
        let is_latest = self.digests.last_key_value().is_none_or(|(latest, _)| tree.zxid() > *latest);
        let state = (tree.digest(), tree.sessions().len());
        assert_eq!(
            *self.digests.entry(tree.zxid()).or_insert(state),
            state,
            "server {server} has another tree at {}",
            tree.zxid()
        );
        if is_latest {
            // A session that ends in steps has a timeout of zero from the first of them.
            let open = tree.sessions().filter(|(_, timeout_ms)| *timeout_ms != 0).map(|(session, _)| session).collect();
            for id in self.open_sessions.difference(&open) {
                self.sessions.entry(*id).or_default().ended_at = Some(now);
            }
            self.open_sessions = open;
        }
    }

    pub fn admitted(&mut self, socket: Socket, id: SessionId, timeout: Duration, asked_at: Duration) {
        self.sockets.insert(socket, id);
        let session = self.sessions.entry(id).or_default();
        (session.timeout, session.promised_until) = (timeout, session.promised_until.max(asked_at + timeout));
    }

    /// A server that answers a client vouches for its session for a third of the timeout to come.
    pub fn server_spoke(&mut self, to: Socket, now: Duration) {
        if let Some(session) = self.sockets.get(&to).and_then(|id| self.sessions.get_mut(id)) {
            session.promised_until = session.promised_until.max(now + session.timeout / 3);
        }
    }

    pub fn closing(&mut self, id: SessionId) {
        self.sessions.entry(id).or_default().was_closed = true;
    }

    pub fn told_expired(&mut self, id: SessionId) {
        assert!(!self.open_sessions.contains(&id), "the client of {id} was told that it had expired, and it had not");
        self.tally.expiries += u64::from(self.sessions.get(&id).is_some_and(|session| !session.was_closed));
    }

    pub fn sent(&mut self, id: WriteId, session: SessionId) {
        self.writes.insert(id, Write { session, acknowledged_as: None, settled_by: None });
    }

    pub fn acknowledged(&mut self, id: WriteId, zxid: Zxid) {
        self.tally.writes += 1;
        self.writes.entry(id).and_modify(|write| write.acknowledged_as = Some(zxid));
    }

    pub fn settled_by(&mut self, id: WriteId, zxid: Zxid) {
        self.writes.entry(id).and_modify(|write| write.settled_by = Some(zxid));
    }

    pub fn saw_version(&mut self, zxid: Zxid, version: i32) {
        self.tally.reads += 1;
        self.versions.push((zxid, version));
    }

    pub fn watch_fired(&mut self, version: i32, zxid: Zxid) {
        self.tally.events += 1;
        self.events.push((version, zxid));
    }

    /// Holds all that happened against the tree that the ensemble ended with.
    pub fn judge(mut self, tree: &Tree) -> Tally {
        let mut applied = BTreeMap::new();
        for name in children_of_root(tree) {
            let stat = tree.stat(&format!("/{name}")).expect("a listed child exists");
            if let Some(id) = WriteId::of(&name) {
                assert!(applied.insert(id, stat.czxid).is_none(), "{id:?} was applied twice");
            } else if name.starts_with("session-") {
                assert!(tree.session_timeout_ms(stat.ephemeral_owner).is_some(), "/{name} outlived its session");
            }
        }
        self.judge_writes(&applied);
        let mut history: Vec<Zxid> = applied.into_values().collect();
        history.sort();
        for (zxid, version) in &self.versions {
            assert_eq!(
                history.partition_point(|write| write <= zxid),
                *version as usize,
                "a reply at {zxid} showed another history"
            );
        }
        for (version, zxid) in &self.events {
            let next = history.get(*version as usize).expect("an event came without a change");
            assert!([*next, Zxid::NONE].contains(zxid), "an event named {zxid}, and the change was {next}");
        }
        for (id, session) in self.sessions.iter().filter(|(_, session)| !session.was_closed) {
            let Session { ended_at, promised_until, .. } = *session;
            assert!(
                ended_at.is_none_or(|at| at >= promised_until),
                "{id} expired at {ended_at:?}, and was good until {promised_until:?}"
            );
        }
        self.tally.epochs = self.digests.keys().map(|zxid| zxid.epoch()).collect::<BTreeSet<_>>().len() as u64;
        Tally { runs: 1, ..self.tally }
    }

    fn judge_writes(&self, applied: &BTreeMap<WriteId, Zxid>) {
        let mut latest_of_session = BTreeMap::new();
        for (id, write) in &self.writes {
            let zxid = applied.get(id).copied();
            assert!(
                write.acknowledged_as.is_none() || write.acknowledged_as == zxid,
                "{id:?} was acknowledged and is lost"
            );
            let Some(zxid) = zxid else { continue };
            assert!(
                write.settled_by.is_none_or(|seen| zxid <= seen),
                "{id:?} took effect after its client had reconnected"
            );
            assert!(
                latest_of_session.insert(write.session, zxid) < Some(zxid),
                "{id:?} overtook an earlier write of its session"
            );
        }
    }
}

fn children_of_root(tree: &Tree) -> Vec<String> {
    let (mut body, mut reply) = (Vec::new(), Vec::new());
    tree.read(&Request { xid: 1, op: OpCode::GET_CHILDREN, body: body.put("/").put(false) }, &[], &mut reply);
    let mut input = Reader::new(&reply[4..]);
    let names = input.get::<ReplyHeader>().and_then(|_| input.get::<Vec<&str>>());
    names.expect("the root lists its children").into_iter().map(Into::into).collect()
}
