//! All that the writer and the shards share: the tree, a queue in each direction, and their reports.
//!
//! # Events come before replies
//!
//! **The rule.** A client that watches a node gets the event for a change before any reply that shows that change. And
//! a watch misses no change that follows the read that set it. Recipes such as locks and caches depend on both.
//!
//! **The mechanism.** One read-write lock guards the tree, and also orders the commit batches.
//!
//! 1. The writer changes the tree only under the write lock, and posts the batch that describes the changes before it
//!    lets go ([`SharedState::post`]).
//! 2. A shard takes its batches under the read lock ([`SharedState::take_batches`]), and answers reads under that same
//!    guard. So the batches that a shard has taken describe exactly the changes that it can read.
//! 3. The shard appends the events to its connections' output before it answers any read. Within a batch, the changes
//!    of a write precede the reply to that write.
//! 4. A shard without watches is sent no changes. So it declares its [`Interest`] before it releases the guard under
//!    which it set a watch ([`SharedState::note_caught_up`]), and the writer sees that interest before its next change.
//!
//! A shard may need several steps to pass on the events of many changes. Meanwhile the tree is ahead of the events, so
//! the shard postpones every request that could overtake an event, or that could set a watch which an older change
//! would then fire. To let the shard catch up, the writer applies only so many changes ahead of the slowest shard.
//!
//! **Without it.** If the writer posted after it had released the lock, a shard could answer a read from the new tree
//! and only then find the batch. The client would see the new data before the event. Worse, a read that set a watch in
//! that gap would have the watch used up by a change that the read had already shown, and would miss the next.

mod shard_queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;
use zabra_tree::Tree;
use zabra_wire::Epoch;

pub(crate) use self::shard_queue::Interest;
use self::shard_queue::ShardQueue;
use crate::long_replies::LongReplies;
use crate::messages::{BatchEntry, CommitBatch, ConnectionId, Submission};
use crate::{
    ClientTotals, Consensus, ConsensusTotals, FiredWatches, Latencies, Refusals, Resources, SessionBounds, Settings,
    Traffic,
};

/// What shards answer clients from. Only the writer changes it.
#[derive(Debug)]
pub(crate) struct View {
    pub tree: Tree,
    pub service: Service,
    /// Rises whenever every connection must be closed.
    pub generation: u64,
}

/// Whether and how the server serves clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    /// Serving under the leader of this epoch.
    Open(Epoch),
    /// Between leaders. Connections stay open, and get no answers.
    AwaitingLeader,
    /// Without a quorum, serving reads to the clients that accept stale ones.
    ReadOnly,
    Closed,
}

/// The part of a [`View`] whose every change a shard must react to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServiceState {
    pub service: Service,
    pub generation: u64,
}

impl View {
    pub fn service_state(&self) -> ServiceState {
        ServiceState { service: self.service, generation: self.generation }
    }
}

/// Memory that a server cannot make its clients wait for. Each kind has one budget for all shards together.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unthrottled {
    Events,
    Watches,
}

/// All that is kept for one shard, under one lock.
#[derive(Debug, Default)]
struct ShardSlot {
    queue: ShardQueue,
    traffic: Traffic,
    latencies: Latencies,
    totals: ClientTotals,
    fired_watches: FiredWatches,
    stepped_at: Option<Duration>,
    /// The bytes that the shard holds of each kind of [`Unthrottled`] memory.
    unthrottled: [usize; 2],
}

/// The meeting point of a [`crate::Writer`], its [`crate::Shard`]s, and whoever reports on the server.
#[derive(Debug)]
pub struct SharedState {
    view: RwLock<View>,
    shards: Vec<Mutex<ShardSlot>>,
    /// Whether the writer has changes to apply once a shard has caught up. The lock on the view orders all uses of this
    /// flag.
    writer_waits: AtomicBool,
    submissions: Mutex<Vec<Submission>>,
    pub(crate) long_replies: Arc<LongReplies>,
    pub refusals: Refusals,
    resources: Mutex<Resources>,
    spare_memory: AtomicU64,
    session_bounds: Mutex<SessionBounds>,
    consensus: watch::Sender<Option<Consensus>>,
    consensus_totals: Mutex<ConsensusTotals>,
}

impl SharedState {
    pub(crate) fn new(settings: &Settings, tree: Tree) -> Self {
        assert!((1..=ConnectionId::MAX_SHARDS).contains(&settings.shards));
        Self {
            view: RwLock::new(View { tree, service: Service::Closed, generation: 0 }),
            shards: (0..settings.shards).map(|_| Mutex::default()).collect(),
            writer_waits: AtomicBool::new(false),
            submissions: Mutex::default(),
            long_replies: Arc::new(LongReplies::within(settings.budgets.long_replies)),
            refusals: Refusals::default(),
            resources: Mutex::new(Resources::ENDLESS),
            spare_memory: AtomicU64::new(u64::MAX),
            session_bounds: Mutex::new(settings.session_bounds),
            consensus: watch::Sender::default(),
            consensus_totals: Mutex::default(),
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, View> {
        self.view.write()
    }

    // From the writer to the shards.

    /// Whether any shard has a watch, or has one waiting in a batch. The caller must hold the view for writing.
    pub(crate) fn is_watched(&self) -> bool {
        self.shards.iter().any(|slot| slot.lock().queue.interest() == Interest::AllChanges)
    }

    /// How many more changes the writer may post, if no shard is to fall more than about `events` events behind.
    pub(crate) fn capacity_for_changes(&self, events: usize) -> usize {
        self.shards.iter().map(|slot| slot.lock().queue.capacity_for_changes(events)).min().unwrap_or(usize::MAX)
    }

    /// Asks the next shard that catches up to wake the writer. The caller must hold the view for writing.
    pub(crate) fn wake_writer_on_catching_up(&self) {
        self.writer_waits.store(true, Ordering::Relaxed);
    }

    /// Queues a batch for each shard that needs it, and adds the shards that must be woken to `wake`.
    ///
    /// `view` is the guard under which the batch's changes were made, and `before` is the state when that guard was
    /// taken.
    pub(crate) fn post(
        &self,
        view: &RwLockWriteGuard<'_, View>,
        before: ServiceState,
        batch: CommitBatch,
        wake: &mut Vec<usize>,
    ) {
        let service_changed = view.service_state() != before;
        // One bit for each shard that has an entry of its own.
        let addressed = batch.entries().iter().filter_map(BatchEntry::shard).fold(0_u64, |all, shard| all | 1 << shard);
        let batch = Arc::new(batch);
        for (shard, slot) in self.shards.iter().enumerate() {
            let queue = &mut slot.lock().queue;
            let is_needed = match queue.interest() {
                Interest::Nothing => false,
                Interest::OwnEntries => service_changed || addressed & 1 << shard != 0,
                Interest::AllChanges => true,
            };
            if is_needed {
                // A shard that has batches waiting has been woken already.
                if queue.is_empty() {
                    wake.push(shard);
                }
                queue.push(batch.clone());
            }
        }
    }

    /// The batches posted since the last call. The guard proves that the writer cannot post another meanwhile.
    pub(crate) fn take_batches(&self, _: &RwLockReadGuard<'_, View>, shard: usize) -> Vec<Arc<CommitBatch>> {
        self.shards[shard].lock().queue.take()
    }

    /// Notes that a shard has read all its batches, and what it needs from here on. Returns whether the writer must be
    /// woken.
    ///
    /// The guard must be the one given to [`Self::take_batches`], so that no change comes between the setting of a
    /// watch and this call.
    pub(crate) fn note_caught_up(
        &self,
        _: &RwLockReadGuard<'_, View>,
        shard: usize,
        interest: Interest,
        fan_out: usize,
    ) -> bool {
        let was_behind = self.shards[shard].lock().queue.caught_up(interest, fan_out);
        was_behind && self.writer_waits.swap(false, Ordering::Relaxed)
    }

    // From the shards to the writer.

    /// Moves the submissions to the writer's queue. Returns whether the writer must be woken.
    pub(crate) fn submit(&self, submissions: &mut Vec<Submission>) -> bool {
        if submissions.is_empty() {
            return false;
        }
        let mut waiting = self.submissions.lock();
        let was_idle = waiting.is_empty();
        waiting.append(submissions);
        was_idle
    }

    /// Swaps the queue for an empty vector, so that both keep their capacity.
    pub(crate) fn take_submissions(&self, empty: &mut Vec<Submission>) {
        std::mem::swap(&mut *self.submissions.lock(), empty);
    }

    // Reports.

    pub(crate) fn report_traffic(&self, shard: usize, traffic: Traffic, totals: &ClientTotals, now: Duration) {
        let mut slot = self.shards[shard].lock();
        slot.traffic = traffic;
        slot.totals = *totals;
        slot.stepped_at = Some(now);
    }

    pub(crate) fn report_samples(&self, shard: usize, latencies: &Latencies, fired_watches: FiredWatches) {
        let mut slot = self.shards[shard].lock();
        slot.latencies = *latencies;
        slot.fired_watches = fired_watches;
    }

    /// Notes how many bytes one shard holds, and returns how many all the shards hold together.
    pub(crate) fn report_unthrottled(&self, shard: usize, kind: Unthrottled, bytes: usize) -> usize {
        self.shards[shard].lock().unthrottled[kind as usize] = bytes;
        self.shards.iter().map(|slot| slot.lock().unthrottled[kind as usize]).sum()
    }

    pub(crate) fn report_resources(&self, resources: Resources, spare_memory: u64) {
        *self.resources.lock() = resources;
        self.spare_memory.store(spare_memory, Ordering::Relaxed);
    }

    pub(crate) fn report_consensus(&self, consensus: Consensus, totals: &ConsensusTotals) {
        *self.consensus_totals.lock() = *totals;
        self.consensus.send_replace(Some(consensus));
    }

    /// The most that each kind of [`Unthrottled`] memory may take beside the tree at its present size.
    pub(crate) fn spare_memory(&self) -> usize {
        self.spare_memory.load(Ordering::Relaxed).try_into().unwrap_or(usize::MAX)
    }

    /// The earliest of the shards' latest steps, which shows whether they all still run.
    pub fn shards_stepped_at(&self) -> Option<Duration> {
        self.shards.iter().filter_map(|slot| slot.lock().stepped_at).min()
    }

    /// The latest measurement of memory and volumes.
    pub fn resources(&self) -> Resources {
        *self.resources.lock()
    }

    /// The client traffic of all shards together.
    pub fn traffic(&self) -> Traffic {
        self.shards.iter().map(|slot| slot.lock().traffic).fold(Traffic::default(), Traffic::plus)
    }

    /// The latencies of all shards together, as of each shard's latest sweep.
    pub fn latencies(&self) -> Latencies {
        self.shards.iter().map(|slot| slot.lock().latencies).fold(Latencies::default(), Latencies::plus)
    }

    pub fn client_totals(&self) -> ClientTotals {
        self.shards.iter().map(|slot| slot.lock().totals).fold(ClientTotals::default(), ClientTotals::plus)
    }

    /// As of each shard's latest sweep.
    pub fn fired_watches(&self) -> FiredWatches {
        self.shards.iter().map(|slot| slot.lock().fired_watches).fold(FiredWatches::default(), FiredWatches::plus)
    }

    /// As of the writer's latest report.
    pub fn consensus_totals(&self) -> ConsensusTotals {
        *self.consensus_totals.lock()
    }

    /// `None` before the writer's first step.
    pub fn consensus(&self) -> Option<Consensus> {
        self.consensus.borrow().clone()
    }

    /// Changes with each of the writer's reports, which come several times a second, and at once after a reconfig.
    pub fn consensus_reports(&self) -> watch::Receiver<Option<Consensus>> {
        self.consensus.subscribe()
    }

    /// An exact copy of the tree, which shares all its nodes and so costs next to nothing.
    pub fn tree(&self) -> Tree {
        self.read().tree.clone()
    }

    pub fn is_read_only(&self) -> bool {
        self.read().service == Service::ReadOnly
    }

    pub fn session_bounds(&self) -> SessionBounds {
        *self.session_bounds.lock()
    }

    /// The bounds apply to later handshakes, and leave open connections alone.
    pub fn set_session_bounds(&self, bounds: SessionBounds) {
        *self.session_bounds.lock() = bounds;
    }
}
