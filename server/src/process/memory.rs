//! How much memory the process may have and has, and giving back what it has freed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::proc;

/// Stands for the machine's memory where `/proc` is not mounted.
const UNKNOWN_MACHINE_MEMORY: u64 = 1 << 60;

/// The limit at which the kernel kills the process: the machine's memory, or a lower limit on a control group.
#[derive(Clone, Debug)]
pub struct SystemLimit {
    machine_memory: u64,
    /// The files that hold the limits of the process's control group, and of each group above that.
    cgroup_files: Vec<PathBuf>,
}

impl SystemLimit {
    pub fn find() -> Self {
        Self {
            machine_memory: proc::machine_memory().unwrap_or(UNKNOWN_MACHINE_MEMORY),
            cgroup_files: proc::cgroup_limit_files().unwrap_or_default(),
        }
    }

    /// The limit in bytes. The files are read on each call, because a container can be resized while it runs.
    pub fn current(&self) -> u64 {
        // A group without a limit has the word "max" in its file, or has no file.
        let read_limit = |file| std::fs::read_to_string(file).ok()?.trim().parse().ok();
        self.cgroup_files.iter().filter_map(read_limit).fold(self.machine_memory, u64::min)
    }
}

/// The process's resident memory in bytes, or zero where `/proc` is not mounted.
pub fn resident() -> u64 {
    proc::resident_memory().unwrap_or(0)
}

/// Whether the process is close to its memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Low,
    High,
}

static PRESSURE_IS_HIGH: AtomicBool = AtomicBool::new(false);

pub fn set_pressure(pressure: Pressure) {
    PRESSURE_IS_HIGH.store(pressure == Pressure::High, Ordering::Relaxed);
}

/// How often a busy thread calls [`return_own_pages`].
pub fn page_return_interval() -> Duration {
    if PRESSURE_IS_HIGH.load(Ordering::Relaxed) { Duration::from_millis(25) } else { Duration::from_secs(2) }
}

/// Returns the calling thread's empty pages to the allocator.
///
/// Each thread has its own pages, and does not notice by itself that other threads have freed all that a page held.
pub fn return_own_pages() {
    mimalloc::collect(false);
}

/// Returns the allocator's empty pages to the kernel.
///
/// The allocator would otherwise wait for its next large request, which an idle server never makes.
pub fn give_empty_pages_to_the_system() {
    mimalloc::collect(true);
}
