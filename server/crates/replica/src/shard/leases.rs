//! No client believes in an expired session.
//!
//! The leader expires a session a full timeout after it last heard of it. A connection is served only for two
//! thirds of the timeout after its last activity that a leader with a quorum has confirmed. So a server that is
//! cut off stops answering, pings too, well before the session's ephemerals can go.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use zabra_wire::SessionId;
use zabra_wire::quorum::Touch;

use super::connection::{Connection, State};
use crate::ConnectionId;
use crate::messages::Submission;

#[derive(Debug)]
pub(super) struct Lease {
    pub timeout: Duration,
    confirmed: Duration,
    unreported: Option<Duration>,
    /// A read-only session owns nothing, and no leader hears of it.
    is_local: bool,
}

impl Lease {
    pub fn new(timeout_ms: i32, confirmed: Duration) -> Self {
        Self { timeout: Duration::from_millis(timeout_ms as u64), confirmed, unreported: None, is_local: false }
    }

    pub fn local(timeout_ms: i32, now: Duration) -> Self {
        Self { is_local: true, ..Self::new(timeout_ms, now) }
    }

    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub fn note_activity(&mut self, now: Duration) {
        if self.is_local {
            self.confirmed = now;
        } else {
            self.unreported = Some(now);
        }
    }

    pub fn end(&self) -> Duration {
        self.confirmed + self.timeout * 2 / 3
    }

    /// The activity that the leader has yet to hear of.
    pub fn take_unreported(&mut self, session: SessionId) -> Option<(Touch, Duration)> {
        Some((Touch { session, timeout_ms: self.timeout.as_millis() as i32 }, self.unreported.take()?))
    }
}

/// The reports that await confirmation.
#[derive(Default)]
pub(super) struct Leases {
    reports: VecDeque<(u64, Vec<(ConnectionId, Duration)>)>,
    serial: u64,
}

type Connections = BTreeMap<ConnectionId, Box<Connection>>;

impl Leases {
    pub fn report(&mut self, shard: usize, connections: &mut Connections) -> Option<Submission> {
        let heard = connections.values_mut().filter_map(|connection| {
            let State::Open(session) = &mut connection.state else { return None };
            let (touch, at) = session.lease.take_unreported(session.id)?;
            Some((touch, (connection.id, at)))
        });
        let (touches, activity): (Vec<_>, Vec<_>) = heard.unzip();
        (!touches.is_empty()).then(|| {
            self.serial += 1;
            self.reports.push_back((self.serial, activity));
            Submission::Report { shard, serial: self.serial, touches }
        })
    }

    pub fn confirm(&mut self, serial: u64, connections: &mut Connections) {
        let Some(position) = self.reports.iter().position(|(sent, _)| *sent == serial) else { return };
        for (id, at) in self.reports.remove(position).into_iter().flat_map(|(_, activity)| activity) {
            if let Some(State::Open(session)) = connections.get_mut(&id).map(|connection| &mut connection.state) {
                session.lease.confirmed = session.lease.confirmed.max(at);
            }
        }
    }

    pub fn forget_reports(&mut self) {
        self.reports.clear();
    }
}
