//! How long the disk takes, for the metrics.

use std::time::Duration;

use parking_lot::Mutex;

pub static LOG_SYNCS: Timing = Timing::new();
pub static SNAPSHOTS: Timing = Timing::new();

/// The median is of this many of the latest.
const WINDOW: usize = 64;

pub struct Summary {
    pub count: u64,
    pub sum: Duration,
    pub median: Option<Duration>,
}

pub struct Timing(Mutex<Samples>);

#[derive(Clone, Copy)]
struct Samples {
    count: u64,
    sum: Duration,
    latest: [Duration; WINDOW],
}

impl Timing {
    const fn new() -> Self {
        Self(Mutex::new(Samples { count: 0, sum: Duration::ZERO, latest: [Duration::ZERO; WINDOW] }))
    }

    pub fn note(&self, taken: Duration) {
        let Samples { count, sum, latest } = &mut *self.0.lock();
        latest[*count as usize % WINDOW] = taken;
        (*count, *sum) = (*count + 1, *sum + taken);
    }

    pub fn summary(&self) -> Summary {
        let Samples { count, sum, mut latest } = *self.0.lock();
        let filled = &mut latest[..count.min(WINDOW as u64) as usize];
        filled.sort_unstable();
        Summary { count, sum, median: filled.get(filled.len() / 2).copied() }
    }
}
