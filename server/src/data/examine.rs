//! What a start would do with `dataDir` and `dataLogDir`, found without a lock and without a change.
//!
//! The refusals of a start come from the code that a start runs. To those this module adds what would make a server
//! that starts suffer, or its clients.

mod fit;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use zabra_config::{Config, Findings, Severity};
use zabra_replica::{DirectoryContents, Recovery};
use zabra_storage::{Error, ReadOnly, Store};
use zabra_wire::Zxid;

use super::directories::Directories;
use super::permissions::{self, initialize_path};
use super::starting::{self, Refused};
use super::volume::Volume;

/// How often a history is read before a fault in files that keep changing is believed.
const ATTEMPTS: usize = 4;
/// A server that is writing a snapshot adds to that file within this time.
const PAUSE: Duration = Duration::from_millis(250);

/// Records every finding about the two directories. Apache or Zabra may be running on them meanwhile.
pub fn examine(config: &Config, findings: &mut Findings) {
    // The lack of `dataDir` is a finding about zoo.cfg, and no reason to examine the current directory.
    if config.data_dir.as_os_str().is_empty() {
        return;
    }
    let mut about_access = Findings::default();
    permissions::check_directories(config, &mut about_access);
    let is_accessible = about_access.messages(Severity::Refusal).next().is_none();
    findings.append(about_access);

    // A directory that cannot be written may still be read. One that cannot be read has been reported already.
    if let Err(cause) = examine_history(config, findings)
        && (is_accessible || !is_lack_of_access(&cause))
    {
        findings.refuse(cause);
    }
}

fn is_lack_of_access(error: &anyhow::Error) -> bool {
    error.is::<std::io::Error>() || matches!(error.downcast_ref(), Some(Error::Io { .. }))
}

fn examine_history(config: &Config, findings: &mut Findings) -> Result<()> {
    let directories = Directories::of(config)?;
    let volume = Volume::inspect(config, &directories, findings)?;
    warn_of_another_owner(&volume, findings);

    let (recovery, contents) = match read_beside_a_server(&volume, config) {
        Ok(read) => read,
        Err(Refused { cause: Error::Io { path, .. }, .. }) if is_refused(&path, findings) => return Ok(()),
        Err(refused) => return Err(refused.into()),
    };
    if let Some(damage) = &recovery.damage {
        findings.warn(format!(
            "{damage}. This server would not vote. Once there is a leader, it would set its files aside as damaged.* \
             and copy the leader's history"
        ));
        return Ok(());
    }
    findings.note(describe(&volume, &contents));
    check_vote(config, &volume, &contents, findings);
    fit::check(config, &volume, recovery, &contents, findings)
}

/// Whether a refusal names the file already.
fn is_refused(path: &Path, findings: &Findings) -> bool {
    let name = path.display().to_string();
    findings.messages(Severity::Refusal).any(|message| message.split([' ', ',', ':']).any(|word| word == name))
}

/// Root may use any file, so its permissions say nothing about the user that the server will run as.
fn warn_of_another_owner(volume: &Volume, findings: &mut Findings) {
    let user = rustix::process::geteuid();
    let Some(file) = volume.store(None).used_files().unwrap_or_default().pop() else { return };
    if let Ok(metadata) = fs::metadata(&file.path)
        && user.is_root()
        && metadata.uid() != user.as_raw()
    {
        findings.warn(format!(
            "{} belongs to user {}, and this is root: run the check and the server as that user, who could not write \
             to the files of a server that has run as root",
            file.path.display(),
            metadata.uid()
        ));
    }
}

/// Reads the history as a start does.
///
/// A running server can make a sound history look faulty: it may purge a file between the listing and the reading, and
/// its newest snapshot may be half written, or ahead of its log. So a fault counts only if the files have stood still,
/// or if it shows again and again.
fn read_beside_a_server(volume: &Volume, config: &Config) -> Result<(Recovery, DirectoryContents), Refused> {
    let mut assumptions = volume.assumptions(config);
    let mut attempts_left = ATTEMPTS;
    loop {
        attempts_left -= 1;
        let before = Listing::of(volume);
        let mut store = Store::new(ReadOnly(volume.snapshot_directory()), ReadOnly(volume.log_directory()), None);
        store.assume(assumptions.clone());
        let outcome = starting::read(&mut store, config).map(|recovery| {
            let contents = recovery.contents();
            (recovery, contents)
        });
        let fault = match &outcome {
            Ok((recovery, contents)) if recovery.damage.is_none() && contents.matches_digests => return outcome,
            Ok((recovery, _)) => recovery.damage.as_ref(),
            Err(refused) => Some(&refused.cause),
        };
        if attempts_left == 0 {
            return outcome;
        }
        std::thread::sleep(PAUSE);
        let after = Listing::of(volume);
        if after == before {
            return outcome;
        }
        // This has no effect unless the file is a snapshot.
        let is_being_written = |path: &&Path| before.state_of(path) != after.state_of(path);
        assumptions.unfinished_snapshot = fault.map(Error::path).filter(is_being_written).map(Path::to_path_buf);
    }
}

/// The files of both directories at one moment.
#[derive(PartialEq, Eq)]
struct Listing(BTreeMap<PathBuf, FileState>);

#[derive(PartialEq, Eq)]
struct FileState {
    length: u64,
    modified: Option<SystemTime>,
}

impl Listing {
    fn of(volume: &Volume) -> Self {
        let mut files = BTreeMap::new();
        for directory in [&volume.snapshots, &volume.logs] {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if let Ok(metadata) = entry.metadata() {
                    files
                        .insert(entry.path(), FileState { length: metadata.len(), modified: metadata.modified().ok() });
                }
            }
        }
        Self(files)
    }

    fn state_of(&self, path: &Path) -> Option<&FileState> {
        self.0.get(path)
    }
}

fn describe(volume: &Volume, contents: &DirectoryContents) -> String {
    let directory = volume.snapshots.display();
    if contents.snapshot.is_none() {
        return format!("{directory} holds no data");
    }
    let tree = &contents.tree;
    format!(
        "{directory} holds a history up to zxid {}, with {} nodes and {} sessions",
        tree.zxid(),
        tree.node_count(),
        tree.sessions().len()
    )
}

/// Records what would keep the server from voting when it starts.
fn check_vote(config: &Config, volume: &Volume, contents: &DirectoryContents, findings: &mut Findings) {
    let zab = &config.replica.zab;
    let directory = volume.snapshots.display();
    let stored = contents.membership.as_ref().filter(|stored| zab.reconfig && stored.version > Zxid::ZERO);
    let has_peers = stored.unwrap_or(&zab.seed).voters().any(|id| id != zab.id);

    if !contents.matches_digests {
        let fault = format!("the tree in {directory} does not match the digests in its log");
        if has_peers {
            findings.warn(format!(
                "{fault}. Unless a majority has the same tree, this server would set its files aside as damaged.* and \
                 copy the leader's history"
            ));
        } else {
            findings.refuse(format!("{fault}, so this server would not serve it: restore a backup"));
        }
    }
    if contents.recovering {
        if has_peers {
            findings.warn(format!(
                "{directory} has lost its history, so this server would not vote until it has copied the leader's"
            ));
        } else {
            findings.refuse(format!(
                "{directory} has lost its history, and there is no other voter to copy from: put the files back, or \
                 restore a backup"
            ));
        }
    } else if contents.snapshot.is_none() && has_peers && !initialize_path(config).exists() {
        findings.warn(format!(
            "{directory} is empty, so this server would not vote until it has copied a leader's history, or until the \
             voters bootstrap a new ensemble"
        ));
    }
    if !has_peers {
        if contents.snapshot.is_none() {
            findings.warn(format!(
                "{directory} is empty, so this server would serve an empty tree: see that dataDir is right"
            ));
        }
        return;
    }
    if let Some(owner) = contents.owner.filter(|owner| *owner != zab.id) {
        findings.warn(format!(
            "{directory} was written by server {owner}, and the myid is {}: this server would not vote until the \
             others have confirmed its files",
            zab.id
        ));
    } else if contents.is_copy {
        findings.warn(format!(
            "{directory} is a copy, so this server would not vote until the others have confirmed its files"
        ));
    }
    if stored.is_some_and(|stored| !stored.members.contains_key(&zab.id)) {
        findings.warn(format!(
            "the membership in {directory} does not list the myid {}, so this server would wait to be added",
            zab.id
        ));
    }
}
