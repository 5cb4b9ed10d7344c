//! The parts of the spec that pass into the servers' pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, PodSecurityContext, Toleration, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::validation;

/// `spec.resources`: the compute resources of a server's container.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// What the scheduler sets aside for a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::quantities")]
    pub requests: Option<BTreeMap<String, Quantity>>,
    /// The most that a server may use. It keeps the whole tree in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::quantities")]
    pub limits: Option<BTreeMap<String, Quantity>>,
}

/// `spec.placement`: what the scheduler is told.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// Labels that a node must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod. Unless it sets podAntiAffinity, the servers prefer different nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// As in a pod. By default, the servers prefer to be even across zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
}

/// `spec.pod`: additions to every pod.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodExtras {
    /// Labels to add to the operator's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = validation::label_value()))]
    #[schemars(extend("x-kubernetes-validations" = validation::label_rules()))]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// Replaces the default, which meets the restricted Pod Security level, and outside OpenShift runs as user and
    /// group 65532.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
    /// A partial pod template, such as {spec: {serviceAccountName: zookeeper}}, that is merged over the operator's.
    /// Containers, volumes and variables are matched by name, and the server's container is called zabra. The status
    /// names anything that would break the server, and no pod restarts until that is mended. A pod that Kubernetes then
    /// refuses, or that does not start, ends the roll at that pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::any_object")]
    pub overrides: Option<Value>,
}

/// `spec.log`: what the servers log.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    /// Lines of text, or one JSON object on each line.
    #[schemars(schema_with = "validation::log_format")]
    pub format: LogFormat,
    /// The least severe that is logged.
    #[schemars(schema_with = "validation::log_level")]
    pub level: LogLevel,
}

/// The form of a server's log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum LogFormat {
    #[default]
    #[serde(alias = "text", alias = "TEXT")]
    Text,
    #[serde(rename = "JSON", alias = "json", alias = "Json")]
    Json,
}

/// The least severe level that a server logs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum LogLevel {
    #[serde(alias = "debug", alias = "DEBUG")]
    Debug,
    #[default]
    #[serde(alias = "info", alias = "INFO")]
    Info,
    #[serde(alias = "warn", alias = "WARN")]
    Warn,
}
