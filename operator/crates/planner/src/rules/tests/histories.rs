//! A voter whose history is not the others'.

use serde_json::{Value, json};
use zabra_admin::Role::{Electing, Follower, Leader, Standby};
use zabra_admin::{Learner, ObstacleReason};

use super::{planned, steps, three, write_objects};
use crate::fixtures::{bootstrapped, cluster, with_membership};
use crate::observed::{Observed, ServerState};
use crate::plan::Step;
use crate::record::Membership;

const SHUT_OUT_THE_FIRST: &str = "apply Service demo-0, PodDisruptionBudget demo, Service demo-client";

fn written(observed: &Observed) -> Vec<Value> {
    let steps = planned(&three(), observed);
    let [Step::Apply(writes)] = &steps[..] else { panic!("{steps:?}") };
    writes.iter().map(|write| write.object.body["spec"].clone()).collect()
}

#[test]
fn a_voter_that_leads_beside_a_majority_changes_no_membership_and_gets_no_clients() {
    let mut observed = bootstrapped(&three(), &[Follower, Leader, Follower]);
    observed.force_new_cluster(1);
    assert_eq!(steps(&three(), &observed), [SHUT_OUT_THE_FIRST]);
    let [its_service, budget, client_service] = &written(&observed)[..] else { panic!() };
    let ports: Vec<_> = its_service["ports"].as_array().unwrap().iter().map(|port| port["port"].clone()).collect();
    assert_eq!(ports, [2888, 3888, 8080]);
    assert_eq!(client_service["selector"]["statefulset.kubernetes.io/pod-name"], "demo-1");
    assert_eq!(budget["minAvailable"], 3);
}

#[test]
fn a_rival_leader_is_not_believed_while_the_majority_elects_or_is_out_of_sight() {
    let mut observed = bootstrapped(&three(), &[Electing; 3]);
    observed.force_new_cluster(1);
    assert_eq!(steps(&three(), &observed), [SHUT_OUT_THE_FIRST]);
    observed.take_down(2, ServerState::Silent("does not answer".into()));
    observed.servers.remove(&3);
    assert_eq!(planned(&three(), &observed), []);
}

#[test]
fn a_rival_leader_is_believed_once_the_rest_can_form_no_quorum() {
    let mut observed = bootstrapped(&three(), &[Electing; 3]);
    observed.force_new_cluster(1);
    observed.wipe(2);
    assert_eq!(steps(&three(), &observed), ["record that the ensemble has size 1"]);

    let mut observed = bootstrapped(&three(), &[Standby, Electing, Electing]);
    observed.force_new_cluster(3);
    observed.report_mut(1).epoch = observed.report_mut(3).epoch;
    observed.report_mut(3).learners.push(Learner { id: 1, observer: false, lag: 0 });
    assert_eq!(steps(&three(), &observed), ["ask demo-2 to add voter 1"]);
}

#[test]
fn a_leaver_with_a_history_of_its_own_is_not_removed() {
    let two = cluster(json!({"replicas": 2, "storage": {"whenScaled": "Delete"}}));
    let before = with_membership(&two, Membership::settled(3, 1), &[Leader, Follower, Follower]);
    assert_eq!(steps(&two, &before), ["prepare to go from 3 to 2 voters"]);

    let mut conflicting = before.clone();
    conflicting.keep_out(3, ObstacleReason::HistoryConflict);
    assert_eq!(planned(&two, &conflicting), []);

    let mut leading = before;
    leading.force_new_cluster(3);
    let Ok([Step::Apply(writes)]) = <[Step; 1]>::try_from(planned(&two, &leading)) else { panic!() };
    write_objects(&mut leading, writes);
    assert_eq!(planned(&two, &leading), []);
}

#[test]
fn a_member_that_stays_out_is_restarted_only_for_a_new_template() {
    let mut observed = bootstrapped(&three(), &[Leader, Follower, Follower]);
    observed.add_claim(3);
    observed.keep_out(3, ObstacleReason::HistoryConflict);
    assert_eq!(planned(&three(), &observed), []);
    observed.outdate(3);
    assert_eq!(steps(&three(), &observed), ["replace demo-2, which does not serve"]);
}
