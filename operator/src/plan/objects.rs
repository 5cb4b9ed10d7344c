//! Brings the cluster's own objects in line with the spec and the record.

use super::{Step, Write};
use crate::cluster::Cluster;
use crate::observe::{Identity, Observed};
use crate::record::Record;
use crate::resources::{self, Kind, Part};

pub fn steps(cluster: &Cluster, record: &Record, observed: &Observed) -> Vec<Step> {
    let mut changes = Vec::new();
    let mut steps = Vec::new();
    for object in resources::objects(cluster, record, observed) {
        let live = observed.objects.get(&object.key);
        let replaces = live.and_then(|live| live.metadata.resource_version.clone());
        if !live.is_some_and(|live| object.was_applied_to(live)) {
            // A pod that Kubernetes recreates would hang on the new template, and the old one needs its zoo.cfg.
            let shapes_pods = matches!(object.key.kind, Kind::StatefulSet | Kind::ConfigMap);
            if !shapes_pods || observed.secrets.unmountable.is_empty() {
                changes.push(Write { object, replaces });
            }
        } else if !live.is_some_and(|live| object.is_intact_in(live)) {
            steps.push(Step::Repair(Write { object, replaces }));
        }
    }
    if !changes.is_empty() {
        steps.push(Step::Apply(changes));
    }
    let unwanted = [
        record.membership.budget().is_none().then_some(Part::DisruptionBudget),
        cluster.spec.network_policy.is_none().then_some(Part::NetworkPolicy),
    ];
    for key in unwanted.into_iter().flatten().map(|part| part.key(&cluster.names)) {
        steps.extend(observed.objects.get(&key).map(|live| Step::Delete(key.kind, Identity::of(&live.metadata))));
    }
    steps
}
