//! What one pass saw: plain data, from which the plan and the status follow.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ObjectMeta};
use zabra_admin::{Obstacle, ObstacleReason, Role, Status};

use super::Secrets;
use crate::names::{Group, Names, Port};
use crate::record::Record;
use crate::resources::Key;
use crate::resources::prune_guard::Annotations;

#[derive(Clone, Debug)]
pub struct Observed {
    pub now: Timestamp,
    /// Where the operator's own calls come from.
    pub operator_namespace: String,
    pub record: StoredRecord,
    /// What the record's Secret lacks of its guard against pruning.
    pub record_guard: Annotations,
    pub secrets: Secrets,
    /// Whatever exists under the names that the cluster needs, whoever owns it.
    pub objects: BTreeMap<Key, DynamicObject>,
    /// The StatefulSets among them that are this cluster's, or that it is about to take over.
    pub sets: BTreeMap<Group, Set>,
    /// The pods of those StatefulSets, by myid.
    pub servers: BTreeMap<u16, Server>,
    /// The claims of present and former members, by myid.
    pub claims: BTreeMap<u16, Claim>,
    /// The latest stamp of a membership on any of `objects`.
    pub stamp: u64,
    /// That stamp is later than the record's, although the record was still the same after `objects` were read.
    pub is_record_set_back: bool,
}

/// An object as it was seen: what a write to it is conditional on.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub name: String,
    pub uid: String,
    pub version: String,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub identity: Identity,
    pub group: Group,
    pub requested_bytes: u64,
    /// Once it is bound.
    pub capacity_bytes: Option<u64>,
    pub is_terminating: bool,
    pub owners: Vec<OwnerReference>,
    /// The stamp of the membership for which it was last reserved.
    pub stamp: u64,
    /// What it lacks of its guard against pruning.
    pub guard: Annotations,
}

#[derive(Clone, Debug)]
pub enum StoredRecord {
    /// There is no Secret. The claims that would belong to the cluster are listed.
    Missing {
        claims: Vec<String>,
    },
    Unusable {
        why: String,
        version: String,
        owners: Vec<OwnerReference>,
    },
    Present {
        record: Record,
        version: String,
        owners: Vec<OwnerReference>,
    },
}

#[derive(Clone, Debug)]
pub struct Set {
    pub replicas: u16,
    /// The revision of the current pod template, once Kubernetes has caught up with it.
    pub revision: Option<String>,
    pub claim_template: Option<ClaimTemplate>,
    /// Those of the pod template.
    pub client_ports: Vec<Port>,
}

/// What may differ between the claim templates of two StatefulSets.
#[derive(Clone, Debug)]
pub struct ClaimTemplate {
    pub size: Quantity,
    pub class_name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub pod: Identity,
    pub group: Group,
    pub myid: u16,
    pub node: Option<String>,
    /// The revision of the template that the pod was made from.
    pub revision: Option<String>,
    /// Whether the client Service sends connections to it.
    pub is_ready: bool,
    /// It has been unready for longer than a restart should take.
    pub is_overdue: bool,
    /// The kernel has ended its server for want of memory, within the last hour.
    pub was_oom_killed: bool,
    pub is_terminating: bool,
    /// Velero has yet to write its volume's files. It writes them only through this very pod.
    pub awaits_velero: bool,
    /// The key of the ConfigMap that is its zoo.cfg.
    pub config_key: Option<String>,
    pub client_ports: Vec<Port>,
    pub state: ServerState,
}

/// Each string completes a sentence that starts with the pod's name.
#[derive(Clone, Debug)]
pub enum ServerState {
    /// Starting or stopping.
    Waiting(String),
    /// Crashing, or unable to start.
    Failing(String),
    /// Running, without a report that can be believed.
    Silent(String),
    Reporting {
        address: IpAddr,
        report: Box<Status>,
    },
}

impl Observed {
    pub fn record(&self) -> Option<&Record> {
        self.record.usable()
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &Server> {
        self.servers.values().filter(move |server| server.group == group)
    }

    pub fn is_outdated(&self, server: &Server) -> bool {
        let current = self.sets.get(&server.group).and_then(|set| set.revision.as_ref());
        current.is_some() && server.revision.as_ref() != current
    }
}

impl Identity {
    pub fn of(object: &ObjectMeta) -> Self {
        let [name, uid, version] =
            [&object.name, &object.uid, &object.resource_version].map(|field| field.clone().unwrap_or_default());
        Self { name, uid, version }
    }
}

impl StoredRecord {
    pub fn usable(&self) -> Option<&Record> {
        match self {
            Self::Present { record, .. } => Some(record),
            Self::Missing { .. } | Self::Unusable { .. } => None,
        }
    }
}

impl ServerState {
    /// Believes a report only from the expected server: the address may have passed to another pod.
    pub fn from_report(address: IpAddr, report: Status, myid: u16, record: Option<&Record>) -> Self {
        if report.id != u64::from(myid) {
            Self::Silent(format!("answers as myid {}", report.id))
        } else if record.is_some_and(|record| report.ensemble_id.as_ref() != Some(&record.ensemble_id)) {
            Self::Silent("answers for another ensemble".into())
        } else {
            Self::Reporting { address, report: Box::new(report) }
        }
    }
}

impl Server {
    pub fn name(&self) -> &str {
        &self.pod.name
    }

    /// Where it answered, and what.
    pub fn answer(&self) -> Option<(IpAddr, &Status)> {
        match &self.state {
            ServerState::Reporting { address, report } => Some((*address, report)),
            _ => None,
        }
    }

    pub fn report(&self) -> Option<&Status> {
        self.answer().map(|(_, report)| report)
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.report()?.obstacle.as_ref()
    }

    pub fn has_conflicting_history(&self) -> bool {
        self.obstacle().is_some_and(|obstacle| obstacle.reason == ObstacleReason::HistoryConflict)
    }

    /// The namespace that its volume was copied from, if it still looks for the voters there.
    pub fn former_namespace(&self, names: &Names) -> Option<&str> {
        self.report()?.members.iter().find_map(|member| names.other_namespace_in(&member.address))
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.state, ServerState::Failing(_))
    }

    pub fn role(&self) -> Option<Role> {
        self.report().map(|report| report.role)
    }

    pub fn is_serving(&self) -> bool {
        self.role().is_some_and(Role::is_serving)
    }

    pub fn is_in_service(&self) -> bool {
        self.is_serving() && self.is_ready
    }
}
