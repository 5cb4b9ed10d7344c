mod changes;
mod histories;
mod renewal;
mod takeover;
mod volumes;

use kube::api::ObjectMeta;
use serde_json::json;
use zabra_admin::Role::{Electing, Empty, Follower, Leader, Loading};

use super::*;
use crate::fixtures::{ADDRESS, VERSION, cluster, founded, nothing, record, unfounded};
use crate::observe::ServerState;
use crate::record::Founders;

fn three() -> Cluster {
    cluster(json!({}))
}

fn healthy() -> Observed {
    founded(&three(), &[Leader, Follower, Follower])
}

fn steps(cluster: &Cluster, observed: &Observed) -> Vec<String> {
    plan(cluster, observed).unwrap().iter().map(Step::to_string).collect()
}

#[test]
fn the_record_comes_before_any_object() {
    assert_eq!(plan(&three(), &nothing()), Ok(vec![Step::CreateRecord { voters: 3 }]));
}

#[test]
fn the_certificate_and_services_come_before_pods() {
    let observed = Observed {
        record: StoredRecord::Present { record: record(1), version: VERSION.into(), owners: vec![] },
        ..nothing()
    };
    assert_eq!(
        steps(&three(), &observed),
        [
            "store a peer certificate",
            "apply Service demo-0, Service demo-client, Service demo-observer, ConfigMap demo-config, \
             StatefulSet demo, StatefulSet demo-observer"
        ]
    );
}

#[test]
fn a_settled_cluster_needs_nothing() {
    assert_eq!(plan(&three(), &healthy()), Ok(vec![]));
}

#[test]
fn a_change_touches_only_what_it_must() {
    let after = |spec| steps(&cluster(spec), &healthy());
    assert_eq!(after(json!({"observers": {"replicas": 2}})), ["apply StatefulSet demo-observer"]);
    assert_eq!(
        after(json!({"sessionTimeout": {"max": "1m"}})),
        ["send the session bounds to 3 servers", "apply ConfigMap demo-config"]
    );
    assert_eq!(after(json!({"image": "zabra:2"})), ["apply StatefulSet demo, StatefulSet demo-observer"]);
    assert_eq!(after(json!({"replicas": 5})), ["apply Service demo-3, Service demo-4, StatefulSet demo"]);
}

#[test]
fn dropping_a_field_is_a_change() {
    let limited = |limits| cluster(json!({"resources": {"limits": limits}}));
    let observed = founded(&limited(json!({"cpu": 1, "memory": "1Gi"})), &[Leader, Follower, Follower]);
    assert_eq!(steps(&limited(json!({"cpu": 1})), &observed), ["apply StatefulSet demo, StatefulSet demo-observer"]);
}

#[test]
fn an_edit_is_undone_at_the_version_that_was_seen() {
    let mut observed = healthy();
    observed.object_mut(Kind::StatefulSet, "demo").data["spec"]["replicas"] = 1.into();
    let steps = plan(&three(), &observed).unwrap();
    let [Step::Repair(write)] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!((&write.object.body["spec"]["replicas"], write.replaces.as_deref()), (&json!(3), Some(VERSION)));
}

#[test]
fn an_object_that_is_not_ours_is_never_adopted() {
    let taken = Err(Blocker::NameTaken(Key { kind: Kind::Service, name: "demo-client".into() }));
    let mut observed = healthy();
    let owners = &mut observed.object_mut(Kind::Service, "demo-client").metadata.owner_references;
    owners.as_mut().unwrap()[0].uid = "another".into();
    assert_eq!(plan(&three(), &observed), taken);
    // Without an owner, it needs both of the operator's marks.
    let service = &mut observed.object_mut(Kind::Service, "demo-client").metadata;
    service.owner_references = None;
    let marked = service.clone();
    for unmarked in [ObjectMeta { labels: None, ..marked.clone() }, ObjectMeta { annotations: None, ..marked }] {
        observed.object_mut(Kind::Service, "demo-client").metadata = unmarked;
        assert_eq!(plan(&three(), &observed), taken);
    }
}

#[test]
fn no_new_ensemble_is_made_over_the_remains_of_one() {
    let mut claims = Observed { record: StoredRecord::Missing { claims: vec!["data-demo-1".into()] }, ..nothing() };
    assert_eq!(plan(&three(), &claims), Err(Blocker::ClaimsTaken(vec!["data-demo-1".into()])));
    claims.add_claim(2);
    assert_eq!(plan(&three(), &claims), Err(Blocker::RecordMissing { remains: vec!["claim data-demo-1".into()] }));
    let sets = Observed { record: nothing().record, ..healthy() };
    assert!(matches!(plan(&three(), &sets), Err(Blocker::RecordMissing { .. })));
}

#[test]
fn founding_waits_for_a_majority() {
    assert!(steps(&three(), &unfounded(&three(), &[Empty])).is_empty());
    let four = cluster(json!({"replicas": 4}));
    assert!(steps(&four, &unfounded(&four, &[Empty, Empty])).is_empty());
}

#[test]
fn founders_are_stored_before_any_is_called() {
    let founders = [(1, "v1".into()), (2, "v2".into())].into();
    assert_eq!(
        plan(&three(), &unfounded(&three(), &[Empty, Empty])),
        Ok(vec![Step::RecordFounders { founders, version: VERSION.into() }])
    );
}

#[test]
fn only_recorded_volumes_that_are_still_empty_are_called() {
    let mut observed = founded(&three(), &[Electing, Empty, Empty]);
    observed.wipe(3);
    assert_eq!(steps(&three(), &observed), ["tell demo-1 to found the ensemble"]);
}

#[test]
fn wiped_voters_are_never_founded_again() {
    let mut observed = healthy();
    (1..=3).for_each(|myid| observed.wipe(myid));
    assert_eq!(plan(&three(), &observed), Ok(vec![]));
}

#[test]
fn a_record_from_before_the_founding_does_not_found_over_data() {
    for survivor in [Loading, Electing] {
        assert!(steps(&three(), &unfounded(&three(), &[Empty, Empty, survivor])).is_empty());
    }
    assert_eq!(
        plan(&three(), &unfounded(&three(), &[Empty, Leader, Follower])),
        Ok(vec![Step::RecordFounders { founders: Founders::new(), version: VERSION.into() }])
    );
}

#[test]
fn a_stranger_at_a_voters_address_is_no_founder() {
    for (id, ensemble) in [(3, Some("e1")), (2, Some("e2")), (2, None)] {
        let mut observed = unfounded(&three(), &[Empty, Empty]);
        let report =
            zabra_admin::Status { id, ensemble_id: ensemble.map(Into::into), ..observed.report_mut(2).clone() };
        observed.server_mut(2).state = ServerState::from_report(ADDRESS, report, 2, observed.record());
        assert!(steps(&three(), &observed).is_empty());
    }
}

#[test]
fn a_pod_beyond_the_recorded_voters_is_no_founder() {
    let mut observed = unfounded(&three(), &[Empty, Empty, Empty, Empty]);
    observed.servers.retain(|&myid, _| myid >= 3);
    assert!(steps(&three(), &observed).is_empty());
}

#[test]
fn a_network_policy_exists_only_while_it_is_asked_for() {
    let guarded = cluster(json!({"networkPolicy": {}}));
    assert_eq!(steps(&guarded, &healthy()), ["apply NetworkPolicy demo-ensemble"]);
    let observed = founded(&guarded, &[Leader, Follower, Follower]);
    assert_eq!(steps(&three(), &observed), ["delete NetworkPolicy demo-ensemble"]);
}

#[test]
fn an_ensemble_that_awaits_a_restore_is_not_founded_empty() {
    let waiting = cluster(json!({"awaitRestore": true}));
    assert!(steps(&waiting, &unfounded(&waiting, &[Empty, Empty, Empty])).is_empty());
    assert_eq!(steps(&waiting, &unfounded(&waiting, &[Leader, Empty, Empty])), ["record the founders []"]);
}
