//! The files of a data directory. Apache ignores those that start with `zabra.`, `damaged.` or `replaced.`.

use std::io::{self, Read};

use zabra_wire::Zxid;

use crate::error::At;
use crate::{Directory, Error};

pub const ACCEPTED_EPOCH: &str = "acceptedEpoch";
pub const CURRENT_EPOCH: &str = "currentEpoch";
pub const LEDGER: &str = "zabra.ledger";
/// Holds the membership in a directory whose ledger does not yet.
pub const MEMBERSHIP: &str = "zabra.members";
/// Present while the server must not vote.
pub const RECOVERING: &str = "zabra.recovering";
/// The file that the store is writing, and the start of the name of any other unfinished file.
pub const DRAFT: &str = "zabra.draft";
pub const SIDE_FILE: &str = "zabra.synced.";

pub const LOG: &str = "log.";
pub const SNAPSHOT: &str = "snapshot.";

/// A log is named after its first transaction.
pub fn log(first: Zxid) -> String {
    format!("{LOG}{:x}", first.0)
}

pub fn side_file(first: Zxid) -> String {
    format!("{SIDE_FILE}{:x}", first.0)
}

pub fn snapshot(zxid: Zxid) -> String {
    format!("{SNAPSHOT}{:x}", zxid.0)
}

/// Each has its own name, because the next may begin before this one is put in place.
pub fn snapshot_draft(zxid: Zxid) -> String {
    format!("{DRAFT}.{:x}", zxid.0)
}

/// The first zxid of each log, in order.
pub fn logs(directory: &impl Directory) -> Result<Vec<Zxid>, Error> {
    let logs = numbered(directory, LOG)?.into_iter().filter(|(first, name)| *name == log(*first));
    Ok(logs.map(|(first, _)| first).collect())
}

/// The zxid of each side file, in order.
pub fn side_files(directory: &impl Directory) -> Result<Vec<Zxid>, Error> {
    let files = numbered(directory, SIDE_FILE)?.into_iter().filter(|(first, name)| *name == side_file(*first));
    Ok(files.map(|(first, _)| first).collect())
}

/// Each snapshot's zxid and name, in order.
pub fn snapshots(directory: &impl Directory) -> Result<Vec<(Zxid, String)>, Error> {
    let mut snapshots = numbered(directory, SNAPSHOT)?;
    snapshots.retain(|(zxid, name)| matches!(name.strip_prefix(&snapshot(*zxid)), Some("" | ".gz" | ".snappy")));
    Ok(snapshots)
}

fn numbered(directory: &impl Directory, prefix: &str) -> Result<Vec<(Zxid, String)>, Error> {
    let number = |name: &str| u64::from_str_radix(name.strip_prefix(prefix)?.split('.').next()?, 16).ok().map(Zxid);
    let mut files: Vec<_> =
        directory.list().at(directory, "")?.into_iter().filter_map(|name| Some((number(&name)?, name))).collect();
    files.sort();
    Ok(files)
}

/// All of a small file, if it exists.
pub fn read(directory: &impl Directory, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::new();
    match directory.open(name).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(|_| Some(bytes)).at(directory, name),
    }
}

/// Removes a file, if it exists, for good.
pub fn remove(directory: &impl Directory, name: &str) -> Result<(), Error> {
    match directory.remove(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.and_then(|()| directory.sync()).at(directory, name),
    }
}

pub fn remove_all(directory: &impl Directory, prefix: &str) -> Result<(), Error> {
    let names = directory.list().at(directory, "")?;
    names.iter().filter(|name| name.starts_with(prefix)).try_for_each(|name| remove(directory, name))
}
