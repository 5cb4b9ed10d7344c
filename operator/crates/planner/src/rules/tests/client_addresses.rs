//! What `/zookeeper/config` tells clients.

use serde_json::json;
use zabra_admin::Change;
use zabra_admin::Role::{Follower, Leader};
use zabra_api::names::CLIENT_PORT;

use super::{all_outdated, healthy, planned, steps, steps_once_written, three};
use crate::fixtures::{bootstrapped, cluster};
use crate::plan::Step;

const HIDE: &str = "take the client addresses out of /zookeeper/config";
const ADVERTISE: &str = "put the client addresses in /zookeeper/config";

#[test]
fn the_addresses_go_before_any_restart_if_some_client_could_not_use_them() {
    for spec in [
        json!({"clients": {"tls": {"secretName": "tls"}}}),
        json!({"clients": {"tls": {"secretName": "tls", "allowPlaintext": true}}}),
        json!({"clients": {"hideAddresses": true}}),
        json!({"service": {"type": "NodePort"}}),
        json!({"observers": {"service": {"type": "LoadBalancer"}}}),
        json!({"outside": {"service": {"type": "NodePort"}}}),
    ] {
        assert_eq!(steps_once_written(&cluster(spec.clone()), &mut all_outdated(healthy())), [HIDE], "{spec}");
    }
}

#[test]
fn only_the_client_part_of_each_line_changes() {
    let hidden = cluster(json!({"replicas": 1, "clients": {"hideAddresses": true}}));
    let mut observed = bootstrapped(&hidden, &[Leader]);
    observed.report_mut(1).members[0].address = "a:2888:3888:participant;0.0.0.0:2181".into();
    let [Step::SetClientAddresses { request, .. }] = &planned(&hidden, &observed)[..] else { panic!() };
    let Change::SetClientAddresses { voters } = &request.body.change else { panic!() };
    assert_eq!(voters[0].address, "a:2888:3888:participant");
}

#[test]
fn the_addresses_come_back_only_once_every_pod_has_the_plain_port() {
    let secure = cluster(json!({"clients": {"tls": {"secretName": "tls"}}}));
    let mut observed = bootstrapped(&secure, &[Leader, Follower, Follower]);
    observed.server_mut(1).client_ports = vec![CLIENT_PORT];
    observed.server_mut(2).client_ports = vec![CLIENT_PORT];
    assert_eq!(steps_once_written(&three(), &mut observed), [""; 0]);

    observed.server_mut(3).client_ports = vec![CLIENT_PORT];
    assert_eq!(steps(&three(), &observed), [ADVERTISE]);
}

#[test]
fn a_leader_of_the_first_release_is_rolled_and_not_asked() {
    let mut observed = healthy();
    observed.outdate(3);
    observed.report_mut(1).sets_client_addresses = false;
    let exposed = cluster(json!({"service": {"type": "NodePort"}}));
    assert_eq!(steps_once_written(&exposed, &mut observed), ["restart demo-2"]);
}
