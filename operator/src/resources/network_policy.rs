//! Who may connect to the servers, and on which ports.

use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::matching;
use crate::api::Ingress;
use crate::cluster::Cluster;
use crate::names::{ADMIN_PORT, ELECTION_PORT, Labels, NAME_LABEL, OPERATOR, Port, QUORUM_PORT};

pub fn build(
    metadata: ObjectMeta,
    cluster: &Cluster,
    wanted: &Ingress,
    client_ports: &[Port],
    operator_namespace: &str,
) -> NetworkPolicy {
    let pods = |labels| NetworkPolicyPeer { pod_selector: Some(matching(labels)), ..Default::default() };
    let label = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
    let operator = NetworkPolicyPeer {
        namespace_selector: Some(matching(label("kubernetes.io/metadata.name", operator_namespace))),
        ..pods(label(NAME_LABEL, OPERATOR))
    };
    let neighbours = NetworkPolicyPeer { pod_selector: Some(Default::default()), ..Default::default() };
    let rules = [
        allow(&[QUORUM_PORT, ELECTION_PORT, ADMIN_PORT], vec![pods(cluster.names.labels())]),
        allow(&[ADMIN_PORT], [operator].into_iter().chain(wanted.monitoring.clone()).collect()),
        allow(client_ports, wanted.clients.clone().unwrap_or_else(|| vec![neighbours])),
    ];
    let spec = NetworkPolicySpec {
        pod_selector: Some(matching(cluster.names.labels())),
        policy_types: Some(vec!["Ingress".into()]),
        ingress: Some(rules.into_iter().flatten().collect()),
        egress: None,
    };
    NetworkPolicy { metadata, spec: Some(spec) }
}

/// A rule with no sources would admit everyone.
fn allow(ports: &[Port], from: Vec<NetworkPolicyPeer>) -> Option<NetworkPolicyIngressRule> {
    let port = |it: &Port| NetworkPolicyPort { port: Some(IntOrString::Int(it.number.into())), ..Default::default() };
    let ports = Some(ports.iter().map(port).collect());
    (!from.is_empty()).then_some(NetworkPolicyIngressRule { ports, from: Some(from) })
}
