//! Connections that deliver in order, at once or not at all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use zabra_wire::quorum::Packet;
use zabra_wire::{Put, Reader};
use zabra_zab::{LinkId, Message, Port};

use super::files::Tree;

/// A machine. The server with id N is listed at host N.
pub type Host = u64;

#[derive(Debug)]
pub enum Item {
    Connect,
    Message(Message),
    Snapshot(Tree),
    Close,
}

#[derive(Debug)]
pub struct InFlight {
    pub connection: usize,
    pub from: Host,
    pub to: Host,
    /// Which end of the connection receives it: 0 has dialled, and 1 has accepted.
    end: usize,
    pub item: Item,
}

#[derive(Debug)]
struct Connection {
    port: Port,
    hosts: [Host; 2],
    /// Each end's name for the connection, while that end has it open.
    links: [Option<LinkId>; 2],
}

#[derive(Debug, Default)]
pub struct Network {
    connections: Vec<Connection>,
    ends: BTreeMap<(Host, LinkId), (usize, usize)>,
    pub in_flight: VecDeque<InFlight>,
    /// Nothing passes from the first host to the second. It waits, as it would in TCP.
    pub blocked: BTreeSet<(Host, Host)>,
}

impl Network {
    pub fn dial(&mut self, from: Host, link: LinkId, to: Host, port: Port) {
        self.ends.insert((from, link), (self.connections.len(), 0));
        self.connections.push(Connection { port, hosts: [from, to], links: [Some(link), None] });
        self.send(from, link, Item::Connect);
    }

    pub fn accept(&mut self, connect: &InFlight, link: LinkId) {
        self.ends.insert((connect.to, link), (connect.connection, 1));
        self.connections[connect.connection].links[1] = Some(link);
    }

    pub fn refuse(&mut self, connect: &InFlight) {
        let InFlight { connection, from, to, .. } = *connect;
        self.in_flight.push_back(InFlight { connection, from: to, to: from, end: 0, item: Item::Close });
    }

    /// Returns the host at the other end, unless the link is closed.
    pub fn send(&mut self, from: Host, link: LinkId, item: Item) -> Option<Host> {
        let (connection, own_end) = *self.ends.get(&(from, link))?;
        let end = 1 - own_end;
        let to = self.connections[connection].hosts[end];
        self.in_flight.push_back(InFlight { connection, from, to, end, item });
        Some(to)
    }

    /// Returns the host at the other end and the port, unless the link was closed already.
    pub fn close(&mut self, host: Host, link: LinkId) -> Option<(Host, Port)> {
        let other = self.send(host, link, Item::Close)?;
        let (connection, end) = self.ends.remove(&(host, link))?;
        self.connections[connection].links[end] = None;
        Some((other, self.connections[connection].port))
    }

    pub fn links_of(&self, host: Host) -> Vec<LinkId> {
        self.ends.keys().filter(|(owner, _)| *owner == host).map(|(_, link)| *link).collect()
    }

    /// The latest open link from one host to another.
    pub fn link_between(&self, from: Host, to: Host, port: Port) -> Option<LinkId> {
        self.links_of(from).into_iter().rfind(|link| {
            let (connection, end) = self.ends[&(from, *link)];
            self.connections[connection].port == port && self.connections[connection].hosts[1 - end] == to
        })
    }

    /// The receiver's name for the connection, if it still has it open.
    pub fn receiving_link(&self, sent: &InFlight) -> Option<LinkId> {
        self.connections[sent.connection].links[sent.end]
    }

    /// The bytes of transactions that wait on a link.
    pub fn unsent(&self, host: Host, link: LinkId) -> usize {
        let (connection, _) = self.ends[&(host, link)];
        let waiting = self.in_flight.iter().filter(|sent| sent.connection == connection && sent.from == host);
        waiting.fold(0, |bytes, sent| match &sent.item {
            Item::Snapshot(_) => usize::MAX,
            Item::Message(Message::Packet(Packet::Proposal(record) | Packet::Inform(record))) => {
                bytes.saturating_add(record.bytes.len() + 64)
            }
            _ => bytes,
        })
    }
}

/// A message as it is after a trip through its encoding, which drops whatever the dialect cannot say.
pub fn as_received(message: &Message) -> Message {
    let mut bytes = Vec::new();
    match message {
        Message::Opening(opening) => Message::Opening(Reader::new(bytes.put(opening)).get().unwrap()),
        Message::Notification(vote) => Message::Notification(Box::new(Reader::new(bytes.put(&**vote)).get().unwrap())),
        Message::Packet(packet) => Message::Packet(Reader::new(bytes.put(packet)).get().unwrap()),
    }
}
