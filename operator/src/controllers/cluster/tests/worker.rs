//! When workers make passes. Time is virtual, except where a mock server is asked over loopback.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use zabra_admin::{Role, STATUS_PATH, Status};
use zabra_planner::schedule::{ExpectedAnswers, Lane};

use super::mock::{Mock, RESOURCE, STATEFUL_SET, names};
use crate::controllers::cluster::lookout;
use crate::controllers::cluster::observe::observe;
use crate::controllers::cluster::worker::{Crew, Worker};

/// The resourceVersion that the mock gives to all that it stores.
const STORED_VERSION: &str = "7";

/// A stopped cluster is Ready without any server.
async fn settled() -> Mock {
    let mock = Mock::created(json!({"stopped": true})).await;
    for path in [STATEFUL_SET.into(), format!("{STATEFUL_SET}-observer")] {
        let mut set = mock.get(&path);
        set["status"] = json!({"updateRevision": "current"});
        mock.put(&path, set);
    }
    mock.pass().await.unwrap();
    assert_eq!(mock.ready_condition()["status"], "True");
    mock.take_reads();
    mock
}

/// The workers all look after the mock's one cluster, and do not know it.
fn start_workers(mock: &Mock, count: usize) -> Vec<Worker> {
    let crew = Crew::new(mock.context.clone());
    (0..count).map(|_| Worker::start(&crew, names(), "1".into(), Lane::Start)).collect()
}

async fn reads_within(mock: &Mock, seconds: u64) -> Vec<String> {
    sleep(Duration::from_secs(seconds)).await;
    mock.take_reads()
}

async fn passes_within(mock: &Mock, seconds: u64) -> usize {
    reads_within(mock, seconds).await.iter().filter(|path| *path == RESOURCE).count()
}

#[tokio::test(start_paused = true)]
async fn a_change_prompts_one_pass_and_what_the_last_pass_has_seen_prompts_none() {
    let mock = settled().await;
    let worker = start_workers(&mock, 1).remove(0);
    assert_eq!(passes_within(&mock, 1).await, 1);
    worker.note_resource(STORED_VERSION.into());
    assert_eq!(passes_within(&mock, 1).await, 0);
    worker.note_resource("8".into());
    assert_eq!(passes_within(&mock, 1).await, 1);
    worker.note_changed_object();
    worker.note_changed_object();
    assert_eq!(passes_within(&mock, 1).await, 1);

    assert_eq!(passes_within(&mock, 60).await, 4);
    drop(worker);
    assert_eq!(passes_within(&mock, 60).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_settled_clusters_costs_a_fixed_rate_and_does_not_delay_a_change() {
    let mock = settled().await;
    let workers = start_workers(&mock, 40);
    reads_within(&mock, 20).await;
    let requests = reads_within(&mock, 30).await.len();
    assert!((10 * 30..16 * 30).contains(&requests), "{requests}");

    // Some twenty-five clusters are now in the queue for a routine pass, which lets one through in over a second.
    workers[..10].iter().for_each(Worker::note_changed_object);
    assert!(passes_within(&mock, 1).await >= 10);
}

#[tokio::test(start_paused = true)]
async fn a_busy_api_server_is_left_alone_for_as_long_as_it_asks() {
    let mock = settled().await;
    mock.set_busy_for(Some(30));
    let worker = start_workers(&mock, 1).remove(0);
    assert_eq!(reads_within(&mock, 1).await, [RESOURCE]);
    mock.set_busy_for(None);
    worker.note_changed_object();
    assert_eq!(passes_within(&mock, 28).await, 0);
    assert_eq!(passes_within(&mock, 2).await, 1);
}

#[tokio::test]
async fn the_lookout_waits_while_the_leader_leads_and_returns_once_it_does_not() {
    let mut mock = Mock::created(json!({"replicas": 1})).await;
    let before = observe(&mock.context, &mock.cluster()).await.unwrap();
    let ensemble_id = Some(before.record().unwrap().ensemble_id.clone());
    let leading =
        Status { id: 1, ensemble_id, role: Role::Leader, leader: Some(1), voters: vec![1], ..Status::default() };
    let electing = Status { role: Role::Electing, leader: None, ..leading.clone() };
    // The pass gets the last of these, and the lookout gets the others.
    let reports = Arc::new(Mutex::new(vec![electing, Status { zxid: 9, ..leading.clone() }, leading]));
    let remaining = reports.clone();
    mock.add_pod();
    mock.serve_admin_api(Router::new().route(STATUS_PATH, get(async move || Json(remaining.lock().pop())))).await;

    let answers = ExpectedAnswers::of(&mock.cluster(), &observe(&mock.context, &mock.cluster()).await.unwrap());
    timeout(Duration::from_secs(60), lookout::await_new_leadership(&mock.context.admin, &answers)).await.unwrap();
    assert!(reports.lock().is_empty());
}
