//! A share of the client connections, with their watches. It answers reads itself and passes writes to the core.

mod answers;
mod connection;
pub(crate) mod digest_md5;
mod handshake;
mod identity;
mod leases;
mod pipeline;
mod survey;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use zabra_tree::{Watch, Watches};
use zabra_wire::Perms;
use zabra_wire::client::Event;

use self::connection::{Connection, Freshness, State};
use self::leases::Leases;
pub use self::survey::Client;
use crate::board::{Interest, Service, View};
use crate::messages::{Bulletin, Notice, Submission};
use crate::{Board, ConnectionId, Settings, Traffic};

/// Writes wait in their connections while this much of the shard's is on its way to commit.
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
const DRAIN_PACE: Duration = Duration::from_millis(10);
const MAX_DRAIN_TIME: Duration = Duration::from_secs(5);

/// What all of a shard's connections share.
struct Commons {
    settings: Arc<Settings>,
    board: Arc<Board>,
    now: Duration,
    watches: Watches<ConnectionId>,
    submissions: Vec<Submission>,
    commands: Vec<(ConnectionId, [u8; 4])>,
    bytes_in_flight: usize,
    /// Connections that wait for `bytes_in_flight` to fall.
    stalled: Vec<ConnectionId>,
    draining: bool,
    traffic: Traffic,
}

/// Each batch is any number of events, [`Shard::step`], and then a look at each of [`Shard::take_changed`].
pub struct Shard {
    index: usize,
    commons: Commons,
    connections: BTreeMap<ConnectionId, Box<Connection>>,
    /// Connections that may be able to make progress, each listed once.
    active: Vec<ConnectionId>,
    changed: Vec<ConnectionId>,
    leases: Leases,
    accepted: u64,
    service: Service,
    generation: u64,
    sweep_due: Duration,
}

impl Shard {
    pub fn new(settings: Arc<Settings>, board: Arc<Board>, index: usize) -> Self {
        let commons = Commons {
            settings,
            board,
            now: Duration::ZERO,
            watches: Watches::default(),
            submissions: Vec::new(),
            commands: Vec::new(),
            bytes_in_flight: 0,
            stalled: Vec::new(),
            draining: false,
            traffic: Traffic::default(),
        };
        Self {
            index,
            commons,
            connections: BTreeMap::new(),
            active: Vec::new(),
            changed: Vec::new(),
            leases: Leases::default(),
            accepted: 0,
            service: Service::Closed,
            generation: 0,
            sweep_due: Duration::ZERO,
        }
    }

    pub fn accept(&mut self, address: IpAddr, now: Duration) -> ConnectionId {
        self.accepted += 1;
        let id = ConnectionId::new(self.index, self.accepted);
        self.connections.insert(id, Box::new(Connection::new(id, address, now)));
        id
    }

    /// Whether to read more from the client. Holding off is what pushes back on it.
    pub fn wants_input(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|connection| connection.wants_input(self.commons.settings.max_request))
    }

    /// No bytes mean that the client will send no more.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Duration) {
        self.update(id, |connection, _| connection.receive(bytes, now));
    }

    pub fn output(&self, id: ConnectionId) -> &[u8] {
        self.connections.get(&id).map_or(&[], |connection| connection.unsent())
    }

    pub fn sent(&mut self, id: ConnectionId, count: usize) {
        if self.connections.get_mut(&id).is_some_and(|connection| connection.sent(count)) {
            self.update(id, |_, _| ());
        }
    }

    /// Whether the socket is to be closed, and the connection [removed](Self::remove).
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_none_or(|connection| connection.is_finished())
    }

    pub fn remove(&mut self, id: ConnectionId) {
        if let Some(mut connection) = self.connections.remove(&id) {
            connection.close(&mut self.commons);
        }
        // An empty shard hears no answers.
        if self.connections.is_empty() {
            self.leases.forget_reports();
        }
    }

    /// Connections that opened with a four-letter word. Each needs an [answer](Self::answer).
    pub fn take_commands(&mut self) -> Vec<(ConnectionId, [u8; 4])> {
        std::mem::take(&mut self.commons.commands)
    }

    pub fn answer(&mut self, id: ConnectionId, text: &str) {
        self.update(id, |connection, commons| {
            connection.output.extend_from_slice(text.as_bytes());
            connection.close(commons);
        });
    }

    /// Refuses new sessions, and lets the others go one by one, so that they do not all arrive elsewhere at once.
    pub fn drain(&mut self, now: Duration) {
        self.commons.draining = true;
        self.sweep_due = now;
        let pace = DRAIN_PACE.min(MAX_DRAIN_TIME / (self.connections.len() as u32).max(1));
        for (turn, connection) in (0..).zip(self.connections.values_mut()) {
            connection.leave_at.get_or_insert(now + pace * turn);
        }
    }

    /// The longest that the next step may be put off.
    pub fn idle_time(&self, now: Duration) -> Duration {
        let is_busy = !self.active.is_empty() || !self.commons.submissions.is_empty();
        if is_busy { Duration::ZERO } else { self.sweep_due.saturating_sub(now) }
    }

    /// Whether the next step is sure to be short: it has up to `limit` replies or events to pass on, and no request.
    pub fn has_only_replies(&self, limit: usize) -> bool {
        let Commons { board, watches, stalled, .. } = &self.commons;
        let is_short = |notice: &Notice| match notice {
            Notice::Reply { connection, .. } => self.connections.get(connection).is_none_or(|to| to.input.is_empty()),
            Notice::Changed { .. } => watches.count() <= limit,
            _ => notice.shard() != Some(self.index),
        };
        let view = board.read();
        (view.service, view.generation) == (self.service, self.generation)
            && stalled.is_empty()
            && board.all_waiting(self.index, limit, is_short)
    }

    /// Connections that may have output, want input again, or be finished.
    pub fn take_changed(&mut self) -> Vec<ConnectionId> {
        std::mem::take(&mut self.changed)
    }

    /// Returns whether the core needs waking.
    pub fn step(&mut self, now: Duration) -> bool {
        self.commons.now = now;
        let board = self.commons.board.clone();
        let view = board.read();
        self.follow(&view);
        for bulletin in board.collect(&view, self.index) {
            self.read_bulletin(&bulletin);
        }
        if now >= self.sweep_due {
            self.sweep();
        }
        if self.commons.bytes_in_flight < MAX_BYTES_IN_FLIGHT {
            for id in std::mem::take(&mut self.commons.stalled) {
                self.update(id, |connection, _| connection.is_stalled = false);
            }
        }
        for id in self.active.drain(..) {
            if let Some(connection) = self.connections.get_mut(&id) {
                connection.is_active = false;
                connection.advance(&mut self.commons, &view);
                self.changed.push(id);
            }
        }
        let interest = match (self.connections.len(), self.commons.watches.count()) {
            (0, _) => Interest::Nothing,
            (_, 0) => Interest::Service,
            _ => Interest::Changes,
        };
        board.declare(&view, self.index, interest);
        drop(view);
        self.report_traffic();
        board.submit(&mut self.commons.submissions)
    }

    fn report_traffic(&self) {
        let Commons { board, traffic, watches, .. } = &self.commons;
        board.report_traffic(
            self.index,
            Traffic { connections: self.connections.len(), watches: watches.count(), ..*traffic },
        );
    }

    fn update(&mut self, id: ConnectionId, update: impl FnOnce(&mut Connection, &mut Commons)) {
        if let Some(connection) = self.connections.get_mut(&id) {
            update(connection, &mut self.commons);
            connection.activate(&mut self.active);
        }
    }

    fn follow(&mut self, view: &View) {
        if (view.service, view.generation) == (self.service, self.generation) {
            return;
        }
        for connection in self.connections.values_mut() {
            if view.generation != self.generation
                && !matches!(connection.state, State::Greeting { freshness: Freshness::Unknown, .. })
            {
                connection.close(&mut self.commons);
            }
            connection.activate(&mut self.active);
        }
        if view.generation != self.generation {
            self.leases.forget_reports();
        }
        (self.service, self.generation, self.sweep_due) = (view.service, view.generation, Duration::ZERO);
    }

    fn read_bulletin(&mut self, bulletin: &Bulletin) {
        for notice in &bulletin.notices {
            match *notice {
                Notice::Changed { zxid, kind, ref path, ref acl } => {
                    let path = &bulletin.paths[path.clone()];
                    self.commons.watches.fire(kind, path, |id| {
                        let watcher = self.connections.get_mut(&id);
                        if let Some(connection) = watcher.filter(|watcher| acl.allows(Perms::READ, &watcher.identities))
                        {
                            connection.put_event(Event { zxid, kind, path }, &mut self.commons.traffic);
                            connection.activate(&mut self.active);
                        }
                    });
                }
                Notice::Reply { connection, ref bytes, ends_write } => self.tell(connection, |connection, commons| {
                    connection.reply(&bulletin.replies[bytes.clone()], ends_write, commons);
                }),
                Notice::Watch { connection, kind, ref path } => self.tell(connection, |connection, commons| {
                    commons.watches.add(connection.id, Watch { kind, path: &bulletin.paths[path.clone()] });
                }),
                Notice::Admitted { connection, session, timeout_ms, has_secret } => {
                    self.tell(connection, |connection, commons| {
                        connection.admit(session, timeout_ms, has_secret, commons)
                    });
                }
                Notice::Expired(connection) => self.tell(connection, Connection::refuse_as_expired),
                Notice::Synced(connection) => self.tell(connection, |connection, _| connection.synced()),
                Notice::Close(connection) => self.tell(connection, Connection::close),
                Notice::Confirmed { shard, serial } if shard == self.index => {
                    self.leases.confirm(serial, &mut self.connections)
                }
                Notice::Confirmed { .. } => {}
            }
        }
    }

    /// Nothing more reaches a connection that is closing: it may have missed what came before.
    fn tell(&mut self, id: ConnectionId, tell: impl FnOnce(&mut Connection, &mut Commons)) {
        if id.shard() == self.index {
            self.update(id, |connection, commons| {
                if !matches!(connection.state, State::Closing { .. }) {
                    tell(connection, commons);
                }
            });
        }
    }

    /// Reports who has been heard from, and wakes connections whose time is up.
    fn sweep(&mut self) {
        let now = self.commons.now;
        // Quick enough for the shortest session that there is or could next be.
        let mut shortest = Duration::from_millis(self.commons.board.session_bounds().min_ms as u64);
        for connection in self.connections.values_mut() {
            if connection.deadline() <= now {
                connection.activate(&mut self.active);
            }
            if let State::Open(session) = &connection.state {
                shortest = shortest.min(session.lease.timeout);
            }
        }
        if let Service::Open(_) = self.service {
            self.commons.submissions.extend(self.leases.report(self.index, &mut self.connections));
        }
        let beat = (shortest / 16).clamp(Duration::from_millis(1), Duration::from_millis(250));
        self.sweep_due = now + if self.commons.draining { beat.min(DRAIN_PACE) } else { beat };
    }
}
