//! How much memory the process may have and has, and giving back what it has freed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use procfs::process::Process;
use procfs::{Current, Meminfo};

/// Where the limits on the process's memory come from. A container's may change while it runs.
#[derive(Clone, Debug)]
pub struct Limits {
    /// From zoo.cfg.
    pub configured: u64,
    of_machine: u64,
    /// Of the process's control group, and of each above it.
    files: Vec<PathBuf>,
}

impl Limits {
    pub fn find(configured: Option<u64>) -> Self {
        Self {
            configured: configured.unwrap_or(u64::MAX),
            of_machine: Meminfo::current().map_or(1 << 60, |memory| memory.mem_total),
            files: limit_files().unwrap_or_default(),
        }
    }

    pub fn lowest(&self) -> u64 {
        self.enforced().min(self.configured)
    }

    /// The limit at which the kernel ends the process.
    pub fn enforced(&self) -> u64 {
        // A group without a limit has the word "max" in its file, or no file.
        let read = |file| std::fs::read_to_string(file).ok()?.trim().parse().ok();
        self.files.iter().filter_map(read).fold(self.of_machine, u64::min)
    }
}

fn limit_files() -> procfs::ProcResult<Vec<PathBuf>> {
    let (process, mut files) = (Process::myself()?, Vec::new());
    let groups = process.cgroups()?.0;
    for mount in process.mountinfo()? {
        let (group, name) = match &*mount.fs_type {
            "cgroup2" => (groups.iter().find(|group| group.hierarchy == 0), "memory.max"),
            "cgroup" if mount.super_options.contains_key("memory") => {
                (groups.iter().find(|group| group.controllers.contains(&"memory".into())), "memory.limit_in_bytes")
            }
            _ => continue,
        };
        // A container often has its own group mounted as the root.
        let below_mount = group.and_then(|group| Path::new(&group.pathname).strip_prefix(&mount.root).ok());
        let directories = below_mount.unwrap_or(Path::new("")).ancestors();
        files.extend(directories.map(|directory| mount.mount_point.join(directory).join(name)));
    }
    Ok(files)
}

/// Zero where `/proc` is not mounted.
pub fn resident() -> u64 {
    Process::myself().and_then(|process| process.statm()).map_or(0, |pages| pages.resident * procfs::page_size())
}

static IS_SHORT: AtomicBool = AtomicBool::new(false);

pub fn note_shortage(is_short: bool) {
    IS_SHORT.store(is_short, Ordering::Relaxed);
}

/// How often a busy thread calls [`return_own_pages`].
pub fn pause_between_returns() -> Duration {
    if IS_SHORT.load(Ordering::Relaxed) { Duration::from_millis(25) } else { Duration::from_secs(2) }
}

/// Each thread has its own pages, and notices only when asked that other threads have emptied some of them.
pub fn return_own_pages() {
    mimalloc::collect(false);
}

/// The allocator would otherwise wait for its next large request, which an idle server never makes.
pub fn give_empty_pages_to_the_system() {
    mimalloc::collect(true);
}
