//! Claiming a data directory: no other process may be using it, and it must be this server's own.
//!
//! ZAB trusts whatever a server finds on its disk. So the mistakes that people make with volumes are caught here,
//! before any history is read: another ensemble's volume, another member's volume, and snapshots without their log.
//!
//! A server that finds only one of its two directories exits, since the other disk may simply not be mounted. Under the
//! operator that cannot be, because a pod does not start without its volumes, and nobody could empty the remaining
//! volume of a server that exits. So there the half that is left counts as a damaged history: the server does not vote,
//! and changes no log or snapshot until it has a leader to copy from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;
use zabra_config::{Config, read_myid};
use zabra_storage::{OsDirectory, Store};

use super::durable;

/// Apache's directory for snapshots and logs, below `dataDir` and `dataLogDir`.
pub const HISTORY_DIRECTORY: &str = "version-2";
/// The file that holds the [`Label`]. It lies beside the snapshots, so whatever wipes the history wipes the label too.
const LABEL_FILE: &str = "zabra.volume";
/// A file with the volume's id. It lies beside the log, which may be on another disk, and ties the log to the label.
const LOG_LABEL_FILE: &str = "zabra.logs";
/// The format of the data directory that this version writes, and the latest that it reads.
const FORMAT: u32 = 1;

/// What a data directory says about itself. It is written once, when a server first sees the directory.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    format: u32,
    /// A random id, so a wiped volume has a new id.
    pub volume_id: String,
    pub ensemble_id: Option<String>,
    /// The directory already held a history when Zabra first saw it.
    pub from_apache: bool,
    /// The id beside the log, if the log's directory has outlived an earlier data directory. That id is kept, so that
    /// the earlier directory still fits if it is put back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log_id: Option<String>,
}

impl Label {
    /// Returns `None` if no Zabra server has used the directory.
    pub fn read(snapshots: &Path) -> Result<Option<Self>> {
        let path = snapshots.join(LABEL_FILE);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).with_context(|| {
                format!("{} is damaged: put it back, or empty its directory to copy from the others", path.display())
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| path.display().to_string()),
        }
    }

    /// A history that Apache wrote gets no ensemble id, so a managed server refuses that history as another ensemble's.
    fn new(directories: &Directories, config: &Config) -> Result<Self> {
        let from_apache = directories.has_snapshots()? || directories.has_unlabelled_logs()?;
        Ok(Self {
            format: FORMAT,
            volume_id: format!("{:032x}", rand::random::<u128>()),
            ensemble_id: if from_apache { None } else { config.ensemble_id.clone() },
            from_apache,
            log_id: if !from_apache && directories.has_logs()? { directories.read_log_id() } else { None },
        })
    }

    /// The id that the log's directory must have.
    fn log_id(&self) -> &str {
        self.log_id.as_ref().unwrap_or(&self.volume_id)
    }

    fn check(&self, config: &Config) -> Result<()> {
        let directory = config.data_dir.display();
        ensure!(
            self.format <= FORMAT,
            "{directory} was written by a later version of Zabra, in format {}",
            self.format
        );
        if let Some(ours) = &config.ensemble_id
            && self.ensemble_id.as_ref() != Some(ours)
        {
            let theirs = self.ensemble_id.as_deref().unwrap_or("without an id");
            bail!(
                "{directory} belongs to another ensemble ({theirs}), not to {ours}: give this server its own volume or \
                 an empty one"
            );
        }
        Ok(())
    }
}

/// A data directory that this process has locked, and has found to be its own.
#[derive(Debug)]
pub struct Volume {
    pub label: Label,
    /// `dataDir/version-2`.
    pub snapshots: PathBuf,
    /// `dataLogDir/version-2`, which is often the same directory.
    pub logs: PathBuf,
    _locks: Vec<File>,
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Volume {
    /// Creates and labels the directories if they are new.
    pub fn claim(config: &Config) -> Result<Self> {
        let directories = Directories::lock(config)?;
        let found = Label::read(&directories.snapshots)?;
        let is_new = found.is_none();
        let label = match found {
            Some(label) => label,
            None => Label::new(&directories, config)?,
        };
        label.check(config)?;
        if config.id_from_ordinal {
            check_or_write_myid(config)?;
        }
        let is_paired = directories.read_log_id().as_deref() == Some(label.log_id());
        if is_new || !is_paired {
            let outlives_a_lost_directory = config.replica.zab.is_managed && directories.are_separate;
            if !is_new {
                if outlives_a_lost_directory && directories.has_snapshots()? && !directories.has_logs()? {
                    directories.note_that_logs_are_lost()?;
                } else {
                    directories.check_logs_are_not_missing()?;
                }
            }
            // Recovery takes logs without a snapshot for damage.
            if !outlives_a_lost_directory {
                directories.check_snapshots_are_not_missing()?;
            }
            write_file(&directories.logs.join(LOG_LABEL_FILE), label.log_id().as_bytes())?;
        }
        // The label comes last, so that a start that is cut short leaves a directory that still counts as new.
        if is_new {
            write_file(&directories.snapshots.join(LABEL_FILE), &serde_json::to_vec(&label)?)?;
        }
        Ok(Self { label, snapshots: directories.snapshots, logs: directories.logs, _locks: directories.locks })
    }

    /// A store on this volume. It keeps `retained_snapshots` and their logs, or everything if that is `None`.
    pub fn store(&self, retained_snapshots: Option<usize>) -> Store<OsDirectory> {
        Store::new(self.snapshot_directory(), self.log_directory(), retained_snapshots)
    }

    pub fn snapshot_directory(&self) -> OsDirectory {
        OsDirectory(self.snapshots.clone())
    }

    pub fn log_directory(&self) -> OsDirectory {
        OsDirectory(self.logs.clone())
    }

    /// The size of the file system that holds the log, or zeros if that cannot be measured.
    pub fn log_space(&self) -> DiskSpace {
        match rustix::fs::statvfs(&self.logs) {
            Ok(fs) => DiskSpace { total_bytes: fs.f_blocks * fs.f_frsize, free_bytes: fs.f_bavail * fs.f_frsize },
            Err(_) => DiskSpace::default(),
        }
    }
}

/// The two history directories, locked and not yet checked.
struct Directories {
    snapshots: PathBuf,
    logs: PathBuf,
    /// `dataLogDir` leads to another directory than `dataDir`.
    are_separate: bool,
    locks: Vec<File>,
}

impl Directories {
    fn lock(config: &Config) -> Result<Self> {
        let snapshots = config.data_dir.join(HISTORY_DIRECTORY);
        let logs = config.log_dir.join(HISTORY_DIRECTORY);
        create_directory(&snapshots)?;
        let mut locks = vec![lock(&snapshots)?];
        create_directory(&logs)?;
        let are_separate = fs::canonicalize(&logs)? != fs::canonicalize(&snapshots)?;
        if are_separate {
            locks.push(lock(&logs)?);
            ensure!(
                !has_file_starting_with(&snapshots, "log.")?,
                "{} holds transaction logs, and dataLogDir is elsewhere: move log.*, zabra.synced.* and zabra.logs to \
                 {}",
                snapshots.display(),
                logs.display()
            );
        }
        Ok(Self { snapshots, logs, are_separate, locks })
    }

    fn has_snapshots(&self) -> io::Result<bool> {
        has_file_starting_with(&self.snapshots, "snapshot.")
    }

    fn has_logs(&self) -> io::Result<bool> {
        has_file_starting_with(&self.logs, "log.")
    }

    fn read_log_id(&self) -> Option<String> {
        fs::read_to_string(self.logs.join(LOG_LABEL_FILE)).ok()
    }

    /// This must be durable before the log's directory gets its id, after which nothing else shows that it is new.
    fn note_that_logs_are_lost(&self) -> Result<()> {
        warn!("{} is new, so this server's transaction logs are lost", self.logs.display());
        let store = Store::new(OsDirectory(self.snapshots.clone()), OsDirectory(self.logs.clone()), None);
        Ok(store.note_that_logs_are_lost()?)
    }

    /// Logs without a label were written by Apache, or a person has moved them here.
    fn has_unlabelled_logs(&self) -> io::Result<bool> {
        Ok(self.has_logs()? && !self.logs.join(LOG_LABEL_FILE).exists())
    }

    /// For a labelled volume whose log directory lacks the volume's id.
    ///
    /// Snapshots without their log look like a whole history, only an older one. A server that started on them would
    /// vote although it had lost writes that it once acknowledged.
    fn check_logs_are_not_missing(&self) -> Result<()> {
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
    fn check_snapshots_are_not_missing(&self) -> Result<()> {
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

/// A server whose myid comes from its ordinal records that myid, and so notices another member's volume.
fn check_or_write_myid(config: &Config) -> Result<()> {
    let path = config.data_dir.join("myid");
    let id = config.replica.zab.id;
    if !path.exists() {
        return write_file(&path, format!("{id}\n").as_bytes());
    }
    let found = read_myid(&path)?;
    ensure!(
        found == id,
        "{} belongs to server {found}, not to {id}: give this server its own volume or an empty one",
        config.data_dir.display()
    );
    Ok(())
}

fn has_file_starting_with(directory: &Path, prefix: &str) -> io::Result<bool> {
    for entry in fs::read_dir(directory)? {
        if entry?.file_name().to_string_lossy().starts_with(prefix) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The lock lasts as long as the returned handle, and the kernel releases it however the process ends.
fn lock(directory: &Path) -> Result<File> {
    let handle = File::open(directory).with_context(|| directory.display().to_string())?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(fs::TryLockError::WouldBlock) => bail!("another server is using {}", directory.display()),
        Err(fs::TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", directory.display()))
        }
    }
}

fn create_directory(directory: &Path) -> Result<()> {
    durable::create_directory(directory).with_context(|| format!("cannot create {}", directory.display()))
}

/// A label's draft is named `zabra.draft`. Recovery removes such a file from the snapshots' directory.
fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    durable::replace_file(path, &path.with_extension("draft"), bytes)
        .with_context(|| format!("cannot write {}", path.display()))
}
