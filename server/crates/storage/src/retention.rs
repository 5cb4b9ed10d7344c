//! Which old snapshots and logs are kept: as many as zoo.cfg asks for, unless the volume has no room for them.
//!
//! One snapshot that is known to be whole always stays, with every log that follows it.

use tracing::{info, warn};
use zabra_wire::Zxid;

use crate::error::At;
use crate::store::first_needed;
use crate::{Directory, Error, Space, Spaces, Store, log, names};

/// The volumes are measured again each time that their free space has fallen by this much.
const MEASURE_EVERY: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Free,
    /// Only enough to show that the disk works.
    Trickle,
    /// The same, but only while little is queued. That lets sessions, deletes and epochs into the reserve.
    TrickleIfLight,
    Halt,
}

#[derive(Debug)]
pub(crate) struct Retention {
    /// How many snapshots to keep, with the logs that follow them. `None` keeps all.
    pub count: Option<usize>,
    /// The latest snapshot that is known to be whole.
    pub base: Zxid,
    /// Another server has yet to be sent what follows this.
    pub needed_after: Option<Zxid>,
    /// The snapshot that is being written in the background, and its expected length.
    pub draft: Option<(Zxid, u64)>,
    spaces: Spaces,
}

impl Retention {
    pub fn of(count: Option<usize>) -> Self {
        Self { count, base: Zxid::ZERO, needed_after: None, draft: None, spaces: Spaces::ENDLESS }
    }
}

impl<D: Directory> Store<D> {
    /// Whether there is room for a snapshot of that length, once old files have given way.
    ///
    /// If so, its draft may be written, and must be followed by [`crate::Op::Publish`] or [`crate::Op::Discard`].
    pub fn make_room_for_draft(&mut self, zxid: Zxid, length: u64) -> Result<bool, Error> {
        self.give_way(length)?;
        let space = self.retention.spaces.snapshots;
        // It may take most of the reserve, because the logs that it replaces are the way out of a full volume.
        let fits = space.free >= length + space.reserve() / 4;
        self.retention.draft = fits.then_some((zxid, length));
        Ok(fits)
    }

    /// How appends must make way for the draft, if they would take the room that it still needs.
    pub fn pace(&self) -> Pace {
        let Spaces { logs, are_shared, .. } = self.retention.spaces;
        let Some(Ok(volume)) = self.retention.draft.map(|_| self.logs.volume()) else { return Pace::Free };
        let needed = if are_shared { self.unwritten_part_of_draft() } else { 0 };
        // A whole backlog may be queued when the log halts. The end of the draft makes room for it on a shared volume.
        let floor = if are_shared { logs.reserve() / 4 } else { self.retention.spaces.longest_backlog() };
        match volume.free.saturating_sub(needed) {
            left if left >= 2 * logs.reserve() => Pace::Free,
            left if left >= logs.reserve() => Pace::Trickle,
            left if left >= floor => Pace::TrickleIfLight,
            _ => Pace::Halt,
        }
    }

    fn unwritten_part_of_draft(&self) -> u64 {
        self.retention.draft.map_or(0, |(zxid, length)| {
            length.saturating_sub(self.snapshots.bytes_taken_by(&names::snapshot_draft(zxid)).unwrap_or_default())
        })
    }

    /// Cheap enough to call before each flush.
    pub fn watch_volume(&mut self) -> Result<(), Error> {
        let (free, measured) = (self.logs.volume().at(&self.logs, "")?.free, &mut self.retention.spaces.logs);
        measured.free = measured.free.max(free);
        if free + MEASURE_EVERY.max(free / 64) < measured.free {
            self.give_way(self.unwritten_part_of_draft())?;
        }
        Ok(())
    }

    pub(crate) fn purge(&mut self) -> Result<(), Error> {
        if let Some(count) = self.retention.count {
            let snapshots = names::snapshots(&self.snapshots)?;
            let old = &snapshots[..snapshots.len().saturating_sub(count.max(1))];
            old.iter().try_for_each(|(_, name)| names::remove(&self.snapshots, name))?;
            self.remove_logs(self.retention.needed_after)?;
        }
        self.give_way(0)
    }

    /// Removes the oldest files until the volumes would still have a margin after `coming` more bytes of snapshot.
    pub(crate) fn give_way(&mut self, coming: u64) -> Result<(), Error> {
        // With purging off somebody wants the old files, so those go only at the last.
        let quarter_or_reserves = |space: Space| (space.usable / 4).max(2 * space.reserve());
        let reserves = |space: Space| 2 * space.reserve();
        let margin: fn(Space) -> u64 = if self.retention.count.is_some() { quarter_or_reserves } else { reserves };
        while self.lacks(coming, margin)? {
            let oldest = names::snapshots(&self.snapshots)?.into_iter().next();
            let Some((_, name)) = oldest.filter(|(zxid, _)| *zxid < self.retention.base) else { break };
            match self.retention.count {
                Some(_) => info!("removing {name} and its logs early, to keep room on the volume"),
                None => warn!("removing {name} and its logs although purging is off, since the volume is nearly full"),
            }
            names::remove(&self.snapshots, &name)?;
            self.remove_logs(self.retention.needed_after)?;
        }
        if self.lacks(coming, reserves)? {
            self.remove_logs(None)?;
            self.retention.spaces = Spaces::measure(&self.snapshots, &self.logs)?;
        }
        Ok(())
    }

    fn lacks(&mut self, coming: u64, margin: fn(Space) -> u64) -> Result<bool, Error> {
        self.retention.spaces = Spaces::measure(&self.snapshots, &self.logs)?;
        let Spaces { snapshots, logs, .. } = self.retention.spaces;
        Ok(snapshots.free < coming + margin(snapshots) || logs.free < margin(logs))
    }

    /// Removes the logs that hold nothing after the oldest snapshot, nor after `needed_after`.
    fn remove_logs(&self, needed_after: Option<Zxid>) -> Result<(), Error> {
        let Some((oldest, _)) = names::snapshots(&self.snapshots)?.into_iter().next() else { return Ok(()) };
        let logs = names::logs(&self.logs)?;
        let needed_from = first_needed(&logs, oldest.min(self.retention.base).min(needed_after.unwrap_or(oldest)));
        logs[..needed_from].iter().try_for_each(|first| log::remove(&self.logs, *first))
    }
}
