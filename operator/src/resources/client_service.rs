//! One address for all the ready servers, voters and observers alike.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;

use super::service_port;
use crate::names::{CLIENT_PORT, Names};

pub fn build(metadata: ObjectMeta, names: &Names) -> Service {
    let spec = ServiceSpec {
        selector: Some(names.labels()),
        ports: Some(vec![service_port(CLIENT_PORT)]),
        ..Default::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}
