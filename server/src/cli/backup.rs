//! `zabra backup`.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use zabra_replica::snapshot_of;
use zabra_storage::{Seal, copy_backup};
use zabra_wire::Zxid;

use super::exit::Exit;
use super::progress::Progress;
use super::{output, target};
use crate::history::History;
use crate::volume::HISTORY;

#[derive(Args)]
pub struct Backup {
    /// Replaced only once the backup is whole and on disk [default: standard output]
    file: Option<PathBuf>,
    /// Read the data directory, for a server that is stopped or has no quorum. It may lack recent writes
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    #[command(flatten)]
    target: target::Admin,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let file = self.file.as_deref().filter(|path| *path != "-");
        if file.is_none() && io::stdout().is_terminal() {
            return Err(Exit::Usage.because("a terminal would damage the backup: name a file, or use no `exec -t`"));
        }
        let progress = Progress::start("backing up", "bytes");
        let source: Box<dyn Read> =
            if self.offline { Box::new(self.read_directory()?) } else { Box::new(self.target.api()?.backup()?) };
        let source = progress.reading(source);
        let Seal { zxid, bytes, .. } = match file {
            Some(path) => save(source, path).with_context(|| format!("cannot back up to {}", path.display()))?,
            None => copy_backup(source, io::stdout().lock()).context("the backup did not finish")?,
        };
        output::note(format_args!("Backed up zxid {zxid}: {bytes} bytes."));
        Ok(())
    }

    fn read_directory(&self) -> Result<impl Read + use<>> {
        let config = self.target.local.config()?;
        let history = History::read(&config.data_dir.join(HISTORY), &config.log_dir.join(HISTORY));
        let tree = history.map_err(Exit::if_damage)?.tree;
        if tree.zxid() == Zxid::ZERO {
            return Err(Exit::Conflict.because(format!("{} holds no data", config.data_dir.display())));
        }
        Ok(Chunks(snapshot_of(&tree).into_chunks(), Cursor::default()))
    }
}

/// Only its owner may read the file, since it holds every node whatever its ACL.
fn save(source: impl Read, path: &Path) -> Result<Seal> {
    // A device or a pipe is written to, never replaced.
    if path.metadata().is_ok_and(|found| !found.is_file())
        || ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|stream| path.starts_with(stream))
    {
        return Ok(copy_backup(source, File::create(path)?)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    let seal = copy_backup(source, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()?;
    Ok(seal)
}

struct Chunks<I>(I, Cursor<Vec<u8>>);

impl<I: Iterator<Item = Vec<u8>>> Read for Chunks<I> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(chunk) = self.0.next() else { break };
            self.1 = Cursor::new(chunk);
        }
        self.1.read(out)
    }
}
