//! The writer thread: it gives the writer its input, and carries out the writer's output.

use std::collections::BTreeSet;
use std::time::Duration;

use zabra_replica::{LinkOp, Output, Writer};
use zabra_wire::txn::LogExcerpt;
use zabra_zab::{LinkId, Port, Ticket};

use super::{Exit, Process, SHORTEST_SLEEP, Thread, read_clocks};
use crate::costs;
use crate::guarantees::require;
use crate::network::{Host, Segment, Service, Socket};
use crate::plan::QUORUM_PORT;
use crate::world::Environment;

/// How often the writer looks at a link that it is waiting on. A real server is woken by `epoll` instead.
const LINK_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What the network and the other threads send to the writer.
pub(crate) enum WriterEvent {
    Net(Socket, Segment),
    /// The disk work up to this ticket is durable.
    Stored(Ticket),
    SnapshotWritten,
    LogRead(LinkId, Option<LogExcerpt>),
    /// A call from the admin API.
    Call(Box<dyn FnOnce(&mut Writer)>),
}

/// How far the tree has come. Two of these show how much work a step has done on the tree.
#[derive(Clone, Copy)]
struct TreeProgress {
    zxid_counter: u32,
    nodes: usize,
}

impl TreeProgress {
    fn of(writer: &Writer) -> Self {
        let tree = writer.shared().tree();
        Self { zxid_counter: tree.zxid().counter(), nodes: tree.node_count() }
    }

    /// The transactions that were applied, and the nodes that came or went.
    fn items_since(self, before: Self) -> usize {
        self.zxid_counter.saturating_sub(before.zxid_counter) as usize + self.nodes.abs_diff(before.nodes)
    }
}

impl Process {
    pub(super) fn run_writer(&mut self, env: &mut Environment) -> Result<(), Exit> {
        let now = env.timeline.now();
        let before = if self.has_costs { Some(TreeProgress::of(&self.writer)) } else { None };
        self.writer.begin(read_clocks(&env.timeline, self.clock_error_ms));
        let bytes_received = self.feed_writer(env);
        let Output { links, disk, ticket, snapshot, log_reads, garbage: _, restarts, wake } = self.writer.finish();
        if restarts {
            return Err(Exit::Restart);
        }
        if let Some(before) = before {
            let items = disk.len() + TreeProgress::of(&self.writer).items_since(before);
            let bytes_sent: usize =
                links.iter().map(|op| if let LinkOp::Send(_, bytes) = op { bytes.len() } else { 0 }).sum();
            self.busy_until = now + costs::of_step(items, bytes_received + bytes_sent);
        }

        for op in links {
            self.perform_link_op(op, env);
        }
        if !disk.is_empty() || ticket.is_some() || snapshot.is_some() {
            self.queue_for_log(disk, ticket, snapshot, env);
        }
        if !log_reads.is_empty() {
            self.log_reads.extend(log_reads);
            self.wake(Thread::LogReader, env);
        }
        for shard in wake {
            self.wake(Thread::Shard(shard), env);
        }
        self.put_writer_to_sleep(env);

        let serves_clients = !self.shard_of.is_empty() && self.writer.is_serving();
        if !self.is_bad_member || serves_clients {
            env.checker.note_tree(self.host, &self.writer.shared().tree(), now);
        }
        self.check_epoch_is_stored();
        Ok(())
    }

    /// Gives the writer its inbox, and returns how many bytes from other servers that held.
    ///
    /// The segments of a link that the writer does not want to read stay in the inbox, as they would stay in a socket.
    fn feed_writer(&mut self, env: &mut Environment) -> usize {
        let mut bytes_received = 0;
        let mut unread_links = BTreeSet::new();
        for event in std::mem::take(&mut self.writer_inbox) {
            if let WriterEvent::Net(socket, _) = event
                && let Some(&link) = self.links.get(&socket)
                && (unread_links.contains(&link) || !self.writer.wants_input(link))
            {
                unread_links.insert(link);
                self.writer_inbox.push(event);
                continue;
            }
            match event {
                WriterEvent::Net(socket, Segment::Open(Service::Peers(port))) => {
                    self.links.insert(socket, self.writer.accept(port));
                }
                WriterEvent::Net(_, Segment::Open(Service::Clients)) => unreachable!("clients go to the shards"),
                WriterEvent::Net(socket, Segment::Bytes(bytes)) => {
                    bytes_received += bytes.len();
                    if let Some(&link) = self.links.get(&socket) {
                        self.writer.receive(link, &bytes);
                    }
                }
                WriterEvent::Net(socket, Segment::End) => {
                    if let Some(link) = self.links.remove(&socket) {
                        self.writer.closed(link);
                    }
                    env.network.close(&mut env.timeline, socket);
                }
                WriterEvent::Stored(ticket) => self.writer.stored(ticket),
                WriterEvent::SnapshotWritten => self.writer.snapshot_ended(true),
                WriterEvent::LogRead(link, excerpt) => self.writer.log_read(link, excerpt),
                WriterEvent::Call(call) => call(&mut self.writer),
            }
        }
        for &link in self.links.values() {
            if unread_links.contains(&link) || !self.writer.wants_input(link) {
                self.writer.note_unread(link);
            }
        }
        bytes_received
    }

    fn perform_link_op(&mut self, op: LinkOp, env: &mut Environment) {
        let Environment { network, timeline, checker, .. } = env;
        match op {
            LinkOp::Dial(link, addresses) => {
                let address = &addresses[0];
                // No server has host 0, so that host refuses every connection.
                let to = Host::Server(address.host.parse().unwrap_or(0));
                let port = if address.port == QUORUM_PORT { Port::Quorum } else { Port::Election };
                let socket = network.connect(timeline, Host::Server(self.host), to, Service::Peers(port));
                self.links.insert(socket, link);
            }
            LinkOp::Send(link, bytes) => {
                if let Some(socket) = self.socket_of(link) {
                    network.send(timeline, socket, bytes);
                }
            }
            LinkOp::Stream(link, chunks) => {
                checker.tally.catch_ups += 1;
                self.perform_link_op(LinkOp::Send(link, chunks.flatten().collect()), env);
            }
            LinkOp::Close(link) => {
                if let Some(socket) = self.socket_of(link) {
                    self.links.remove(&socket);
                    network.close(timeline, socket);
                }
            }
        }
    }

    fn socket_of(&self, wanted: LinkId) -> Option<Socket> {
        self.links.iter().find(|(_, link)| **link == wanted).map(|(socket, _)| *socket)
    }

    /// Tells the writer what each link has yet to send, and schedules the writer's next step. That step comes soon if
    /// a link is full, or has input that the writer wants by now.
    fn put_writer_to_sleep(&mut self, env: &mut Environment) {
        let mut sleep = Duration::MAX;
        for (&socket, &link) in &self.links {
            let unsent = env.network.in_transit(socket);
            self.writer.note_unsent(link, unsent);
            let is_full = unsent >= self.settings.zab.link_bytes;
            let has_input =
                self.writer_inbox.iter().any(|event| matches!(event, WriterEvent::Net(at, _) if *at == socket));
            if is_full || (has_input && self.writer.wants_input(link)) {
                sleep = LINK_POLL_INTERVAL;
            }
        }
        let sleep = sleep.min(self.writer.idle_time()).max(SHORTEST_SLEEP);
        self.wake_after(sleep, Thread::Writer, env);
    }

    /// A server that forgot its accepted epoch in a crash could help two leaders to the same epoch. Few runs would
    /// stage that race, so the cause is checked directly.
    fn check_epoch_is_stored(&mut self) {
        let epoch = self.writer.epoch();
        if self.writer.is_serving() && epoch > self.checked_epoch && !self.settings.zab.standalone {
            self.checked_epoch = epoch;
            let stored = self.disk.synced_accepted_epoch();
            require!(
                StoredPromise,
                stored >= epoch,
                "server {} serves in epoch {epoch}, and stored {stored}",
                self.host
            );
        }
    }
}
