//! Encoding and decoding on the links to other servers: from bytes to ZAB's messages, and back.
//!
//! Quorum packets have no outer length, and a snapshot arrives in the middle of the stream. So each link remembers what
//! it expects next.

use std::collections::BTreeMap;

use bytes::{Buf, BytesMut};
use zabra_tree::{SnapshotReader, SnapshotWriter, Tree};
use zabra_wire::election::MAX_NOTIFICATION;
use zabra_wire::quorum::{Packet, SNAPSHOT_SIGNATURE};
use zabra_wire::{Address, Decode, DecodeError, Put, Reader, Unframed, Zxid};
use zabra_zab::{LinkId, Message, Port};

use super::{Garbage, Output};

/// Covers the fields that a packet puts around a transaction or a request.
const PACKET_OVERHEAD: usize = 1024;
/// The most that is allocated ahead for a link's next output.
const USUAL_BATCH: usize = 128 << 10;
const MAX_ADDRESS: usize = 2048;

/// What the caller must do with the sockets to other servers.
pub enum LinkOp {
    /// Connect to whichever address answers first. Sends may follow at once. A failure is reported to [`crate::Writer::closed`].
    Dial(LinkId, Vec<Address>),
    Send(LinkId, Vec<u8>),
    /// Send these chunks, and ask for each chunk only when the link can take it.
    Stream(LinkId, Box<dyn Iterator<Item = Vec<u8>> + Send>),
    /// Close the link after what was sent. This close is not reported back.
    Close(LinkId),
}

/// Whether a caller's certificate is valid for a host.
pub type Certified = Box<dyn Fn(&str) -> bool + Send>;

/// Something that has arrived on a link.
pub(super) enum Arrival {
    Message(Message),
    /// A snapshot as of this zxid is about to arrive.
    SnapshotBegins(Zxid),
    Snapshot(Tree),
}

/// What a link must receive next.
enum Expect {
    /// The first message on an election link that was accepted.
    Opening,
    Notification,
    /// A learner's first packet. The sender is unknown so far, so the packet must be short.
    Introduction,
    PacketFromLearner,
    PacketFromLeader,
    Snapshot(Box<SnapshotReader>),
    /// The text that follows a snapshot.
    Signature(Tree),
}

struct Link {
    expect: Expect,
    input: BytesMut,
    output: Vec<u8>,
    certified: Option<Certified>,
}

pub(super) struct Links {
    links: BTreeMap<LinkId, Link>,
    /// The limit on any one field of a packet.
    max_field: usize,
    /// Snapshots that had partly arrived on links that have closed.
    garbage: Vec<Garbage>,
}

impl Links {
    pub fn new(max_txn: usize) -> Self {
        Self { links: BTreeMap::new(), max_field: max_txn + PACKET_OVERHEAD, garbage: Vec::new() }
    }

    pub fn accepted(&mut self, link: LinkId, port: Port) {
        self.open(link, if port == Port::Election { Expect::Opening } else { Expect::Introduction });
    }

    pub fn dial(&mut self, link: LinkId, port: Port, addresses: Vec<Address>, ops: &mut Vec<LinkOp>) {
        self.open(link, if port == Port::Election { Expect::Notification } else { Expect::PacketFromLeader });
        ops.push(LinkOp::Dial(link, addresses));
    }

    fn open(&mut self, link: LinkId, expect: Expect) {
        self.links.insert(link, Link { expect, input: BytesMut::new(), output: Vec::new(), certified: None });
    }

    pub fn note_certificate(&mut self, link: LinkId, certified: Certified) {
        if let Some(state) = self.links.get_mut(&link) {
            state.certified = Some(certified);
        }
    }

    pub fn certified(&self, link: LinkId) -> Option<&Certified> {
        self.links.get(&link)?.certified.as_ref()
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        self.links.contains_key(&link)
    }

    pub fn forget(&mut self, link: LinkId) {
        // A large tree takes long to free, so that is left to another thread.
        if let Some(Link { expect: Expect::Snapshot(snapshot), .. }) = self.links.remove(&link) {
            self.garbage.push(snapshot);
        }
    }

    pub fn close(&mut self, link: LinkId, ops: &mut Vec<LinkOp>) {
        if let Some(state) = self.links.get_mut(&link) {
            ops.extend(state.take_output(link));
            ops.push(LinkOp::Close(link));
            self.forget(link);
        }
    }

    pub fn send(&mut self, link: LinkId, message: &Message) {
        if let Some(Link { output, .. }) = self.links.get_mut(&link) {
            match message {
                Message::Opening(opening) => output.put(opening),
                Message::Notification(notification) => output.put(&**notification),
                Message::Packet(packet) => output.put(packet),
            };
        }
    }

    /// Streams a snapshot behind what was sent before, and ahead of what is sent next.
    pub fn send_tree(&mut self, link: LinkId, tree: Tree, ops: &mut Vec<LinkOp>) {
        if let Some(state) = self.links.get_mut(&link) {
            ops.extend(state.take_output(link));
            ops.push(LinkOp::Stream(link, Box::new(SnapshotWriter::new(tree))));
            state.output.put(SNAPSHOT_SIGNATURE);
        }
    }

    /// Hands over the output that has gathered on every link, and the garbage.
    pub fn flush(&mut self, output: &mut Output) {
        for (link, state) in &mut self.links {
            output.links.extend(state.take_output(*link));
        }
        output.garbage.append(&mut self.garbage);
    }

    pub fn receive(&mut self, link: LinkId, bytes: &[u8]) {
        if let Some(state) = self.links.get_mut(&link) {
            state.input.extend_from_slice(bytes);
        }
    }

    /// The next arrival, or `None` until more bytes have come.
    pub fn next(&mut self, link: LinkId) -> Result<Option<Arrival>, DecodeError> {
        let Some(state) = self.links.get_mut(&link) else { return Ok(None) };
        match state.next(self.max_field) {
            Ok(arrival) => Ok(Some(arrival)),
            Err(DecodeError::Truncated) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Link {
    fn take_output(&mut self, link: LinkId) -> Option<LinkOp> {
        if self.output.is_empty() {
            return None;
        }
        let next = Vec::with_capacity(self.output.len().min(USUAL_BATCH));
        Some(LinkOp::Send(link, std::mem::replace(&mut self.output, next)))
    }

    fn next(&mut self, max_field: usize) -> Result<Arrival, DecodeError> {
        let input = &mut self.input;
        loop {
            self.expect = match &mut self.expect {
                Expect::Opening => {
                    let opening = take(input, MAX_ADDRESS)?;
                    self.expect = Expect::Notification;
                    return Ok(Arrival::Message(Message::Opening(opening)));
                }
                Expect::Notification => {
                    return Ok(Arrival::Message(Message::Notification(Box::new(take(input, MAX_NOTIFICATION)?))));
                }
                Expect::Introduction => {
                    let packet = take(input, PACKET_OVERHEAD)?;
                    self.expect = Expect::PacketFromLearner;
                    return Ok(Arrival::Message(Message::Packet(packet)));
                }
                Expect::PacketFromLearner => return Ok(Arrival::Message(Message::Packet(take(input, max_field)?))),
                Expect::PacketFromLeader => match take(input, max_field)? {
                    Packet::Snap(zxid) => {
                        self.expect = Expect::Snapshot(Box::new(SnapshotReader::new(zxid, max_field)));
                        return Ok(Arrival::SnapshotBegins(zxid));
                    }
                    packet => return Ok(Arrival::Message(Message::Packet(packet))),
                },
                Expect::Snapshot(snapshot) => {
                    input.advance(snapshot.feed(input)?.consumed);
                    Expect::Signature(snapshot.tree().ok_or(DecodeError::Truncated)?.clone())
                }
                Expect::Signature(tree) => {
                    if Reader::with_limit(input, MAX_ADDRESS).get::<&str>()? != SNAPSHOT_SIGNATURE {
                        return Err(DecodeError::Invalid("snapshot signature"));
                    }
                    input.advance(4 + SNAPSHOT_SIGNATURE.len());
                    let tree = tree.clone();
                    self.expect = Expect::PacketFromLeader;
                    return Ok(Arrival::Snapshot(tree));
                }
            };
        }
    }
}

/// Removes one value from the front of `input`, if all of it has arrived.
fn take<T: for<'a> Decode<'a>>(input: &mut BytesMut, max_field: usize) -> Result<T, DecodeError> {
    let mut reader = Reader::with_limit(input, max_field);
    match reader.get() {
        Ok(value) => {
            input.advance(input.len() - reader.rest().len());
            Ok(value)
        }
        // Each field has a limit, but a list could have any number of fields.
        Err(DecodeError::Truncated) if input.len() > 2 * max_field => {
            Err(DecodeError::TooLong { length: input.len(), limit: 2 * max_field })
        }
        Err(error) => Err(error),
    }
}
