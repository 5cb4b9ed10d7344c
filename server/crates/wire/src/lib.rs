//! Apache ZooKeeper's formats: what clients and peers send, and what a transaction is.
//!
//! | Module | Format |
//! | --- | --- |
//! | [`client`] | Between a client and its server |
//! | [`election`] | Between the election ports of servers |
//! | [`quorum`] | Between a leader and its learners |
//! | [`txn`] | Transactions, in the log and in proposals |
//!
//! Decoders borrow from their input, and never allocate by a length that they have not checked.

pub mod client;
mod codes;
mod dialect;
pub mod election;
mod ids;
mod jute;
mod lineage;
mod membership;
mod provenance;
pub mod quorum;
mod records;
mod slab;
pub mod txn;
mod voters;

pub use codes::{ErrorCode, OpCode};
pub use dialect::Dialect;
pub use ids::{Epoch, ServerId, SessionId, Zxid};
pub use jute::{Decode, DecodeError, Encode, Fed, Put, Reader, Unframed, put_frame, split_frame};
pub use lineage::{EpochStart, Fingerprint, Lineage};
pub use membership::{Address, Member, Membership, MembershipError};
pub use provenance::{Branch, Incarnation, Mismatch, Provenance};
pub use records::{AclEntry, AclList, Identity, OPEN_ACL, Perms, Stat};
pub use voters::{Groups, Voters};
