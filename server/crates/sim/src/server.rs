//! One server's process: what its threads do in the real one, here interleaved at random.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use zabra_replica::{ConnectionId, Core, LinkOp, Now, Output, Settings, Shard, boot};
use zabra_storage::{Error, Op, Snapshot, Store};
use zabra_wire::Epoch;
use zabra_zab::{LinkId, Port, Ticket};

use crate::between;
use crate::disk::Disk;
use crate::network::{Host, Segment, Socket};
use crate::world::{Event, Outside};

const EPOCH_MS: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thread {
    Core,
    Shard(usize),
    Log,
    Snapshots,
}

pub(crate) enum CoreEvent {
    Net(Socket, Segment),
    Stored(Ticket),
    SnapshotWritten,
    Call(Box<dyn FnOnce(&mut Core)>),
}

struct ShardThread {
    shard: Shard,
    inbox: Vec<(Socket, Segment)>,
    connections: BTreeMap<Socket, ConnectionId>,
}

pub(crate) struct Process {
    id: u64,
    pub core: Core,
    core_inbox: Vec<CoreEvent>,
    links: BTreeMap<Socket, LinkId>,
    shards: Vec<ShardThread>,
    shard_of: BTreeMap<Socket, usize>,
    disk: Disk,
    store: Store<Disk>,
    ops: Vec<Op>,
    ticket: Option<Ticket>,
    draft: Option<Snapshot>,
    /// When each thread next runs.
    due: BTreeMap<Thread, Duration>,
    pub paused_until: Duration,
    pub disk_stalled_until: Duration,
    pub clock_error_ms: i64,
    /// Its tree may be of another history, so the checker sees it only while it serves our clients.
    pub is_odd: bool,
    is_standalone: bool,
    /// The latest epoch that it has shown itself to have promised.
    promised: Epoch,
}

impl Process {
    pub fn start(id: u64, disk: &Disk, settings: Settings, outside: &mut Outside) -> Result<Self, Error> {
        let settings = Arc::new(settings);
        let mut store = Store::new(disk.clone(), disk.clone(), Some(3));
        let clock_error_ms = outside.timeline.rng.random_range(-100_000..100_000);
        let core = Core::new(
            settings.clone(),
            boot(&mut store, &settings)?,
            outside.timeline.rng.random(),
            now(outside, clock_error_ms),
        );
        let shards = (0..settings.shards).map(|index| ShardThread {
            shard: Shard::new(settings.clone(), core.board().clone(), index),
            inbox: Vec::new(),
            connections: BTreeMap::new(),
        });
        let mut process = Self {
            id,
            shards: shards.collect(),
            core,
            core_inbox: Vec::new(),
            links: BTreeMap::new(),
            shard_of: BTreeMap::new(),
            disk: disk.clone(),
            store,
            ops: Vec::new(),
            ticket: None,
            draft: None,
            due: BTreeMap::new(),
            paused_until: Duration::ZERO,
            disk_stalled_until: Duration::ZERO,
            clock_error_ms,
            is_odd: false,
            is_standalone: settings.zab.standalone,
            promised: Epoch(0),
        };
        process.wake(Thread::Core, outside);
        Ok(process)
    }

    fn wake(&mut self, thread: Thread, outside: &mut Outside) {
        let delay = match thread {
            Thread::Log => between(&mut outside.timeline.rng, 0..outside.disk_ms),
            Thread::Snapshots => between(&mut outside.timeline.rng, 0..outside.disk_ms * 20),
            // Now and then a thread waits long for a core, and the others run far ahead of it.
            _ if outside.timeline.rng.random_ratio(1, 100) => between(&mut outside.timeline.rng, 0..30),
            _ => between(&mut outside.timeline.rng, 0..1) / 4,
        };
        self.wake_after(delay, thread, outside);
    }

    fn wake_after(&mut self, delay: Duration, thread: Thread, outside: &mut Outside) {
        let at = outside.timeline.now + delay;
        if self.due.get(&thread).is_none_or(|due| at < *due) {
            self.due.insert(thread, at);
            outside.timeline.after(delay, Event::Run(self.id, thread));
        }
    }

    pub fn tell_core(&mut self, event: CoreEvent, outside: &mut Outside) {
        self.core_inbox.push(event);
        self.wake(Thread::Core, outside);
    }

    pub fn deliver(&mut self, socket: Socket, segment: Segment, outside: &mut Outside) {
        if let Segment::Open(None) = segment {
            self.shard_of.insert(socket, outside.timeline.rng.random_range(0..self.shards.len()));
        }
        match self.shard_of.get(&socket) {
            Some(&index) => {
                self.shards[index].inbox.push((socket, segment));
                self.wake(Thread::Shard(index), outside);
            }
            None => self.tell_core(CoreEvent::Net(socket, segment), outside),
        }
    }

    /// An error ends the process.
    pub fn run(&mut self, thread: Thread, outside: &mut Outside) -> Result<(), Error> {
        let now = outside.timeline.now;
        if self.due.get(&thread) != Some(&now) {
            return Ok(());
        }
        self.due.remove(&thread);
        let uses_disk = matches!(thread, Thread::Log | Thread::Snapshots);
        let blocked_until = if uses_disk { self.paused_until.max(self.disk_stalled_until) } else { self.paused_until };
        match thread {
            _ if blocked_until > now => {
                self.wake_after(blocked_until - now + between(&mut outside.timeline.rng, 0..2), thread, outside)
            }
            Thread::Core => self.run_core(outside),
            Thread::Shard(index) => self.run_shard(index, outside),
            Thread::Log => {
                self.write_log()?;
                if let Some(ticket) = self.ticket.take() {
                    self.tell_core(CoreEvent::Stored(ticket), outside);
                }
            }
            Thread::Snapshots => {
                self.draft.take().expect("woken for a draft").write_draft(&self.disk)?;
                self.tell_core(CoreEvent::SnapshotWritten, outside);
            }
        }
        Ok(())
    }

    pub fn write_log(&mut self) -> Result<(), Error> {
        self.ops.drain(..).try_for_each(|op| self.store.perform(op))?;
        self.store.flush()
    }

    fn run_core(&mut self, outside: &mut Outside) {
        self.core.begin(now(outside, self.clock_error_ms));
        for event in self.core_inbox.drain(..) {
            match event {
                CoreEvent::Net(socket, Segment::Open(port)) => {
                    self.links.insert(socket, self.core.accept(port.expect("clients go to shards")));
                }
                CoreEvent::Net(socket, Segment::Bytes(bytes)) => {
                    self.links.get(&socket).into_iter().for_each(|link| self.core.receive(*link, &bytes));
                }
                CoreEvent::Net(socket, Segment::End) => {
                    self.links.remove(&socket).into_iter().for_each(|link| self.core.closed(link));
                    outside.network.close(&mut outside.timeline, socket, true);
                }
                CoreEvent::Stored(ticket) => self.core.stored(ticket),
                CoreEvent::SnapshotWritten => self.core.snapshot_written(),
                CoreEvent::Call(call) => call(&mut self.core),
            }
        }
        let Output { links, disk, ticket, snapshot, wake } = self.core.finish();
        links.into_iter().for_each(|op| self.perform(op, outside));
        if !disk.is_empty() || ticket.is_some() {
            self.ops.extend(disk);
            self.ticket = ticket.or(self.ticket);
            self.wake(Thread::Log, outside);
        }
        if let Some(snapshot) = snapshot {
            assert!(self.draft.replace(snapshot).is_none(), "two snapshots at once");
            self.wake(Thread::Snapshots, outside);
        }
        wake.into_iter().for_each(|shard| self.wake(Thread::Shard(shard), outside));
        self.wake_after(self.core.idle_time(), Thread::Core, outside);
        if !self.is_odd || !self.shard_of.is_empty() && self.core.is_serving() {
            outside.checker.saw_tree(self.id, &self.core.board().tree(), outside.timeline.now);
        }
        self.check_promise();
    }

    /// A server that forgot a promise could help two leaders to the same epoch, in a race that few runs would stage.
    fn check_promise(&mut self) {
        if self.core.is_serving() && self.core.epoch() > self.promised && !self.is_standalone {
            self.promised = self.core.epoch();
            let stored = self.disk.accepted_epoch();
            assert!(
                stored >= self.promised,
                "server {} serves in epoch {}, and stored {stored}",
                self.id,
                self.promised
            );
        }
    }

    fn perform(&mut self, op: LinkOp, outside: &mut Outside) {
        let Outside { network, timeline, checker, .. } = outside;
        let socket_of = |wanted| self.links.iter().find(|(_, link)| **link == wanted).map(|(socket, _)| *socket);
        match op {
            LinkOp::Dial(link, address) => {
                let to = Host::Server(address.host.parse().unwrap_or(0));
                let port = if address.port == 2888 { Port::Quorum } else { Port::Election };
                self.links.insert(network.connect(timeline, Host::Server(self.id), to, Some(port)), link);
            }
            LinkOp::Send(link, bytes) => {
                if let Some(socket) = socket_of(link) {
                    network.send(timeline, socket, bytes);
                }
            }
            LinkOp::Stream(link, chunks) => {
                checker.tally.catch_ups += 1;
                self.perform(LinkOp::Send(link, chunks.flatten().collect()), outside);
            }
            LinkOp::Close(link) => {
                if let Some(socket) = socket_of(link) {
                    self.links.remove(&socket);
                    network.close(timeline, socket, true);
                }
            }
        }
    }

    fn run_shard(&mut self, index: usize, outside: &mut Outside) {
        let now = outside.timeline.now;
        let ShardThread { shard, inbox, connections } = &mut self.shards[index];
        for (socket, segment) in inbox.drain(..) {
            match (segment, connections.get(&socket)) {
                (Segment::Open(_), _) => {
                    connections.insert(socket, shard.accept(Ipv4Addr::LOCALHOST.into(), now));
                }
                (Segment::Bytes(bytes), Some(id)) => shard.receive(*id, &bytes, now),
                (Segment::End, Some(id)) => shard.receive(*id, &[], now),
                (_, None) => {}
            }
        }
        let wakes_core = shard.step(now);
        let changed = shard.take_changed();
        connections.retain(|&socket, &mut id| {
            if changed.contains(&id) && !shard.output(id).is_empty() {
                outside.checker.server_spoke(socket.other_end(), now);
                outside.network.send(&mut outside.timeline, socket, shard.output(id).to_vec());
                shard.sent(id, shard.output(id).len());
            }
            let is_finished = changed.contains(&id) && shard.is_finished(id);
            if is_finished {
                shard.remove(id);
                outside.network.close(&mut outside.timeline, socket, true);
            }
            !is_finished
        });
        let idle_time = shard.idle_time(now);
        if !connections.is_empty() || idle_time.is_zero() {
            self.wake_after(idle_time.max(Duration::from_micros(1)), Thread::Shard(index), outside);
        }
        if wakes_core {
            self.wake(Thread::Core, outside);
        }
    }
}

fn now(outside: &Outside, clock_error_ms: i64) -> Now {
    Now {
        monotonic: outside.timeline.now,
        unix_ms: EPOCH_MS + outside.timeline.now.as_millis() as i64 + clock_error_ms,
    }
}
