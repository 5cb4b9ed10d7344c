//! `zabra backup`.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use zabra_replica::snapshot_of;
use zabra_storage::{BackupSummary, SNAPSHOT_MAGIC, copy_backup};
use zabra_wire::Zxid;

use super::exit::{Exit, mark_damage};
use super::output;
use super::progress::Progress;
use super::target::AdminArgs;
use crate::data::HISTORY_DIRECTORY;
use crate::data::offline::read_history;

pub const DAMAGED_BY_TERMINAL: &str = "a terminal would damage the backup: name a file, or use no `exec -t`";

#[derive(Args)]
pub struct Backup {
    /// The file to write. An earlier backup there is replaced once the new one is on disk [default: standard output]
    file: Option<PathBuf>,
    /// Read the data directory, for a server that is stopped or has no quorum. The backup may lack recent writes
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    #[command(flatten)]
    target: AdminArgs,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        write_backup(self.file.as_deref(), || -> Result<Box<dyn Read>> {
            if self.offline {
                Ok(Box::new(self.read_directory()?))
            } else {
                Ok(Box::new(ChunkReader::new(self.target.port()?.backup()?)))
            }
        })
    }

    fn read_directory(&self) -> Result<impl Read + use<>> {
        let config = self.target.local.load()?;
        let history = read_history(&config.data_dir.join(HISTORY_DIRECTORY), &config.log_dir.join(HISTORY_DIRECTORY));
        let tree = history.map_err(mark_damage)?.tree;
        if tree.zxid() == Zxid::ZERO {
            return Err(Exit::Conflict.because(format!("{} holds no data", config.data_dir.display())));
        }
        Ok(ChunkReader::new(snapshot_of(&tree).into_chunks().map(Ok)))
    }
}

/// Verifies the backup that `open_source` gives, as it copies it to `file` or else to standard output.
pub fn write_backup<R: Read>(file: Option<&Path>, open_source: impl FnOnce() -> Result<R>) -> Result<()> {
    let file = file.filter(|path| *path != "-");
    if file.is_none() && io::stdout().is_terminal() {
        return Err(Exit::Usage.because(DAMAGED_BY_TERMINAL));
    }
    if let Some(path) = file
        && holds_something_else(path)
    {
        return Err(Exit::Conflict.because(format!("{} exists and is not a backup", path.display())));
    }
    let progress = Progress::start("backing up", "bytes");
    let source = progress.counting(open_source()?);
    let BackupSummary { zxid, bytes, .. } = match file {
        Some(path) => save(source, path).with_context(|| format!("cannot back up to {}", path.display()))?,
        None => copy_backup(source, io::stdout().lock()).context("the backup did not finish")?,
    };
    output::note(format_args!("Backed up zxid {zxid}: {bytes} bytes."));
    Ok(())
}

/// Whether `path` is a file that a backup must not replace. `zabra serve` takes zoo.cfg where this command takes its
/// output, so a slip would otherwise cost that file.
fn holds_something_else(path: &Path) -> bool {
    if is_device_or_pipe(path) {
        return false;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SNAPSHOT_MAGIC.len() as u64).read_to_end(&mut start));
    read.is_ok() && !SNAPSHOT_MAGIC.starts_with(&start)
}

/// Replaces the file at `path` atomically. Only its owner may read the new file, because a backup holds every node
/// whatever the node's ACL.
fn save(source: impl Read, path: &Path) -> Result<BackupSummary> {
    if is_device_or_pipe(path) {
        return Ok(copy_backup(source, File::create(path)?)?);
    }
    // If the path is a symbolic link, the link stays and its target is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    let summary = copy_backup(source, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()?;
    Ok(summary)
}

/// Such a path is written to, and never replaced. A standard stream counts even if it is redirected to a file.
fn is_device_or_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file())
        || ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|stream| path.starts_with(stream))
}

/// Reads a sequence of chunks as one stream of bytes.
pub struct ChunkReader<I, C> {
    chunks: I,
    current: Cursor<C>,
}

impl<I, C: Default> ChunkReader<I, C> {
    pub fn new(chunks: I) -> Self {
        Self { chunks, current: Cursor::default() }
    }
}

impl<I: Iterator<Item = io::Result<C>>, C: AsRef<[u8]>> Read for ChunkReader<I, C> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().as_ref().len() as u64 {
            let Some(chunk) = self.chunks.next() else { break };
            self.current = Cursor::new(chunk?);
        }
        self.current.read(out)
    }
}
