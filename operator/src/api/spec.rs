//! What a user asks for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use kube::core::Duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;
use super::status::ZookeeperClusterStatus;

pub const MAX_VOTERS: u16 = 9;
/// Observers take the myids from 101, and ZooKeeper's last is 254.
pub const MAX_OBSERVERS: u16 = 154;
pub const TICK_RANGE: RangeInclusive<time::Duration> = time::Duration::from_millis(100)..=time::Duration::from_mins(1);
pub const MAX_TIMEOUT: time::Duration = time::Duration::from_hours(24);

/// The ensemble that is wanted. Every field is optional.
#[derive(CustomResource, JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[kube(
    group = "zabra.dev",
    version = "v1alpha1",
    kind = "ZookeeperCluster",
    shortname = "zk",
    namespaced,
    doc = "A ZooKeeper ensemble of Zabra servers.",
    status = "ZookeeperClusterStatus",
    annotation("helm.sh/resource-policy", "keep"),
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Voters", type_ = "integer", json_path = ".status.readyVoters"),
    printcolumn(name = "Observers", type_ = "integer", json_path = ".status.readyObservers"),
    printcolumn(name = "Leader", type_ = "string", json_path = ".status.leader"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = rules::name_is_short(),
    validation = rules::name_is_a_dns_label(),
    validation = rules::name_is_not_reserved()
)]
#[schemars(extend("x-kubernetes-validations" = (["min", "max"].map(rules::timeout_spans_a_tick))))]
#[serde(default, rename_all = "camelCase")]
pub struct ZookeeperClusterSpec {
    /// The number of voters: the leader and its followers. It is fixed when the ensemble is created.
    #[schemars(range(min = 1, max = MAX_VOTERS))]
    pub replicas: u16,
    /// Servers that answer clients but do not vote.
    pub observers: Observers,
    /// ZooKeeper's unit of time, from 100ms to 1m. Heartbeats and session expiry are counted in ticks.
    #[schemars(schema_with = "rules::tick")]
    pub tick_time: Duration,
    /// The bounds to which a server clamps the session timeout that a client asks for.
    pub session_timeout: SessionTimeout,
    /// The server's image. By default, the one that the operator offered when the ensemble was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// Each server's volume.
    pub storage: Storage,
    /// Each server's compute resources. If empty, a server requests 100m of CPU and 128Mi of memory, with no limit.
    pub resources: Resources,
}

impl Default for ZookeeperClusterSpec {
    fn default() -> Self {
        Self {
            replicas: 3,
            observers: Observers::default(),
            tick_time: time::Duration::from_secs(2).into(),
            session_timeout: SessionTimeout::default(),
            image: None,
            storage: Storage::default(),
            resources: Resources::default(),
        }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observers {
    /// The number of observers.
    #[schemars(range(max = MAX_OBSERVERS))]
    pub replicas: u16,
}

#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[schemars(extend("x-kubernetes-validations" = [rules::timeouts_are_ordered()]))]
pub struct SessionTimeout {
    /// The shortest session timeout, such as 4s. By default 2 ticks, or max if that is less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::timeout")]
    pub min: Option<Duration>,
    /// The longest session timeout, such as 40s. By default 20 ticks, or min if that is more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::timeout")]
    pub max: Option<Duration>,
}

#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    /// The size that each new claim asks of the default storage class. It cannot be changed.
    #[schemars(schema_with = "rules::volume_size")]
    pub size: Quantity,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: Quantity("10Gi".into()) }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// What the scheduler sets aside for a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::quantities")]
    pub requests: Option<BTreeMap<String, Quantity>>,
    /// The most that a server may use. It keeps the whole tree in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::quantities")]
    pub limits: Option<BTreeMap<String, Quantity>>,
}
