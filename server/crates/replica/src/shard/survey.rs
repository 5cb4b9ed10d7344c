//! What a shard shows of its connections to whoever runs the server.

use std::net::SocketAddr;
use std::time::Duration;

use zabra_wire::{OpCode, SessionId, Zxid};

use super::Shard;
use super::connection::State;
use crate::{ConnectionId, Traffic};

#[derive(Clone, Copy, Debug)]
pub struct LastRequest {
    pub op: OpCode,
    pub xid: i32,
    pub zxid: Zxid,
    pub answered_at: Duration,
    pub latency: Duration,
}

impl Default for LastRequest {
    fn default() -> Self {
        Self {
            op: OpCode::CREATE_SESSION,
            xid: -1,
            zxid: Zxid::NONE,
            answered_at: Duration::ZERO,
            latency: Duration::ZERO,
        }
    }
}

/// One connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub address: SocketAddr,
    pub since: Duration,
    /// With its timeout.
    pub session: Option<(SessionId, Duration)>,
    /// Its `watches` are the paths that it watches.
    pub traffic: Traffic,
    pub last: LastRequest,
    /// In no order, and perhaps not all.
    pub watched: Vec<String>,
}

impl Shard {
    /// Only [`Self::survey`] shows it.
    pub fn note_port(&mut self, id: ConnectionId, port: u16) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.port = port;
        }
    }

    /// Clients wait meanwhile, so the watched paths end once they have used up `path_budget` bytes.
    pub fn survey(&self, mut path_budget: usize) -> Vec<Client> {
        let watches = &self.commons.watches;
        let clients = self.connections.values().map(|connection| {
            let affordable = watches.paths_of(connection.id).take_while(|path| {
                path_budget = path_budget.saturating_sub(size_of::<String>() + path.len());
                path_budget > 0
            });
            Client {
                address: SocketAddr::new(connection.address, connection.port),
                since: connection.since,
                session: match &connection.state {
                    State::Open(session) => Some((session.id, session.lease.timeout)),
                    _ => None,
                },
                traffic: Traffic { watches: watches.path_count_of(connection.id), ..connection.traffic },
                last: connection.last,
                watched: affordable.map(String::from).collect(),
            }
        });
        clients.collect()
    }

    pub fn reset_traffic(&mut self) {
        self.commons.traffic.reset();
        self.report_traffic();
    }

    pub fn reset_traffic_of_connections(&mut self) {
        for connection in self.connections.values_mut() {
            connection.traffic.reset();
            connection.last = LastRequest::default();
        }
    }
}
