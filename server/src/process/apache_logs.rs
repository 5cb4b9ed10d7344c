//! Which transaction logs Java processes on this machine are writing, as far as `/proc` shows.
//!
//! Apache takes no lock on its directory, and opens a log only at its first write. So an open log proves that Apache
//! runs on a directory, and the lack of one proves nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The permissions of a link in `/proc/PID/fd` show how its file was opened.
const OPEN_FOR_WRITING: u32 = 0o200;

pub struct OpenLog {
    pub pid: u32,
    /// As the process sees it, which may be in a container.
    pub path: PathBuf,
    device: u64,
    inode: u64,
}

impl OpenLog {
    pub fn is_in(&self, directory: &Path) -> bool {
        let file = self.path.file_name().and_then(|name| directory.join(name).metadata().ok());
        file.is_some_and(|file| (file.dev(), file.ino()) == (self.device, self.inode))
    }
}

pub fn all() -> Vec<OpenLog> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let is_java = |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"java\n");
    let mut logs = Vec::new();
    for pid in pids.filter(is_java) {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        logs.extend(descriptors.filter_map(|descriptor| log_behind(pid, &descriptor.path())));
    }
    logs
}

fn log_behind(pid: u32, descriptor: &Path) -> Option<OpenLog> {
    let path = descriptor.read_link().ok()?;
    let is_log = path.file_name()?.to_str()?.starts_with("log.") && path.parent()?.ends_with("version-2");
    if !is_log || descriptor.symlink_metadata().ok()?.mode() & OPEN_FOR_WRITING == 0 {
        return None;
    }
    let file = descriptor.metadata().ok()?;
    Some(OpenLog { pid, path, device: file.dev(), inode: file.ino() })
}
