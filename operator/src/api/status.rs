//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zabra_admin::Role;

pub const CONDITIONS: [&str; 4] = ["Available", "Ready", "Progressing", "Degraded"];

/// The ensemble as its members last reported it.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ZookeeperClusterStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Available (a quorum serves), Ready (the spec is fully in force), Progressing and Degraded.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The number of voters that the ensemble has.
    pub replicas: u16,
    /// The label selector of the voters' pods.
    pub selector: String,
    /// The number of voters that serve clients.
    pub ready_voters: u16,
    /// The number of observers that serve clients.
    pub ready_observers: u16,
    /// The leader's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// The voters' stable addresses, for clients inside the Kubernetes cluster. With the TLS port, if it is the only one.
    pub connection_string: String,
    /// The image that a new pod gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The bounds that new sessions get. Absent while the servers differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_timeout: Option<SessionBoundsStatus>,
    /// The certificate with which the servers know one another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_certificate: Option<PeerCertificateStatus>,
    /// The voters, those that are joining, then the observers.
    pub members: Vec<MemberStatus>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberStatus {
    /// The member's pod.
    pub name: String,
    /// The member's myid.
    pub id: u16,
    /// What the member says that it is doing, or unreachable.
    pub role: MemberRole,
    /// The transactions by which it trails the leader, rounded down to thousands. Absent unless it is in step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionBoundsStatus {
    /// The shortest session timeout.
    pub min: String,
    /// The longest session timeout.
    pub max: String,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerCertificateStatus {
    /// Its SHA-256.
    pub fingerprint: String,
    /// When it, or another certificate of its chain, expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    /// What its renewal is waiting for. Absent unless one is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberRole {
    Unreachable,
    Loading,
    Empty,
    Recovering,
    Electing,
    Syncing,
    Leader,
    Follower,
    Observer,
    Standby,
}

impl From<Role> for MemberRole {
    fn from(role: Role) -> Self {
        match role {
            Role::Loading => Self::Loading,
            Role::Empty => Self::Empty,
            Role::Recovering => Self::Recovering,
            Role::Electing => Self::Electing,
            Role::Syncing => Self::Syncing,
            Role::Leader => Self::Leader,
            Role::Follower => Self::Follower,
            Role::Observer => Self::Observer,
            Role::Standby => Self::Standby,
        }
    }
}
