//! All that the core and the shards share.
//!
//! The core posts each bulletin while it holds the tree for writing, and a shard takes its bulletins while it
//! holds the tree for reading. So a shard has always heard of exactly the changes that it can read: events come
//! before the replies that show them, and a watch misses nothing that follows the read that set it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use zabra_tree::Tree;
use zabra_wire::{Epoch, ServerId, Zxid};
use zabra_zab::{Activity, Lag, Membership, Standing};

use crate::Settings;
use crate::messages::{Bulletin, ConnectionId, Submission};

#[derive(Debug)]
pub(crate) struct View {
    pub tree: Tree,
    pub service: Service,
    /// Rises whenever every connection must close.
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Open(Epoch),
    /// Between leaders: connections stay, and get no answers.
    Held,
    /// Without a quorum, for the clients that accept it.
    ReadOnly,
    Closed,
}

/// What a session's timeout is clamped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionBounds {
    pub min_ms: i32,
    pub max_ms: i32,
}

/// The core's latest report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consensus {
    pub activity: Activity,
    pub standing: Standing,
    pub leader: Option<ServerId>,
    pub epoch: Epoch,
    pub last_logged: Zxid,
    pub membership: Membership,
    pub membership_is_settled: bool,
    pub lags: Vec<Lag>,
    /// Whether clients are served, or kept for a leader that is expected soon.
    pub takes_clients: bool,
    pub digest_mismatches: u64,
    pub totals: Totals,
    /// When this was made, which shows whether the core still runs.
    pub at: Duration,
}

/// Since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub commits: u64,
    /// The times that it began to serve under a leader, and how long it had been without one.
    pub terms: u64,
    pub time_between_terms: Duration,
}

/// Counts of client traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub connections: usize,
    pub watches: usize,
    pub outstanding: usize,
    pub received: u64,
    pub sent: u64,
    pub answered: u64,
    /// From a request's dispatch to its reply. A read that waits for no write takes no time by this measure.
    pub total_latency: Duration,
    pub min_latency: Option<Duration>,
    pub max_latency: Duration,
}

impl Traffic {
    pub(crate) fn note_answers(&mut self, count: usize, latency: Duration) {
        self.answered += count as u64;
        self.sent += count as u64;
        self.total_latency += latency * count as u32;
        self.min_latency = Some(self.min_latency.map_or(latency, |min| min.min(latency)));
        self.max_latency = self.max_latency.max(latency);
    }

    /// Starts the totals again, and keeps the counts of what there is now.
    pub(crate) fn reset(&mut self) {
        *self = Self {
            connections: self.connections,
            watches: self.watches,
            outstanding: self.outstanding,
            ..Self::default()
        };
    }

    fn plus(self, other: Self) -> Self {
        Self {
            connections: self.connections + other.connections,
            watches: self.watches + other.watches,
            outstanding: self.outstanding + other.outstanding,
            received: self.received + other.received,
            sent: self.sent + other.sent,
            answered: self.answered + other.answered,
            total_latency: self.total_latency + other.total_latency,
            min_latency: self.min_latency.into_iter().chain(other.min_latency).min(),
            max_latency: self.max_latency.max(other.max_latency),
        }
    }
}

#[derive(Debug, Default)]
struct Desk {
    bulletins: Vec<Arc<Bulletin>>,
    /// A shard without connections is told nothing, and so is not woken.
    listening: bool,
    traffic: Traffic,
}

#[derive(Debug)]
pub struct Board {
    view: RwLock<View>,
    desks: Vec<Mutex<Desk>>,
    submissions: Mutex<Vec<Submission>>,
    session_bounds: Mutex<SessionBounds>,
    consensus: Mutex<Option<Consensus>>,
}

impl Board {
    pub(crate) fn new(settings: &Settings, tree: Tree) -> Self {
        assert!((1..=ConnectionId::MAX_SHARDS).contains(&settings.shards));
        Self {
            view: RwLock::new(View { tree, service: Service::Closed, generation: 0 }),
            desks: (0..settings.shards).map(|_| Mutex::default()).collect(),
            submissions: Mutex::default(),
            session_bounds: Mutex::new(settings.session_bounds),
            consensus: Mutex::default(),
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, View> {
        self.view.write()
    }

    /// Notes in `woken` each shard that has news. The guard is proof that the view is held for writing.
    pub(crate) fn post(&self, _: &RwLockWriteGuard<'_, View>, bulletin: Bulletin, woken: &mut Vec<usize>) {
        let bulletin = Arc::new(bulletin);
        for (shard, desk) in self.desks.iter().enumerate() {
            let mut desk = desk.lock();
            if desk.listening {
                // One with bulletins waiting has been woken already.
                woken.extend(desk.bulletins.is_empty().then_some(shard));
                desk.bulletins.push(bulletin.clone());
            }
        }
    }

    pub(crate) fn collect(&self, _: &RwLockReadGuard<'_, View>, shard: usize, listening: bool) -> Vec<Arc<Bulletin>> {
        let mut desk = self.desks[shard].lock();
        desk.listening = listening;
        std::mem::take(&mut desk.bulletins)
    }

    /// Whether the core needs waking.
    pub(crate) fn submit(&self, submissions: &mut Vec<Submission>) -> bool {
        if submissions.is_empty() {
            return false;
        }
        let mut waiting = self.submissions.lock();
        let was_idle = waiting.is_empty();
        waiting.append(submissions);
        was_idle
    }

    pub(crate) fn take_submissions(&self, empty: &mut Vec<Submission>) {
        std::mem::swap(&mut *self.submissions.lock(), empty);
    }

    pub(crate) fn report_traffic(&self, shard: usize, traffic: Traffic) {
        self.desks[shard].lock().traffic = traffic;
    }

    pub(crate) fn report_consensus(&self, consensus: Consensus) {
        *self.consensus.lock() = Some(consensus);
    }

    pub fn traffic(&self) -> Traffic {
        self.desks.iter().map(|desk| desk.lock().traffic).fold(Traffic::default(), Traffic::plus)
    }

    /// `None` before the core's first step.
    pub fn consensus(&self) -> Option<Consensus> {
        self.consensus.lock().clone()
    }

    /// An exact snapshot, which costs next to nothing.
    pub fn tree(&self) -> Tree {
        self.read().tree.clone()
    }

    pub fn is_read_only(&self) -> bool {
        self.read().service == Service::ReadOnly
    }

    pub fn session_bounds(&self) -> SessionBounds {
        *self.session_bounds.lock()
    }

    /// Applies to handshakes from now on.
    pub fn set_session_bounds(&self, bounds: SessionBounds) {
        *self.session_bounds.lock() = bounds;
    }
}
