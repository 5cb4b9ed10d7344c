//! How much room the history has on its volumes.

use crate::error::At;
use crate::{Directory, Error, names};

/// A directory's volume, as far as it concerns the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub free: u64,
    /// What is free, and what the history's files take. The rest of the volume belongs to others.
    pub usable: u64,
}

impl Space {
    pub const ENDLESS: Self = Self { free: 1 << 60, usable: 1 << 60 };

    /// Kept for sessions and deletes, so that a user can dig out.
    pub fn reserve(self) -> u64 {
        (self.usable / 16).max(4 << 20)
    }
}

/// The two are equal where snapshots and logs share a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spaces {
    pub snapshots: Space,
    pub logs: Space,
    pub are_shared: bool,
}

impl Spaces {
    pub const ENDLESS: Self = Self { snapshots: Space::ENDLESS, logs: Space::ENDLESS, are_shared: true };

    pub fn measure<D: Directory>(snapshots: &D, logs: &D) -> Result<Self, Error> {
        let (of_snapshots, of_logs) = (snapshots.volume().at(snapshots, "")?, logs.volume().at(logs, "")?);
        let in_snapshots = taken_by(snapshots, &[names::SNAPSHOT, names::DRAFT])?;
        let in_logs = taken_by(logs, &[names::LOG])?;
        let are_shared = of_snapshots.device == of_logs.device;
        let space =
            |free: u64, own: u64| Space { free, usable: free + if are_shared { in_snapshots + in_logs } else { own } };
        Ok(Self { snapshots: space(of_snapshots.free, in_snapshots), logs: space(of_logs.free, in_logs), are_shared })
    }

    /// The old snapshot goes only once the new one is whole, so there must be room for two, and for the log between.
    pub fn longest_snapshot(&self) -> u64 {
        self.snapshots.usable / 3
    }

    /// A snapshot is due once the log since the last is this long, which leaves as much again for the time it takes.
    pub fn longest_log(&self) -> u64 {
        (self.logs.usable / 6).max(1 << 20)
    }

    /// The log waits for a draft with part of its reserve still free. All that is queued by then must fit in that,
    /// because it is written before the next snapshot can begin, even if this one has freed nothing.
    pub fn longest_backlog(&self) -> u64 {
        self.logs.reserve() / 2
    }

    pub fn are_exhausted(&self) -> bool {
        self.logs.free < self.logs.reserve()
    }
}

fn taken_by(directory: &impl Directory, prefixes: &[&str]) -> Result<u64, Error> {
    let names = directory.list().at(directory, "")?;
    let ours = names.iter().filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
    // Another thread may have removed a file since it was listed.
    Ok(ours.filter_map(|name| directory.bytes_taken_by(name).ok()).sum())
}
