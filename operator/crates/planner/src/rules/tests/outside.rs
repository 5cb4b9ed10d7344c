//! The Services for clients outside the Kubernetes cluster.

use serde_json::json;
use zabra_admin::Role::{Follower, Leader};

use super::{steps, steps_once_written};
use crate::fixtures::{bootstrapped, cluster};
use crate::object::Kind;

#[test]
fn surplus_services_go_from_the_top_down() {
    let exposed = cluster(json!({"outside": {"service": {"type": "LoadBalancer"}}}));
    let mut observed = bootstrapped(&exposed, &[Leader, Follower, Follower]);
    let inside = cluster(json!({"clients": {"hideAddresses": true}}));
    assert_eq!(steps_once_written(&inside, &mut observed), ["delete Service demo-2-outside"]);

    // A load balancer takes a while to go.
    let now = observed.now;
    observed.object_mut(Kind::Service, "demo-2-outside").metadata.deletion_timestamp = Some(now.into());
    assert_eq!(steps(&inside, &observed), ["delete Service demo-1-outside"]);
}

#[test]
fn outside_clients_do_not_reach_a_rival_leader() {
    let exposed = cluster(json!({"outside": {"service": {"type": "NodePort"}}}));
    let mut observed = bootstrapped(&exposed, &[Leader, Follower, Follower]);
    observed.force_new_cluster(3);
    steps_once_written(&exposed, &mut observed);
    let selector = &observed.object_mut(Kind::Service, "demo-2-outside").data["spec"]["selector"];
    assert_eq!(selector["statefulset.kubernetes.io/pod-name"], "none");
}
