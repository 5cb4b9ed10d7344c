//! Apache ZooKeeper's data directory, over a small [`Directory`] trait.
//!
//! [`Store::recover`] reads it, and [`Store::perform`] changes it. A crash at any point leaves the effect of
//! some prefix of the operations, and at least of all that preceded the last [`Store::flush`].

mod backup;
mod compression;
mod directory;
mod epochs;
mod error;
mod ledger;
mod log;
mod names;
mod read_back;
mod read_only;
mod recovery;
mod retention;
mod set_aside;
mod side_file;
mod snapshot;
mod space;
mod store;

pub use backup::{Seal, copy_backup};
pub use directory::{Directory, File, OsDirectory, Volume};
pub use epochs::Epochs;
pub use error::Error;
pub use read_back::LogReader;
pub use read_only::ReadOnly;
pub use recovery::{Recovered, Replay, State};
pub use retention::Pace;
pub use set_aside::Aside;
pub use snapshot::{Snapshot, read as read_snapshot};
pub use space::{Space, Spaces};
pub use store::{Op, Store};
