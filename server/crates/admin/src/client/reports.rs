//! The calls that report on a server's clients. They show paths and addresses, and so need the token.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Method;
use serde::de::DeserializeOwned;

use super::{Client, Error, RequestBody, within};
use crate::{CLIENTS_PATH, Clients, ClientsQuery, TOP_PATH, Top, TopQuery};

/// The longest report that is read. It fits the longest list of connections, even if every name needs escapes.
const MAX_REPORT_BYTES: usize = 32 << 20;

impl Client {
    /// Has the server count for a while, and returns its busiest sessions and paths. See [`TOP_PATH`].
    pub async fn top(&self, query: TopQuery) -> Result<Top, Error> {
        let TopQuery { seconds, sort, depth } = query;
        let path = format!("{TOP_PATH}?seconds={seconds}&sort={}&depth={depth}", sort.name());
        within(self.timeouts.call + Duration::from_secs(seconds.into()), self.get_report(&path)).await
    }

    /// Lists the server's client connections. See [`CLIENTS_PATH`].
    pub async fn clients(&self, query: ClientsQuery) -> Result<Clients, Error> {
        let path = format!("{CLIENTS_PATH}?sort={}&limit={}", query.sort.name(), query.limit);
        within(self.timeouts.call, self.get_report(&path)).await
    }

    async fn get_report<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let request = self.request_with_token(Method::GET, path)?.body(RequestBody::default())?;
        let reply = self.send(request).await?;
        let json = Limited::new(reply, MAX_REPORT_BYTES).collect().await.map_err(Error::unreadable)?;
        serde_json::from_slice(&json.to_bytes()).map_err(|cause| Error::InvalidReply(cause.into()))
    }
}
