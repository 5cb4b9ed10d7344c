//! The second half of recovery: mending what a crash has left, and making durable all that has been read.
//!
//! A killed process may have left records, renames and removals in the page cache only, and the server is about to
//! tell others that it has those records.

use std::ops::Range;

use zabra_wire::Zxid;

use crate::epochs::StaleEpochFile;
use crate::error::WithPath;
use crate::ledger::Ledger;
use crate::log::{self, ValidPrefix};
use crate::{Directory, Error, Snapshot, Store, names};

/// What [`Store::read`] has left for [`Store::mend`] to do. The default is for a damaged history, and only removes
/// drafts.
#[derive(Default)]
pub struct Repairs(pub(crate) Option<Plan>);

pub(crate) struct Plan {
    /// `None` if the directory holds no history.
    pub history: Option<HistoryRepairs>,
    pub stale_epoch_files: Vec<StaleEpochFile>,
    pub committed: Zxid,
    pub orphaned_side_files: Vec<Zxid>,
}

pub(crate) struct HistoryRepairs {
    /// The zxid of the snapshot that was read.
    pub snapshot: Zxid,
    pub last: Zxid,
    /// The empty tree, if the logs were read without a snapshot. Once that is written, they need no trust.
    pub missing_snapshot: Option<Snapshot>,
    pub logs: Vec<LogRepair>,
}

pub(crate) struct LogRepair {
    pub first: Zxid,
    /// The bytes that were read, and are not known to be durable.
    pub unsynced: Range<u64>,
    pub kept: ValidPrefix,
}

impl<D: Directory> Store<D> {
    /// Takes the place of a recovery, for a caller that will replace the history without reading it.
    pub fn open(&mut self) -> Result<(), Error> {
        self.ledger = Ledger::read(&self.snapshots)?;
        self.finish_interrupted_changes()
    }

    /// Makes the first changes to the directory. `repairs` must come from this store.
    pub fn mend(&mut self, repairs: Repairs) -> Result<(), Error> {
        self.finish_interrupted_changes()?;
        names::remove_all(&self.snapshots, names::DRAFT)?;
        let Some(plan) = repairs.0 else { return Ok(()) };
        if let Some(history) = plan.history {
            self.mend_history(history)?;
        }
        for StaleEpochFile { name, epoch } in plan.stale_epoch_files {
            self.write_small_file(name, &epoch.to_string())?;
        }
        let last = self.last.unwrap_or_default();
        self.edit_ledger(|ledger| {
            ledger.reaches = last;
            ledger.committed = plan.committed;
        })?;
        for first in plan.orphaned_side_files {
            log::remove(&self.logs, first)?;
        }
        Ok(())
    }

    fn finish_interrupted_changes(&mut self) -> Result<(), Error> {
        self.snapshots.sync().in_directory(&self.snapshots)?;
        self.logs.sync().in_directory(&self.logs)?;
        self.finish_setting_aside()
    }

    fn mend_history(&mut self, repairs: HistoryRepairs) -> Result<(), Error> {
        self.retention.good_snapshot = repairs.snapshot;
        // Old files go before the first write, which a full volume would refuse.
        self.free_up_space(0)?;
        if let Some(snapshot) = repairs.missing_snapshot {
            self.write_snapshot(snapshot)?;
        }
        for LogRepair { first, unsynced, kept } in repairs.logs {
            log::write_again(&self.logs, first, unsynced)?;
            log::cut(&self.logs, first, kept)?;
        }
        self.last = Some(repairs.last);
        Ok(())
    }
}
