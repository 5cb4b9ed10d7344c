//! One whole ZooKeeper server, without I/O.
//!
//! A server is one [`Writer`] and several [`Shard`]s. The writer runs consensus, and makes every change to the tree.
//! Each shard holds a share of the client connections, answers their reads, and submits their writes to the writer.
//! They meet only at the [`SharedState`].
//!
//! The caller owns the sockets, the disk, the clock and the threads. It passes in bytes and the time, asks for a
//! *step*, and carries out the I/O that results. Each step does a bounded amount of work ([`Budgets::step`]). The
//! server and the simulator drive the same code in this way.
//!
//! # The path of a write
//!
//! ```text
//! client -> Shard -> submission -> Writer: forwarder -> leader: proposer -> ZAB
//!                                                                            | commit
//! client <- Shard <- commit batch <- Writer: forwarder <- apply to the tree <-
//! ```
//!
//! # Three guarantees, and where each is argued
//!
//! | Guarantee | Module |
//! | --- | --- |
//! | A client gets a watch event before any reply that shows the change | `shared_state` |
//! | No client is answered in a session that may have expired | `shard::leases` |
//! | A write that is in flight during a change of leader applies at most once, and in order | `writer::forwarder` |

mod audit;
mod auth;
mod boot;
mod budgets;
mod latency;
mod long_replies;
mod messages;
mod new_ensemble;
mod recovery;
mod refusals;
mod settings;
mod shard;
mod shared_state;
mod status;
mod summary;
mod writer;

pub use self::audit::{AuditEvent, AuditResult};
pub use self::auth::{Access, DigestHash, Entropy, SaslUsers, SessionPasswords, SharedSaslUsers, respond_to_sasl};
pub use self::boot::boot;
pub use self::budgets::Budgets;
pub use self::latency::{Histogram, Latencies};
pub use self::messages::ConnectionId;
pub use self::new_ensemble::force_new_ensemble;
pub use self::recovery::{Booted, DirectoryContents, Recovery, UnreadableTransaction, recover};
pub use self::refusals::{Refusal, Refusals};
pub use self::settings::{Features, SessionBounds, Settings, SnapshotPolicy};
pub use self::shard::{
    BusySession, ClientTotals, Command, ConnectionStats, Findings, FiredWatches, Logins, Shard, SurveyPlan, Workload,
};
pub use self::shared_state::SharedState;
pub use self::status::{Consensus, Totals, Traffic};
pub use self::summary::{Distribution, Sizes, Summary};
pub use self::writer::{
    Baseline, Certified, ConsensusTotals, Fill, Garbage, LinkOp, LogRead, Now, Output, Resources, Writer, snapshot_of,
};
