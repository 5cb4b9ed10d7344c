//! Creating the record, and writing the objects.

use kube::core::ObjectMeta;
use serde_json::json;
use zabra_admin::Role::{Follower, Leader};

use super::{blocker, healthy, plan, planned, steps, three};
use crate::fixtures::{VERSION, bootstrapped, cluster, nothing, record};
use crate::object::{Kind, ObjectKey};
use crate::observed::{Observed, StoredRecord};
use crate::plan::{Blocker, Step};

#[test]
fn the_record_comes_before_any_object() {
    assert_eq!(planned(&three(), &nothing()), [Step::CreateRecord { voters: 3 }]);
}

#[test]
fn the_certificate_and_the_voters_services_come_before_pods() {
    let observed = Observed {
        record: StoredRecord::Present { record: record(1), version: VERSION.into(), owners: vec![] },
        ..nothing()
    };
    assert_eq!(
        steps(&three(), &observed),
        [
            "store a peer certificate",
            "apply Service demo-0, ConfigMap demo-config, StatefulSet demo, StatefulSet demo-observer, \
             Service demo-client, Service demo-observer"
        ]
    );
}

#[test]
fn a_settled_cluster_needs_nothing() {
    assert_eq!(plan(&three(), &healthy()).entries(), []);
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
    let observed = bootstrapped(&limited(json!({"cpu": 1, "memory": "1Gi"})), &[Leader, Follower, Follower]);
    assert_eq!(steps(&limited(json!({"cpu": 1})), &observed), ["apply StatefulSet demo, StatefulSet demo-observer"]);
}

#[test]
fn an_edit_is_undone_at_the_version_that_was_seen() {
    let mut observed = healthy();
    observed.object_mut(Kind::StatefulSet, "demo").data["spec"]["replicas"] = 1.into();
    let steps = planned(&three(), &observed);
    let [Step::Repair(write)] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!((&write.object.body["spec"]["replicas"], write.replaces.as_deref()), (&json!(3), Some(VERSION)));
}

#[test]
fn an_object_that_is_not_ours_is_never_adopted() {
    let taken = Some(Blocker::NameTaken(ObjectKey { kind: Kind::Service, name: "demo-client".into() }));
    let mut observed = healthy();
    let owners = &mut observed.object_mut(Kind::Service, "demo-client").metadata.owner_references;
    owners.as_mut().unwrap()[0].uid = "another".into();
    assert_eq!(blocker(&three(), &observed), taken);
    // Without an owner, it needs both of the operator's marks.
    let service = &mut observed.object_mut(Kind::Service, "demo-client").metadata;
    service.owner_references = None;
    let marked = service.clone();
    for unmarked in [ObjectMeta { labels: None, ..marked.clone() }, ObjectMeta { annotations: None, ..marked }] {
        observed.object_mut(Kind::Service, "demo-client").metadata = unmarked;
        assert_eq!(blocker(&three(), &observed), taken);
    }
}

#[test]
fn no_new_ensemble_is_made_over_the_remains_of_one() {
    let mut claims = Observed { record: StoredRecord::Missing { claims: vec!["data-demo-1".into()] }, ..nothing() };
    assert_eq!(blocker(&three(), &claims), Some(Blocker::ClaimsTaken(vec!["data-demo-1".into()])));
    claims.add_claim(2);
    assert_eq!(blocker(&three(), &claims), Some(Blocker::RecordMissing { remains: vec!["claim data-demo-1".into()] }));
    let sets = Observed { record: nothing().record, ..healthy() };
    assert!(matches!(blocker(&three(), &sets), Some(Blocker::RecordMissing { .. })));
}

#[test]
fn a_network_policy_exists_only_while_it_is_asked_for() {
    let guarded = cluster(json!({"networkPolicy": {}}));
    assert_eq!(steps(&guarded, &healthy()), ["apply NetworkPolicy demo-ensemble"]);
    let observed = bootstrapped(&guarded, &[Leader, Follower, Follower]);
    assert_eq!(steps(&three(), &observed), ["delete NetworkPolicy demo-ensemble"]);
}
