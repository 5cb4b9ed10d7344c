//! Operators that compete for one Lease in a mock of the API server, in virtual time.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::*;

#[derive(Default)]
struct ApiServer {
    lease: Option<Value>,
    version: u64,
    /// How many of the coming requests get no answer.
    hangs: usize,
}

type Shared = Arc<Mutex<ApiServer>>;

struct Operator {
    has_begun: Arc<AtomicBool>,
    stop: Arc<Notify>,
    task: JoinHandle<Result<()>>,
}

impl Operator {
    /// Starts an operator, and gives it time for its first attempt.
    async fn start(api: &Shared, identity: &'static str) -> Self {
        let client = Client::new(Router::new().fallback(answer).with_state(api.clone()), "operators");
        let (has_begun, stop) = (Arc::new(AtomicBool::new(false)), Arc::new(Notify::new()));
        let flag = has_begun.clone();
        let work = async move {
            flag.store(true, Ordering::Relaxed);
            pending().await
        };
        let task = tokio::spawn(lead(client, "lock", identity, work, stop.clone().notified_owned()));
        pass_seconds(0.3).await;
        Self { has_begun, stop, task }
    }

    fn is_working(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed) && !self.task.is_finished()
    }

    async fn error(self) -> String {
        assert!(self.task.is_finished());
        format!("{:#}", self.task.await.unwrap().unwrap_err())
    }
}

async fn pass_seconds(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

async fn answer(State(api): State<Shared>, method: Method, body: Bytes) -> (StatusCode, Json<Value>) {
    let hangs = api.lock().hangs;
    if hangs > 0 {
        api.lock().hangs -= 1;
        return pending().await;
    }
    // Lets another operator's request come between a read and a write.
    sleep(Duration::from_millis(10)).await;
    let mut api = api.lock();
    let refusal = |code: StatusCode, reason| (code, Json(json!({"code": code.as_u16(), "reason": reason})));
    let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let expected = &body["metadata"]["resourceVersion"];
    match (method, &api.lease) {
        (Method::POST, None) => {}
        (Method::POST, Some(_)) => return refusal(StatusCode::CONFLICT, "AlreadyExists"),
        (_, None) => return refusal(StatusCode::NOT_FOUND, "NotFound"),
        (Method::GET, Some(lease)) => return (StatusCode::OK, Json(lease.clone())),
        (_, Some(lease)) if expected.is_null() || lease["metadata"]["resourceVersion"] == *expected => {}
        (_, Some(_)) => return refusal(StatusCode::CONFLICT, "Conflict"),
    }
    api.version += 1;
    body["metadata"]["resourceVersion"] = api.version.to_string().into();
    api.lease = Some(body.clone());
    (StatusCode::OK, Json(body))
}

async fn holder_and_standby() -> (Shared, Operator, Operator) {
    let api = Shared::default();
    let holder = Operator::start(&api, "a").await;
    let standby = Operator::start(&api, "b").await;
    pass_seconds(60.0).await;
    assert!(holder.is_working() && !standby.is_working());
    (api, holder, standby)
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_a_released_lease_at_once() {
    let (_, holder, standby) = holder_and_standby().await;
    holder.stop.notify_one();
    holder.task.await.unwrap().unwrap();
    pass_seconds(1.5).await;
    assert!(standby.is_working());
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_from_a_crashed_holder_once_the_lease_has_expired() {
    let (_, holder, standby) = holder_and_standby().await;
    holder.task.abort();
    pass_seconds(11.0).await;
    assert!(!standby.is_working());
    pass_seconds(7.0).await;
    assert!(standby.is_working());
}

#[tokio::test(start_paused = true)]
async fn only_one_of_two_gets_a_free_lease() {
    let api = Shared::default();
    api.lock().lease = Some(json!({"metadata": {"resourceVersion": "0"}}));
    let (a, b) = tokio::join!(Operator::start(&api, "a"), Operator::start(&api, "b"));
    assert_ne!(a.is_working(), b.is_working());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_is_made_again_by_its_holder() {
    let (api, holder, standby) = holder_and_standby().await;
    api.lock().lease = None;
    pass_seconds(60.0).await;
    assert!(holder.is_working() && !standby.is_working());
    assert_eq!(api.lock().lease.as_ref().unwrap()["spec"]["holderIdentity"], "a");
}

#[tokio::test(start_paused = true)]
async fn a_holder_outlives_one_call_that_hangs_and_stops_if_all_do() {
    let api = Shared::default();
    let holder = Operator::start(&api, "a").await;
    api.lock().hangs = 1;
    pass_seconds(60.0).await;
    assert!(holder.is_working());

    api.lock().hangs = usize::MAX;
    pass_seconds(13.0).await;
    assert_eq!(holder.error().await, "lost Lease lock: it could not be renewed for 12s");
}

#[tokio::test(start_paused = true)]
async fn a_holder_stops_when_another_has_the_lease() {
    let api = Shared::default();
    let holder = Operator::start(&api, "a").await;
    api.lock().lease = Some(json!({"metadata": {"resourceVersion": "77"}, "spec": {"holderIdentity": "b"}}));
    pass_seconds(4.0).await;
    assert_eq!(holder.error().await, "lost Lease lock: b holds it");
}
