use std::io;
use std::path::PathBuf;

use crate::Directory;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// The files do not hold all that was stored in them.
    #[error("{} is damaged at offset {offset}: {cause}", path.display())]
    Damaged { path: PathBuf, offset: u64, cause: String },
}

impl Error {
    pub fn is_lack_of_space(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn damaged(directory: &impl Directory, name: &str, offset: u64, cause: impl ToString) -> Self {
        Self::Damaged { path: directory.path_of(name), offset, cause: cause.to_string() }
    }
}

/// Adds the file's name to an I/O error.
pub(crate) trait At<T> {
    fn at(self, directory: &impl Directory, name: &str) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, directory: &impl Directory, name: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: directory.path_of(name), cause })
    }
}
