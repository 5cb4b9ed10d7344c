//! Stopping, autoscaled observers, the recorded image, and specs that would break a pod.

use serde_json::{Value, json};
use zabra_admin::Role::{Follower, Leader};
use zabra_api::Cluster;
use zabra_api::names::Group;

use super::{healthy, planned, steps, steps_once_written, three, waits};
use crate::fixtures::{bootstrapped, cluster};
use crate::object::Kind;
use crate::observed::Observed;
use crate::plan::{Step, WaitReason};

fn autoscaled(replicas: u16) -> Cluster {
    cluster(json!({"observers": {"autoscaled": true, "replicas": replicas}, "storage": {"whenScaled": "Delete"}}))
}

/// As an autoscaler leaves it.
fn scaled_to(replicas: u16) -> Observed {
    let mut observed = bootstrapped(&autoscaled(1), &[Leader, Follower, Follower]);
    observed.stateful_sets.get_mut(&Group::Observers).unwrap().replicas = replicas;
    observed.object_mut(Kind::StatefulSet, "demo-observer").data["spec"]["replicas"] = replicas.into();
    observed
}

/// The size that the plan writes to the StatefulSet.
fn size_written(cluster: &Cluster, observed: &Observed, set: &str) -> Value {
    let [Step::Apply(writes)] = &planned(cluster, observed)[..] else { panic!("{:?}", steps(cluster, observed)) };
    let write = writes.iter().find(|write| write.object.key.kind == Kind::StatefulSet && write.object.key.name == set);
    write.unwrap().object.body["spec"]["replicas"].clone()
}

#[test]
fn an_autoscalers_choice_causes_no_write_and_survives_one() {
    let mut observed = scaled_to(5);
    observed.add_claim(105).group = Group::Observers;
    assert_eq!(planned(&autoscaled(1), &observed), []);

    let mut changed = autoscaled(1);
    changed.spec.image = Some("zabra:2".into());
    assert_eq!(size_written(&changed, &observed, "demo-observer"), 5);
}

#[test]
fn switching_the_autoscaler_on_removes_no_observer_and_switching_it_off_restores_the_specs_number() {
    let fixed = cluster(json!({"observers": {"replicas": 4}}));
    assert_eq!(size_written(&autoscaled(0), &bootstrapped(&fixed, &[Leader, Follower, Follower]), "demo-observer"), 4);
    assert_eq!(size_written(&fixed, &scaled_to(7), "demo-observer"), 4);
}

/// A HorizontalPodAutoscaler leaves a size of zero alone.
#[test]
fn autoscaled_observers_start_again_after_a_stop() {
    let mut stopped = autoscaled(2);
    stopped.spec.stopped = true;
    let mut observed = scaled_to(5);
    assert_eq!(size_written(&stopped, &observed, "demo-observer"), 0);

    steps_once_written(&stopped, &mut observed);
    let is_marked = observed
        .object_mut(Kind::StatefulSet, "demo-observer")
        .metadata
        .annotations
        .as_ref()
        .unwrap()
        .contains_key("zabra.dev/autoscaled");
    let set = observed.stateful_sets.get_mut(&Group::Observers).unwrap();
    (set.replicas, set.is_autoscaled) = (0, is_marked);
    assert_eq!(size_written(&autoscaled(2), &observed, "demo-observer"), 2);
}

#[test]
fn an_autoscaler_is_never_handed_a_size_of_zero() {
    assert_eq!(size_written(&autoscaled(0), &healthy(), "demo-observer"), 1);
}

#[test]
fn a_stop_takes_effect_although_the_spec_would_break_a_pod() {
    let stopped = cluster(json!({"stopped": true, "config": {"snapCount": "many"}}));
    assert_eq!(size_written(&stopped, &healthy(), "demo"), 0);
}

#[test]
fn a_stopped_cluster_has_no_pods_and_is_neither_scaled_nor_rolled() {
    let stopped = cluster(json!({"stopped": true, "replicas": 1}));
    let mut observed = healthy();
    observed.outdate(2);
    assert_eq!(size_written(&stopped, &observed, "demo"), 0);
    assert_eq!(steps_once_written(&stopped, &mut observed), [""; 0]);
    assert_eq!(waits(&stopped, &observed), [WaitReason::Stopped]);
}

#[test]
fn an_image_becomes_the_default_only_once_every_voter_serves_with_it() {
    let upgraded = cluster(json!({"image": "zabra:2"}));
    let mut observed = bootstrapped(&upgraded, &[Leader, Follower, Follower]);
    observed.record_mut().default_image = "zabra:1".into();
    let recorded = |observed: &Observed| {
        planned(&upgraded, observed).into_iter().find_map(|step| match step {
            Step::RecordImages { default_image, .. } => Some(default_image),
            _ => None,
        })
    };
    assert_eq!(recorded(&observed).as_deref(), Some("zabra:2"));

    let mut halfway = observed.clone();
    halfway.outdate(1);
    assert_eq!(recorded(&halfway), None);

    observed.record_mut().default_image = "zabra:2".into();
    assert_eq!(planned(&three(), &observed), []);
}

#[test]
fn a_spec_that_would_break_a_pod_changes_no_pod_template() {
    let broken = cluster(json!({"config": {"snapCount": "many"}, "service": {"type": "NodePort"}}));
    assert_eq!(steps(&broken, &healthy()), ["apply Service demo-client"]);
    assert_eq!(waits(&broken, &healthy()), [WaitReason::SpecRefused]);
}

#[test]
fn an_image_that_has_offered_tls_never_gets_the_token_in_clear() {
    let mut observed = healthy();
    observed.record_mut().tls_images = (1..=8).map(|number| format!("old{number}")).collect();
    observed.server_mut(1).image_id = Some("old1".into());
    observed.server_mut(2).image_id = Some("first-release".into());
    observed.server_mut(3).image_id = Some("new".into());
    observed.report_mut(3).admin_tls = true;
    let [Step::RecordImages { tls_images, .. }] = &planned(&three(), &observed)[..] else { panic!() };
    assert_eq!(tls_images.join(" "), "old1 old3 old4 old5 old6 old7 old8 new");

    observed.record_mut().tls_images = tls_images.clone();
    observed.report_mut(3).admin_tls = false;
    assert_eq!(planned(&three(), &observed), []);
    let needs_tls = |myid| observed.servers[&myid].needs_admin_tls(observed.record().unwrap());
    assert_eq!([1, 2, 3].map(needs_tls), [true, false, true]);
}
