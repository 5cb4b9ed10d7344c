//! The StatefulSet that makes the pods and claims of the voters, or of the observers.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use kube::core::ObjectMeta;
use zabra_api::Cluster;
use zabra_api::names::{AUTOSCALED_ANNOTATION, Group};

use super::selectors::{annotate, matching};
use super::{claim_template, pod_template};
use crate::observed::{ClaimTemplate, Observed, PodDefaults};
use crate::record::Record;

/// All that a StatefulSet takes from an observation.
#[derive(Clone, Debug, PartialEq)]
pub struct SetFacts {
    replicas: u16,
    claim_templates: Vec<ClaimTemplate>,
    pod_defaults: PodDefaults,
}

impl SetFacts {
    pub fn of(cluster: &Cluster, record: &Record, observed: &Observed, group: Group) -> Self {
        let live = observed.stateful_sets.get(&group);
        let replicas = match group {
            _ if cluster.spec.stopped => 0,
            Group::Voters => record.membership.pods(cluster.wanted_voters),
            Group::Observers => observed.wanted_observers(cluster),
        };
        // The live claim templates are kept. Kubernetes refuses to change them, so the claims themselves are grown
        // instead. A restore may also have mapped a template to another storage class than the spec's.
        let claim_templates = live.map_or_else(|| claim_template::all(cluster), |set| set.claim_templates.clone());
        let has_had_pods = record.founders.is_some() || !observed.servers.is_empty();
        let pod_defaults = PodDefaults {
            // Pods that have been admitted with the image's ids keep them, and so keep owning their files.
            has_fixed_ids: !observed.installation.assigns_user_ids
                || (has_had_pods && live.is_some_and(|set| set.pod_defaults.has_fixed_ids)),
            bypasses_mesh: live.is_none_or(|set| set.pod_defaults.bypasses_mesh),
        };
        Self { replicas, claim_templates, pod_defaults }
    }
}

pub fn build(
    mut metadata: ObjectMeta,
    cluster: &Cluster,
    record: &Record,
    group: Group,
    facts: &SetFacts,
) -> StatefulSet {
    // The size is written even if an autoscaler owns it. The write is conditional on the size that was read, whereas
    // leaving the field out would reset it to 1. A stop takes the size back, so that the next start has one to go by.
    if group == Group::Observers && cluster.spec.observers.autoscaled && !cluster.spec.stopped {
        annotate(&mut metadata, [(AUTOSCALED_ANNOTATION.into(), "true".into())]);
    }
    let claims: Vec<_> = facts.claim_templates.iter().cloned().map(claim_template::build).collect();
    let spec = StatefulSetSpec {
        replicas: Some(facts.replicas.into()),
        selector: matching(cluster.names.group_labels(group)),
        // No voter is ready before a majority runs, so a start in order would never get past the first pod.
        pod_management_policy: Some("Parallel".into()),
        // Kubernetes does not know who leads or who has caught up, so the operator alone restarts pods.
        update_strategy: Some(StatefulSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None }),
        template: pod_template::build(cluster, record, group, facts.pod_defaults),
        volume_claim_templates: (!claims.is_empty()).then_some(claims),
        ..Default::default()
    };
    StatefulSet { metadata, spec: Some(spec), status: None }
}
