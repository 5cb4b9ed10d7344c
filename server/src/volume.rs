//! Claiming a data directory: no other process may have it, and it must be this server's own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::{Config, read_id};

/// Below `dataDir` and `dataLogDir`.
pub const HISTORY: &str = "version-2";
/// Beside the history, so that whatever wipes one wipes the other.
const LABEL: &str = "zabra.volume";
/// Beside the log, which may be on another disk. It holds the volume's id.
const LOG_LABEL: &str = "zabra.logs";
const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    format: u32,
    pub volume_id: String,
    pub ensemble_id: Option<String>,
    /// The directory held a history when Zabra first saw it.
    pub from_apache: bool,
}

impl Label {
    pub fn read(snapshots: &Path) -> Result<Option<Self>> {
        let path = snapshots.join(LABEL);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).with_context(|| {
                format!("{} is damaged: put it back, or empty its directory to copy from the others", path.display())
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| path.display().to_string()),
        }
    }
}

#[derive(Debug)]
pub struct Volume {
    pub label: Label,
    pub snapshots: PathBuf,
    pub logs: PathBuf,
    _locks: Vec<File>,
}

impl Volume {
    pub fn claim(config: &Config) -> Result<Self> {
        let [snapshots, logs] = [&config.data_dir, &config.log_dir].map(|directory| directory.join(HISTORY));
        let mut locks = vec![lock(&snapshots)?];
        create(&logs)?;
        let has_log_directory = fs::canonicalize(&logs)? != fs::canonicalize(&snapshots)?;
        if has_log_directory {
            locks.push(lock(&logs)?);
            ensure!(
                !holds(&snapshots, "log.")?,
                "{} holds transaction logs, and dataLogDir is elsewhere: move log.*, zabra.synced.* and zabra.logs to {}",
                snapshots.display(),
                logs.display()
            );
        }
        let (label, is_new) = match Label::read(&snapshots)? {
            Some(label) => (label, false),
            None => {
                let from_apache =
                    holds(&snapshots, "snapshot.")? || (holds(&logs, "log.")? && !logs.join(LOG_LABEL).exists());
                let ensemble_id = config.ensemble_id.clone().filter(|_| !from_apache);
                let volume_id = format!("{:032x}", rand::random::<u128>());
                (Label { format: FORMAT, volume_id, ensemble_id, from_apache }, true)
            }
        };
        check(&label, config)?;
        if fs::read(logs.join(LOG_LABEL)).ok().as_deref() != Some(label.volume_id.as_bytes()) {
            // Snapshots without their log look like a whole history, only an older one.
            let were_moved_here = holds(&logs, "log.")? && !logs.join(LOG_LABEL).exists();
            let has_snapshots = holds(&snapshots, "snapshot.")?;
            if !is_new && !were_moved_here && has_snapshots {
                bail!(
                    "{} does not hold this server's transaction logs: mount or move them there, or mend dataLogDir. \
                     If they are lost, and the other servers have the data, {}",
                    logs.display(),
                    advice_to_empty(&snapshots, &logs, has_log_directory)
                );
            }
            if has_log_directory && !has_snapshots && holds(&logs, "log.")? {
                bail!(
                    "{} holds transaction logs, and {} has no snapshot for them: mount it, or mend dataDir. If it is \
                     lost, and the other servers have the data, {}",
                    logs.display(),
                    snapshots.display(),
                    advice_to_empty(&snapshots, &logs, has_log_directory)
                );
            }
            write_durably(&logs.join(LOG_LABEL), label.volume_id.as_bytes())?;
        }
        if is_new {
            write_durably(&snapshots.join(LABEL), &serde_json::to_vec(&label)?)?;
        }
        Ok(Self { label, snapshots, logs, _locks: locks })
    }

    /// The bytes that the log's file system has in all, and free.
    pub fn space(&self) -> (u64, u64) {
        rustix::fs::statvfs(&self.logs).map_or((0, 0), |fs| (fs.f_blocks * fs.f_frsize, fs.f_bavail * fs.f_frsize))
    }
}

fn advice_to_empty(snapshots: &Path, logs: &Path, are_two: bool) -> String {
    if are_two {
        format!("empty both {} and {} to copy from them", snapshots.display(), logs.display())
    } else {
        format!("empty {} to copy from them", snapshots.display())
    }
}

fn check(label: &Label, config: &Config) -> Result<()> {
    let directory = config.data_dir.display();
    ensure!(label.format <= FORMAT, "{directory} was written by a later version of Zabra, in format {}", label.format);
    if let Some(ours) = config.ensemble_id.as_ref().filter(|ours| label.ensemble_id.as_ref() != Some(ours)) {
        let theirs = label.ensemble_id.as_deref().unwrap_or("without an id");
        bail!(
            "{directory} belongs to another ensemble ({theirs}), not to {ours}: give this server its own volume or an empty one"
        );
    }
    if config.id_from_ordinal {
        let (path, id) = (config.data_dir.join("myid"), config.replica.zab.id);
        if !path.exists() {
            return write_durably(&path, format!("{id}\n").as_bytes());
        }
        let found = read_id(&path)?;
        ensure!(
            found == id,
            "{directory} belongs to server {found}, not to {id}: give this server its own volume or an empty one"
        );
    }
    Ok(())
}

fn holds(directory: &Path, prefix: &str) -> io::Result<bool> {
    fs::read_dir(directory)?
        .try_fold(false, |found, entry| Ok(found || entry?.file_name().to_string_lossy().starts_with(prefix)))
}

/// A directory that a power cut can lose takes every acknowledged write with it.
fn create(directory: &Path) -> Result<()> {
    let absolute = std::path::absolute(directory)?;
    let parents: Vec<_> =
        absolute.ancestors().take_while(|ancestor| !ancestor.exists()).filter_map(Path::parent).collect();
    let created = fs::create_dir_all(directory)
        .and_then(|()| parents.iter().try_for_each(|parent| File::open(parent)?.sync_all()));
    created.with_context(|| format!("cannot create {}", directory.display()))
}

fn lock(directory: &Path) -> Result<File> {
    create(directory)?;
    let handle = File::open(directory).with_context(|| directory.display().to_string())?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(fs::TryLockError::WouldBlock) => bail!("another server is using {}", directory.display()),
        Err(fs::TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", directory.display()))
        }
    }
}

fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let draft = path.with_extension("draft");
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
