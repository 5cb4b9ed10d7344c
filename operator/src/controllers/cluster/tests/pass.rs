//! Whole passes: what they write, what they report, and when they ask for the next pass.

use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use zabra_admin::{Role, STATUS_PATH, Status};
use zabra_planner::schedule::{Pace, Repeats, Timer};
use zabra_planner::secrets::record_secret;

use super::mock::{Mock, RECORD, RESOURCE, STATEFUL_SET, names};
use crate::controllers::cluster::observe::observe;
use crate::controllers::cluster::pass::pass;

async fn created() -> Mock {
    Mock::created(json!({"replicas": 1})).await
}

async fn first_timer_after_a_pass(mock: &Mock) -> Timer {
    let summary = mock.pass().await.unwrap().unwrap().summary;
    Pace::default().after_pass(&summary, Timestamp::now(), Duration::ZERO)[0]
}

#[tokio::test]
async fn a_new_cluster_gets_its_record_with_an_event_that_says_why() {
    let mock = Mock::new(json!({}));
    assert_eq!(first_timer_after_a_pass(&mock).await.after, Duration::from_millis(100));
    assert_eq!(mock.get(RECORD)["type"], "zabra.dev/ensemble");
    assert_eq!(mock.take_events(), ["Normal: record a new ensemble of size 3, because the cluster is new"]);
    assert_eq!(mock.ready_condition()["reason"], "Founding");
}

#[tokio::test]
async fn a_pass_that_finds_nothing_new_writes_nothing() {
    let mock = created().await;
    assert_ne!(first_timer_after_a_pass(&mock).await.after, Duration::from_millis(100));
    let writes = mock.take_writes();
    assert!(writes.is_empty(), "{writes:?}");
}

#[tokio::test]
async fn a_step_that_keeps_failing_causes_one_event() {
    let mock = Mock::new(json!({}));
    mock.refuse("/api/v1/namespaces/apps/secrets", StatusCode::FORBIDDEN, "Forbidden");
    for _ in 0..2 {
        mock.pass().await.unwrap();
    }
    assert_eq!(mock.take_events(), ["Warning: Could not record a new ensemble of size 3: Refused as Forbidden"]);
    assert_eq!(mock.ready_condition()["reason"], "StepFailed");
}

#[tokio::test]
async fn an_image_that_a_webhook_keeps_rewriting_causes_a_few_repairs_and_events() {
    let mock = created().await;
    let mut repeats = Repeats::default();
    let mut writes = Vec::new();
    for _ in 0..20 {
        let mut set = mock.get(STATEFUL_SET);
        set["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror/zabra:1".into();
        mock.put(STATEFUL_SET, set);
        pass(&mock.context, &names(), &mut repeats).await.unwrap();
        writes.extend(mock.take_writes());
    }
    let count = |suffix| writes.iter().filter(|write| write.path.ends_with(suffix)).count();
    // On a slow machine, the first late repair and its warning may fall within the test.
    assert!((3..=4).contains(&count(STATEFUL_SET)), "{}", count(STATEFUL_SET));
    assert_eq!(count("/events"), count(STATEFUL_SET) - 2);
}

#[tokio::test]
async fn an_invalid_spec_gets_a_status_and_nothing_else() {
    let mock = Mock::new(json!({"replicas": "three"}));
    mock.pass().await.unwrap();
    assert_eq!(mock.ready_condition()["reason"], "InvalidSpec");
    assert_eq!(mock.take_writes().len(), 1);
}

#[tokio::test]
async fn a_status_that_loses_a_race_is_no_failure() {
    let mock = Mock::new(json!({"paused": true}));
    mock.refuse(&format!("{RESOURCE}/status"), StatusCode::CONFLICT, "Conflict");
    assert!(mock.pass().await.is_ok());
    mock.refuse(&format!("{RESOURCE}/status"), StatusCode::FORBIDDEN, "Forbidden");
    assert!(mock.pass().await.is_err());
}

#[tokio::test]
async fn a_resource_that_is_being_deleted_is_left_alone_and_leaves_the_metrics() {
    let mock = Mock::new(json!({}));
    mock.pass().await.unwrap();
    mock.take_writes();
    assert!(mock.context.metrics.to_text().contains(r#"name="demo""#));

    let mut resource = mock.get(RESOURCE);
    resource["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
    mock.put(RESOURCE, resource);
    assert!(mock.pass().await.unwrap().is_none());
    assert!(mock.take_writes().is_empty());
    assert!(!mock.context.metrics.to_text().contains(r#"name="demo""#));
}

#[tokio::test]
async fn a_report_with_an_unknown_role_is_read_and_its_server_does_not_serve() {
    let mut mock = created().await;
    mock.add_pod();
    let record = record_secret::parse(&serde_json::from_value(mock.get(RECORD)).unwrap()).unwrap();
    let mut report = json!(Status { id: 1, ensemble_id: Some(record.ensemble_id), zxid: 77, ..Status::default() });
    report["role"] = "witness".into();
    mock.serve_admin_api(Router::new().route(STATUS_PATH, get(Json(report)))).await;

    let observed = observe(&mock.context, &mock.cluster()).await.unwrap();
    let server = &observed.servers[&1];
    assert_eq!(server.report().map(|report| (report.role, report.zxid)), Some((Role::Unknown, 77)));
    assert!(server.is_ready && !server.is_in_service());
}

#[tokio::test]
async fn a_refused_request_for_a_report_is_quoted_by_its_code_alone() {
    let mut mock = created().await;
    mock.add_pod();
    mock.serve_admin_api(Router::new().route(STATUS_PATH, get((StatusCode::BAD_GATEWAY, "request 12345")))).await;
    let observed = observe(&mock.context, &mock.cluster()).await.unwrap();
    assert_eq!(observed.servers[&1].why_out_of_service(), Some("does not answer on port 8080: HTTP 502 Bad Gateway"));
}
