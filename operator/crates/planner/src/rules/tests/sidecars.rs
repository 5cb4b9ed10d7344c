//! Pods whose server serves, and that are not ready because of another container.

use super::{all_outdated, healthy, steps, three, waits};
use crate::observed::{Observed, ServerState, SidecarTrouble};
use crate::plan::WaitReason;

fn fail_sidecar(observed: &mut Observed, myid: u16) {
    let server = observed.server_mut(myid);
    server.is_ready = false;
    server.is_overdue = true;
    server.sidecar_trouble = Some(SidecarTrouble::Failing("is held back".into()));
}

#[test]
fn a_bad_sidecar_stops_a_roll_at_its_first_pod_and_is_replaced_when_it_is_reverted() {
    let mut observed = healthy();
    fail_sidecar(&mut observed, 2);
    observed.outdate(1);
    observed.outdate(3);
    assert_eq!(steps(&three(), &observed), [""; 0]);

    let mut reverted = healthy();
    fail_sidecar(&mut reverted, 2);
    reverted.outdate(2);
    assert_eq!(steps(&three(), &reverted), ["replace demo-1, which does not serve"]);
}

#[test]
fn a_roll_goes_on_only_once_the_sidecars_have_lasted_in_one_pod() {
    let mut observed = healthy();
    observed.outdate(3);
    for myid in [1, 2] {
        observed.server_mut(myid).has_unproven_sidecar = true;
    }
    assert_eq!(waits(&three(), &observed), [WaitReason::SidecarsOnTrial { pod: "demo-0".into() }]);
    observed.server_mut(2).has_unproven_sidecar = false;
    assert_eq!(steps(&three(), &observed), ["restart demo-2"]);
}

#[test]
fn a_sidecar_that_fails_in_every_pod_costs_one_voter_at_a_time() {
    let mut observed = all_outdated(healthy());
    for myid in 1..=3 {
        fail_sidecar(&mut observed, myid);
    }
    assert_eq!(steps(&three(), &observed), ["replace demo-0, which does not serve"]);

    // The third voter has the new template, and has yet to catch up.
    observed.server_mut(3).revision = healthy().servers[&3].revision.clone();
    observed.server_mut(3).sidecar_trouble = None;
    observed.report_mut(1).learners.retain(|learner| learner.id != 3);
    assert_eq!(steps(&three(), &observed), [""; 0]);
    assert!(waits(&three(), &observed).contains(&WaitReason::UnreadyVoterNeeded { pod: "demo-1".into() }));

    observed.take_down(3, ServerState::Waiting("is starting".into()));
    assert_eq!(steps(&three(), &observed), [""; 0]);
}
