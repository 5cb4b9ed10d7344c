//! The writer thread: it feeds the [`Writer`] with messages and with bytes from other servers, and carries out the
//! writer's [`Output`].

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use mio::{Registry, Token};
use tokio::runtime::Handle;
use tracing::debug;
use zabra_replica::{Garbage, LinkOp, LogRead, Output, Writer};
use zabra_wire::Address;
use zabra_zab::LinkId;

use super::mailbox::{Mailbox, StepInput, Worker};
use super::messages::{LogMessage, ShardMessage, WriterMessage};
use crate::net::{Dialler, Link};
use crate::process::restart::RestartNeeded;
use crate::process::{audit_log, clock};

/// The most that is read from one link in one step.
const READ_BYTES: usize = 256 << 10;

/// The handles of the threads that carry out the writer's output.
///
/// A send to one of these fails only if that thread has ended. The thread's own error is then ending the server, so
/// such a failure is ignored.
pub struct OutputHandles {
    pub shards: Vec<Mailbox<ShardMessage>>,
    pub log: Sender<LogMessage>,
    pub log_reader: Sender<LogRead>,
    /// Takes the values that would take the writer too long to free.
    pub garbage: Sender<Garbage>,
    pub dialler: Arc<Dialler>,
    /// The runtime on which the dialler works.
    pub runtime: Handle,
    /// The writer's own mailbox, where the outcome of each dial arrives.
    pub writer: Mailbox<WriterMessage>,
}

impl OutputHandles {
    fn dial(&self, link: LinkId, addresses: Vec<Address>) -> Link {
        let writer = self.writer.clone();
        self.dialler.dial(addresses, &self.runtime, move |outcome| match outcome {
            Some(stream) => writer.send(WriterMessage::Dialled(link, stream)),
            None => writer.send(WriterMessage::DialFailed(link)),
        })
    }

    fn close(&self, link: Link) {
        if let Some(garbage) = link.close() {
            let _ = self.garbage.send(garbage);
        }
    }
}

pub struct WriterWorker {
    writer: Writer,
    handles: OutputHandles,
    links: BTreeMap<LinkId, Link>,
    /// The links whose read or write has failed, and of which the writer has not yet been told.
    broken_links: Vec<(LinkId, io::Error)>,
    read_buffer: Vec<u8>,
}

impl Worker<WriterMessage> for WriterWorker {
    fn step(&mut self, input: StepInput<'_, WriterMessage>) -> anyhow::Result<Duration> {
        let now = clock::now();
        self.writer.begin(now);
        for event in input.events {
            if let Some(link) = self.links.get_mut(&LinkId(event.token().0 as u64)) {
                link.on_event(event);
            }
        }
        for message in input.messages.try_iter() {
            self.on_message(message, input.registry)?;
        }
        self.read_links();
        self.close_broken_links();

        let output = self.writer.finish();
        if let Some(audit_log) = audit_log::get() {
            audit_log.record(self.writer.take_audit_events());
        }
        if output.restarts {
            return Err(RestartNeeded.into());
        }
        self.carry_out(output);
        for (id, link) in &self.links {
            self.writer.note_unsent(*id, link.unsent());
        }
        Ok(if self.has_io_left() { Duration::ZERO } else { now.monotonic + self.writer.idle_time() })
    }
}

impl WriterWorker {
    pub fn new(mut writer: Writer, handles: OutputHandles) -> Self {
        if audit_log::get().is_some() {
            writer.enable_audit();
        }
        Self { writer, handles, links: BTreeMap::new(), broken_links: Vec::new(), read_buffer: vec![0; READ_BYTES] }
    }

    fn on_message(&mut self, message: WriterMessage, registry: &Registry) -> io::Result<()> {
        match message {
            WriterMessage::Accepted { port, mut stream, certified } => {
                let id = self.writer.accept(port);
                if let Some(certified) = certified {
                    self.writer.note_certificate(id, certified);
                }
                stream.register(registry, Token(id.0 as usize))?;
                self.links.insert(id, Link::accepted(stream));
            }
            WriterMessage::Dialled(id, mut stream) => {
                // The writer may have closed the link while it was being dialled.
                if let Some(link) = self.links.get_mut(&id) {
                    stream.register(registry, Token(id.0 as usize))?;
                    link.on_dialled(stream);
                }
            }
            WriterMessage::DialFailed(id) => {
                self.links.remove(&id);
                self.writer.closed(id);
            }
            WriterMessage::Stored(ticket) => self.writer.stored(ticket),
            WriterMessage::SnapshotEnded { is_written } => self.writer.snapshot_ended(is_written),
            WriterMessage::LogRead(id, excerpt) => self.writer.log_read(id, excerpt),
            WriterMessage::Measured(resources) => self.writer.note_resources(resources),
            WriterMessage::Call(call) => call(&mut self.writer),
        }
        Ok(())
    }

    /// Reads once from each link that the writer wants input from.
    fn read_links(&mut self) {
        for (id, link) in &mut self.links {
            if !self.writer.wants_input(*id) {
                // The writer must not take a peer for silent only because it has stopped reading from that peer.
                self.writer.note_unread(*id);
                continue;
            }
            match link.read(&mut self.read_buffer) {
                Ok(0) => {}
                Ok(count) => self.writer.receive(*id, &self.read_buffer[..count]),
                Err(error) => self.broken_links.push((*id, error)),
            }
        }
    }

    fn close_broken_links(&mut self) {
        for (id, error) in self.broken_links.drain(..) {
            debug!(link = id.0, "a link to another server ended: {error}");
            if let Some(link) = self.links.remove(&id) {
                self.handles.close(link);
            }
            self.writer.closed(id);
        }
    }

    fn carry_out(&mut self, output: Output) {
        // The other servers come first, because the way to their disks is longer than the way to this server's.
        for op in output.links {
            self.perform_link_op(op);
        }
        self.write_links();

        if !output.disk.is_empty() || output.ticket.is_some() || output.snapshot.is_some() {
            let batch = LogMessage::Batch { ops: output.disk, ticket: output.ticket, snapshot: output.snapshot };
            let _ = self.handles.log.send(batch);
        }
        for read in output.log_reads {
            let _ = self.handles.log_reader.send(read);
        }
        for garbage in output.garbage {
            let _ = self.handles.garbage.send(garbage);
        }
        for shard in output.wake {
            self.handles.shards[shard].wake();
        }
    }

    fn perform_link_op(&mut self, op: LinkOp) {
        match op {
            LinkOp::Dial(id, addresses) => {
                self.links.insert(id, self.handles.dial(id, addresses));
            }
            LinkOp::Send(id, bytes) => {
                if let Some(link) = self.links.get_mut(&id) {
                    link.queue_bytes(bytes);
                }
            }
            LinkOp::Stream(id, chunks) => {
                if let Some(link) = self.links.get_mut(&id) {
                    link.queue_snapshot(chunks);
                }
            }
            LinkOp::Close(id) => {
                if let Some(mut link) = self.links.remove(&id) {
                    // The queue gets one last try. Whatever the socket does not take at once is not worth waiting for.
                    let _ = link.write();
                    self.handles.close(link);
                }
            }
        }
    }

    fn write_links(&mut self) {
        for (id, link) in &mut self.links {
            if let Err(error) = link.write() {
                self.broken_links.push((*id, error));
            }
        }
    }

    /// Whether the next step has socket work that no new event would announce.
    fn has_io_left(&self) -> bool {
        !self.broken_links.is_empty()
            || self
                .links
                .iter()
                .any(|(id, link)| link.can_write() || (link.is_readable() && self.writer.wants_input(*id)))
    }
}
