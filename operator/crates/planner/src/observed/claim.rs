//! The claims of a cluster, and the templates from which its StatefulSets make them.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use zabra_api::names::{Group, Labels, Volume};

use crate::object::ObjectIdentity;
use crate::object::common_metadata::Relabelling;
use crate::object::prune_guard::Annotations;

/// What may differ between the claim templates of two StatefulSets.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimTemplate {
    pub volume: Volume,
    pub size: Quantity,
    pub class_name: Option<String>,
    pub labels: Option<Labels>,
    pub annotations: Option<Annotations>,
}

/// A PersistentVolumeClaim of a present or former member.
#[derive(Clone, Debug)]
pub struct Claim {
    pub identity: ObjectIdentity,
    pub group: Group,
    pub volume: Volume,
    pub class_name: Option<String>,
    pub requested_bytes: u64,
    /// The size of the volume. `None` until the claim is bound.
    pub capacity_bytes: Option<u64>,
    /// Whether the claim names a volume, or a source to fill one from. Only a claim that does neither is surely empty.
    pub may_have_data: bool,
    pub resize_obstacle: Option<ResizeObstacle>,
    pub is_terminating: bool,
    pub owners: Vec<OwnerReference>,
    /// The sequence number of the membership for which the claim was last reserved, or zero.
    pub reserved_for: u64,
    /// The annotations against pruning that the claim lacks.
    pub missing_guard: Annotations,
    pub relabelling: Option<Relabelling>,
}

/// What a claim's status says keeps it from growing.
#[derive(Clone, Debug, PartialEq)]
pub enum ResizeObstacle {
    /// The volume has grown and its file system has not. Some drivers grow that only when a pod starts.
    AwaitsNode,
    /// The driver has given up. The text is its message, to follow a clause, or else is empty.
    Infeasible(String),
}

impl Claim {
    /// Whether the claim is bound, and asks for more than its volume has.
    pub fn is_growing(&self) -> bool {
        self.capacity_bytes.is_some_and(|bytes| bytes < self.requested_bytes)
    }
}
