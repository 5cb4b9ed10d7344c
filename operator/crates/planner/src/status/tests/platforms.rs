//! What the status says of stopped clusters, storage, zones and outside addresses.

use serde_json::json;
use zabra_admin::Role::Empty;
use zabra_api::names::Group;

use super::{READY, condition, healthy, status, summary, three};
use crate::fixtures::{before_bootstrap, bootstrapped, cluster};
use crate::object::Kind;
use crate::observed::{ResizeObstacle, ServerState, SidecarTrouble};

#[test]
fn a_stopped_cluster_is_ready_once_its_pods_have_gone_and_is_not_available() {
    let stopped = cluster(json!({"stopped": true}));
    assert_eq!(summary(&status(&stopped, &healthy(&stopped))), "Stopping [Available Progressing]");
    assert_eq!(summary(&status(&stopped, &bootstrapped(&stopped, &[]))), "Stopped [Ready]");
}

#[test]
fn a_zone_that_holds_the_quorum_and_keys_that_do_nothing_are_pointed_out() {
    let cluster = cluster(json!({"config": {"extendedTypeEnabled": "true"}}));
    let mut observed = healthy(&cluster);
    for (myid, zone) in [(1, "a"), (2, "b"), (3, "a")] {
        observed.server_mut(myid).zone = Some(zone.into());
    }
    let status = status(&cluster, &observed);
    assert_eq!(summary(&status), "Ready [Available Ready]");
    assert_eq!(
        condition(&status, "Degraded").message,
        "These keys of spec.config mean nothing to the servers: extendedTypeEnabled. Losing zone a would lose the quorum."
    );
}

#[test]
fn a_new_cluster_that_is_refused_its_pods_or_waits_for_minutes_is_degraded() {
    let mut refused = before_bootstrap(&three(), &[]);
    refused.stateful_sets.get_mut(&Group::Voters).unwrap().refusal = Some(": exceeded quota".into());
    let status_when_refused = status(&three(), &refused);
    assert_eq!(summary(&status_when_refused), "PodsRefused [Progressing Degraded]");
    assert_eq!(
        condition(&status_when_refused, "Degraded").message,
        "StatefulSet demo cannot create its pods: exceeded quota."
    );

    let mut stuck = before_bootstrap(&three(), &[Empty]);
    stuck.take_down(1, ServerState::Waiting("has no node".into()));
    stuck.server_mut(1).is_stuck = true;
    assert_eq!(summary(&status(&three(), &stuck)), "Founding [Progressing Degraded]");
}

#[test]
fn a_size_can_be_lowered_to_what_was_both_asked_for_and_given() {
    let huge = cluster(json!({"storage": {"size": "100Ti"}}));
    let mut observed = healthy(&huge);
    assert_eq!(status(&huge, &observed).bound_sizes, None);

    observed.add_claim(1).requested_bytes = 100 << 40;
    observed.add_claim(1).resize_obstacle = Some(ResizeObstacle::Infeasible(": at most 64Ti".into()));
    observed.add_claim(4).capacity_bytes = Some(50 << 30);
    let status = status(&huge, &observed);
    assert_eq!(json!(status.bound_sizes), json!({"data": "10Gi"}));
    assert_eq!(
        condition(&status, READY).message,
        "The storage driver cannot grow data-demo-0 to 100Ti: at most 64Ti. Lower storage.size."
    );
}

#[test]
fn a_claim_that_still_asks_for_a_size_that_was_taken_back_is_a_caution() {
    let mut observed = healthy(&three());
    observed.add_claim(1).requested_bytes = 100 << 40;
    assert_eq!(condition(&status(&three(), &observed), "Degraded").reason, "ClaimsOversized");
}

#[test]
fn a_quorum_whose_pods_are_all_held_back_is_not_available() {
    let mut observed = healthy(&three());
    for myid in 1..=3 {
        assert_eq!(condition(&status(&three(), &observed), "Available").reason, "QuorumServing");
        observed.server_mut(myid).is_ready = false;
        observed.server_mut(myid).sidecar_trouble = Some(SidecarTrouble::Failing("is held back".into()));
    }
    assert_eq!(condition(&status(&three(), &observed), "Available").reason, "NoPodReady");
}

#[test]
fn the_operators_image_is_offered_while_the_cluster_has_another() {
    let mut observed = healthy(&three());
    assert_eq!(status(&three(), &observed).available_image, None);
    observed.installation.default_image = "zabra:2".into();
    assert_eq!(status(&three(), &observed).available_image.as_deref(), Some("zabra:2"));
}

#[test]
fn outside_addresses_come_from_the_spec_the_load_balancers_or_the_nodes() {
    let addresses = |outside| {
        let cluster = cluster(json!({"outside": outside}));
        let mut observed = healthy(&cluster);
        let waiting = summary(&status(&cluster, &observed));
        for (ordinal, ingress) in
            [json!({"ip": "fd00::1"}), json!({"hostname": "b"}), json!({"ip": "c"})].iter().enumerate()
        {
            let service = observed.object_mut(Kind::Service, &format!("demo-{ordinal}-outside"));
            service.data["status"] = json!({"loadBalancer": {"ingress": [ingress]}});
        }
        (waiting, status(&cluster, &observed).outside_connection_string.unwrap())
    };
    let (waiting, balanced) = addresses(json!({"service": {"type": "LoadBalancer"}}));
    assert_eq!(waiting, "AwaitingAddress [Available Progressing]");
    assert_eq!(balanced, "[fd00::1]:2181,b:2181,c:2181");

    let service = json!({"type": "NodePort", "nodePorts": {"client": 31000}});
    assert_eq!(addresses(json!({"service": service})).1, "192.0.2.1:31000,192.0.2.2:31001,192.0.2.3:31002");
    assert_eq!(addresses(json!({"service": service, "host": "zk{ordinal}"})).1, "zk0:31000,zk1:31001,zk2:31002");
}
