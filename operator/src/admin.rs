//! A client of the servers' admin API.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use zabra_admin::{STATUS_PATH, Status};

use crate::names::ADMIN_PORT;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// A call did not reach its server, or does not suit the state that things are in.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotNow(pub String);

/// Calls pods by address, which is right at once, where a name may be stale for 30 s.
pub struct AdminClient(Client<HttpConnector, Full<Bytes>>);

impl AdminClient {
    pub fn new() -> Self {
        // A pooled connection would outlive its pod, and cost a timeout to find out.
        Self(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http())
    }

    pub async fn status(&self, pod: IpAddr) -> Result<Status> {
        let (status, reply) = self.send(Request::get(url(pod, STATUS_PATH)).body(Full::default())?).await?;
        ensure!(status.is_success(), "HTTP {status}");
        Ok(serde_json::from_slice(&reply)?)
    }

    pub async fn post(&self, pod: IpAddr, path: &str, body: &impl Serialize, token: &SecretString) -> Result<()> {
        let mut credential = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        credential.set_sensitive(true);
        let body = serde_json::to_vec(body)?;
        let request = Request::post(url(pod, path))
            .header(AUTHORIZATION, credential)
            .header(CONTENT_TYPE, "application/json")
            .body(body.into())?;
        let (status, reply) = self.send(request).await.map_err(|error| NotNow(error.root_cause().to_string()))?;
        let reason = format!("{:.200}", String::from_utf8_lossy(&reply).trim());
        match status {
            StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE => Err(NotNow(reason).into()),
            _ if status.is_success() => Ok(()),
            _ => bail!("HTTP {status}: {reason}"),
        }
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes)> {
        let exchange = async {
            let reply = self.0.request(request).await?;
            let status = reply.status();
            let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
            Ok((status, body.map_err(|error| anyhow!(error))?.to_bytes()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await.ok().context("timed out")?
    }
}

fn url(pod: IpAddr, path: &str) -> String {
    format!("http://{}{path}", SocketAddr::new(pod, ADMIN_PORT.number))
}
