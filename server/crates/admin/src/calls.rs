//! The bodies of the calls that change something.
//!
//! Each call names the state that it is meant for: a volume, an epoch, a version. A call that arrives late, or twice,
//! finds another state and does nothing, so a caller may always try again.

use serde::{Deserialize, Serialize};

use crate::Member;
#[cfg(doc)]
use crate::{Role, Status};

/// Lets an empty voter vote, in order to bootstrap a new ensemble.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// The call holds for this [`Status::volume_id`] only. A wiped volume has a new id, so a late or repeated call
    /// cannot give a vote to a server that has lost its data since.
    pub volume_id: String,
}

/// Forces a new ensemble from this server's data, and gives up whatever only the other voters held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebuild {
    /// The call holds for this [`Status::volume_id`] only.
    pub volume_id: String,
    /// The call holds for this [`Status::last_logged`] only.
    pub last_logged: u64,
}

/// The optional query string of a restore or a rebuild.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewEpoch {
    /// The latest epoch that the caller knows of, from other members or from clients. The new epoch is well past it.
    #[serde(default)]
    pub after_epoch: u32,
}

/// Changes the membership by one transaction, which commits only if a majority of the new voters is in step with the
/// leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeMembers {
    /// The call holds for this [`Status::membership_version`] only.
    pub from_version: u64,
    pub change: Change,
}

/// One change of membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// Adds a server whose role is [`Role::Standby`]. `address` is the value of its `server.N` line.
    Add { id: u64, address: String },
    /// Removes a server. A leader that removes itself then hands over.
    Remove { id: u64 },
    /// Gives every voter the client address in its line, or none. `voters` must name each voter once, with a line that
    /// differs from [`Status::members`] in nothing else. Needs [`Status::sets_client_addresses`].
    SetClientAddresses { voters: Vec<Member> },
}

/// Passes leadership on. Writes pause for up to a second, and the leader stays if no successor catches up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandOver {
    /// The call holds in this [`Status::epoch`] only.
    pub epoch: u32,
    /// The myid of the next leader. `None` chooses the first voter that has acknowledged every proposal.
    pub successor: Option<u64>,
}

/// Sets the bounds on the session timeout for new handshakes, until a restart reads zoo.cfg again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionBounds {
    /// The call is ignored unless this is above [`Status::generation`], which starts at zoo.cfg's `zabra.generation`.
    pub generation: u64,
    pub min_ms: u32,
    pub max_ms: u32,
}
