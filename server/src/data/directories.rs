//! The two directories that hold a history, and whether they belong together.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use zabra_config::Config;
use zabra_storage::{OsDirectory, Store};

use super::durable;

/// Apache's directory for snapshots and logs, below `dataDir` and `dataLogDir`.
pub const HISTORY_DIRECTORY: &str = "version-2";
/// A file with the volume's id. It lies beside the log, which may be on another disk, and ties the log to the label.
const LOG_LABEL_FILE: &str = "zabra.logs";

/// Neither directory need exist yet.
pub(super) struct Directories {
    pub snapshots: PathBuf,
    pub logs: PathBuf,
    /// `dataLogDir` leads to another directory than `dataDir`.
    pub are_separate: bool,
}

impl Directories {
    pub fn of(config: &Config) -> Result<Self> {
        let snapshots = config.data_dir.join(HISTORY_DIRECTORY);
        let logs = config.log_dir.join(HISTORY_DIRECTORY);
        let are_separate = real_path(&snapshots)? != real_path(&logs)?;
        Ok(Self { snapshots, logs, are_separate })
    }

    pub fn has_snapshots(&self) -> Result<bool> {
        Ok(store_on(&self.snapshots, &self.logs).has_snapshots()?)
    }

    pub fn has_logs(&self) -> Result<bool> {
        Ok(store_on(&self.snapshots, &self.logs).has_logs()?)
    }

    pub fn read_log_id(&self) -> Option<String> {
        fs::read_to_string(self.logs.join(LOG_LABEL_FILE)).ok()
    }

    /// Logs without a label were written by Apache, or a person has moved them here.
    pub fn has_unlabelled_logs(&self) -> Result<bool> {
        Ok(self.has_logs()? && !self.logs.join(LOG_LABEL_FILE).exists())
    }

    /// Catches files that lie in the other directory, where they would be overlooked.
    pub fn check_files_are_in_place(&self) -> Result<()> {
        if !self.are_separate {
            return Ok(());
        }
        let swapped = store_on(&self.logs, &self.snapshots);
        let are_logs_misplaced = swapped.has_logs()?;
        let are_snapshots_misplaced = swapped.has_snapshots()? && !self.has_snapshots()?;
        let snapshots = self.snapshots.display();
        let logs = self.logs.display();
        match (are_logs_misplaced, are_snapshots_misplaced) {
            (true, true) => {
                bail!("{snapshots} holds the transaction logs, and {logs} the snapshots: swap dataDir and dataLogDir")
            }
            (true, false) => bail!(
                "{snapshots} holds transaction logs, and dataLogDir is elsewhere: move log.*, zabra.synced.* and \
                 zabra.logs to {logs}"
            ),
            (false, true) => {
                bail!("{logs} holds snapshots, and {snapshots} has none: mend dataDir, or move all but the logs there")
            }
            (false, false) => Ok(()),
        }
    }

    /// For a labelled volume whose log directory lacks the volume's id.
    ///
    /// Snapshots without their log look like a whole history, only an older one. A server that started on them would
    /// vote although it had lost writes that it once acknowledged.
    pub fn check_logs_are_not_missing(&self) -> Result<()> {
        if self.has_snapshots()? && !self.has_unlabelled_logs()? {
            bail!(
                "{} does not hold this server's transaction logs: mount or move them there, or mend dataLogDir. If \
                 they are lost, and the other servers have the data, {}",
                self.logs.display(),
                self.advice_to_empty()
            );
        }
        Ok(())
    }

    /// Catches the opposite mistake: the log's disk is mounted, and the snapshots' disk is not.
    pub fn check_snapshots_are_not_missing(&self) -> Result<()> {
        if self.are_separate && !self.has_snapshots()? && self.has_logs()? {
            bail!(
                "{} holds transaction logs, and {} has no snapshot for them: mount it, or mend dataDir. If it is \
                 lost, and the other servers have the data, {}",
                self.logs.display(),
                self.snapshots.display(),
                self.advice_to_empty()
            );
        }
        Ok(())
    }

    fn advice_to_empty(&self) -> String {
        if self.are_separate {
            format!("empty both {} and {} to copy from them", self.snapshots.display(), self.logs.display())
        } else {
            format!("empty {} to copy from them", self.snapshots.display())
        }
    }
}

pub(super) fn store_on(snapshots: &Path, logs: &Path) -> Store<OsDirectory> {
    Store::new(OsDirectory(snapshots.into()), OsDirectory(logs.into()), None)
}

pub(super) fn write_log_id(logs: &Path, id: &str) -> Result<()> {
    write_file(&logs.join(LOG_LABEL_FILE), id.as_bytes())
}

/// `path` itself, or else the directory in which the first missing part of `path` would be created.
pub(super) fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(Path::new("."))
}

/// Resolves the links in as much of `path` as exists.
fn real_path(path: &Path) -> Result<PathBuf> {
    let existing = nearest_existing(path);
    let real = fs::canonicalize(existing).with_context(|| existing.display().to_string())?;
    Ok(real.join(path.strip_prefix(existing).unwrap_or(path)))
}

/// A label's draft is named `zabra.draft`. Recovery removes such a file from the snapshots' directory.
pub(super) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    durable::replace_file(path, &path.with_extension("draft"), bytes)
        .with_context(|| format!("cannot write {}", path.display()))
}
