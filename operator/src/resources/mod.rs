//! Builds the Kubernetes objects of a cluster, one file for each.

mod client_service;
pub mod config_map;
mod disruption_budget;
pub mod mounts;
mod network_policy;
mod object;
pub mod orphan;
pub mod peer_secret;
mod pod_template;
pub mod prune_guard;
pub mod secret;
mod stateful_set;
mod voter_service;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

pub use object::{Key, Kind, Object};
pub use pod_template::{client_ports, config_key, image};

use crate::cluster::Cluster;
use crate::names::{CLIENT_PORTS, Group, Labels, Names, POD_NAME_LABEL, Port, STAMP_ANNOTATION};
use crate::observe::{ClaimTemplate, Observed, Split};
use crate::record::Record;

/// The objects that a cluster with this many voter pods may own, in the order to write them.
///
/// Services come before pods: DNS would remember for 30 s that a peer's name was missing. Those of former voters
/// stay, because some clients refuse a connection string with a name that does not resolve.
pub fn keys(names: &Names, voters: u16) -> Vec<Key> {
    parts(voters).map(|part| part.key(names)).collect()
}

/// Those of [`keys`] that should exist.
pub fn objects(cluster: &Cluster, record: &Record, observed: &Observed) -> Vec<Object> {
    let parts = parts(record.membership.pods(cluster.wanted_voters));
    parts.filter_map(|part| part.build(cluster, record, observed)).collect()
}

/// The client ports of the spec, and those that a pod has or may be recreated with. Never empty.
pub fn published_ports(cluster: &Cluster, observed: &Observed) -> Vec<Port> {
    let templates = observed.sets.values().flat_map(|set| &set.client_ports);
    let live = observed.servers.values().flat_map(|server| &server.client_ports).chain(templates);
    let in_use: Vec<_> = live.copied().chain(cluster.client_ports()).collect();
    CLIENT_PORTS.into_iter().filter(|port| in_use.contains(port)).collect()
}

#[derive(Clone, Copy)]
pub enum Part {
    VoterService { ordinal: u16 },
    ClientService,
    ObserverService,
    ConfigMap,
    NetworkPolicy,
    DisruptionBudget,
    StatefulSet(Group),
}

fn parts(voters: u16) -> impl Iterator<Item = Part> {
    (0..voters)
        .map(|ordinal| Part::VoterService { ordinal })
        .chain([
            Part::ClientService,
            Part::ObserverService,
            Part::ConfigMap,
            Part::NetworkPolicy,
            Part::DisruptionBudget,
        ])
        .chain(Group::ALL.map(Part::StatefulSet))
}

impl Part {
    pub fn key(self, names: &Names) -> Key {
        let (kind, name) = match self {
            Self::VoterService { ordinal } => (Kind::Service, names.voter_service(ordinal)),
            Self::ClientService => (Kind::Service, names.client_service()),
            Self::ObserverService => (Kind::Service, names.observer_service()),
            Self::ConfigMap => (Kind::ConfigMap, names.config_map()),
            Self::NetworkPolicy => (Kind::NetworkPolicy, names.network_policy()),
            Self::DisruptionBudget => (Kind::PodDisruptionBudget, names.disruption_budget()),
            Self::StatefulSet(group) => (Kind::StatefulSet, names.stateful_set(group)),
        };
        Key { kind, name }
    }

    fn build(self, cluster: &Cluster, record: &Record, observed: &Observed) -> Option<Object> {
        let names = &cluster.names;
        let (key, ports) = (self.key(names), published_ports(cluster, observed));
        let mut metadata = owned_metadata(cluster, &key.name);
        if matches!(self, Self::DisruptionBudget | Self::StatefulSet(Group::Voters)) {
            metadata.annotations = Some([(STAMP_ANNOTATION.into(), record.membership.stamp().to_string())].into());
        }
        let split = Split::of(observed);
        Some(match self {
            Self::VoterService { ordinal } => {
                let leads_apart = split.is_some_and(|split| split.leader.myid == Group::Voters.myid(ordinal));
                let client_ports = if leads_apart { &[] } else { &ports[..] };
                Object::new(key, voter_service::build(metadata, names, ordinal, client_ports))
            }
            Self::ClientService => {
                let mut selector = names.labels();
                // A Service cannot leave one pod out, so it names one of the others.
                if let Some(split) = split {
                    selector.insert(POD_NAME_LABEL.into(), split.loyal.name().into());
                }
                Object::new(key, client_service::build(metadata, cluster, selector, &ports))
            }
            Self::ObserverService => {
                let selector = names.group_labels(Group::Observers);
                Object::new(key, client_service::build(metadata, cluster, selector, &ports))
            }
            Self::ConfigMap => Object::new(key, config_map::build(metadata, cluster, record, observed)),
            Self::NetworkPolicy => {
                let wanted = cluster.spec.network_policy.as_ref()?;
                Object::new(key, network_policy::build(metadata, cluster, wanted, &ports, &observed.operator_namespace))
            }
            Self::DisruptionBudget => {
                let mut budget = record.membership.budget()?;
                // A voter that leads apart is ready, so Kubernetes would count it towards the others' quorum.
                if split.is_some() {
                    budget.min_available = budget.voters;
                }
                Object::new(key, disruption_budget::build(metadata, names, budget))
            }
            Self::StatefulSet(group) => {
                // A claim template cannot be changed, so the claims themselves are grown. A restore may also have
                // mapped it to another storage class than the spec's.
                let live = observed.sets.get(&group).and_then(|set| set.claim_template.clone());
                let claims = live.unwrap_or_else(|| claim_template(cluster));
                Object::new(key, stateful_set::build(metadata, cluster, record, group, claims))
            }
        })
    }
}

pub fn claim_template(cluster: &Cluster) -> ClaimTemplate {
    ClaimTemplate { size: cluster.spec.storage.size.clone(), class_name: cluster.spec.storage.class_name.clone() }
}

fn owned_metadata(cluster: &Cluster, name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(cluster.names.labels()),
        owner_references: Some(vec![as_controller(cluster)]),
        ..Default::default()
    }
}

fn as_controller(cluster: &Cluster) -> OwnerReference {
    OwnerReference { controller: Some(true), ..cluster.as_owner() }
}

fn matching(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), ..Default::default() }
}

fn service_port(port: Port) -> ServicePort {
    ServicePort {
        name: Some(port.name.into()),
        port: port.number.into(),
        target_port: Some(IntOrString::String(port.name.into())),
        // Keeps a service mesh from waiting to sniff the protocol.
        app_protocol: Some("tcp".into()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests;
