//! Reading a whole tree out of a data directory or a backup, without a running server.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zabra_replica::DirectoryContents;
use zabra_storage::{BackupSummary, OsDirectory, ReadOnly, Store, read_snapshot};
use zabra_tree::{SnapshotReader, Tree};

/// Reads all that the two `version-2` directories hold, committed or not, and changes no file.
pub fn read_history(snapshots: &Path, logs: &Path) -> Result<DirectoryContents> {
    // Recovery takes a missing directory for a new one. To a tool, it is a wrong path.
    for directory in [snapshots, logs] {
        fs::read_dir(directory).with_context(|| directory.display().to_string())?;
    }
    let mut store = Store::new(ReadOnly(OsDirectory(snapshots.into())), ReadOnly(OsDirectory(logs.into())), None);
    Ok(zabra_replica::recover(&mut store, usize::MAX)?.contents())
}

/// Reads the tree of a backup. `summary` comes from [`zabra_storage::copy_backup`], which has checked that the file is
/// whole, so no damaged file is parsed.
pub fn read_backup(path: &Path, summary: BackupSummary) -> Result<Tree> {
    let directory = path.parent().context("bad name")?;
    let name = path.file_name().and_then(|name| name.to_str()).context("bad name")?;
    let mut reader = SnapshotReader::new(summary.zxid, usize::MAX);
    read_snapshot(&OsDirectory(directory.into()), name, &mut reader)?;
    let tree = reader.tree().context("the backup holds no tree")?;
    ensure!(summary.digest.is_none_or(|digest| digest == tree.digest()), "the backup's nodes do not match its digest");
    Ok(tree.clone())
}
