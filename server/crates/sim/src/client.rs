//! A client that behaves as Apache's does on the wire, and tells the checker all that it sends and hears.
//!
//! Each write is a multi that bumps the version of one counter node and creates an entry named after itself.
//! The entries in the final tree are therefore the history, against which every reply can be checked.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use zabra_wire::client::{
    ANY_VERSION, ConnectRequest, ConnectResponse, EVENT_XID, MultiHeader, Operation, ReplyHeader,
};
use zabra_wire::{AclEntry, Encode, ErrorCode, OpCode, Put, Reader, SessionId, Stat, Zxid, put_frame, split_frame};

use crate::checker::{COUNTER, WriteId};
use crate::network::{Host, Segment, Socket};
use crate::world::{Event, Outside};
use crate::{Plan, between};

/// A request that awaits its reply. `floor` is the latest zxid that anyone had been shown when it was sent.
enum Asked {
    Write { id: WriteId, floor: Zxid },
    Read { watch: bool, floor: Zxid },
    Ephemeral,
    Close,
    SetWatches,
    Burden,
    Other,
}

struct Connection {
    socket: Socket,
    is_admitted: bool,
    input: Vec<u8>,
    asked: VecDeque<(i32, Asked)>,
    opened_at: Duration,
    heard_at: Duration,
    spoke_at: Duration,
}

pub(crate) struct Client {
    index: usize,
    servers: u64,
    think_ms: u64,
    /// The shortest timeout that it asks for.
    least_timeout_ms: u64,
    connection: Option<Connection>,
    /// [`ConnectResponse::EXPIRED`] while there is no session.
    session: ConnectResponse,
    timeout: Duration,
    seen: Zxid,
    /// The counter's version when the watch was set.
    watching: Option<i32>,
    /// Writes whose connection was lost.
    in_doubt: Vec<WriteId>,
    has_ephemeral: bool,
    xid: i32,
    writes: u32,
    acts_at: Duration,
    due: Duration,
    pub pinned_to: Option<u64>,
    pub only_reads: bool,
    /// It sends nothing of its own accord but pings.
    pub only_pings: bool,
    /// It has a recursive watch on the root, and so cannot judge its events.
    hears_everything: bool,
    pub frozen_until: Duration,
    pub acknowledged: u32,
    pub connections_lost: u32,
}

impl Client {
    pub fn new(index: usize, plan: &Plan, outside: &mut Outside) -> Self {
        outside.timeline.after(Duration::ZERO, Event::Client(index));
        Self {
            index,
            servers: plan.servers(),
            think_ms: plan.think_ms,
            least_timeout_ms: if plan.has_costs { 4000 } else { 1000 },
            connection: None,
            session: ConnectResponse::EXPIRED,
            timeout: Duration::ZERO,
            seen: Zxid::ZERO,
            watching: None,
            in_doubt: Vec::new(),
            has_ephemeral: false,
            xid: 0,
            writes: 0,
            acts_at: Duration::ZERO,
            due: Duration::ZERO,
            pinned_to: None,
            only_reads: false,
            only_pings: false,
            hears_everything: false,
            frozen_until: Duration::ZERO,
            acknowledged: 0,
            connections_lost: 0,
        }
    }

    fn session(&self) -> SessionId {
        self.session.session
    }

    fn wake_at(&mut self, at: Duration, outside: &mut Outside) {
        self.due = at.max(outside.timeline.now);
        outside.timeline.after(self.due - outside.timeline.now, Event::Client(self.index));
    }

    pub fn run(&mut self, outside: &mut Outside) {
        let now = outside.timeline.now;
        match &self.connection {
            _ if now != self.due => return,
            _ if now < self.frozen_until => return self.wake_at(self.frozen_until, outside),
            None => self.connect(outside),
            Some(connection) if now >= connection.heard_at + self.timeout * 2 / 3 => return self.disconnect(outside),
            Some(connection) if !connection.is_admitted => {}
            Some(_) if now >= self.acts_at && !self.only_pings => self.act(outside),
            Some(connection) if now >= connection.spoke_at + self.timeout / 3 => {
                self.ask(OpCode::PING, &[], Asked::Other, outside)
            }
            Some(_) => {}
        }
        if let Some(connection) = &self.connection {
            let gives_up = connection.heard_at + self.timeout * 2 / 3;
            let acts_at = if self.only_pings { Duration::MAX } else { self.acts_at };
            let speaks = acts_at.min(connection.spoke_at + self.timeout / 3);
            self.wake_at(if connection.is_admitted { gives_up.min(speaks) } else { gives_up }, outside);
        }
    }

    fn connect(&mut self, outside: &mut Outside) {
        let Outside { timeline, network, .. } = outside;
        if self.session() == SessionId::NONE {
            self.timeout = Duration::from_millis(timeline.rng.random_range(self.least_timeout_ms..10_000));
        }
        let server = self.pinned_to.unwrap_or_else(|| timeline.rng.random_range(1..=self.servers));
        let socket = network.connect(timeline, Host::Client(self.index), Host::Server(server), None);
        let request = ConnectRequest {
            last_zxid_seen: self.seen,
            timeout_ms: self.timeout.as_millis() as i32,
            session: self.session(),
            password: &self.session.password,
            read_only: Some(false),
        };
        let mut bytes = Vec::new();
        put_frame(&mut bytes, |out| request.encode(out));
        network.send(timeline, socket, bytes);
        let (now, input, asked) = (timeline.now, Vec::new(), VecDeque::new());
        self.connection =
            Some(Connection { socket, is_admitted: false, input, asked, opened_at: now, heard_at: now, spoke_at: now });
    }

    fn disconnect(&mut self, outside: &mut Outside) {
        let Some(connection) = self.connection.take() else { return };
        outside.network.close(&mut outside.timeline, connection.socket, true);
        outside.checker.tally.connections_lost += u64::from(connection.is_admitted);
        self.connections_lost += 1;
        for (_, asked) in connection.asked {
            if let Asked::Write { id, .. } = asked {
                self.in_doubt.push(id);
            }
        }
        let pause = between(&mut outside.timeline.rng, 0..200);
        self.wake_at(outside.timeline.now + pause, outside);
    }

    /// Sends a burst of requests without waiting for replies.
    fn act(&mut self, outside: &mut Outside) {
        self.acts_at = outside.timeline.now + between(&mut outside.timeline.rng, 0..self.think_ms);
        let floor = outside.checker.latest_shown;
        for _ in 0..outside.timeline.rng.random_range(1..=5) {
            match outside.timeline.rng.random_range(0..200) {
                0 if outside.is_stormy => return self.close_session(outside),
                0..100 if !self.only_reads => self.write(floor, outside),
                0..135 => {
                    self.ask(OpCode::SYNC, Vec::new().put("/"), Asked::Other, outside);
                    self.read(false, floor, outside);
                }
                roll => self.read(roll % 2 == 0, Zxid::ZERO, outside),
            }
        }
    }

    pub fn close_session(&mut self, outside: &mut Outside) {
        outside.checker.closing(self.session());
        self.ask(OpCode::CLOSE_SESSION, &[], Asked::Close, outside);
    }

    /// Sends a request that must succeed, and is no part of the history that the checker judges.
    pub fn burden(&mut self, op: OpCode, body: &[u8], outside: &mut Outside) {
        self.hears_everything |= op == OpCode::ADD_WATCH;
        self.ask(op, body, Asked::Burden, outside);
    }

    /// Goes back to what a client usually does.
    pub fn resume(&mut self, outside: &mut Outside) {
        (self.only_pings, self.frozen_until) = (false, Duration::ZERO);
        self.wake_at(outside.timeline.now, outside);
    }

    pub fn is_answered(&self) -> bool {
        let mut asked = self.connection.iter().flat_map(|connection| &connection.asked);
        !asked.any(|(_, asked)| matches!(asked, Asked::Burden | Asked::Close))
    }

    fn write(&mut self, floor: Zxid, outside: &mut Outside) {
        self.writes += 1;
        let id = WriteId { client: self.index, serial: self.writes };
        let (path, mut body) = (id.path(), Vec::new());
        for operation in [
            Operation::SetData { path: COUNTER, data: None, version: ANY_VERSION },
            Operation::Create {
                path: &path,
                data: None,
                acl: vec![AclEntry::OPEN].into(),
                flags: Operation::SEQUENTIAL,
            },
        ] {
            body.put(MultiHeader::new(operation.op(), ErrorCode(-1))).put(operation);
        }
        outside.checker.sent(id, self.session());
        self.ask(OpCode::MULTI, body.put(MultiHeader::END), Asked::Write { id, floor }, outside);
    }

    fn read(&mut self, watch: bool, floor: Zxid, outside: &mut Outside) {
        self.ask(OpCode::GET_DATA, Vec::new().put(COUNTER).put(watch), Asked::Read { watch, floor }, outside);
    }

    fn ask(&mut self, op: OpCode, body: &[u8], asked: Asked, outside: &mut Outside) {
        let Some(connection) = &mut self.connection else { return };
        self.xid += 1;
        let mut bytes = Vec::new();
        put_frame(&mut bytes, |out| out.put(self.xid).put(op).extend_from_slice(body));
        outside.network.send(&mut outside.timeline, connection.socket, bytes);
        connection.asked.push_back((self.xid, asked));
        connection.spoke_at = outside.timeline.now;
    }

    pub fn deliver(&mut self, socket: Socket, segment: Segment, outside: &mut Outside) {
        let Some(connection) = self.connection.as_mut().filter(|connection| connection.socket == socket) else {
            return;
        };
        let Segment::Bytes(bytes) = segment else { return self.disconnect(outside) };
        connection.heard_at = outside.timeline.now;
        let input = [std::mem::take(&mut connection.input), bytes].concat();
        let mut rest = &input[..];
        while let Some(connection) = &mut self.connection {
            let Some((frame, after)) = split_frame(rest, 1 << 20).expect("a valid frame") else {
                return connection.input = rest.to_vec();
            };
            rest = after;
            match std::mem::replace(&mut connection.is_admitted, true) {
                true => self.hear(&mut Reader::new(frame), outside),
                false => self.greeted(Reader::new(frame).get().expect("a connect response"), outside),
            }
        }
    }

    fn forget_session(&mut self, outside: &mut Outside) {
        self.disconnect(outside);
        (self.session, self.watching, self.has_ephemeral) = (ConnectResponse::EXPIRED, None, false);
        self.in_doubt.clear();
    }

    fn greeted(&mut self, response: ConnectResponse, outside: &mut Outside) {
        let Some(Connection { socket, opened_at, .. }) = self.connection else { return };
        if response == ConnectResponse::EXPIRED {
            outside.checker.told_expired(self.session());
            return self.forget_session(outside);
        }
        assert!([SessionId::NONE, response.session].contains(&self.session()), "a client was given another session");
        (self.session, self.timeout) = (response, Duration::from_millis(response.timeout_ms as u64));
        outside.checker.admitted(socket, response.session, self.timeout, opened_at);
        // As kazoo does, so that a session's xids repeat.
        self.xid = 0;
        if self.watching.is_some() {
            let none: &[&str] = &[];
            self.ask(
                OpCode::SET_WATCHES,
                Vec::new().put(self.seen).put(&[COUNTER][..]).put(none).put(none),
                Asked::SetWatches,
                outside,
            );
        }
        let path = format!("/session-{:x}", response.session.0);
        let create = Operation::Create {
            path: &path,
            data: None,
            acl: vec![AclEntry::OPEN].into(),
            flags: Operation::EPHEMERAL,
        };
        self.ask(OpCode::CREATE, Vec::new().put(create), Asked::Ephemeral, outside);
        self.wake_at(outside.timeline.now, outside);
    }

    fn hear(&mut self, input: &mut Reader<'_>, outside: &mut Outside) {
        let header: ReplyHeader = input.get().expect("a reply header");
        if header.xid == EVENT_XID && self.hears_everything {
            return self.watching = None;
        }
        if header.xid == EVENT_XID {
            let version = self.watching.take().expect("an event came without a watch");
            let next = self.connection.as_ref().and_then(|connection| connection.asked.front());
            assert!(header.zxid != Zxid::NONE || matches!(next, Some((_, Asked::SetWatches))), "an event has no zxid");
            return outside.checker.watch_fired(version, header.zxid);
        }
        let (xid, asked) =
            self.connection.as_mut().and_then(|connection| connection.asked.pop_front()).expect("a reply to nothing");
        assert_eq!(header.xid, xid, "replies came out of order");
        assert!(header.zxid >= self.seen, "a client that had seen {} was shown {}", self.seen, header.zxid);
        let before = std::mem::replace(&mut self.seen, header.zxid);
        let checker = &mut outside.checker;
        checker.latest_shown = checker.latest_shown.max(header.zxid);
        self.in_doubt.drain(..).for_each(|id| checker.settled_by(id, header.zxid));
        assert!(
            header.error == ErrorCode::OK
                || matches!((&asked, header.error), (Asked::Ephemeral, ErrorCode::NODE_EXISTS)),
            "{header:?}"
        );
        let version = match asked {
            Asked::Write { id, floor } => {
                assert!(header.zxid > before.max(floor), "a write was ordered before something that preceded it");
                let (first, stat): (MultiHeader, Stat) = (input.get().expect("a result"), input.get().expect("a Stat"));
                assert_eq!(first.op, OpCode::SET_DATA, "a write failed");
                self.acknowledged += 1;
                checker.acknowledged(id, header.zxid);
                stat.version
            }
            Asked::Read { floor, .. } => {
                assert!(
                    header.zxid >= floor,
                    "a read after a sync showed {}, when {floor} had been shown",
                    header.zxid
                );
                input.get::<&[u8]>().and_then(|_| input.get::<Stat>()).expect("data and a Stat").version
            }
            Asked::Close => return self.forget_session(outside),
            Asked::Ephemeral => {
                let had = std::mem::replace(&mut self.has_ephemeral, true);
                return assert!(!had || header.error == ErrorCode::NODE_EXISTS, "a live session lost its ephemeral");
            }
            Asked::SetWatches | Asked::Burden | Asked::Other => return,
        };
        checker.saw_version(header.zxid, version);
        assert!(self.watching.is_none_or(|watched| watched == version), "a change was shown before its event");
        if let Asked::Read { watch: true, .. } = asked {
            self.watching = Some(version);
        }
    }
}
