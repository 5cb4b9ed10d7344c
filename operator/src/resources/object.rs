//! An object of any of the kinds that a cluster owns, and whether the live one still matches it.

use std::fmt;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const HASH_ANNOTATION: &str = "zabra.dev/hash";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    NetworkPolicy,
    PodDisruptionBudget,
    Secret,
    Service,
    StatefulSet,
}

impl Kind {
    pub fn api_resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::NetworkPolicy => ApiResource::erase::<NetworkPolicy>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: Key,
    /// Every field that the operator sets, annotated with a hash of them all.
    pub body: Value,
}

impl Object {
    pub fn new(key: Key, typed: impl Serialize) -> Self {
        let mut body = json!(typed);
        body.sort_all_objects();
        body["metadata"]["annotations"][HASH_ANNOTATION] = short_hash(&body.to_string()).into();
        Self { key, body }
    }

    /// Whether this is what the operator last wrote. Unlike a comparison of fields, it notices one that was dropped.
    pub fn was_applied_to(&self, live: &DynamicObject) -> bool {
        let hash = &self.body["metadata"]["annotations"][HASH_ANNOTATION];
        live.annotations().get(HASH_ANNOTATION).is_some_and(|applied| hash == applied)
    }

    /// Whether nobody has changed a field that the operator sets. Others are free to add their own.
    pub fn is_intact_in(&self, live: &DynamicObject) -> bool {
        is_within(&self.body, &json!(live))
    }
}

pub fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn is_within(ours: &Value, live: &Value) -> bool {
    match (ours, live) {
        // The API server respells quantities (0.5 as 500m), so these cannot be compared as text.
        (Value::Object(ours), _) => ours.iter().all(|(key, ours)| key == "resources" || is_within(ours, &live[key])),
        (Value::Array(ours), Value::Array(live)) => {
            ours.iter().all(|ours| live.iter().any(|live| is_within(ours, live)))
        }
        // The API server drops most values that are empty.
        (_, Value::Null) => [Value::Null, json!(""), json!([]), json!(false)].contains(ours),
        _ => ours == live,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_additions_and_respelled_quantities_are_not_drift() {
        let ours =
            json!({"tolerations": [], "containers": [{"name": "zabra", "resources": {"limits": {"cpu": "0.5"}}}]});
        let live = json!({"dnsPolicy": "ClusterFirst", "containers": [
            {"name": "mesh"},
            {"name": "zabra", "imagePullPolicy": "Always", "resources": {"limits": {"cpu": "500m"}}},
        ]});
        assert!(is_within(&ours, &live));
    }

    #[test]
    fn a_changed_or_removed_field_is_drift() {
        let ours = json!({"replicas": 3, "ports": [{"port": 2181}]});
        assert!(!is_within(&ours, &json!({"replicas": 0, "ports": [{"port": 2181}]})));
        assert!(!is_within(&ours, &json!({"replicas": 3, "ports": [{"port": 2182}]})));
        assert!(!is_within(&ours, &json!({"replicas": 3})));
    }
}
