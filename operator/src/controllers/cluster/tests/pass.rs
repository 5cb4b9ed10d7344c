//! Whole passes: what they write, what they report, and when they ask for the next pass.

use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use kube::runtime::controller::Action;
use serde_json::{Value, json};
use zabra_admin::{Role, STATUS_PATH, Status};
use zabra_api::names::Names;
use zabra_planner::secrets::record_secret;

use super::mock::{Mock, RECORD, RESOURCE};
use crate::controllers::cluster::observe::observe;
use crate::controllers::cluster::pass::pass;

async fn run_pass(mock: &Mock) -> anyhow::Result<Action> {
    pass(&mock.context, &Names { cluster: "demo".into(), namespace: "apps".into() }).await
}

fn ready_condition(mock: &Mock) -> Value {
    let conditions = mock.get(RESOURCE)["status"]["conditions"].take();
    conditions.as_array().unwrap().iter().find(|condition| condition["type"] == "Ready").unwrap().clone()
}

/// A cluster of one voter, after the passes that create its record and its objects.
async fn created() -> Mock {
    let mock = Mock::new(json!({"replicas": 1}));
    for _ in 0..3 {
        run_pass(&mock).await.unwrap();
    }
    mock.take_writes();
    mock
}

#[tokio::test]
async fn a_new_cluster_gets_its_record_with_an_event_that_says_why() {
    let mock = Mock::new(json!({}));
    assert_eq!(run_pass(&mock).await.unwrap(), Action::requeue(Duration::from_millis(100)));
    assert_eq!(mock.get(RECORD)["type"], "zabra.dev/ensemble");
    assert_eq!(mock.take_events(), ["Normal: record a new ensemble of size 3, because the cluster is new"]);
    assert_eq!(ready_condition(&mock)["reason"], "Founding");
}

#[tokio::test]
async fn a_pass_that_finds_nothing_new_writes_nothing() {
    let mock = created().await;
    assert_ne!(run_pass(&mock).await.unwrap(), Action::requeue(Duration::from_millis(100)));
    let writes = mock.take_writes();
    assert!(writes.is_empty(), "{writes:?}");
}

#[tokio::test]
async fn a_step_that_keeps_failing_causes_one_event() {
    let mock = Mock::new(json!({}));
    mock.refuse("/api/v1/namespaces/apps/secrets", StatusCode::FORBIDDEN, "Forbidden");
    for _ in 0..2 {
        run_pass(&mock).await.unwrap();
    }
    assert_eq!(mock.take_events(), ["Warning: Could not record a new ensemble of size 3: Refused as Forbidden"]);
    assert_eq!(ready_condition(&mock)["reason"], "StepFailed");
}

#[tokio::test]
async fn an_invalid_spec_gets_a_status_and_nothing_else() {
    let mock = Mock::new(json!({"replicas": "three"}));
    run_pass(&mock).await.unwrap();
    assert_eq!(ready_condition(&mock)["reason"], "InvalidSpec");
    assert_eq!(mock.take_writes().len(), 1);
}

#[tokio::test]
async fn a_status_that_loses_a_race_is_no_failure() {
    let mock = Mock::new(json!({"paused": true}));
    mock.refuse(&format!("{RESOURCE}/status"), StatusCode::CONFLICT, "Conflict");
    assert!(run_pass(&mock).await.is_ok());
    mock.refuse(&format!("{RESOURCE}/status"), StatusCode::FORBIDDEN, "Forbidden");
    assert!(run_pass(&mock).await.is_err());
}

#[tokio::test]
async fn a_resource_that_is_being_deleted_is_left_alone_and_leaves_the_metrics() {
    let mock = Mock::new(json!({}));
    run_pass(&mock).await.unwrap();
    mock.take_writes();
    assert!(mock.context.metrics.to_text().contains(r#"name="demo""#));

    let mut resource = mock.get(RESOURCE);
    resource["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
    mock.put(RESOURCE, resource);
    assert_eq!(run_pass(&mock).await.unwrap(), Action::await_change());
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
