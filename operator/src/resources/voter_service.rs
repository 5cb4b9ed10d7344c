//! A voter's stable address. DNS serves a pod's old address for 30 s after a restart; a ClusterIP never changes.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;

use super::service_port;
use crate::names::{CLIENT_PORT, ELECTION_PORT, Group, Names, QUORUM_PORT};

pub fn build(metadata: ObjectMeta, names: &Names, ordinal: u16) -> Service {
    let mut selector = names.group_labels(Group::Voters);
    selector.insert("statefulset.kubernetes.io/pod-name".into(), names.pod(Group::Voters, ordinal));
    let spec = ServiceSpec {
        selector: Some(selector),
        ports: Some([CLIENT_PORT, QUORUM_PORT, ELECTION_PORT].map(service_port).into()),
        // A voter becomes ready only by talking to its peers.
        publish_not_ready_addresses: Some(true),
        ..Default::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}
