//! Asks one server for its report again and again, over one connection.
//!
//! A closed connection stays in a node's connection tracking for two minutes. Hundreds of new connections a second would
//! fill a good part of that table.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::{Error, read_status, successful_body, within};
use crate::{STATUS_PATH, Status};

/// Keeps its connection until it is dropped, and makes a new one if the server has closed it. It sends no token.
pub struct StatusPoller {
    transport: legacy::Client<HttpConnector, Empty<Bytes>>,
    url: String,
    timeout: Duration,
}

impl StatusPoller {
    /// `timeout` limits the whole of each call.
    pub fn new(address: SocketAddr, timeout: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(timeout));
        connector.set_nodelay(true);
        let transport = legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(1).build(connector);
        Self { transport, url: format!("http://{address}{STATUS_PATH}"), timeout }
    }

    /// Fetches the server's report on itself.
    pub async fn status(&self) -> Result<Status, Error> {
        let request = Request::get(&self.url).body(Empty::new())?;
        within(self.timeout, async { read_status(successful_body(self.transport.request(request)).await?).await }).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::routing::get;
    use axum::serve::ListenerExt;
    use axum::{Json, Router};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn many_reports_come_over_one_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let poller = StatusPoller::new(listener.local_addr().unwrap(), Duration::from_secs(60));
        let accepted = Arc::new(AtomicUsize::new(0));
        let counter = accepted.clone();
        let listener = listener.tap_io(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        let routes = Router::new().route(STATUS_PATH, get(Json(Status { id: 4, ..Status::default() })));
        tokio::spawn(async { axum::serve(listener, routes).await });

        for _ in 0..5 {
            assert_eq!(poller.status().await.unwrap().id, 4);
            tokio::task::yield_now().await;
        }
        assert_eq!(accepted.load(Ordering::Relaxed), 1);
    }
}
