//! The names of a data directory's files, and listing, reading and removing files by name.
//!
//! Apache ignores every file whose name starts with `zabra.`, `damaged.` or `replaced.`.

use std::io::{self, Read};

use zabra_wire::Zxid;

use crate::error::WithPath;
use crate::{Directory, Error};

pub const ACCEPTED_EPOCH: &str = "acceptedEpoch";
pub const CURRENT_EPOCH: &str = "currentEpoch";
pub const LEDGER: &str = "zabra.ledger";
/// Holds the membership in a directory whose ledger does not hold the membership yet.
pub const MEMBERSHIP: &str = "zabra.members";
/// Present while the server must not vote.
pub const RECOVERING: &str = "zabra.recovering";
/// The draft that the store itself is writing. The name of every other draft starts with this name.
pub const DRAFT: &str = "zabra.draft";

pub const LOG_PREFIX: &str = "log.";
pub const SIDE_FILE_PREFIX: &str = "zabra.synced.";
pub const SNAPSHOT_PREFIX: &str = "snapshot.";

/// A log is named after its first transaction.
pub fn log(first: Zxid) -> String {
    format!("{LOG_PREFIX}{:x}", first.0)
}

/// A side file has the same number as its log.
pub fn side_file(first: Zxid) -> String {
    format!("{SIDE_FILE_PREFIX}{:x}", first.0)
}

/// A snapshot is named after the last transaction that it holds.
pub fn snapshot(zxid: Zxid) -> String {
    format!("{SNAPSHOT_PREFIX}{:x}", zxid.0)
}

/// Each snapshot's draft has its own name, because the next draft may begin before the previous one is published.
pub fn snapshot_draft(zxid: Zxid) -> String {
    format!("{DRAFT}.{:x}", zxid.0)
}

/// A file whose name carries a zxid. Such files sort by that zxid.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumberedFile {
    pub zxid: Zxid,
    pub name: String,
}

/// The first zxid of each log, oldest first.
pub fn logs(directory: &impl Directory) -> Result<Vec<Zxid>, Error> {
    let files = numbered(directory, LOG_PREFIX)?;
    Ok(files.into_iter().filter(|file| file.name == log(file.zxid)).map(|file| file.zxid).collect())
}

/// The zxid of each side file, oldest first.
pub fn side_files(directory: &impl Directory) -> Result<Vec<Zxid>, Error> {
    let files = numbered(directory, SIDE_FILE_PREFIX)?;
    Ok(files.into_iter().filter(|file| file.name == side_file(file.zxid)).map(|file| file.zxid).collect())
}

/// The snapshots, oldest first. A snapshot that Apache has compressed has a suffix after its zxid.
pub fn snapshots(directory: &impl Directory) -> Result<Vec<NumberedFile>, Error> {
    let mut files = numbered(directory, SNAPSHOT_PREFIX)?;
    files.retain(is_snapshot);
    Ok(files)
}

fn is_snapshot(file: &NumberedFile) -> bool {
    matches!(file.name.strip_prefix(&snapshot(file.zxid)), Some("" | ".gz" | ".snappy"))
}

/// The files that Apache takes for logs and Zabra does not, such as `log.1.bak` and `log.01`.
pub fn stray_logs(directory: &impl Directory) -> Result<Vec<NumberedFile>, Error> {
    let mut files = numbered(directory, LOG_PREFIX)?;
    files.retain(|file| file.name != log(file.zxid));
    Ok(files)
}

/// As [`stray_logs`], for snapshots.
pub fn stray_snapshots(directory: &impl Directory) -> Result<Vec<NumberedFile>, Error> {
    let mut files = numbered(directory, SNAPSHOT_PREFIX)?;
    files.retain(|file| !is_snapshot(file));
    Ok(files)
}

/// The files that are named `prefix`, a zxid, and any suffix after a dot, oldest first.
fn numbered(directory: &impl Directory, prefix: &str) -> Result<Vec<NumberedFile>, Error> {
    let mut files = Vec::new();
    for name in all(directory)? {
        if let Some(zxid) = zxid_in(&name, prefix) {
            files.push(NumberedFile { zxid, name });
        }
    }
    files.sort();
    Ok(files)
}

/// Apache reads the number as signed. So `snapshot.ffffffffffffffff`, in which it may have saved an empty tree under
/// the zxid -1, must not pass for the newest snapshot.
fn zxid_in(name: &str, prefix: &str) -> Option<Zxid> {
    let digits = name.strip_prefix(prefix)?.split('.').next()?;
    let signed = i64::from_str_radix(digits, 16).ok()?;
    u64::try_from(signed).ok().map(Zxid)
}

/// The names in a directory. A directory that a first start has yet to create has none.
pub fn all(directory: &impl Directory) -> Result<Vec<String>, Error> {
    match directory.list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.in_directory(directory),
    }
}

/// The whole content of a small file, or `None` if there is no such file.
pub fn read(directory: &impl Directory, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::new();
    match directory.open(name).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).in_file(directory, name),
    }
}

/// Removes a file durably. A file that does not exist is no error.
pub fn remove(directory: &impl Directory, name: &str) -> Result<(), Error> {
    match directory.remove(name) {
        Ok(()) => directory.sync().in_file(directory, name),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).in_file(directory, name),
    }
}

/// Durably removes every file whose name starts with `prefix`.
pub fn remove_all(directory: &impl Directory, prefix: &str) -> Result<(), Error> {
    for name in directory.list().in_directory(directory)? {
        if name.starts_with(prefix) {
            remove(directory, &name)?;
        }
    }
    Ok(())
}
