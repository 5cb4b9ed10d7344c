//! The parts of the spec that say how clients reach the servers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{Port, TLS_CLIENT_PORT};
use crate::validation;

/// Stands for a voter's ordinal in the host and the annotations of `spec.outside`.
pub const ORDINAL_PLACEHOLDER: &str = "{ordinal}";

/// How one Service is exposed.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[schemars(extend("x-kubernetes-validations" = validation::fields_suit_the_service_type()))]
#[serde(default, rename_all = "camelCase")]
pub struct ClientService {
    /// As in a Service.
    #[serde(rename = "type")]
    pub kind: ServiceType,
    /// Annotations to add, such as those that a load balancer takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// Fixed node ports. By default Kubernetes chooses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ports: Option<NodePorts>,
    /// As in a Service: the address ranges, such as 10.0.0.0/8, that the load balancer admits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_source_ranges: Option<Vec<String>>,
    /// As in a Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_class: Option<String>,
    /// As in a Service. With Local the servers see the clients' own addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<TrafficPolicy>,
}

/// `spec.outside`: an address for each voter.
#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
pub struct Outside {
    /// The Service NAME-ORDINAL-outside of each voter. The node ports are those of the first voter, and the others
    /// count up from there. In an annotation's value, {ordinal} stands for the voter's ordinal.
    #[schemars(extend("x-kubernetes-validations" = validation::voters_are_exposed_apart()))]
    pub service: ClientService,
    /// The host that status.outsideConnectionString names, in which {ordinal} stands for the voter's ordinal. By
    /// default, the address of the voter's load balancer or node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^([-.:A-Za-z0-9]|[{]ordinal[}])+$"))]
    #[schemars(extend("x-kubernetes-validations" = [validation::host_has_no_port()]))]
    pub host: Option<String>,
}

/// The type of a Service, spelled as Kubernetes spells it.
#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// A Service's `externalTrafficPolicy`, spelled as Kubernetes spells it.
#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

/// The node port for each client port.
#[derive(JsonSchema, Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePorts {
    /// For port 2181.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub client: Option<u16>,
    /// For port 2281.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub client_tls: Option<u16>,
}

impl ClientService {
    /// Whether clients outside the Kubernetes cluster can use the Service.
    pub fn is_exposed(&self) -> bool {
        self.kind != ServiceType::ClusterIP
    }

    /// The fixed node port that leads to this client port.
    pub fn node_port(&self, port: Port) -> Option<u16> {
        let fixed = self.node_ports?;
        if port == TLS_CLIENT_PORT { fixed.client_tls } else { fixed.client }
    }
}
