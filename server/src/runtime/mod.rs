//! The server's threads. They feed the shards and the writer, which do no I/O, and carry out what those decide.
//!
//! | Thread | Runs | Its work |
//! | --- | --- | --- |
//! | `shard-N` | [`ShardWorker`] | Client connections |
//! | `writer` | [`WriterWorker`] | Consensus, the links to other servers, and every change to the tree |
//! | `log` | [`LogWriter`] | The data directory |
//! | `snapshots` | [`write_snapshots`] | One snapshot draft at a time |
//! | `log-reader` | [`read_log_back`] | Reading the log for a learner that is behind |
//! | `resources` | [`ResourceMonitor`] | Measuring memory and volumes, and freeing large values |
//! | `handshakes` | tokio | Clients' TLS handshakes |
//! | the main thread | tokio | [`ClientAcceptor`], [`accept_peers`], dialling, HTTP and signals |
//!
//! A client's write passes through four of these. A shard reads it and wakes the writer. The writer sends it to the
//! other servers, and sends the transaction to the log thread. The log thread reports the fsync. Once the transaction
//! is committed, the writer applies it and wakes the shard, which writes the reply.

mod acceptor;
pub mod admitted;
mod log_reader;
mod log_writer;
mod mailbox;
mod messages;
mod resource_monitor;
mod shard_worker;
mod snapshots;
pub mod timings;
pub mod turned_away;
mod writer_worker;

pub use self::acceptor::{ClientAcceptor, accept_peers};
pub use self::log_reader::read_log_back;
pub use self::log_writer::{LogWriter, renew_ledger, renew_ledger_periodically};
pub use self::mailbox::{EventLoop, Mailbox, mailbox};
pub use self::messages::{LogMessage, ShardMessage, WriterMessage};
pub use self::resource_monitor::ResourceMonitor;
pub use self::shard_worker::ShardWorker;
pub use self::snapshots::write_snapshots;
pub use self::writer_worker::{OutputHandles, WriterWorker};
