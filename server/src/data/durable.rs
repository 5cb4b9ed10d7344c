//! File operations that survive a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Replaces `path` in one step, by way of `draft`. After a crash the file has its old bytes or its new bytes.
pub fn replace_file(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(draft)?;
    let replaced = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::rename(draft, path));
    if replaced.is_err() {
        let _ = fs::remove_file(draft);
    }
    replaced?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Creates a directory and its missing ancestors, and syncs the parent of each. A data directory that a power cut could
/// still lose would take every acknowledged write with it.
pub fn create_directory(directory: &Path) -> io::Result<()> {
    let absolute = std::path::absolute(directory)?;
    let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists());
    let parents: Vec<_> = missing.filter_map(Path::parent).collect();
    fs::create_dir_all(directory)?;
    for parent in parents {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}
