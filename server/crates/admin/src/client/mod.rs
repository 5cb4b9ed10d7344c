//! The client of the admin API, which the operator and the command line share.

mod error;
mod poller;
mod reports;
#[cfg(test)]
mod tests;
mod tls;

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
pub use hyper::StatusCode;
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Method, Request};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::timeout;

pub use self::error::Error;
pub use self::poller::StatusPoller;
pub use self::tls::{InvalidTls, Tls};
use crate::{
    BACKUP_PATH, BOOTSTRAP_PATH, Bootstrap, ChangeMembers, HANDOVER_PATH, HandOver, MEMBERS_PATH, NewEpoch,
    REBUILD_PATH, RESTORE_PATH, Rebuild, SESSION_BOUNDS_PATH, STATUS_PATH, SessionBounds, Status,
};

/// The longest report that is read. Whatever answers at an address must not be able to fill the caller's memory.
const MAX_STATUS_BYTES: usize = 64 << 10;
/// The longest reason for a refusal that is read.
const MAX_REASON_BYTES: usize = 4 << 10;

type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// How long a [`Client`] waits. The transfer of a backup has no limit, since a backup may have any size.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The limit on opening a connection.
    pub connect: Duration,
    /// The limit on the whole of [`Client::status`].
    pub status: Duration,
    /// The limit on the whole of a call that changes something. For a restore, this is how long the upload waits for
    /// the server to accept or refuse it.
    pub call: Duration,
}

impl Timeouts {
    /// The same limit for everything.
    pub const fn all(limit: Duration) -> Self {
        Self { connect: limit, status: limit, call: limit }
    }
}

/// Calls one server's admin API. A client holds no connection, so it is cheap to make one for each call.
///
/// The token goes to the given address and nowhere else: the client uses no proxy and follows no redirect.
///
/// ```no_run
/// # use std::time::Duration;
/// # use zabra_admin::{Client, Error, HandOver, Timeouts};
/// # async fn example() -> Result<(), Error> {
/// let leader = Client::new("127.0.0.1:8080", Timeouts::all(Duration::from_secs(2))).with_token("secret");
/// let epoch = leader.status().await?.epoch;
/// leader.hand_over(&HandOver { epoch, successor: None }).await
/// # }
/// ```
// There is no `Debug`, so that the token cannot end up in a log.
#[derive(Clone)]
pub struct Client {
    /// The host and port to dial.
    address: String,
    tls: Option<Tls>,
    token: Option<String>,
    timeouts: Timeouts,
}

impl Client {
    /// `address` prints as `HOST:PORT`, with an IPv6 address in brackets, as a [`std::net::SocketAddr`] does.
    pub fn new(address: impl Display, timeouts: Timeouts) -> Self {
        Self { address: address.to_string(), tls: None, token: None, timeouts }
    }

    /// Makes every call over TLS. A call fails if the server speaks no TLS, or is not the one that `tls` expects.
    pub fn with_tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Sets the admin token, which every call but [`Self::status`] needs and sends.
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// A client for another server of the same ensemble, with this one's TLS, token and timeouts.
    pub fn at(&self, address: impl Display) -> Self {
        Self { address: address.to_string(), ..self.clone() }
    }

    /// Fetches the server's report on itself. The token is not sent, so this call is safe with an unknown listener.
    pub async fn status(&self) -> Result<Status, Error> {
        let request = self.request(Method::GET, STATUS_PATH).body(RequestBody::default())?;
        within(self.timeouts.status, async { read_status(self.send(request).await?).await }).await
    }

    /// Lets an empty voter vote, in order to bootstrap a new ensemble. See [`BOOTSTRAP_PATH`].
    pub async fn bootstrap(&self, call: &Bootstrap) -> Result<(), Error> {
        self.post(BOOTSTRAP_PATH, call).await
    }

    /// Asks the leader to change the membership. See [`MEMBERS_PATH`].
    pub async fn change_members(&self, call: &ChangeMembers) -> Result<(), Error> {
        self.post(MEMBERS_PATH, call).await
    }

    /// Asks the leader to pass leadership on. See [`HANDOVER_PATH`].
    pub async fn hand_over(&self, call: &HandOver) -> Result<(), Error> {
        self.post(HANDOVER_PATH, call).await
    }

    /// Sets the bounds on new sessions' timeouts. See [`SESSION_BOUNDS_PATH`].
    pub async fn set_session_bounds(&self, call: &SessionBounds) -> Result<(), Error> {
        self.post(SESSION_BOUNDS_PATH, call).await
    }

    /// Forces a new ensemble from the server's own data. See [`REBUILD_PATH`].
    pub async fn rebuild(&self, call: &Rebuild, epoch: NewEpoch) -> Result<(), Error> {
        self.post(&with_query(REBUILD_PATH, epoch), call).await
    }

    /// Starts to download a backup. See [`BACKUP_PATH`].
    pub async fn backup(&self) -> Result<Download, Error> {
        let request = self.request_with_token(Method::GET, BACKUP_PATH)?.body(RequestBody::default())?;
        Ok(Download(self.send(request).await?))
    }

    /// Uploads a backup, and forces a new ensemble from it. See [`RESTORE_PATH`].
    ///
    /// `backup` is not read until the server answers `Expect: 100-continue`. A refusal therefore comes before the
    /// upload, and is not lost in a broken pipe.
    pub async fn restore(
        &self,
        backup: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        epoch: NewEpoch,
    ) -> Result<(), Error> {
        let may_continue = Arc::new(Notify::new());
        let chunks = hold_back(backup, may_continue.clone(), self.timeouts.call);
        let mut request = self
            .request_with_token(Method::POST, &with_query(RESTORE_PATH, epoch))?
            .header(EXPECT, "100-continue")
            .body(RequestBody::new(StreamBody::new(chunks.map_ok(Frame::data))))?;
        hyper::ext::on_informational(&mut request, move |reply| {
            if reply.status() == StatusCode::CONTINUE {
                may_continue.notify_one();
            }
        });
        self.send(request).await.map(drop)
    }

    async fn post(&self, path: &str, call: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_vec(call).expect("a call holds only strings and integers");
        let request = self
            .request_with_token(Method::POST, path)?
            .header(CONTENT_TYPE, "application/json")
            .body(RequestBody::new(Full::from(json).map_err(io::Error::other)))?;
        within(self.timeouts.call, self.send(request)).await.map(drop)
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Request::builder().method(method).uri(format!("{scheme}://{}{path}", self.address))
    }

    /// Without a token the request is made all the same, and the server's refusal says what is missing.
    fn request_with_token(&self, method: Method, path: &str) -> Result<Builder, Error> {
        let request = self.request(method, path);
        let Some(token) = &self.token else { return Ok(request) };
        let mut credential = HeaderValue::try_from(format!("Bearer {token}")).map_err(hyper::http::Error::from)?;
        credential.set_sensitive(true);
        Ok(request.header(AUTHORIZATION, credential))
    }

    /// Sends a request, and returns the body of a successful reply.
    async fn send(&self, request: Request<RequestBody>) -> Result<Incoming, Error> {
        successful_body(self.dial_and_send(request)).await
    }

    /// Makes a connection for this one request.
    fn dial_and_send(&self, request: Request<RequestBody>) -> legacy::ResponseFuture {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(self.timeouts.connect));
        connector.set_nodelay(true);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        // A pooled connection would outlive its server's pod, and finding that out would cost a timeout.
        builder.pool_max_idle_per_host(0);
        match &self.tls {
            Some(tls) => builder.build(tls.over(connector)).request(request),
            None => builder.build(connector).request(request),
        }
    }
}

/// A backup on its way from a server.
pub struct Download(Incoming);

impl Download {
    /// Returns the next piece of the backup, or `None` at the end. A download that is broken off is an error.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.0.frame().await {
            let frame = frame.map_err(|error| Error::unreachable(&error))?;
            if let Ok(chunk) = frame.into_data() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

async fn successful_body(reply: legacy::ResponseFuture) -> Result<Incoming, Error> {
    let reply = reply.await.map_err(|error| Error::unreachable(&error))?;
    let status = reply.status();
    if status.is_success() {
        return Ok(reply.into_body());
    }
    let reason = read_reason(reply.into_body()).await.unwrap_or_else(|| status.to_string());
    Err(Error::Refused { status, reason })
}

async fn read_status(body: Incoming) -> Result<Status, Error> {
    let json = Limited::new(body, MAX_STATUS_BYTES).collect().await.map_err(Error::unreadable)?;
    serde_json::from_slice(&json.to_bytes()).map_err(|cause| Error::InvalidReply(cause.into()))
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, call).await.unwrap_or(Err(Error::TimedOut))
}

fn with_query(path: &str, epoch: NewEpoch) -> String {
    format!("{path}?afterEpoch={}", epoch.after_epoch)
}

/// Holds `chunks` back until `signal` is notified. After `limit` they go without the signal, because something between
/// the client and the server may not pass `100 Continue` on.
fn hold_back<S: Stream>(chunks: S, signal: Arc<Notify>, limit: Duration) -> impl Stream<Item = S::Item> {
    let released = async move {
        let _ = timeout(limit, signal.notified()).await;
        chunks
    };
    stream::once(released).flatten()
}

/// Returns the text of a refusal, unless that is empty, too long or cut short.
async fn read_reason(body: Incoming) -> Option<String> {
    let bytes = Limited::new(body, MAX_REASON_BYTES).collect().await.ok()?.to_bytes();
    let reason = String::from_utf8_lossy(&bytes).trim().to_owned();
    if reason.is_empty() { None } else { Some(reason) }
}
