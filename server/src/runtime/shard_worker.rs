//! A shard's thread: it moves bytes between client sockets and the [`Shard`].
//!
//! Each step reads once from every client that has sent something, lets the shard work, and writes the replies. No
//! client can crowd out the others: reads are bounded for each client, and long outputs take turns.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::Duration;

use foldhash::HashMap;
use mio::event::Event;
use mio::{Registry, Token};
use zabra_replica::{Command, ConnectionId, Shard};

use super::mailbox::{Mailbox, StepInput, Worker};
use super::messages::{ShardMessage, WriterMessage};
use crate::net::{Permit, Readiness, Stream};
use crate::process::clock;

/// The most that is read from one client in one step.
const READ_BYTES: usize = 64 << 10;
/// An output up to this length is written at once. Longer outputs take turns, so that they hold up no short output.
const SHORT_OUTPUT_BYTES: usize = 32 << 10;
/// The most that one system call writes, which is a long output's turn.
const WRITE_BYTES: usize = 256 << 10;
const SLICES_IN_A_WRITE: usize = 32;
/// The most that all long outputs together write in one step.
const LONG_OUTPUT_BYTES_IN_A_STEP: usize = 4 * WRITE_BYTES;
/// A system call takes time even if it writes little or nothing, so each turn counts as at least this many bytes.
const MIN_COST_OF_A_WRITE: usize = 4 << 10;

/// Is given each four-letter word that a connection opens with. It must not block, and answers later by a message.
type WordHandler = Box<dyn Fn(Command) + Send>;

/// The socket of one client connection.
struct ClientSocket {
    stream: Stream,
    readiness: Readiness,
    /// The connection is in [`ShardWorker::to_read`].
    is_queued_to_read: bool,
    /// The connection is in [`ShardWorker::long_outputs`].
    is_queued_to_write: bool,
    _permit: Permit,
}

pub struct ShardWorker {
    shard: Shard,
    writer: Mailbox<WriterMessage>,
    on_word: WordHandler,
    sockets: HashMap<ConnectionId, ClientSocket>,
    /// The connections that have bytes to read, and room for them in the shard.
    to_read: Vec<ConnectionId>,
    /// The connections to look at after the shard's step: they may have output, want input again, or be finished.
    changed: Vec<ConnectionId>,
    /// The connections whose output is not yet written and whose sockets have room, in the order of their turns.
    long_outputs: VecDeque<ConnectionId>,
    read_buffer: Vec<u8>,
}

impl Worker<ShardMessage> for ShardWorker {
    fn step(&mut self, input: StepInput<'_, ShardMessage>) -> anyhow::Result<Duration> {
        let now = clock::uptime();
        for message in input.messages.try_iter() {
            match message {
                ShardMessage::Accepted(stream, permit) => self.accept(stream, permit, input.registry, now),
                ShardMessage::Drain => self.shard.drain(now),
                ShardMessage::Call(call) => call(&mut self.shard),
            }
        }
        for event in input.events {
            self.on_socket_event(event);
        }
        for id in std::mem::take(&mut self.to_read) {
            self.read_from_client(id, now);
        }

        let has_work_for_writer = self.shard.step(now);
        // The writer is woken before the replies are written, so that it works on another core meanwhile.
        if has_work_for_writer {
            self.writer.wake();
        }
        for command in self.shard.take_commands() {
            (self.on_word)(command);
        }

        self.write_short_outputs();
        self.write_long_outputs();
        self.shard.record_latencies(clock::uptime);
        let has_work_left = !self.to_read.is_empty() || !self.long_outputs.is_empty();
        Ok(if has_work_left { Duration::ZERO } else { now + self.shard.idle_time(now) })
    }
}

impl ShardWorker {
    pub fn new(shard: Shard, writer: Mailbox<WriterMessage>, on_word: WordHandler) -> Self {
        Self {
            shard,
            writer,
            on_word,
            sockets: HashMap::default(),
            to_read: Vec::new(),
            changed: Vec::new(),
            long_outputs: VecDeque::new(),
            read_buffer: vec![0; READ_BYTES],
        }
    }

    fn accept(&mut self, mut stream: Stream, permit: Permit, registry: &Registry, now: Duration) {
        let id = self.shard.accept(permit.address(), now);
        self.shard.note_socket(id, stream.peer_port(), stream.has_tls());
        if let Some(certificate) = stream.peer_certificate() {
            self.shard.note_subject(id, certificate.subject);
        }
        if stream.limit_send_buffers().is_err() || stream.register(registry, Token(id.0 as usize)).is_err() {
            self.shard.remove(id);
            return;
        }
        let readiness = Readiness::of(&stream);
        let socket =
            ClientSocket { stream, readiness, is_queued_to_read: false, is_queued_to_write: false, _permit: permit };
        self.sockets.insert(id, socket);
        self.queue_to_read(id);
    }

    /// The socket is closed last, so that a client which has seen the close is no longer counted in any report.
    fn close(&mut self, id: ConnectionId) {
        self.shard.remove(id);
        self.sockets.remove(&id);
    }

    fn on_socket_event(&mut self, event: &Event) {
        let id = ConnectionId(event.token().0 as u64);
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let was_writable = socket.readiness.is_writable();
        socket.readiness.on_event(event);
        if socket.readiness.is_writable() && !was_writable {
            self.shard.note_blocked(id, false);
            self.changed.push(id);
        }
        self.queue_to_read(id);
    }

    /// Queues a connection for the next round of reads, if the socket has bytes and the shard has room for them.
    /// Leaving bytes in the socket is how the server pushes back on a client.
    fn queue_to_read(&mut self, id: ConnectionId) {
        if let Some(socket) = self.sockets.get_mut(&id)
            && socket.readiness.is_readable()
            && !socket.is_queued_to_read
            && self.shard.input_capacity(id) > 0
        {
            socket.is_queued_to_read = true;
            self.to_read.push(id);
        }
    }

    /// Reads once, and gives the bytes to the shard.
    fn read_from_client(&mut self, id: ConnectionId, now: Duration) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        socket.is_queued_to_read = false;
        let room = self.shard.input_capacity(id).min(READ_BYTES);
        if room == 0 {
            return;
        }
        match socket.readiness.read(&mut socket.stream, &mut self.read_buffer[..room]) {
            // An interrupted read leaves the socket readable.
            Ok(0) => self.queue_to_read(id),
            Ok(count) => self.shard.receive(id, &self.read_buffer[..count], now),
            // An empty slice tells the shard that the client will send no more.
            Err(_) => self.shard.receive(id, &[], now),
        }
    }

    fn write_short_outputs(&mut self) {
        self.changed.append(&mut self.shard.take_changed());
        for id in std::mem::take(&mut self.changed) {
            if self.shard.output_length(id) <= SHORT_OUTPUT_BYTES {
                self.write_to_client(id);
            }
            self.close_or_requeue(id);
        }
    }

    fn write_long_outputs(&mut self) {
        let mut cost = 0;
        while cost < LONG_OUTPUT_BYTES_IN_A_STEP
            && let Some(id) = self.long_outputs.pop_front()
        {
            if let Some(socket) = self.sockets.get_mut(&id) {
                socket.is_queued_to_write = false;
            }
            cost += self.write_to_client(id).max(MIN_COST_OF_A_WRITE);
            self.close_or_requeue(id);
        }
    }

    /// Closes a finished connection. Queues any other connection for what it has yet to write and to read.
    fn close_or_requeue(&mut self, id: ConnectionId) {
        if self.shard.is_finished(id) {
            self.close(id);
            return;
        }
        if let Some(socket) = self.sockets.get_mut(&id)
            && socket.readiness.is_writable()
            && !socket.is_queued_to_write
            && self.shard.output_length(id) > 0
        {
            socket.is_queued_to_write = true;
            self.long_outputs.push_back(id);
        }
        self.queue_to_read(id);
    }

    /// Writes at most once, straight from the shard's buffers. Returns how many bytes the socket has taken.
    fn write_to_client(&mut self, id: ConnectionId) -> usize {
        let Some(socket) = self.sockets.get_mut(&id) else { return 0 };
        if !socket.readiness.is_writable() {
            return 0;
        }
        let mut slices = [IoSlice::new(&[]); SLICES_IN_A_WRITE];
        let mut slice_count = 0;
        let mut room = WRITE_BYTES;
        for bytes in self.shard.output(id).take(SLICES_IN_A_WRITE) {
            let length = bytes.len().min(room);
            slices[slice_count] = IoSlice::new(&bytes[..length]);
            slice_count += 1;
            room -= length;
        }
        if slice_count == 0 {
            return 0;
        }
        match socket.stream.write(&slices[..slice_count]) {
            Ok(written) => {
                self.shard.sent(id, written);
                written
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                socket.readiness.on_write_blocked();
                self.shard.note_blocked(id, true);
                0
            }
            Err(_) => {
                self.close(id);
                0
            }
        }
    }
}
