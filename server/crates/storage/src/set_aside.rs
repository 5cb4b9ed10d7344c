//! Taking a history out of use without destroying it.
//!
//! A damaged or conflicting history may hold the only copy of some writes, and only a person can judge that. So the
//! server renames the files, with a prefix that neither Zabra nor Apache reads, and never deletes them.
//!
//! Renaming many files is not atomic, and half of a history could look like a complete, shorter history. So setting
//! aside is journalled in the ledger:
//!
//! 1. Create `zabra.recovering`. From here on the server does not vote, whatever else is on disk.
//! 2. Record the prefix in the ledger, and withdraw the ledger's claims about the history.
//! 3. Remove the side files, and rename each log and snapshot.
//! 4. Clear the prefix in the ledger.
//!
//! After a crash between steps 2 and 4, recovery finds the prefix, reads no history, and repeats step 3.

use tracing::warn;
use zabra_wire::Zxid;

use crate::error::WithPath;
use crate::side_file::SideFile;
use crate::{Directory, Epochs, Error, Recovered, Store, names};

/// Why a history is set aside. The new names of its files show the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetAsideReason {
    /// The history cannot be read whole, or its tree or its epochs cannot be trusted.
    Damaged,
    /// Another history takes its place, as after a restore.
    Replaced,
}

impl<D: Directory> Store<D> {
    /// After a recovery that has found damage, lets the server go on as if it had no history.
    ///
    /// The damaged history is set aside only when another history begins to take its place. If every server has the
    /// same damage, such as a disk that is not mounted, no leader appears, and a person can still mend the cause.
    pub fn ignore_damaged_history<T>(&mut self) -> Recovered<T> {
        self.holds_damage = true;
        let epochs =
            Epochs { accepted: self.ledger.accepted_epoch, current: self.ledger.current_epoch, are_confirmed: true };
        Recovered { history: None, recovering: true, is_copy: self.ledger.is_copy, epochs, committed: Zxid::ZERO }
    }

    /// For a caller that knows the logs to be lost: makes every recovery find the history damaged, until it is set aside.
    ///
    /// The ledger may lag behind the log, so it does not always show the loss. What shows it here is the side file of a
    /// log that would follow the newest snapshot. The mark is thus in the directory that stands in for the lost one,
    /// and if that one is found and put back, nothing is left of the mark.
    pub fn note_that_logs_are_lost(&self) -> Result<(), Error> {
        let Some((first, mark)) = self.mark_of_lost_logs()? else { return Ok(()) };
        mark.write_durably(&self.logs, first)
    }

    /// The side file that [`Self::note_that_logs_are_lost`] writes, with the zxid in its name.
    pub(crate) fn mark_of_lost_logs(&self) -> Result<Option<(Zxid, SideFile)>, Error> {
        let Some(newest) = names::snapshots(&self.snapshots)?.pop() else { return Ok(None) };
        Ok(Some((Zxid(newest.zxid.0 + 1), SideFile { synced_length: 1, ..SideFile::default() })))
    }

    /// Leaves the server without a history, and marked as recovering.
    pub(crate) fn set_aside(&mut self, reason: SetAsideReason) -> Result<(), Error> {
        self.close_log()?;
        self.holds_damage = false;
        let prefix = self.unused_prefix(reason)?;
        self.write_small_file(names::RECOVERING, "")?;
        self.edit_ledger(|ledger| {
            ledger.recovering = true;
            ledger.set_aside_prefix = Some(prefix);
            ledger.reaches = Zxid::ZERO;
            ledger.committed = Zxid::ZERO;
        })?;
        self.finish_setting_aside()
    }

    /// Does steps 3 and 4, if the ledger says that a history is being set aside.
    pub(crate) fn finish_setting_aside(&mut self) -> Result<(), Error> {
        let Some(prefix) = &self.ledger.set_aside_prefix else { return Ok(()) };
        self.rename_history(prefix, None)?;
        self.last = None;
        self.edit_ledger(|ledger| ledger.set_aside_prefix = None)
    }

    /// Puts `prefix` before the name of every log, and of every snapshot but the one at `replacement`.
    pub(crate) fn rename_history(&self, prefix: &str, replacement: Option<Zxid>) -> Result<(), Error> {
        let logs = names::logs(&self.logs)?;
        let mut snapshots = names::snapshots(&self.snapshots)?;
        snapshots.retain(|snapshot| Some(snapshot.zxid) != replacement);
        // A restore is usually made into a new directory. Such a directory starts with a snapshot of the empty tree,
        // which is not worth a person's attention.
        if replacement.is_some()
            && logs.is_empty()
            && let [only] = &snapshots[..]
            && only.zxid == Zxid::ZERO
        {
            names::remove(&self.snapshots, &only.name)?;
            snapshots.clear();
        }
        // The side files go first, since a side file without its log would look like the loss of that log.
        names::remove_all(&self.logs, names::SIDE_FILE_PREFIX)?;
        for first in logs {
            add_prefix(&self.logs, prefix, &names::log(first))?;
        }
        for snapshot in snapshots {
            add_prefix(&self.snapshots, prefix, &snapshot.name)?;
        }
        Ok(())
    }

    /// `damaged.`, then `damaged.2.` and so on, so that no history overwrites one that was set aside earlier.
    pub(crate) fn unused_prefix(&self, reason: SetAsideReason) -> Result<String, Error> {
        let word = match reason {
            SetAsideReason::Damaged => "damaged",
            SetAsideReason::Replaced => "replaced",
        };
        let mut prefix = format!("{word}.");
        let mut number = 1;
        while self.has_files_named(&prefix)? {
            number += 1;
            prefix = format!("{word}.{number}.");
        }
        Ok(prefix)
    }

    fn has_files_named(&self, prefix: &str) -> Result<bool, Error> {
        let in_logs = self.logs.list().in_directory(&self.logs)?;
        let in_snapshots = self.snapshots.list().in_directory(&self.snapshots)?;
        Ok(in_logs.iter().chain(&in_snapshots).any(|name| name.starts_with(prefix)))
    }
}

/// Durably renames one file.
fn add_prefix(directory: &impl Directory, prefix: &str, name: &str) -> Result<(), Error> {
    let new_name = format!("{prefix}{name}");
    directory.rename(name, &new_name).in_file(directory, name)?;
    directory.sync().in_file(directory, name)?;
    warn!("set aside {}", directory.path_of(&new_name).display());
    Ok(())
}
