//! Apache ZooKeeper's data directory, over a small [`Directory`] trait.
//!
//! [`Store::read`] reads the directory, [`Store::mend`] mends what a crash has left in it, and [`Store::perform`]
//! changes it. A crash at any point leaves the effect of some prefix of the operations, and that prefix holds every
//! operation before the last [`Store::flush`].
//!
//! # The files
//!
//! A server's *history* is a snapshot of the tree and the logged transactions that follow that snapshot. The history
//! is stored exactly as Apache stores it, so either server can start on the other's directory. Apache ignores the
//! files that Zabra adds. Each `ZXID` below is in hexadecimal.
//!
//! | File | Format | Holds | Module |
//! | --- | --- | --- | --- |
//! | `log.ZXID` | Apache's | Transactions, starting with `ZXID` | `log` |
//! | `snapshot.ZXID` | Apache's | The whole tree as of `ZXID` | `snapshot` |
//! | `acceptedEpoch`, `currentEpoch` | Apache's | ZAB's two epochs, as text | `epochs` |
//! | `zabra.synced.ZXID` | Zabra's | The *side file* of `log.ZXID`: how much of that log is durable | `side_file` |
//! | `zabra.ledger` | Zabra's | The *ledger*: what the other files should hold, under a checksum | `ledger` |
//! | `zabra.recovering` | Zabra's | Nothing. While this file exists, the server does not vote | `store` |
//! | `zabra.draft*` | | A *draft*: a file that gets its real name once it is complete | `store` |
//! | `damaged.*`, `replaced.*` | | Histories that were set aside, which only a person deletes | `set_aside` |
//!
//! Logs and their side files may be in one directory (`dataLogDir`) and all other files in another (`dataDir`).
//!
//! # Why a crash loses nothing
//!
//! 1. **A transaction is acknowledged only after its log has been synced** (`log::writer`). A crash can therefore
//!    tear only records that nobody relies on, and recovery cuts those off.
//! 2. **Snapshots, epoch files and the ledger appear whole or not at all** (`store`). Each is written as a draft,
//!    synced, and renamed into place, and then the directory is synced.
//! 3. **The side files and the ledger never claim more history than is durable.** A claim is raised after the data
//!    is synced, and lowered before the data is removed on purpose. So a crash cannot leave less history than is
//!    claimed. If recovery finds less, the files are damaged, and it returns [`Error::Damaged`] (`recovery`).
//! 4. **Old files are removed only once a later snapshot is durable** (`retention`).
//!
//! The third rule is what Zabra adds to Apache's design. ZAB keeps a committed write only if every voter remembers
//! what it has acknowledged. A voter that took a damaged history for a short one could help to elect a leader that
//! lacks the write. A voter that knows of its damage stays out of elections, and copies the history from a leader.

mod backup;
mod compression;
mod directory;
mod epochs;
mod error;
mod inventory;
mod ledger;
mod log;
mod mending;
mod names;
mod op;
mod read_back;
mod read_only;
mod recovery;
mod retention;
mod set_aside;
mod side_file;
mod snapshot;
mod space;
mod store;

pub use backup::{BackupSummary, copy_backup};
pub use directory::{Directory, File, OsDirectory, Volume};
pub use epochs::Epochs;
pub use error::Error;
pub use inventory::{FileUse, UsedFile};
pub use mending::Repairs;
pub use op::Op;
pub use read_back::LogReader;
pub use read_only::ReadOnly;
pub use recovery::{Assumptions, EmptyTree, Recovered, RecoveredHistory, Replay};
pub use retention::DraftPacer;
pub use set_aside::SetAsideReason;
pub use snapshot::{MAGIC as SNAPSHOT_MAGIC, Snapshot, read as read_snapshot};
pub use space::{Space, Spaces};
pub use store::Store;
