//! The conditions, reasons and messages that a user sees.

mod platforms;
mod quotes;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use zabra_admin::Role::{Electing, Empty, Follower, Leader, Recovering, Unknown};
use zabra_admin::{ObstacleReason, Usage, UsageState};

use super::*;
use crate::fixtures::{before_bootstrap, bootstrapped, cluster, credentials, nothing, with_membership};
use crate::object::Kind;
use crate::observed::{ServerState, StoredKeyring, StoredRecord};
use crate::record::Membership;
use crate::rules::plan;
use crate::tls::{Credentials, Keyring};

const READY: &str = "Ready";

fn three() -> Cluster {
    cluster(json!({}))
}

fn healthy(cluster: &Cluster) -> Observed {
    bootstrapped(cluster, &[Follower, Leader, Follower])
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn status_after(
    previous: &ZookeeperClusterStatus,
    cluster: &Cluster,
    observed: &Observed,
    second: i64,
) -> ZookeeperClusterStatus {
    of(cluster, observed, &plan(cluster, observed), &[], &StatusContext { previous, generation: 7, now: at(second) })
}

fn status(cluster: &Cluster, observed: &Observed) -> ZookeeperClusterStatus {
    status_after(&ZookeeperClusterStatus::default(), cluster, observed, 0)
}

fn condition<'a>(status: &'a ZookeeperClusterStatus, kind: &str) -> &'a Condition {
    status.conditions.iter().find(|condition| condition.type_ == kind).unwrap()
}

/// The reason of Ready, then the conditions that are true.
fn summary(status: &ZookeeperClusterStatus) -> String {
    let holding: Vec<_> = status.conditions.iter().filter(|c| c.status == "True").map(|c| c.type_.as_str()).collect();
    format!("{} [{}]", condition(status, READY).reason, holding.join(" "))
}

#[test]
fn a_healthy_cluster_is_ready() {
    let cluster = cluster(json!({"observers": {"replicas": 1}}));
    let status = status(&cluster, &healthy(&cluster));
    assert_eq!(summary(&status), "Ready [Available Ready]");
    assert_eq!((status.ready_voters, status.ready_observers, status.leader.as_deref()), (3, 1, Some("demo-1")));
    assert_eq!(status.connection_string, "demo-0.apps.svc:2181,demo-1.apps.svc:2181,demo-2.apps.svc:2181");
    assert_eq!(json!(status.members[3]), json!({"name": "demo-observer-0", "id": 101, "role": "observer", "lag": 0}));
    assert_eq!(json!(status.session_timeout), json!({"min": "4s", "max": "40s"}));
    assert!(status.conditions.iter().all(|condition| condition.observed_generation == Some(7)));
}

#[test]
fn neither_time_nor_traffic_changes_the_status() {
    let mut observed = healthy(&three());
    let first = status(&three(), &observed);
    observed.report_mut(1).zxid += 100;
    observed.report_mut(2).learners[0].lag = 100;
    assert_eq!(status_after(&first, &three(), &observed, 60), first);
}

#[test]
fn only_a_condition_that_flips_gets_a_new_time() {
    let first = status(&three(), &healthy(&three()));
    let second = status_after(&first, &three(), &bootstrapped(&three(), &[Follower, Leader]), 60);
    assert_eq!(summary(&second), "WaitingForMembers [Available Progressing Degraded]");
    assert_eq!(condition(&second, READY).message, "demo-2 has no pod.");
    assert_eq!(condition(&second, READY).last_transition_time.0, at(60));
    assert_eq!(condition(&second, "Available").last_transition_time.0, at(0));
}

#[test]
fn a_new_cluster_is_progressing_and_not_degraded() {
    assert_eq!(summary(&status(&three(), &nothing())), "Founding [Progressing]");
    assert_eq!(summary(&status(&three(), &before_bootstrap(&three(), &[Empty]))), "Founding [Progressing]");
}

#[test]
fn ready_waits_until_the_service_has_every_member() {
    let mut observed = healthy(&three());
    observed.server_mut(3).is_ready = false;
    assert_eq!(condition(&status(&three(), &observed), READY).message, "demo-2 has yet to pass its readiness probe.");
}

#[test]
fn a_leader_without_a_majority_is_not_reported() {
    let status = status(&three(), &bootstrapped(&three(), &[Leader, Electing, Electing]));
    assert_eq!((summary(&status).as_str(), status.leader), ("NoQuorum [Progressing Degraded]", None));
}

#[test]
fn a_deposed_leader_is_passed_over() {
    let mut observed = healthy(&three());
    let deposed = observed.report_mut(1);
    deposed.role = Leader;
    deposed.leader = Some(1);
    assert_eq!(status(&three(), &observed).leader.as_deref(), Some("demo-1"));
}

#[test]
fn a_new_spec_is_not_ready_on_the_strength_of_the_old_one() {
    let upgraded = cluster(json!({"image": "zabra:2"}));
    assert_eq!(summary(&status(&upgraded, &healthy(&three()))), "Applying [Available Progressing]");

    let mut observed = healthy(&upgraded);
    observed.stateful_sets.get_mut(&Group::Voters).unwrap().revision = None;
    assert_eq!(summary(&status(&upgraded, &observed)), "Applying [Available Progressing]");

    observed.stateful_sets.get_mut(&Group::Voters).unwrap().revision = Some("newer".into());
    assert_eq!(summary(&status(&upgraded, &observed)), "Restarting [Available Progressing]");
}

#[test]
fn session_bounds_are_shown_only_once_every_server_has_them() {
    let mut observed = healthy(&three());
    observed.report_mut(3).max_session_timeout_ms = 9000;
    let status = status(&three(), &observed);
    assert_eq!((summary(&status).as_str(), status.session_timeout), ("Applying [Available Progressing]", None));
}

#[test]
fn a_joiner_is_listed_and_not_yet_counted() {
    let four = cluster(json!({"replicas": 4, "clusterDomain": "example.org"}));
    let status =
        status(&four, &with_membership(&four, Membership::settled(3, 1), &[Leader, Follower, Follower, Recovering]));
    assert_eq!((summary(&status).as_str(), status.replicas), ("Scaling [Available Progressing]", 3));
    assert!(condition(&status, READY).message.ends_with("demo-3 is copying from the leader."));
    assert_eq!(
        condition(&status, "Progressing").message,
        "Going from 3 to 4 voters; demo-3 joins once it has caught up, and it does not follow the leader."
    );
    assert_eq!(json!(status.members[3]), json!({"name": "demo-3", "id": 4, "role": "recovering"}));
    assert!(status.connection_string.ends_with(",demo-2.apps.svc.example.org:2181"));
}

#[test]
fn a_roll_names_the_voter_that_holds_it_up() {
    let mut observed = healthy(&three());
    observed.outdate(3);
    observed.report_mut(2).learners[0].lag = 5678;
    let status = status(&three(), &observed);
    assert_eq!(
        condition(&status, READY).message,
        "Yet to restart: demo-2; a voter restarts only while all are healthy, and demo-0 trails the leader."
    );
    assert_eq!(status.members[0].lag, Some(5000));
}

#[test]
fn a_step_that_is_postponed_is_no_fault() {
    let mut observed = healthy(&three());
    let previous = ZookeeperClusterStatus::default();
    observed.outdate(3);
    let context = StatusContext { previous: &previous, generation: 7, now: at(0) };
    let after = |outcome| of(&three(), &observed, &plan(&three(), &observed), &[outcome], &context);
    let postponed = after(Outcome::Postponed("no budget".into()));
    assert_eq!(summary(&postponed), "Restarting [Available Progressing]");
    assert!(condition(&postponed, READY).message.ends_with("Waiting to restart demo-2: no budget."));
    assert_eq!(summary(&after(Outcome::Failed("forbidden".into()))), "StepFailed [Available Degraded]");
}

#[test]
fn a_filling_volume_is_a_warning() {
    let with_free = |gibibytes: u64| {
        let mut observed = healthy(&three());
        let report = observed.report_mut(1);
        report.disk_total_bytes = 500 << 30;
        report.disk_free_bytes = gibibytes << 30;
        summary(&status(&three(), &observed))
    };
    assert_eq!([3, 1].map(with_free), ["Ready [Available Ready]", "Ready [Available Ready Degraded]"]);
}

#[test]
fn the_most_pressing_shortage_is_named() {
    let usage = |state| Some(Usage { tree_bytes: 1, limit_bytes: 1, state });
    let mut observed = healthy(&three());
    let degraded = |observed: &Observed| condition(&status(&three(), observed), "Degraded").clone();
    observed.report_mut(1).volume = usage(UsageState::Filling);
    assert_eq!(degraded(&observed).reason, "DiskFilling");
    observed.report_mut(1).memory = usage(UsageState::Filling);
    assert_eq!(degraded(&observed).reason, "MemoryFilling");
    observed.server_mut(2).was_oom_killed = true;
    assert!(degraded(&observed).message.starts_with("demo-1 was OOMKilled"));
    observed.report_mut(3).volume = usage(UsageState::Full);
    assert_eq!(degraded(&observed).reason, "DiskFull");
    observed.report_mut(3).memory = usage(UsageState::Full);
    assert!(degraded(&observed).message.starts_with("The memory of demo-2 is full, so writes"));
    assert_eq!(summary(&status(&three(), &observed)), "Ready [Available Ready Degraded]");
}

#[test]
fn a_volume_that_has_yet_to_grow_is_waited_for() {
    let mut observed = healthy(&three());
    observed.add_claim(1).capacity_bytes = Some(1 << 30);
    assert_eq!(summary(&status(&three(), &observed)), "Resizing [Available Progressing]");
}

#[test]
fn voters_that_the_operator_did_not_choose_are_reported() {
    let mut observed = healthy(&three());
    observed.report_mut(2).voters = vec![1, 2, 7];
    assert_eq!(summary(&status(&three(), &observed)), "UnknownMembership [Available Degraded]");
}

#[test]
fn wiped_voters_are_lost_data_only_when_no_quorum_remains() {
    let mut observed = healthy(&three());
    observed.wipe(1);
    assert_eq!(summary(&status(&three(), &observed)), "WaitingForMembers [Available Progressing]");
    observed.server_mut(1).is_overdue = true;
    assert_eq!(summary(&status(&three(), &observed)), "WaitingForMembers [Available Progressing Degraded]");
    observed.wipe(3);
    assert_eq!(summary(&status(&three(), &observed)), "DataLost [Degraded]");
}

#[test]
fn founders_that_await_their_call_have_lost_nothing() {
    assert_eq!(condition(&status(&three(), &bootstrapped(&three(), &[Empty; 3])), READY).reason, "NoQuorum");
}

#[test]
fn a_failing_member_needs_a_person() {
    let mut observed = healthy(&three());
    observed.server_mut(1).state = ServerState::Failing("cannot pull zabra:9".into());
    let status = status(&three(), &observed);
    assert_eq!(summary(&status), "MemberFailing [Available Degraded]");
    assert_eq!(condition(&status, "Degraded").message, "demo-0 cannot pull zabra:9.");
}

#[test]
fn a_lost_record_does_not_hide_that_the_ensemble_serves() {
    let observed = Observed { record: nothing().record, ..healthy(&three()) };
    assert_eq!(summary(&status(&three(), &observed)), "RecordMissing [Available Degraded]");
}

#[test]
fn a_fragile_layout_is_pointed_out() {
    let lone = cluster(json!({"replicas": 1}));
    assert_eq!(condition(&status(&lone, &bootstrapped(&lone, &[Leader])), "Degraded").reason, "NoRedundancy");

    let mut observed = healthy(&three());
    assert_eq!(condition(&status(&three(), &observed), "Degraded").reason, "NoFault");
    observed.server_mut(3).node = Some("node1".into());
    assert_eq!(condition(&status(&three(), &observed), "Degraded").reason, "VotersShareNode");
}

#[test]
fn a_long_list_of_members_is_cut_short() {
    let status = status(&cluster(json!({"observers": {"replicas": 154}})), &nothing());
    assert!(condition(&status, "Progressing").message.ends_with("demo-observer-1 has no pod; and 152 more."));
}

#[test]
fn an_invalid_spec_claims_nothing_about_the_members() {
    let previous = status(&three(), &healthy(&three()));
    let status = of_invalid_spec("no", &StatusContext { previous: &previous, generation: 8, now: at(1) });
    assert_eq!(summary(&status), "InvalidSpec [Degraded]");
    assert_eq!((condition(&status, "Available").status.as_str(), status.leader.as_ref()), ("Unknown", None));
}

#[test]
fn a_renewal_leaves_a_cluster_ready_until_it_is_a_month_late() {
    let mut observed = healthy(&three());
    observed.report_mut(3).peer_certificates = None;
    observed.now += Duration::from_hours(121 * 24);
    let routine = status(&three(), &observed);
    assert_eq!(summary(&routine), "Ready [Available Ready]");
    assert!(routine.peer_certificate.unwrap().renewal.unwrap().ends_with(": demo-2."));
    observed.now += Duration::from_hours(30 * 24);
    assert_eq!(summary(&status(&three(), &observed)), "RenewalOverdue [Available Degraded]");
}

#[test]
fn a_pause_does_not_hide_a_late_renewal() {
    let mut observed = healthy(&three());
    observed.now += Duration::from_hours(151 * 24);
    let status = status(&cluster(json!({"paused": true})), &observed);
    assert_eq!(summary(&status), "Paused [Available Degraded]");
    assert_eq!(condition(&status, "Degraded").reason, "RenewalOverdue");
}

#[test]
fn a_users_certificate_shows_its_expiry_and_is_a_fault_near_it() {
    let mut observed = healthy(&three());
    let mine = Credentials { issued: None, ..credentials() };
    observed.secrets.user_certificate = Some(Ok(mine.clone()));
    observed.secrets.keyring = StoredKeyring::Present { keyring: Keyring::settled(mine).into(), version: "1".into() };
    observed.now += Duration::from_hours(334 * 24);
    let early = status(&three(), &observed);
    assert_eq!(summary(&early), "Ready [Available Ready]");
    assert_eq!(early.peer_certificate.unwrap().expires.unwrap(), "2028-01-15T08:00:00Z");
    observed.now += Duration::from_hours(2 * 24);
    assert_eq!(summary(&status(&three(), &observed)), "CertificateExpiring [Available Degraded]");
    assert_eq!(summary(&status(&cluster(json!({"paused": true})), &observed)), "Paused [Available Degraded]");
}

#[test]
fn the_connection_string_keeps_its_port_until_a_voter_has_given_it_up() {
    let secure = cluster(json!({"clients": {"tls": {"secretName": "tls"}}}));
    let mut observed = healthy(&three());
    assert!(status(&secure, &observed).connection_string.ends_with(":2181"));
    observed.server_mut(1).client_ports = secure.client_ports();
    assert!(status(&secure, &observed).connection_string.ends_with(":2281"));
}

#[test]
fn a_member_with_another_history_is_named_with_the_choice_to_make() {
    let mut observed = healthy(&three());
    observed.keep_out(3, ObstacleReason::HistoryConflict);
    let status = status(&three(), &observed);
    assert_eq!(summary(&status), "HistoryConflict [Available Degraded]");
    let message = &condition(&status, "Degraded").message;
    assert!(message.starts_with("demo-2 stays out: It found this. Both histories are on disk"), "{message}");
    assert!(message.contains("zabra backup --offline") && message.contains("pvc/data-demo-2 pod/demo-2"), "{message}");
}

#[test]
fn a_conflict_that_leaves_no_leader_asks_for_no_deletion() {
    let mut observed = bootstrapped(&three(), &[Electing, Electing]);
    for myid in 1..=2 {
        observed.keep_out(myid, ObstacleReason::HistoryConflict);
    }
    let status = status(&three(), &observed);
    assert_eq!(summary(&status), "HistoryConflict [Degraded]");
    let message = &condition(&status, "Degraded").message;
    assert!(message.contains("zabra rebuild") && !message.contains("delete"), "{message}");
}

#[test]
fn a_voter_that_leads_a_rival_history_is_neither_the_leader_nor_ready() {
    let mut observed = healthy(&three());
    observed.force_new_cluster(1);
    let beside = status(&three(), &observed);
    assert_eq!(summary(&beside), "HistoryConflict [Available Degraded]");
    assert_eq!((beside.leader.as_deref(), beside.ready_voters), (Some("demo-1"), 2));
    assert!(condition(&beside, READY).message.starts_with("demo-0 leads a history of its own"));

    observed.servers.retain(|&myid, _| myid == 1);
    let alone = status(&three(), &observed);
    assert_eq!((summary(&alone).as_str(), alone.leader), ("Rebuilding [Progressing Degraded]", None));
}

#[test]
fn beside_voters_without_a_leader_the_advice_spares_the_rebuilt_history() {
    let mut observed = bootstrapped(&three(), &[Electing, Electing]);
    observed.force_new_cluster(1);
    observed.keep_out(2, ObstacleReason::HistoryConflict);
    let status = status(&three(), &observed);
    let message = &condition(&status, "Degraded").message;
    assert!(message.contains("pvc/data-demo-1") && !message.contains("pvc/data-demo-0"), "{message}");
}

#[test]
fn lost_data_is_sought_on_the_member_that_has_the_most() {
    let observing = cluster(json!({"observers": {"replicas": 1}}));
    let mut observed = bootstrapped(&observing, &[Electing; 3]);
    observed.wipe(1);
    observed.wipe(2);
    let observer = Group::Observers.myid(0);
    for (of_observer, advice) in [(7, "demo-2 has the most"), (8, "the observer demo-observer-0 has the most")] {
        observed.report_mut(3).last_logged = 7;
        observed.report_mut(observer).last_logged = of_observer;
        let status = status(&observing, &observed);
        assert!(condition(&status, READY).message.contains(advice), "{}", condition(&status, READY).message);
    }
}

#[test]
fn claims_that_will_go_with_their_pods_are_a_fault_once_they_are_a_majority() {
    let mut observed = healthy(&three());
    observed.add_claim(1).is_terminating = true;
    assert!(!summary(&status(&three(), &observed)).contains("Degraded"));
    observed.add_claim(2).is_terminating = true;
    assert_eq!(summary(&status(&three(), &observed)), "ClaimsDeleted [Available Degraded]");
}

#[test]
fn an_obstacle_comes_with_a_remedy_for_kubernetes_once_it_is_more_than_a_start() {
    let mut observed = healthy(&three());
    observed.keep_out(3, ObstacleReason::NotAdmitted);
    let lasting = status(&three(), &observed);
    assert_eq!(summary(&lasting), "MemberKeptOut [Available Degraded]");
    assert!(condition(&lasting, READY).message.starts_with("demo-2 stays out: It found this. See that the leader's"));
    observed.server_mut(3).is_overdue = false;
    assert_eq!(summary(&status(&three(), &observed)), "WaitingForMembers [Available Progressing]");

    observed.keep_out(3, ObstacleReason::Other);
    assert!(condition(&status(&three(), &observed), "Degraded").message.ends_with("Use a shell."));
}

#[test]
fn an_image_that_keeps_the_names_of_another_namespace_is_pointed_out() {
    let mut observed = bootstrapped(&three(), &[Electing; 3]);
    observed.keep_former_names(2);
    let status = status(&three(), &observed);
    assert_eq!(summary(&status), "ImageCannotMove [Degraded]");
    assert!(condition(&status, READY).message.contains("demo-1 name voters in namespace before"));
}

#[test]
fn no_advice_is_to_delete_what_is_not_ours() {
    let mut their_set = healthy(&three());
    their_set.object_mut(Kind::StatefulSet, "demo").metadata = Default::default();
    let their_claims = Observed { record: StoredRecord::Missing { claims: vec!["data-demo-0".into()] }, ..nothing() };
    for observed in [their_set, their_claims] {
        let status = status(&three(), &observed);
        let ready = condition(&status, READY);
        assert_eq!(ready.reason, "NameTaken");
        assert!(!ready.message.contains("delet"), "{}", ready.message);
    }
}

#[test]
fn a_server_with_an_unknown_role_does_not_count_as_serving() {
    let mut observed = healthy(&three());
    observed.report_mut(3).role = Unknown;
    let status = status(&three(), &observed);
    assert_eq!(summary(&status), "WaitingForMembers [Available Progressing]");
    assert_eq!(condition(&status, READY).message, "demo-2 reports a role that this operator does not know.");
    assert_eq!(status.ready_voters, 2);
    assert_eq!(status.members[2].role, MemberRole::Unreachable);
}
