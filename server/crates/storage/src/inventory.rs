//! What the names of a directory's files show, before any file is read.

use std::path::PathBuf;

use zabra_wire::Zxid;

use crate::{Directory, Error, Store, log, names};

/// A file that exists, and that a server will open or remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsedFile {
    pub path: PathBuf,
    pub usage: FileUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    Read,
    ReadAndWrite,
    Remove,
}

impl<D: Directory> Store<D> {
    pub fn has_snapshots(&self) -> Result<bool, Error> {
        Ok(!names::snapshots(&self.snapshots)?.is_empty())
    }

    pub fn has_logs(&self) -> Result<bool, Error> {
        Ok(!names::logs(&self.logs)?.is_empty())
    }

    /// Whether Apache wrote the end of the history. Zabra gives each log a side file, and each directory a ledger.
    pub fn was_last_used_by_apache(&self) -> Result<bool, Error> {
        Ok(match names::logs(&self.logs)?.last() {
            Some(newest) => !names::side_files(&self.logs)?.contains(newest),
            None => !names::all(&self.snapshots)?.iter().any(|name| name == names::LEDGER),
        })
    }

    /// The files that a server needs if its newest snapshot is whole.
    pub fn used_files(&self) -> Result<Vec<UsedFile>, Error> {
        let mut files = Vec::new();
        let newest = names::snapshots(&self.snapshots)?.pop();
        let small_files =
            [names::ACCEPTED_EPOCH, names::CURRENT_EPOCH, names::LEDGER, names::RECOVERING, names::MEMBERSHIP];
        for name in names::all(&self.snapshots)? {
            let path = self.snapshots.path_of(&name);
            if small_files.contains(&&*name) || newest.as_ref().is_some_and(|newest| newest.name == name) {
                files.push(UsedFile { path, usage: FileUse::Read });
            } else if name.starts_with(names::DRAFT) {
                files.push(UsedFile { path, usage: FileUse::Remove });
            }
        }
        // A start cuts the newest log. An earlier log is cut only if a leader truncates the history that far.
        let logs = names::logs(&self.logs)?;
        for first in &logs[log::first_needed(&logs, newest.map_or(Zxid::ZERO, |newest| newest.zxid))..] {
            let usage = if logs.last() == Some(first) { FileUse::ReadAndWrite } else { FileUse::Read };
            files.push(UsedFile { path: self.logs.path_of(&names::log(*first)), usage });
        }
        for first in names::side_files(&self.logs)? {
            files.push(UsedFile { path: self.logs.path_of(&names::side_file(first)), usage: FileUse::ReadAndWrite });
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }

    /// Fails if Apache would read a part of the history from a file whose name Zabra ignores, such as `log.5.bak`.
    ///
    /// Ignoring that file would lose writes, and reading it might bring back what a person had put away. A stray file
    /// beside the file that it was copied from does no harm, and neither does one that the newest snapshot covers.
    pub(crate) fn refuse_stray_files(&self) -> Result<(), Error> {
        let has_ledger = names::all(&self.snapshots)?.iter().any(|name| name == names::LEDGER);
        if has_ledger {
            return Ok(());
        }
        let advice =
            |proper| format!("Apache reads this file, and Zabra does not: rename it to {proper}, or move it away");
        let newest = names::snapshots(&self.snapshots)?.pop().map(|newest| newest.zxid);
        if let Some(stray) = names::stray_snapshots(&self.snapshots)?.pop()
            && Some(stray.zxid) > newest
        {
            return Err(Error::unusable(&self.snapshots, &stray.name, advice(names::snapshot(stray.zxid))));
        }

        let logs = names::logs(&self.logs)?;
        let covered = newest.unwrap_or_default();
        for stray in names::stray_logs(&self.logs)? {
            let ends_before_snapshot = logs.iter().any(|next| *next > stray.zxid && next.0 <= covered.0 + 1);
            if !logs.contains(&stray.zxid) && !ends_before_snapshot {
                return Err(Error::unusable(&self.logs, &stray.name, advice(names::log(stray.zxid))));
            }
        }
        Ok(())
    }
}
