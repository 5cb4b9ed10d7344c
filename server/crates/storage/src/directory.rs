//! All that storage needs of a file system.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use crate::Space;

/// A flat directory. Creating, renaming and removing are durable only after [`Directory::sync`].
pub trait Directory {
    type File: File;

    fn list(&self) -> io::Result<Vec<String>>;
    fn open_at(&self, name: &str, offset: u64) -> io::Result<impl Read>;
    /// An empty file, in place of any namesake.
    fn create(&self, name: &str) -> io::Result<Self::File>;
    /// An existing file as it is, for writing.
    fn reopen(&self, name: &str) -> io::Result<Self::File>;
    /// Cuts a file to `length`, and makes what is left durable.
    fn truncate(&self, name: &str, length: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// A number that stays with a file when it is written or renamed, and that a copy of the file does not share.
    fn identity_of(&self, name: &str) -> io::Result<u64>;
    /// Where a person would find the file.
    fn path_of(&self, name: &str) -> PathBuf;
    /// What removing the file would free, which for a sparse one is less than its length.
    fn bytes_taken_by(&self, name: &str) -> io::Result<u64>;
    fn volume(&self) -> io::Result<Volume>;

    fn open(&self, name: &str) -> io::Result<impl Read> {
        self.open_at(name, 0)
    }
}

/// The file system that a directory is on.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub device: u64,
    pub free: u64,
}

pub trait File {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// A real directory, which must exist.
#[derive(Clone, Debug)]
pub struct OsDirectory(pub PathBuf);

impl Directory for OsDirectory {
    type File = fs::File;

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open_at(&self, name: &str, offset: u64) -> io::Result<impl Read> {
        let mut file = fs::File::open(self.path_of(name))?;
        // A pipe cannot seek, even to where it is.
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(file)
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        fs::File::create(self.path_of(name))
    }

    fn reopen(&self, name: &str) -> io::Result<fs::File> {
        fs::File::options().write(true).open(self.path_of(name))
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        let file = self.reopen(name)?;
        file.set_len(length)?;
        file.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path_of(from), self.path_of(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path_of(name))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }

    /// The time of a file's birth is the better choice where there is one, since inode numbers are used again.
    fn identity_of(&self, name: &str) -> io::Result<u64> {
        let metadata = fs::metadata(self.path_of(name))?;
        let birth = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(birth.map_or(metadata.ino(), |since| since.as_nanos() as u64))
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn bytes_taken_by(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path_of(name))?.blocks() * 512)
    }

    fn volume(&self) -> io::Result<Volume> {
        let space = rustix::fs::statvfs(&self.0)?;
        // A file system without a size, such as ramfs, reports no blocks at all.
        let free = if space.f_blocks == 0 { Space::ENDLESS.free } else { space.f_bavail * space.f_frsize };
        Ok(Volume { device: fs::metadata(&self.0)?.dev(), free })
    }
}

impl File for fs::File {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
