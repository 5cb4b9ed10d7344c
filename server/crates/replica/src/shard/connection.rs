//! One client connection: its buffers, and its life from greeting to close.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tracing::{debug, warn};
use zabra_tree::auth;
use zabra_tree::password::Password;
use zabra_wire::client::Event;
use zabra_wire::{Encode, Identity, SessionId, put_frame, split_frame};

use super::Commons;
use super::leases::Lease;
use super::survey::LastRequest;
use crate::board::{Service, View};
use crate::messages::Submission;
use crate::{ConnectionId, Traffic};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a closing connection's last replies may take to be read.
const LINGER_TIME: Duration = Duration::from_secs(2);
/// Reading stops here, unless a single request is longer.
const INPUT_LIMIT: usize = 64 << 10;
/// Requests wait while this much is unsent.
const OUTPUT_LIMIT: usize = 256 << 10;
/// Events cannot wait, so a client that falls this far behind with them is cut off.
const EVENT_BACKLOG_LIMIT: usize = 32 << 20;
/// Room for a million watches.
const WATCH_BYTES_LIMIT: usize = 256 << 20;
/// The most that an idle connection's output buffer keeps.
const IDLE_CAPACITY: usize = 16 << 10;

pub(super) enum State {
    Greeting {
        since: Duration,
        freshness: Freshness,
    },
    /// Waiting for the leader, or for the answer to a four-letter word.
    Admitting {
        since: Duration,
    },
    Open(Session),
    Closing {
        until: Duration,
    },
}

/// Whether a session that the tree lacks is known to be gone, and not merely still on its way here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Freshness {
    Unknown,
    Syncing,
    Synced,
}

pub(super) struct Session {
    pub id: SessionId,
    pub lease: Lease,
    /// Oldest first.
    pub in_flight: VecDeque<InFlight>,
    pub replies_in_flight: usize,
    /// Positions count the bytes of requests since the handshake.
    pub position: u64,
    /// A sync that ends at or before this position has been seen to.
    pub synced_through: u64,
    /// The end of the input when the sync now on its way was sent.
    pub syncing_through: Option<u64>,
    /// It has asked to close its session, so nothing after that counts.
    pub has_said_goodbye: bool,
}

/// A write that the core has, with the reads that go before it.
pub(super) struct InFlight {
    pub requests: usize,
    pub bytes: usize,
    /// The expected size of the replies to the reads.
    pub replies: usize,
    /// The longest write up to this one, since there was last none in flight.
    pub longest: usize,
    pub since: Duration,
}

pub(super) struct Connection {
    pub id: ConnectionId,
    pub address: IpAddr,
    pub port: u16,
    pub since: Duration,
    pub state: State,
    /// Whether its handshake had the read-only flag, and so whether the answer has.
    pub knows_read_only: bool,
    /// The one that it has resumed its session with.
    pub password: Option<Password>,
    pub identities: Arc<[Identity]>,
    /// Also the queue of requests that wait their turn.
    pub input: BytesMut,
    pub output: Vec<u8>,
    output_sent: usize,
    /// The bytes of events that have been added since the output last had room.
    event_backlog: usize,
    input_ended: bool,
    /// When a drain lets this client go.
    pub leave_at: Option<Duration>,
    is_leaving: bool,
    pub is_active: bool,
    pub is_stalled: bool,
    pub traffic: Traffic,
    pub last: LastRequest,
}

impl Connection {
    pub fn new(id: ConnectionId, address: IpAddr, now: Duration) -> Self {
        Self {
            id,
            address,
            port: 0,
            since: now,
            state: State::Greeting { since: now, freshness: Freshness::Unknown },
            knows_read_only: true,
            password: None,
            identities: [auth::of_address(address)].into(),
            input: BytesMut::new(),
            output: Vec::new(),
            output_sent: 0,
            event_backlog: 0,
            input_ended: false,
            leave_at: None,
            is_leaving: false,
            is_active: false,
            is_stalled: false,
            traffic: Traffic::default(),
            last: LastRequest::default(),
        }
    }

    pub fn activate(&mut self, active: &mut Vec<ConnectionId>) {
        if !std::mem::replace(&mut self.is_active, true) {
            active.push(self.id);
        }
    }

    pub fn wants_input(&self, max_request: usize) -> bool {
        let has_room = match self.state {
            State::Closing { .. } => false,
            State::Open(_) => self.input.len() < INPUT_LIMIT || split_frame(&self.input, max_request) == Ok(None),
            _ => self.input.len() < INPUT_LIMIT,
        };
        has_room && !self.input_ended && !self.is_leaving
    }

    pub fn receive(&mut self, bytes: &[u8], now: Duration) {
        self.input.extend_from_slice(bytes);
        match &mut self.state {
            _ if bytes.is_empty() => self.input_ended = true,
            State::Open(session) => session.lease.note_activity(now),
            _ => {}
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.output[self.output_sent..]
    }

    pub fn output_is_full(&self) -> bool {
        self.unsent().len() >= OUTPUT_LIMIT
    }

    /// Returns whether requests that waited for room can go on.
    pub fn sent(&mut self, count: usize) -> bool {
        let was_full = self.output_is_full();
        self.output_sent += count;
        if self.output_sent >= self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.output_sent));
            self.output.shrink_to(IDLE_CAPACITY.max(self.output.len() * 2));
        }
        was_full && !self.output_is_full()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Closing { .. }) && self.unsent().is_empty()
    }

    pub fn put_event(&mut self, event: Event<'_>, traffic: &mut Traffic) {
        let (start, was_full) = (self.output.len(), self.output_is_full());
        put_frame(&mut self.output, |out| event.encode(out));
        self.event_backlog = if was_full { self.event_backlog + self.output.len() - start } else { 0 };
        self.traffic.sent += 1;
        traffic.sent += 1;
    }

    /// When something happens to this connection even if nothing arrives.
    pub fn deadline(&self) -> Duration {
        self.end().min(self.leave_at.unwrap_or(Duration::MAX))
    }

    fn end(&self) -> Duration {
        match &self.state {
            State::Greeting { since, .. } | State::Admitting { since } => *since + HANDSHAKE_TIME,
            State::Open(session) => session.lease.end(),
            State::Closing { until } => *until,
        }
    }

    /// Does all that can be done now.
    pub fn advance(&mut self, commons: &mut Commons, view: &View) {
        if commons.now >= self.end() {
            debug!(client = %self.address, "closing a connection whose time is up");
            // Late replies would tell the client that its session lives.
            (self.output, self.output_sent) = (Vec::new(), 0);
            return self.close(commons);
        }
        if self.event_backlog > EVENT_BACKLOG_LIMIT {
            warn!(client = %self.address, "closing a connection that does not keep up with its watch events");
            (self.output, self.output_sent, self.event_backlog) = (Vec::new(), 0, 0);
            return self.close(commons);
        }
        if commons.watches.bytes_of(self.id) > WATCH_BYTES_LIMIT {
            warn!(client = %self.address, "closing a connection that has set too many watches");
            return self.close(commons);
        }
        self.is_leaving |= self.leave_at.is_some_and(|at| at <= commons.now);
        let outcome = match (&self.state, view.service) {
            (State::Greeting { .. }, _) => self.greet(commons, view),
            // Once there is a quorum again, the client can have a real session.
            (State::Open(session), service) if session.lease.is_local() && service != Service::ReadOnly => {
                return self.close(commons);
            }
            (State::Open(_), Service::Open(_) | Service::ReadOnly) => self.serve(commons, &view.tree),
            _ => Ok(()),
        };
        let is_done = match &self.state {
            State::Greeting { .. } => self.input_ended || self.is_leaving,
            State::Admitting { .. } | State::Closing { .. } => false,
            // A client that has hung up must not have writes sent again for it in a later epoch.
            State::Open(_) if self.input_ended => true,
            State::Open(session) => {
                let has_request = matches!(split_frame(&self.input, usize::MAX), Ok(Some(_)));
                self.is_leaving && session.in_flight.is_empty() && !has_request
            }
        };
        if let Err(cause) = outcome {
            debug!(client = %self.address, "closing a connection: {cause}");
        }
        if is_done || outcome.is_err() {
            self.close(commons);
        } else if self.input.is_empty() {
            self.input = BytesMut::new();
        }
    }

    /// What is in the output is still sent, while the session's lease lasts.
    pub fn close(&mut self, commons: &mut Commons) {
        if let State::Closing { .. } = self.state {
            return;
        }
        let lease_end = if let State::Open(session) = &self.state { session.lease.end() } else { Duration::MAX };
        match std::mem::replace(&mut self.state, State::Closing { until: lease_end.min(commons.now + LINGER_TIME) }) {
            State::Open(mut session) => {
                commons.bytes_in_flight -= session.in_flight.iter().map(|write| write.bytes).sum::<usize>();
                commons.traffic.outstanding -= std::mem::take(&mut self.traffic.outstanding);
                commons.watches.remove_watcher(self.id);
                // The session's time runs from its last request, which the leader may not have heard of.
                let last_touch = session.lease.take_unreported(session.id).map(|(touch, _)| touch);
                commons.submissions.push(Submission::Gone(self.id, last_touch));
            }
            State::Admitting { .. } => commons.submissions.push(Submission::Gone(self.id, None)),
            _ => {}
        }
        self.input = BytesMut::new();
    }
}
