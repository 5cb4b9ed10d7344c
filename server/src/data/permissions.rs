//! Whether this user may do to a data directory all that a server does. A start asks beforehand, so that it does not
//! fail halfway through its changes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::geteuid;
use zabra_config::{Config, Findings};
use zabra_storage::{FileUse, UsedFile};

use super::directories::{Directories, HISTORY_DIRECTORY, nearest_existing, store_on};

/// Refuses each history directory that can be neither used nor created, and an `initialize` file that must stay.
pub(super) fn check_directories(config: &Config, findings: &mut Findings) {
    for parent in [&config.data_dir, &config.log_dir] {
        findings.value_or_refuse(check_directory(&parent.join(HISTORY_DIRECTORY)));
    }
    let initialize = initialize_path(config);
    if initialize.exists() {
        findings.value_or_refuse(check_file(&UsedFile { path: initialize, usage: FileUse::Remove }));
    }
}

/// Apache's file that lets an empty server vote.
pub(super) fn initialize_path(config: &Config) -> PathBuf {
    config.log_dir.join("initialize")
}

/// Refuses each file that a start could not use. Fails if the files cannot even be listed.
pub(super) fn check_files(directories: &Directories, findings: &mut Findings) -> Result<()> {
    for file in store_on(&directories.snapshots, &directories.logs).used_files()? {
        let checked = check_file(&file);
        // A server that runs beside a check may have removed the file since it was listed.
        if file.path.symlink_metadata().is_ok() {
            findings.value_or_refuse(checked);
        }
    }
    Ok(())
}

/// Fails unless files can be created in `directory`, once it has been created itself.
pub(super) fn check_directory(directory: &Path) -> Result<()> {
    let existing = nearest_existing(directory);
    ensure!(metadata_of(existing)?.is_dir(), "{} is not a directory", existing.display());
    require(existing, Access::READ_OK | Access::EXEC_OK, "read")?;
    require(existing, Access::WRITE_OK, "write to")
}

fn check_file(UsedFile { path, usage }: &UsedFile) -> Result<()> {
    ensure!(!metadata_of(path)?.is_dir(), "{} is a directory, and not a file: move it away", path.display());
    match usage {
        FileUse::Read => require(path, Access::READ_OK, "read"),
        FileUse::ReadAndWrite => {
            require(path, Access::READ_OK, "read").and(require(path, Access::WRITE_OK, "write to"))
        }
        FileUse::Remove => check_directory(path.parent().unwrap_or(path)),
    }
}

/// A link that leads nowhere usually means a disk that is not mounted, so it must not count as a missing file.
fn metadata_of(path: &Path) -> Result<fs::Metadata> {
    fs::metadata(path).with_context(|| match fs::read_link(path) {
        Ok(target) => format!("{} is a link to {}", path.display(), target.display()),
        Err(_) => path.display().to_string(),
    })
}

fn require(path: &Path, access: Access, verb: &str) -> Result<()> {
    match rustix::fs::access(path, access) {
        Ok(()) => Ok(()),
        Err(Errno::ACCESS) => {
            let metadata = metadata_of(path)?;
            bail!(
                "user {} may not {verb} {}, which belongs to user {} and has mode {:o}",
                geteuid().as_raw(),
                path.display(),
                metadata.uid(),
                metadata.mode() & 0o777
            )
        }
        Err(cause) => Err(cause).with_context(|| format!("cannot {verb} {}", path.display())),
    }
}
