//! The core's thread: it feeds the core with bytes from other servers, and carries out its output.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::Sender;
use std::time::Duration;

use mio::{Events, Interest, Token};
use tracing::debug;
use zabra_replica::{Certified, Core, LinkOp, Output};
use zabra_storage::Snapshot;
use zabra_zab::{LinkId, Port, Ticket};

use super::link::{Link, Socket};
use super::stream::Stream;
use super::{Dialler, ShardMessage};
use crate::mailbox::{Inbox, Mailbox};
use crate::{clock, disk};

const READ_SIZE: usize = 256 << 10;

pub enum CoreMessage {
    Accepted(Port, Stream, Option<Certified>),
    Dialled(LinkId, Option<Stream>),
    Stored(Ticket),
    SnapshotWritten,
    Call(Box<dyn FnOnce(&mut Core) + Send>),
}

pub struct CoreThread {
    pub core: Core,
    pub inbox: Inbox<CoreMessage>,
    pub dialler: Dialler,
    pub shards: Vec<Mailbox<ShardMessage>>,
    pub disk: Sender<disk::Batch>,
    pub snapshots: Sender<Snapshot>,
}

type Links = BTreeMap<LinkId, Link>;

impl CoreThread {
    pub fn run(mut self) -> anyhow::Result<()> {
        let (mut links, mut events, mut buffer) = (Links::new(), Events::with_capacity(256), vec![0; READ_SIZE]);
        let mut broken = Vec::new();
        let mut timeout = Duration::ZERO;
        loop {
            self.inbox.wait(&mut events, timeout)?;
            self.core.begin(clock::now());
            for event in &events {
                if let Some(link) = links.get_mut(&LinkId(event.token().0 as u64)) {
                    link.ready.note(event);
                }
            }
            while let Ok(message) = self.inbox.messages.try_recv() {
                self.handle(message, &mut links)?;
            }
            for (id, link) in &mut links {
                match link.read(&mut buffer) {
                    Ok(0) => {}
                    Ok(count) => self.core.receive(*id, &buffer[..count]),
                    Err(error) => broken.push((*id, error)),
                }
            }
            for (id, error) in broken.drain(..) {
                debug!(link = id.0, "a link to another server ended: {error}");
                links.remove(&id);
                self.core.closed(id);
            }
            let output = self.core.finish();
            self.carry_out(output, &mut links);
            broken.extend(links.iter_mut().filter_map(|(id, link)| Some((*id, link.write().err()?))));
            let is_busy = !broken.is_empty() || links.values().any(Link::has_work);
            timeout = if is_busy { Duration::ZERO } else { self.core.idle_time() };
        }
    }

    fn handle(&mut self, message: CoreMessage, links: &mut Links) -> io::Result<()> {
        match message {
            CoreMessage::Accepted(port, stream, certified) => {
                let id = self.core.accept(port);
                if let Some(certified) = certified {
                    self.core.note_certificate(id, certified);
                }
                links.insert(id, Link::new(Socket::Open(self.register(id, stream)?)));
            }
            CoreMessage::Dialled(id, Some(stream)) => {
                if let Some(link) = links.get_mut(&id) {
                    link.open(self.register(id, stream)?);
                }
            }
            CoreMessage::Dialled(id, None) => {
                links.remove(&id);
                self.core.closed(id);
            }
            CoreMessage::Stored(ticket) => self.core.stored(ticket),
            CoreMessage::SnapshotWritten => self.core.snapshot_written(),
            CoreMessage::Call(call) => call(&mut self.core),
        }
        Ok(())
    }

    fn register(&self, id: LinkId, mut stream: Stream) -> io::Result<Stream> {
        self.inbox.poll.registry().register(
            &mut stream.socket,
            Token(id.0 as usize),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        Ok(stream)
    }

    fn carry_out(&mut self, output: Output, links: &mut Links) {
        // A send fails only when a disk thread has ended, and its error is then ending the server.
        if !output.disk.is_empty() || output.ticket.is_some() {
            let _ = self.disk.send((output.disk, output.ticket));
        }
        if let Some(snapshot) = output.snapshot {
            let _ = self.snapshots.send(snapshot);
        }
        for shard in output.wake {
            self.shards[shard].wake();
        }
        for op in output.links {
            match op {
                LinkOp::Dial(id, address) => {
                    drop(links.insert(id, Link::new(Socket::Dialling(self.dialler.dial(id, address)))))
                }
                LinkOp::Send(id, bytes) => {
                    links.entry(id).and_modify(|link| link.queue_bytes(bytes));
                }
                LinkOp::Stream(id, chunks) => {
                    links.entry(id).and_modify(|link| link.queue_stream(chunks));
                }
                // What the socket does not take at once was not worth waiting for.
                LinkOp::Close(id) => drop(links.remove(&id).map(|mut link| link.write())),
            }
        }
    }
}
