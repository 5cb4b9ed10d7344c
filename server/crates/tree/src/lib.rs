//! ZooKeeper's data model: nodes, ACLs, sessions, quotas and watches.
//!
//! A write has two stages. On the leader, a [`Preparer`] checks the request and turns it into a transaction. Once that
//! transaction commits, every server runs [`Tree::apply`], whose [`Change`]s fire [`Watches`]. A read goes straight to
//! [`Tree::read`].
//!
//! A [`Tree`] is a persistent data structure: a clone shares every node with the original, and a node is copied when it
//! is first changed. So a [`SnapshotWriter`] can encode an exact snapshot while writes go on.

mod acl;
mod apply;
pub mod auth;
mod checker;
mod children;
mod compaction;
mod footprint;
mod node;
mod overlay;
mod path;
mod prefetch;
mod prepare;
mod quota;
pub mod quota_nodes;
mod read;
mod reply;
mod restore_watches;
mod sessions;
mod snapshot;
mod sorted;
mod tree;
mod walk;
mod watches;

pub use acl::Acl;
pub use apply::Change;
pub use compaction::Compaction;
pub use footprint::Footprint;
pub use prepare::{Preparer, RefusedWrites, Rules, WriteLimit, WriteRequest};
pub use quota::NamespaceQuota;
pub use read::{LongBody, ReadOutcome};
pub use reply::{put_error_reply, put_reply, put_write_reply};
pub use restore_watches::RestoredWatch;
pub use snapshot::{SnapshotReader, SnapshotWriter};
pub use tree::Tree;
pub use watches::{Watch, WatchKind, WatchKinds, Watches};
