//! A voter's stable address. DNS serves a pod's old address for 30 s after a restart; a ClusterIP never changes.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;

use super::service_port;
use crate::cluster::Cluster;
use crate::names::{ELECTION_PORT, Group, QUORUM_PORT};

pub fn build(metadata: ObjectMeta, cluster: &Cluster, ordinal: u16) -> Service {
    let names = &cluster.names;
    let mut selector = names.group_labels(Group::Voters);
    selector.insert("statefulset.kubernetes.io/pod-name".into(), names.pod(Group::Voters, ordinal));
    let spec = ServiceSpec {
        selector: Some(selector),
        ports: Some(cluster.client_ports().into_iter().chain([QUORUM_PORT, ELECTION_PORT]).map(service_port).collect()),
        // A voter becomes ready only by talking to its peers.
        publish_not_ready_addresses: Some(true),
        ..Default::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}
