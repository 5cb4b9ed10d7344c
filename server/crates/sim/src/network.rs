//! TCP: ordered streams that can be slow, stalled one way, cut into any pieces, or reset at one end only.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::RngExt;
use zabra_zab::Port;

use crate::world::{Event, Timeline};
use crate::{Rng, between};

const RETRANSMIT: Duration = Duration::from_millis(100);
/// As the server's dialler does.
const CONNECT_TIME: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Server(u64),
    Client(usize),
}

/// One end of a connection. The two ends differ in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Socket(u64);

impl Socket {
    pub fn other_end(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Debug)]
pub(crate) enum Segment {
    /// To a peer port, or with none to the client port.
    Open(Option<Port>),
    Bytes(Vec<u8>),
    End,
}

struct End {
    host: Host,
    peer: Host,
    /// On their way here, each with the earliest time that it can arrive.
    arriving: VecDeque<(Duration, Segment)>,
    is_open: bool,
}

pub(crate) struct Network {
    ends: BTreeMap<Socket, End>,
    /// Nothing passes from the first to the second.
    pub cuts: BTreeSet<(Host, Host)>,
    pub unpowered: BTreeSet<Host>,
    pub slow: BTreeSet<Host>,
    usual_ms: u64,
    last: u64,
}

impl Network {
    pub fn new(usual_ms: u64) -> Self {
        Self {
            ends: BTreeMap::new(),
            cuts: BTreeSet::new(),
            unpowered: BTreeSet::new(),
            slow: BTreeSet::new(),
            usual_ms,
            last: 0,
        }
    }

    fn passes(&self, from: Host, to: Host) -> bool {
        !self.cuts.contains(&(from, to)) && !self.unpowered.contains(&to)
    }

    pub fn connect(&mut self, timeline: &mut Timeline, from: Host, to: Host, port: Option<Port>) -> Socket {
        self.last += 2;
        let socket = Socket(self.last);
        let end = |host, peer| End { host, peer, arriving: VecDeque::new(), is_open: true };
        self.ends.insert(socket, end(from, to));
        if self.passes(from, to) && self.passes(to, from) {
            self.ends.insert(socket.other_end(), end(to, from));
            self.enqueue(timeline, socket.other_end(), Segment::Open(port));
        } else {
            timeline.after(CONNECT_TIME, Event::Reset(socket));
        }
        socket
    }

    pub fn send(&mut self, timeline: &mut Timeline, from: Socket, mut bytes: Vec<u8>) {
        // A host may not yet know that its socket was reset. More bytes from it would follow a hole in the stream.
        if self.host_of(from).is_none() {
            return;
        }
        let rest =
            timeline.rng.random_ratio(1, 16).then(|| bytes.split_off(timeline.rng.random_range(0..=bytes.len())));
        for piece in [Some(bytes), rest].into_iter().flatten().filter(|piece| !piece.is_empty()) {
            self.enqueue(timeline, from.other_end(), Segment::Bytes(piece));
        }
    }

    /// Without `says_so`, the other end finds out only when it next sends.
    pub fn close(&mut self, timeline: &mut Timeline, socket: Socket, says_so: bool) {
        let Some(end) = self.ends.get_mut(&socket).filter(|end| end.is_open) else { return };
        end.is_open = false;
        match self.ends.get_mut(&socket.other_end()).filter(|other| other.is_open) {
            Some(_) if says_so => self.enqueue(timeline, socket.other_end(), Segment::End),
            // What had not left the host is lost with it.
            Some(other) => other.arriving.truncate(timeline.rng.random_range(0..=other.arriving.len()).max(1)),
            None => self.ends.retain(|end, _| end.0 | 1 != socket.0 | 1),
        }
    }

    pub fn host_of(&self, socket: Socket) -> Option<Host> {
        self.ends.get(&socket).filter(|end| end.is_open).map(|end| end.host)
    }

    /// The bytes that were sent on a socket and have not yet arrived.
    pub fn in_transit(&self, from: Socket) -> usize {
        let arriving = self.ends.get(&from.other_end()).into_iter().flat_map(|end| &end.arriving);
        arriving.map(|(_, segment)| if let Segment::Bytes(bytes) = segment { bytes.len() } else { 0 }).sum()
    }

    pub fn open_sockets(&self) -> impl Iterator<Item = (Socket, Host, Host)> {
        self.ends.iter().filter(|(_, end)| end.is_open).map(|(socket, end)| (*socket, end.host, end.peer))
    }

    fn delay(&self, rng: &mut Rng, end: &End) -> Duration {
        let is_slow = self.slow.contains(&end.host) || self.slow.contains(&end.peer);
        between(rng, 0..if is_slow { 600 } else { self.usual_ms })
    }

    fn enqueue(&mut self, timeline: &mut Timeline, to: Socket, segment: Segment) {
        let Some(delay) = self.ends.get(&to).map(|end| self.delay(&mut timeline.rng, end)) else { return };
        self.ends.entry(to).and_modify(|end| {
            if end.arriving.is_empty() {
                timeline.after(delay, Event::Arrive(to));
            }
            end.arriving.push_back((timeline.now + delay, segment));
        });
    }

    /// The next segment for an open socket, unless something is in its way.
    pub fn arrive(&mut self, timeline: &mut Timeline, at: Socket) -> Option<(Host, Segment)> {
        let &End { host, peer, is_open, .. } = self.ends.get(&at)?;
        if !self.passes(peer, host) {
            timeline.after(RETRANSMIT, Event::Arrive(at));
            return None;
        }
        let arriving = &mut self.ends.get_mut(&at)?.arriving;
        let (_, segment) = arriving.pop_front()?;
        if let Some((due, _)) = arriving.front() {
            timeline.after(due.saturating_sub(timeline.now), Event::Arrive(at));
        }
        if !is_open {
            self.enqueue(timeline, at.other_end(), Segment::End);
        }
        is_open.then_some((host, segment))
    }
}
