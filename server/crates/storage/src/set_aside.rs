//! Taking a history out of use without destroying it. Its files are renamed, and only a person deletes them.

use tracing::warn;
use zabra_wire::Zxid;

use crate::error::At;
use crate::{Directory, Epochs, Error, Recovered, Store, names};

/// Why a history is set aside, which its files' new names show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aside {
    Damaged,
    Replaced,
}

impl<D: Directory> Store<D> {
    /// For a recovery that has found damage: goes on as if there were no history, and sets it aside only when another
    /// takes its place. If every server has the same damage, such as a disk that is not mounted, a person can then
    /// still mend it.
    pub fn pass_over_damage<I>(&mut self) -> Recovered<I> {
        self.holds_damage = true;
        let (accepted, current) = (self.ledger.accepted_epoch, self.ledger.current_epoch);
        let epochs = Epochs { accepted, current, are_confirmed: true };
        Recovered { state: None, recovering: true, is_copy: self.ledger.is_copy, epochs, committed: Zxid::ZERO }
    }

    /// Leaves a server without a history, which does not vote. If a crash cuts this short, recovery finishes it.
    pub(crate) fn set_aside(&mut self, why: Aside) -> Result<(), Error> {
        self.close_log()?;
        self.holds_damage = false;
        let prefix = self.unused_prefix(why)?;
        self.replace(names::RECOVERING, "")?;
        self.edit_ledger(|ledger| {
            (ledger.recovering, ledger.setting_aside) = (true, prefix);
            (ledger.reaches, ledger.committed) = (Zxid::ZERO, Zxid::ZERO);
        })?;
        self.finish_setting_aside()
    }

    pub(crate) fn finish_setting_aside(&mut self) -> Result<(), Error> {
        self.rename_history(&self.ledger.setting_aside, None)?;
        self.last = None;
        self.edit_ledger(|ledger| ledger.setting_aside.clear())
    }

    /// Puts `prefix` before the name of every log, and of every snapshot but the one to `keep`.
    pub(crate) fn rename_history(&self, prefix: &str, keep: Option<Zxid>) -> Result<(), Error> {
        let rename = |directory: &D, name: &str| {
            let new_name = format!("{prefix}{name}");
            directory.rename(name, &new_name).and_then(|()| directory.sync()).at(directory, name)?;
            warn!("set aside {}", directory.path_of(&new_name).display());
            Ok(())
        };
        let logs = names::logs(&self.logs)?;
        let mut snapshots = names::snapshots(&self.snapshots)?;
        snapshots.retain(|(zxid, _)| Some(*zxid) != keep);
        // A restore needs an empty directory, and the snapshot that such a one starts with holds nothing.
        if keep.is_some() && logs.is_empty() && matches!(snapshots[..], [(Zxid::ZERO, _)]) {
            names::remove(&self.snapshots, &snapshots.remove(0).1)?;
        }
        names::remove_all(&self.logs, names::SIDE_FILE)?;
        logs.into_iter().try_for_each(|first| rename(&self.logs, &names::log(first)))?;
        snapshots.iter().try_for_each(|(_, name)| rename(&self.snapshots, name))
    }

    /// `damaged.`, then `damaged.2.` and so on, so that no history takes the place of an earlier one.
    pub(crate) fn unused_prefix(&self, why: Aside) -> Result<String, Error> {
        let word = match why {
            Aside::Damaged => "damaged",
            Aside::Replaced => "replaced",
        };
        let (mut prefix, mut number) = (format!("{word}."), 1);
        while self.has_files_named(&prefix)? {
            number += 1;
            prefix = format!("{word}.{number}.");
        }
        Ok(prefix)
    }

    fn has_files_named(&self, prefix: &str) -> Result<bool, Error> {
        let in_logs = self.logs.list().at(&self.logs, "")?;
        let in_snapshots = self.snapshots.list().at(&self.snapshots, "")?;
        Ok(in_logs.iter().chain(&in_snapshots).any(|name| name.starts_with(prefix)))
    }
}
