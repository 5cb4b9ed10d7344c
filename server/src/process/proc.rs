//! What `/proc` says of the process's memory.
//!
//! Servers run on Linux, but the kubectl plugin embeds the command line, so this crate must also build for macOS.

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::*;
#[cfg(target_os = "linux")]
pub use self::linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::path::{Path, PathBuf};

    use procfs::process::Process;
    use procfs::{Current, Meminfo};

    pub fn machine_memory() -> Option<u64> {
        Some(Meminfo::current().ok()?.mem_total)
    }

    pub fn resident_memory() -> Option<u64> {
        Some(Process::myself().ok()?.statm().ok()?.resident * procfs::page_size())
    }

    /// Looks in both versions of control groups.
    pub fn cgroup_limit_files() -> Option<Vec<PathBuf>> {
        let process = Process::myself().ok()?;
        let groups = process.cgroups().ok()?.0;
        let mut files = Vec::new();
        for mount in process.mountinfo().ok()? {
            let (group, file_name) = match &*mount.fs_type {
                "cgroup2" => (groups.iter().find(|group| group.hierarchy == 0), "memory.max"),
                "cgroup" if mount.super_options.contains_key("memory") => {
                    (groups.iter().find(|group| group.controllers.contains(&"memory".into())), "memory.limit_in_bytes")
                }
                _ => continue,
            };
            // A container often has its own group mounted as the root of the hierarchy.
            let below_mount = group.and_then(|group| Path::new(&group.pathname).strip_prefix(&mount.root).ok());
            for directory in below_mount.unwrap_or(Path::new("")).ancestors() {
                files.push(mount.mount_point.join(directory).join(file_name));
            }
        }
        Some(files)
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    pub fn machine_memory() -> Option<u64> {
        None
    }

    pub fn resident_memory() -> Option<u64> {
        None
    }

    pub fn cgroup_limit_files() -> Option<Vec<std::path::PathBuf>> {
        None
    }
}
