//! `/clients`: translates the shards' stats of each connection into the stable types of the admin API.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use zabra_admin::{Clients, ClientsQuery, Connection, Workload};
use zabra_replica::{ConnectionStats, Logins};

use super::handle::ServerHandle;
use super::refusal::Refusal;
use super::stats::{self, ShardQuery, StatsSnapshot, millis};
use crate::process::clock;

/// A client chooses its own digest names, so only this many bytes of a connection's identities are shown.
const MAX_IDENTITY_BYTES: usize = 256;

/// Answers without a quorum too, since clients may be the reason why there is none.
pub async fn list(
    State(server): State<Arc<ServerHandle>>,
    Query(query): Query<ClientsQuery>,
) -> Result<Response, Refusal> {
    if query.limit > ClientsQuery::MAX_LIMIT {
        return Err(Refusal::bad_request(format!("the limit may be at most {}", ClientsQuery::MAX_LIMIT)));
    }
    server.running().ok_or_else(Refusal::loading)?;
    // The reply is encoded as part of the report, so that a long list holds up no probe.
    let report =
        stats::report(&server, ShardQuery::Connections, move |stats| Json(clients(stats, query)).into_response());
    report.await.ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many reports are waiting"))
}

fn clients(stats: &StatsSnapshot, query: ClientsQuery) -> Clients {
    let mut connections: Vec<_> = stats.connections.iter().map(|connection| describe(connection, stats)).collect();
    connections.sort_by_key(|connection| query.sort.key(connection));
    connections.truncate(query.limit as usize);
    Clients { count: stats.connections.len() as u64, connections }
}

fn describe(connection: &ConnectionStats, stats: &StatsSnapshot) -> Connection {
    let now = clock::uptime();
    let session = connection.session.map(|(id, _)| id);
    Connection {
        address: connection.address,
        session: session.map(|id| id.to_string()),
        timeout_ms: connection.session.map(|(_, timeout)| millis(timeout)),
        identities: identities_of(&connection.logins),
        age_ms: millis(now.saturating_sub(connection.since)),
        silent_ms: millis(now.saturating_sub(connection.heard_at)),
        queued: connection.traffic.outstanding as u64,
        waiting_bytes: connection.input_bytes as u64,
        unsent_bytes: connection.output_bytes as u64,
        watches: connection.traffic.watches as u64,
        ephemerals: session.map_or(0, |id| stats.tree.ephemeral_count_of(id)) as u64,
        workload: workload_of(connection.workload),
    }
}

pub fn identities_of(logins: &Logins) -> Vec<String> {
    let mut bytes_left = MAX_IDENTITY_BYTES;
    let mut names = Vec::new();
    for name in logins.names() {
        if name.len() > bytes_left {
            names.push(format!("{}…", &name[..name.floor_char_boundary(bytes_left)]));
            break;
        }
        bytes_left -= name.len();
        names.push(name);
    }
    names
}

pub fn workload_of(counted: zabra_replica::Workload) -> Workload {
    let zabra_replica::Workload { reads, writes, bytes_in, bytes_out } = counted;
    Workload { reads, writes, bytes_in, bytes_out }
}
