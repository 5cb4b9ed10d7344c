//! One address for the ready servers among those selected.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;

use super::service_port;
use crate::cluster::Cluster;
use crate::names::{Labels, Port};

pub fn build(metadata: ObjectMeta, cluster: &Cluster, selector: Labels, ports: &[Port]) -> Service {
    let wanted = &cluster.spec.service;
    let spec = ServiceSpec {
        type_: Some(format!("{:?}", wanted.kind)),
        selector: Some(selector),
        ports: Some(ports.iter().copied().map(service_port).collect()),
        ..Default::default()
    };
    let metadata = ObjectMeta { annotations: wanted.annotations.clone(), ..metadata };
    Service { metadata, spec: Some(spec), status: None }
}
