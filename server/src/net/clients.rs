//! A shard's worker: it moves bytes between client sockets and the shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use mio::{Interest, Registry, Token};
use tokio::runtime::Handle;
use zabra_replica::{ConnectionId, Shard};

use super::CoreMessage;
use super::listen::Permit;
use super::readiness::Readiness;
use super::stream::Stream;
use crate::admin::Server;
use crate::clock;
use crate::mailbox::{FEW, Mailbox, Turn, Worker};

const READ_SIZE: usize = 64 << 10;

pub enum ShardMessage {
    Accepted(Stream, Permit),
    Drain,
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
}

struct Client {
    stream: Stream,
    ready: Readiness,
    /// Whether it is in the list of those to read from.
    is_listed: bool,
    _permit: Permit,
}

pub struct ShardWorker {
    shard: Shard,
    core: Mailbox<CoreMessage>,
    server: Arc<Server>,
    runtime: Handle,
    clients: HashMap<ConnectionId, Client>,
    to_read: Vec<ConnectionId>,
    to_write: Vec<ConnectionId>,
    buffer: Vec<u8>,
}

impl Worker<ShardMessage> for ShardWorker {
    fn take_turn(&mut self, turn: Turn<'_, ShardMessage>) -> io::Result<Duration> {
        let now = clock::uptime();
        // A call may be long, and its sender has woken the shard's own thread.
        while !turn.events.is_empty()
            && let Ok(message) = turn.messages.try_recv()
        {
            match message {
                ShardMessage::Accepted(stream, permit) => self.accept(stream, permit, turn.registry, now),
                ShardMessage::Drain => self.shard.drain(now),
                ShardMessage::Call(call) => call(&mut self.shard),
            }
        }
        for event in turn.events.iter().flatten() {
            let id = ConnectionId(event.token().0 as u64);
            if let Some(client) = self.clients.get_mut(&id) {
                self.to_write.extend((!client.ready.writable).then_some(id));
                client.ready.note(event);
                self.list_if_readable(id);
            }
        }
        for id in std::mem::take(&mut self.to_read) {
            self.read(id, now);
        }
        let has_submitted = self.shard.step(now);
        for (id, word) in self.shard.take_commands() {
            self.runtime.spawn(self.server.clone().take_word(id, word));
        }
        self.to_write.append(&mut self.shard.take_changed());
        // The core need not wait for many replies, and a few need not wait for the core.
        let is_busy = self.to_write.len() > FEW;
        if has_submitted && is_busy {
            self.core.wake();
        }
        for id in std::mem::take(&mut self.to_write) {
            if self.write(id).is_err() || self.shard.is_finished(id) {
                self.remove(id);
            } else {
                self.list_if_readable(id);
            }
        }
        if has_submitted && !is_busy {
            self.core.hurry();
        }
        Ok(if self.to_read.is_empty() { now + self.shard.idle_time(now) } else { Duration::ZERO })
    }

    fn has_little_to_do(&self) -> bool {
        self.shard.has_only_replies(FEW)
    }
}

impl ShardWorker {
    pub fn new(shard: Shard, core: Mailbox<CoreMessage>, server: Arc<Server>) -> Self {
        Self {
            shard,
            core,
            server,
            runtime: Handle::current(),
            clients: HashMap::default(),
            to_read: Vec::new(),
            to_write: Vec::new(),
            buffer: vec![0; READ_SIZE],
        }
    }

    fn accept(&mut self, mut stream: Stream, permit: Permit, registry: &Registry, now: Duration) {
        let id = self.shard.accept(permit.address, now);
        self.shard.note_port(id, stream.socket.peer_addr().map_or(0, |peer| peer.port()));
        if let Some(certificate) = stream.certificate() {
            self.shard.note_subject(id, certificate.subject);
        }
        if registry.register(&mut stream.socket, Token(id.0 as usize), Interest::READABLE | Interest::WRITABLE).is_err()
        {
            return self.shard.remove(id);
        }
        self.clients.insert(id, Client { ready: Readiness::of(&stream), stream, is_listed: false, _permit: permit });
        self.list_if_readable(id);
    }

    fn remove(&mut self, id: ConnectionId) {
        self.clients.remove(&id);
        self.shard.remove(id);
    }

    fn list_if_readable(&mut self, id: ConnectionId) {
        if let Some(client) = self.clients.get_mut(&id)
            && client.ready.readable
            && !client.is_listed
            && self.shard.wants_input(id)
        {
            client.is_listed = true;
            self.to_read.push(id);
        }
    }

    /// One read for each client in each batch, so that none can crowd out the others.
    fn read(&mut self, id: ConnectionId, now: Duration) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.is_listed = false;
        match client.ready.read(&mut client.stream, &mut self.buffer) {
            Ok(0) => self.list_if_readable(id),
            Ok(count) => self.shard.receive(id, &self.buffer[..count], now),
            Err(_) => self.shard.receive(id, &[], now),
        }
    }

    fn write(&mut self, id: ConnectionId) -> io::Result<()> {
        let Some(client) = self.clients.get_mut(&id) else { return Ok(()) };
        while client.ready.writable && !self.shard.output(id).is_empty() {
            match client.stream.write(self.shard.output(id)) {
                Ok(count) => self.shard.sent(id, count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => client.ready.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
