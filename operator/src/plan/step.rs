//! What a plan is made of.

use std::fmt;
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use zabra_admin::{Change, ChangeMembers, HandOver, SessionBounds};

use super::founding::Founder;
use super::renewal::Stage;
use crate::observe::{Identity, Quorum};
use crate::record::{Founders, Membership};
use crate::resources::prune_guard::Annotations;
use crate::resources::{Key, Kind, Object};

/// Each step is conditional on what was observed, so one that is late or repeated does no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Start a new ensemble, unless its Secret has appeared.
    CreateRecord {
        voters: u16,
    },
    /// Store that the cluster is a copy from another namespace, if the Secret is still at this version.
    RecordMove {
        version: String,
    },
    /// Become the owner of an object of ours that has none.
    TakeOver {
        key: Key,
        seen: Box<ObjectMeta>,
    },
    /// Become the owner of a copy of the peers' Secret, and in the same write replace all that it holds.
    TakeOverKeyring(Box<ObjectMeta>),
    /// Delete a pod that has the original's zoo.cfg, whether or not it serves.
    StopCopy(Identity),
    /// Write, in order, the objects that are missing or that the spec has changed.
    Apply(Vec<Write>),
    /// Undo somebody's edit. An admission webhook may redo it for ever, so Ready does not wait for this.
    Repair(Write),
    /// Remove an object that the spec or the membership no longer calls for.
    Delete(Kind, Identity),
    /// Store the peers' first certificate, unless its Secret has appeared.
    CreateKeyring,
    /// Keep the keyring's Secret out of backups, if it is still at this version.
    ExcludeKeyring {
        version: String,
    },
    /// Take a renewal to this stage, if the keyring's Secret is still at this version.
    Renew {
        stage: Stage,
        version: String,
    },
    /// Store the founders, if the Secret is still at this version.
    RecordFounders {
        founders: Founders,
        version: String,
    },
    /// Tell a recorded founder that it may vote.
    Found(Founder),
    /// Store what the leader has committed, or is about to be asked, if the Secret is still at this version.
    RecordMembership {
        membership: Membership,
        version: String,
    },
    ChangeMembers(Call<ChangeMembers>),
    /// Commit the same voters under a new version, which voids any request for a change that is still on its way.
    CancelChange(Call<ChangeMembers>),
    HandOver {
        call: Call<HandOver>,
        successor: String,
    },
    /// Restart a pod that serves, if the disruption budget allows.
    Evict(Identity),
    /// Restart a pod that does not serve, unless anything about it has changed.
    Replace(Identity),
    SetSessionBounds(Vec<Call<SessionBounds>>),
    GrowClaim {
        claim: Identity,
        size: Quantity,
    },
    /// Touch a joiner's claim, which voids any request to delete it that is still on its way.
    ReserveClaim {
        claim: Identity,
        stamp: u64,
    },
    DeleteClaim(Identity),
    GuardClaim {
        claim: Identity,
        annotations: Annotations,
    },
    GuardRecord {
        annotations: Annotations,
        version: String,
    },
    SetClaimOwners {
        claim: Identity,
        owners: Vec<OwnerReference>,
    },
    SetRecordOwners {
        owners: Vec<OwnerReference>,
        version: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub object: Object,
    /// The resourceVersion to replace. With none, the object must not exist.
    pub replaces: Option<String>,
}

/// A request to a server's admin API.
#[derive(Clone, Debug, PartialEq)]
pub struct Call<T> {
    pub pod: String,
    pub address: IpAddr,
    pub body: T,
}

impl<T> Call<T> {
    pub fn to_leader(quorum: Quorum, body: T) -> Self {
        Self { pod: quorum.leader.name().into(), address: quorum.address, body }
    }
}

impl Step {
    /// The reason of its Event, and its label in the metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::CreateRecord { .. } => "CreateRecord",
            Self::RecordMove { .. } | Self::TakeOver { .. } | Self::TakeOverKeyring(_) | Self::StopCopy(_) => {
                "TakeOver"
            }
            Self::GuardClaim { .. } | Self::GuardRecord { .. } => "GuardAgainstPruning",
            Self::Apply(_) => "Apply",
            Self::Repair(_) => "Repair",
            Self::Delete(..) => "Delete",
            Self::CreateKeyring => "CreateCertificate",
            Self::ExcludeKeyring { .. } => "ExcludeFromBackups",
            Self::Renew { .. } => "RenewCertificate",
            Self::RecordFounders { .. } => "RecordFounders",
            Self::Found(_) => "Found",
            Self::RecordMembership { .. } => "RecordMembership",
            Self::ChangeMembers(_) => "ChangeMembers",
            Self::CancelChange(_) => "CancelChange",
            Self::HandOver { .. } => "HandOver",
            Self::Evict(_) => "Restart",
            Self::Replace(_) => "Replace",
            Self::SetSessionBounds(_) => "SetSessionBounds",
            Self::GrowClaim { .. } => "GrowClaim",
            Self::ReserveClaim { .. } => "ReserveClaim",
            Self::DeleteClaim(_) => "DeleteClaim",
            Self::SetClaimOwners { .. } | Self::SetRecordOwners { .. } => "SetRetention",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateRecord { voters } => write!(f, "record a new ensemble of size {voters}"),
            Self::RecordMove { .. } => write!(f, "record that the cluster is a copy from another namespace"),
            Self::TakeOver { key, .. } => write!(f, "take over {key}"),
            Self::TakeOverKeyring(_) => write!(f, "replace the original's peer certificate"),
            Self::StopCopy(pod) => write!(f, "replace {}, which has the original's zoo.cfg", pod.name),
            Self::GuardClaim { claim, .. } => write!(f, "guard claim {} against pruning", claim.name),
            Self::GuardRecord { .. } => write!(f, "guard the Secret against pruning"),
            Self::Apply(writes) => {
                let keys: Vec<_> = writes.iter().map(|write| write.object.key.to_string()).collect();
                write!(f, "apply {}", keys.join(", "))
            }
            Self::Repair(write) => write!(f, "undo an edit of {}", write.object.key),
            Self::Delete(kind, object) => write!(f, "delete {kind:?} {}", object.name),
            Self::CreateKeyring => write!(f, "store a peer certificate"),
            Self::ExcludeKeyring { .. } => write!(f, "keep the peer certificate out of Velero's backups"),
            Self::Renew { stage, .. } => stage.fmt(f),
            Self::RecordFounders { founders, .. } => write!(f, "record the founders {:?}", founders.keys()),
            Self::Found(founder) => write!(f, "tell {} to found the ensemble", founder.name),
            Self::RecordMembership { membership: Membership { voters, next, .. }, .. } => match next {
                Some(next) => write!(f, "prepare to go from {voters} to {next} voters"),
                None => write!(f, "record that the ensemble has size {voters}"),
            },
            Self::ChangeMembers(call) => match call.body.change {
                Change::Add { id, .. } => write!(f, "ask {} to add voter {id}", call.pod),
                Change::Remove { id } => write!(f, "ask {} to remove voter {id}", call.pod),
            },
            Self::CancelChange(call) => write!(f, "ask {} to keep its voters", call.pod),
            Self::HandOver { call, successor } => write!(f, "hand leadership from {} to {successor}", call.pod),
            Self::Evict(pod) => write!(f, "restart {}", pod.name),
            Self::Replace(pod) => write!(f, "replace {}, which does not serve", pod.name),
            Self::SetSessionBounds(calls) => match &calls[..] {
                [call] => write!(f, "send the session bounds to {}", call.pod),
                _ => write!(f, "send the session bounds to {} servers", calls.len()),
            },
            Self::GrowClaim { claim, size } => write!(f, "grow claim {} to {}", claim.name, size.0),
            Self::ReserveClaim { claim, .. } => write!(f, "reserve claim {}", claim.name),
            Self::DeleteClaim(claim) => write!(f, "delete claim {}", claim.name),
            Self::SetClaimOwners { claim, .. } => write!(f, "apply storage.whenDeleted to claim {}", claim.name),
            Self::SetRecordOwners { .. } => write!(f, "apply storage.whenDeleted to the Secret"),
        }
    }
}
