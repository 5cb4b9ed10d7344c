//! The pods and claims of the voters, or of the observers.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements};
use kube::api::ObjectMeta;

use super::{matching, pod_template};
use crate::cluster::Cluster;
use crate::names::{DATA_VOLUME, Group};
use crate::observe::ClaimTemplate;
use crate::record::Record;

pub fn build(
    metadata: ObjectMeta,
    cluster: &Cluster,
    record: &Record,
    group: Group,
    claims: ClaimTemplate,
) -> StatefulSet {
    let replicas = match group {
        Group::Voters => record.membership.pods(cluster.wanted_voters),
        Group::Observers => cluster.observers,
    };
    let spec = StatefulSetSpec {
        replicas: Some(replicas.into()),
        selector: matching(cluster.names.group_labels(group)),
        // No voter is ready before a majority runs, so starting them in order would never end.
        pod_management_policy: Some("Parallel".into()),
        // Kubernetes does not know who leads or who has caught up, so it must not restart anyone.
        update_strategy: Some(StatefulSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None }),
        template: pod_template::build(cluster, record, group),
        volume_claim_templates: Some(vec![claim(claims)]),
        ..Default::default()
    };
    StatefulSet { metadata, spec: Some(spec), status: None }
}

fn claim(template: ClaimTemplate) -> PersistentVolumeClaim {
    let requests = [("storage".into(), template.size)];
    PersistentVolumeClaim {
        metadata: ObjectMeta { name: Some(DATA_VOLUME.into()), ..Default::default() },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            storage_class_name: template.class_name,
            resources: Some(VolumeResourceRequirements { requests: Some(requests.into()), limits: None }),
            ..Default::default()
        }),
        status: None,
    }
}
