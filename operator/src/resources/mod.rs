//! Builds the Kubernetes objects of a cluster, one file for each.

mod client_service;
mod config_map;
mod disruption_budget;
mod object;
mod pod_template;
pub mod secret;
mod stateful_set;
mod voter_service;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;
use kube::api::ObjectMeta;

pub use disruption_budget::MIN_REDUNDANT_VOTERS;
pub use object::{Key, Kind, Object};
pub use pod_template::image;

use crate::api::ZookeeperCluster;
use crate::cluster::Cluster;
use crate::names::{Group, Labels, Names, Port};
use crate::record::Record;

/// The objects that a cluster owns, in the order to make them.
///
/// Services come before pods: DNS would remember for 30 s that a peer's name was missing.
pub fn keys(names: &Names, voters: u16) -> Vec<Key> {
    parts(voters).map(|part| part.key(names)).collect()
}

/// The objects of [`keys`].
pub fn objects(cluster: &Cluster, record: &Record) -> Vec<Object> {
    parts(record.voters).map(|part| part.build(cluster, record)).collect()
}

#[derive(Clone, Copy)]
enum Part {
    VoterService { ordinal: u16 },
    ClientService,
    ConfigMap,
    DisruptionBudget,
    StatefulSet(Group),
}

fn parts(voters: u16) -> impl Iterator<Item = Part> {
    (0..voters)
        .map(|ordinal| Part::VoterService { ordinal })
        .chain([Part::ClientService, Part::ConfigMap])
        .chain((voters >= MIN_REDUNDANT_VOTERS).then_some(Part::DisruptionBudget))
        .chain(Group::ALL.map(Part::StatefulSet))
}

impl Part {
    fn key(self, names: &Names) -> Key {
        let (kind, name) = match self {
            Self::VoterService { ordinal } => (Kind::Service, names.voter_service(ordinal)),
            Self::ClientService => (Kind::Service, names.client_service()),
            Self::ConfigMap => (Kind::ConfigMap, names.config_map()),
            Self::DisruptionBudget => (Kind::PodDisruptionBudget, names.disruption_budget()),
            Self::StatefulSet(group) => (Kind::StatefulSet, names.stateful_set(group)),
        };
        Key { kind, name }
    }

    fn build(self, cluster: &Cluster, record: &Record) -> Object {
        let names = &cluster.names;
        let key = self.key(names);
        let metadata = owned_metadata(cluster, &key.name);
        match self {
            Self::VoterService { ordinal } => Object::new(key, voter_service::build(metadata, names, ordinal)),
            Self::ClientService => Object::new(key, client_service::build(metadata, names)),
            Self::ConfigMap => Object::new(key, config_map::build(metadata, cluster, record)),
            Self::DisruptionBudget => Object::new(key, disruption_budget::build(metadata, names, record.voters)),
            Self::StatefulSet(group) => Object::new(key, stateful_set::build(metadata, cluster, record, group)),
        }
    }
}

fn owned_metadata(cluster: &Cluster, name: &str) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: ZookeeperCluster::api_version(&()).into(),
        kind: ZookeeperCluster::kind(&()).into(),
        name: cluster.names.cluster.clone(),
        uid: cluster.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    };
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(cluster.names.labels()),
        owner_references: Some(vec![owner]),
        ..Default::default()
    }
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
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, record};

    /// A change to a selector or claim template breaks upgrades, and one to a pod template outdates every pod.
    #[test]
    fn objects_are_as_pinned() {
        let objects = objects(&cluster(json!({"observers": {"replicas": 1}})), &record(3));
        let bodies: Vec<_> = objects.iter().map(|object| &object.body).collect();
        insta::assert_snapshot!(serde_saphyr::to_string_multiple(&bodies).unwrap());
    }

    #[test]
    fn the_budget_spares_one_voter_from_three_up() {
        let min_available = |voters| {
            let objects = objects(&cluster(json!({})), &record(voters));
            let budget = objects.iter().find(|object| object.key.kind == Kind::PodDisruptionBudget)?;
            budget.body["spec"]["minAvailable"].as_u64()
        };
        assert_eq!([1, 2, 3, 5].map(min_available), [None, None, Some(2), Some(4)]);
    }
}
