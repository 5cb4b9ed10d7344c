//! The ways in which storage fails: the operating system refuses a call, or the files are damaged or of no use.

use std::io;
use std::path::{Path, PathBuf};

use crate::Directory;

/// A failure, with the file or directory that it concerns.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call to the file system failed. This says nothing about what the files hold.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// The files do not hold all that was stored in them.
    #[error("{} is damaged at offset {offset}: {cause}", path.display())]
    Damaged {
        path: PathBuf,
        offset: u64,
        cause: String,
        /// Apache is known to refuse to start on such files. It checks less, and passes over most other damage.
        stops_apache: bool,
    },
    /// The file is as its writer meant it, and this server cannot use it. A copy from a leader would be no better.
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
}

impl Error {
    pub fn path(&self) -> &Path {
        let (Self::Io { path, .. } | Self::Damaged { path, .. } | Self::Unusable { path, .. }) = self;
        path
    }

    /// Whether the volume, or the user's quota on it, is full.
    pub fn is_lack_of_space(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn damaged(directory: &impl Directory, name: &str, offset: u64, cause: impl ToString) -> Self {
        Self::Damaged { path: directory.path_of(name), offset, cause: cause.to_string(), stops_apache: false }
    }

    pub(crate) fn stopping_apache_if(mut self, condition: bool) -> Self {
        if let Self::Damaged { stops_apache, .. } = &mut self {
            *stops_apache = condition;
        }
        self
    }

    pub(crate) fn unusable(directory: &impl Directory, name: &str, cause: impl ToString) -> Self {
        Self::Unusable { path: directory.path_of(name), cause: cause.to_string() }
    }
}

/// Turns an I/O error into an [`Error`] that names the path.
pub(crate) trait WithPath<T>: Sized {
    fn in_file(self, directory: &impl Directory, name: &str) -> Result<T, Error>;

    fn in_directory(self, directory: &impl Directory) -> Result<T, Error> {
        self.in_file(directory, "")
    }
}

impl<T> WithPath<T> for io::Result<T> {
    fn in_file(self, directory: &impl Directory, name: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: directory.path_of(name), cause })
    }
}
