//! Puts `spec.commonLabels` and `spec.commonAnnotations` on the claims and the Secrets.
//!
//! The other objects are applied whole, so Kubernetes removes a label that the spec has dropped. These are only ever
//! patched. Each therefore lists, in an annotation, the keys that it has from the spec.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zabra_api::Cluster;

use super::key::{Kind, ObjectIdentity};
use super::prune_guard;

const KEYS_ANNOTATION: &str = "zabra.dev/common-keys";

type Entries = BTreeMap<String, String>;

/// A write that brings one object's labels and annotations in line with the spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Relabelling {
    pub kind: Kind,
    pub name: String,
    /// A merge patch, which fails unless the object is still as it was seen.
    pub patch: Value,
}

/// The value of [`KEYS_ANNOTATION`].
#[derive(Default, Serialize, Deserialize)]
struct Keys {
    labels: Vec<String>,
    annotations: Vec<String>,
}

/// Adds the labels and annotations to an object that is about to be created.
pub fn add_to(object: &mut ObjectMeta, cluster: &Cluster) {
    extend(&mut object.labels, wanted_labels(cluster));
    extend(&mut object.annotations, wanted_annotations(cluster));
}

/// The write that the object needs, if it needs one.
pub fn relabelling(cluster: &Cluster, kind: Kind, object: &ObjectMeta) -> Option<Relabelling> {
    let listed = object.annotations.as_ref().and_then(|annotations| annotations.get(KEYS_ANNOTATION));
    let mut had: Keys = listed.and_then(|listed| serde_json::from_str(listed).ok()).unwrap_or_default();
    had.annotations.push(KEYS_ANNOTATION.into());

    let labels = changes(&object.labels, wanted_labels(cluster), had.labels);
    let annotations = changes(&object.annotations, wanted_annotations(cluster), had.annotations);
    if (labels.is_empty() && annotations.is_empty()) || object.deletion_timestamp.is_some() {
        return None;
    }
    let ObjectIdentity { name, version, .. } = ObjectIdentity::of(object);
    let patch = json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}});
    Some(Relabelling { kind, name, patch })
}

fn wanted_labels(cluster: &Cluster) -> Entries {
    cluster.spec.common_labels.clone()
}

fn wanted_annotations(cluster: &Cluster) -> Entries {
    let mut wanted = cluster.spec.common_annotations.clone();
    let keys =
        Keys { labels: wanted_labels(cluster).into_keys().collect(), annotations: wanted.keys().cloned().collect() };
    if keys.labels.is_empty() && keys.annotations.is_empty() {
        return wanted;
    }
    // The guard against pruning adds options to some annotations, and the two writes must not undo each other.
    for (key, guarded) in prune_guard::missing_from(&wanted) {
        wanted.entry(key).and_modify(|value| *value = guarded);
    }
    wanted.insert(KEYS_ANNOTATION.into(), json!(keys).to_string());
    wanted
}

fn extend(entries: &mut Option<Entries>, more: Entries) {
    if !more.is_empty() {
        entries.get_or_insert_default().extend(more);
    }
}

/// The entries to write, with no value for those to remove.
fn changes(present: &Option<Entries>, wanted: Entries, had: Vec<String>) -> BTreeMap<String, Option<String>> {
    let mut all: BTreeMap<_, _> = had.into_iter().map(|key| (key, None)).collect();
    all.extend(wanted.into_iter().map(|(key, value)| (key, Some(value))));
    all.retain(|key, value| present.as_ref().and_then(|present| present.get(key)) != value.as_ref());
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::cluster;

    #[test]
    fn only_what_came_from_the_spec_is_changed_or_removed() {
        let before = cluster(json!({"commonLabels": {"team": "a", "tier": "1"}, "commonAnnotations": {"note": "x"}}));
        let mut object = ObjectMeta { labels: Some([("theirs".into(), "kept".into())].into()), ..Default::default() };
        add_to(&mut object, &before);
        assert_eq!(relabelling(&before, Kind::Secret, &object), None);

        let patch = |spec| relabelling(&cluster(spec), Kind::Secret, &object).unwrap().patch["metadata"].take();
        assert_eq!(patch(json!({"commonLabels": {"team": "b"}}))["labels"], json!({"team": "b", "tier": null}));
        assert_eq!(patch(json!({}))["annotations"], json!({"note": null, KEYS_ANNOTATION: null}));
    }

    #[test]
    fn a_common_annotation_keeps_the_guard_against_pruning() {
        let cluster = cluster(json!({"commonAnnotations": {"argocd.argoproj.io/sync-options": "Validate=false"}}));
        let mut object =
            ObjectMeta { annotations: Some(prune_guard::missing_from(&Entries::new())), ..Default::default() };
        add_to(&mut object, &cluster);
        assert_eq!(prune_guard::missing_from(object.annotations.as_ref().unwrap()), Entries::new());
        assert_eq!(relabelling(&cluster, Kind::Secret, &object), None);
    }
}
