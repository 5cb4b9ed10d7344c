//! How long the disk takes, for the metrics.

use std::time::Duration;

use parking_lot::Mutex;
use zabra_replica::{Distribution, Summary};

use crate::process::Counter;

/// The syncs of the transaction log.
pub static LOG_SYNCS: Timing = Timing::new();
/// The syncs that took longer than [`SLOW_SYNC`].
pub static SLOW_SYNCS: Counter = Counter::new();
pub static TRANSACTIONS_PER_SYNC: Mutex<Summary> = Mutex::new(Summary::EMPTY);
/// The snapshot drafts that were written in full.
pub static SNAPSHOTS: Timing = Timing::new();

/// The default of Apache's `fsync.warningthresholdms`.
const SLOW_SYNC: Duration = Duration::from_secs(1);
/// The median is taken over this many of the latest samples.
const WINDOW: usize = 64;

pub fn note_log_sync(duration: Duration, transactions: u64) {
    LOG_SYNCS.record(duration);
    TRANSACTIONS_PER_SYNC.lock().record(transactions);
    if duration > SLOW_SYNC {
        SLOW_SYNCS.add(1);
    }
}

/// The durations of one kind of work.
pub struct Timing(Mutex<Samples>);

#[derive(Clone, Copy)]
pub struct Samples {
    /// Since the start.
    pub all: Distribution,
    /// A ring, whose next free slot is the number of samples modulo [`WINDOW`].
    latest: [Duration; WINDOW],
}

impl Timing {
    const fn new() -> Self {
        Self(Mutex::new(Samples { all: Distribution::EMPTY, latest: [Duration::ZERO; WINDOW] }))
    }

    pub fn record(&self, duration: Duration) {
        let mut samples = self.0.lock();
        let slot = samples.all.summary().count as usize % WINDOW;
        samples.latest[slot] = duration;
        samples.all.record(duration.as_micros() as u64, 1);
    }

    /// The samples are copied, so that the disk's thread does not wait for what is done with them.
    pub fn samples(&self) -> Samples {
        *self.0.lock()
    }
}

impl Samples {
    /// The median of the latest samples, if there are any.
    pub fn recent_median(&self) -> Option<Duration> {
        let mut latest = self.latest;
        let filled = &mut latest[..self.all.summary().count.min(WINDOW as u64) as usize];
        filled.sort_unstable();
        filled.get(filled.len() / 2).copied()
    }
}
