//! One whole server without I/O: a [`Core`] that writes, and [`Shard`]s of client connections that read.
//!
//! Each is driven by one thread at a time, in steps. They meet only at the [`Board`].

mod access;
mod board;
mod boot;
mod budgets;
mod core;
mod long_replies;
mod messages;
mod refound;
mod settings;
mod shard;

pub use self::access::{Access, SaslUsers, SessionPasswords};
pub use self::board::{Board, Consensus, SessionBounds, Totals, Traffic};
pub use self::boot::{Booted, boot, recorded_membership};
pub use self::budgets::Budgets;
pub use self::core::{
    Baseline, Certified, Core, Digests, Fill, Garbage, LinkOp, LogRead, Now, Output, Resources, snapshot_of,
};
pub use self::messages::ConnectionId;
pub use self::refound::refound;
pub use self::settings::{Features, Settings, SnapshotPolicy};
pub use self::shard::digest_md5::respond as respond_to_sasl;
pub use self::shard::{Client, Shard};
