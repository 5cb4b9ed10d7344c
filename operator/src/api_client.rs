//! The client of the Kubernetes API: its timeouts, and a tally of what each piece of work asks of the API server.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use axum::http::HeaderMap;
use axum::http::header::RETRY_AFTER;
use axum::http::response::Response;
use kube::client::ClientBuilder;
use tower::BoxError;
use tower::util::MapFutureLayer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest wait for a response to begin. An admission webhook may take 30 s.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(35);
/// How long a watch lasts before it is renewed, and so how long a connection that has silently died goes unnoticed.
pub const WATCH_SECONDS: u32 = 120;
/// The longest silence in the middle of a response. A watch may be silent for as long as it lasts.
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// A proxy that is set up wrongly must not stop the operator for hours.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(10);

/// What a piece of work has asked of the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub requests: u32,
    /// The longest `Retry-After` among the responses, or zero. kube's errors do not carry that header.
    pub retry_after: Duration,
}

tokio::task_local! {
    static TALLY: Cell<Tally>;
}

pub async fn connect() -> Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    // The client's own retries would repeat a refused eviction for minutes on the strength of an old plan. The next
    // pass is the only retry.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(READ_TIMEOUT);
    config.write_timeout = Some(RESPONSE_TIMEOUT);
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapFutureLayer::new(supervise)).build())
}

/// Runs the work, and counts the requests that it makes in this task.
pub async fn tallied<T>(work: impl Future<Output = T>) -> (T, Tally) {
    TALLY.scope(Cell::default(), async { (work.await, TALLY.with(Cell::get)) }).await
}

/// Limits the wait for one response, and adds the request to the tally of the task that waits.
pub async fn supervise<B, E: Into<BoxError>>(
    response: impl Future<Output = Result<Response<B>, E>>,
) -> Result<Response<B>, BoxError> {
    add_to_tally(|tally| tally.requests += 1);
    let Ok(response) = tokio::time::timeout(RESPONSE_TIMEOUT, response).await else {
        return Err(format!("the API server did not answer within {RESPONSE_TIMEOUT:?}").into());
    };
    let response = response.map_err(Into::into)?;
    if let Some(wait) = retry_after(response.headers()) {
        add_to_tally(|tally| tally.retry_after = tally.retry_after.max(wait));
    }
    Ok(response)
}

/// Does nothing outside [`tallied`], as for the watches and the Lease.
fn add_to_tally(add: impl FnOnce(&mut Tally)) {
    let _ = TALLY.try_with(|cell| {
        let mut tally = cell.get();
        add(&mut tally);
        cell.set(tally);
    });
}

/// The API server gives seconds, and never a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use axum::Router;
    use axum::http::StatusCode;
    use tower::ServiceExt;

    use super::*;

    fn client_of(routes: Router) -> kube::Client {
        kube::Client::new(ServiceExt::<axum::http::Request<kube::client::Body>>::map_future(routes, supervise), "apps")
    }

    #[tokio::test]
    async fn each_piece_of_work_gets_its_own_requests_and_their_retry_after() {
        let throttled = (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "7")], "Too many requests");
        let client = client_of(Router::new().fallback(throttled));
        let twice = async {
            client.apiserver_version().await.unwrap_err();
            client.apiserver_version().await.unwrap_err();
        };
        let (((), busy), ((), idle)) = tokio::join!(tallied(twice), tallied(tokio::task::yield_now()));
        assert_eq!((busy, idle), (Tally { requests: 2, retry_after: Duration::from_secs(7) }, Tally::default()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_gets_no_answer_fails() {
        let error = client_of(Router::new().fallback(pending::<()>)).apiserver_version().await.unwrap_err();
        assert!(error.to_string().contains("did not answer within 35s"), "{error}");
    }
}
