//! One client connection, from its first byte to its close.
//!
//! A connection is made of parts that each keep their own invariants: the [`Input`], the [`Output`], the
//! [`Credentials`], and once it is open a [`Session`]. This module moves the connection from one [`State`] to the next.
//! Its child module [`opening`] does so for the handshake.
//!
//! ```text
//! Greeting -> Admitting -> Open -> Closing
//!          -> Command -----------> Closing
//!             <-> Argument
//! ```

mod opening;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tracing::{debug, warn};
use zabra_tree::{Acl, Tree, Watch};
use zabra_wire::client::Event;
use zabra_wire::{DecodeError, Perms, Reader};

use super::flow::BufferCharge;
use super::handshake::{Freshness, Handshake};
use super::input::Input;
use super::leases::Lease;
use super::output::Output;
use super::pipeline::{Pipeline, SliceEnd};
use super::queues::{Queue, QueueSet, Queues};
use super::responder::Responder;
use super::session::Session;
use super::state::ShardState;
use super::stats::{ConnectionStats, Counters, Logins, Workload};
use super::survey::BusySession;
use crate::auth::Credentials;
use crate::messages::{CommitBatch, Delivery, Submission};
use crate::shared_state::{Service, View};
use crate::{Access, ClientTotals, ConnectionId, Refusal, Settings, Traffic};

/// How long each stage between [`State::Greeting`] and [`State::Open`] may take.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long the client of a closing connection has to read its last replies.
const LINGER_TIME: Duration = Duration::from_secs(2);
/// The most memory that one connection's watches may take. It is enough for a million watches.
const WATCH_BYTES_LIMIT: usize = 256 << 20;
/// The xid that clients give their pings.
const PING_XID: i32 = -2;

enum State {
    /// Waiting for the first frame, or for the moment at which that frame can be decided on.
    Greeting {
        freshness: Freshness,
    },
    /// Waiting for the answer to a four-letter word.
    Command {
        since: Duration,
    },
    /// Waiting for the bytes that follow a four-letter word.
    Argument {
        since: Duration,
    },
    /// Waiting for the leader to open or move the session.
    Admitting {
        since: Duration,
        handshake: Handshake,
    },
    Open(Session),
    /// Nothing more is read or appended. What is in the output may be sent before `until`.
    Closing {
        until: Duration,
    },
}

/// A connection's part in a [drain](super::Shard::drain).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    NotScheduled,
    StartsAt(Duration),
    /// Nothing more is read, and the connection closes once the requests that it has are answered.
    Started,
}

pub(super) struct Connection {
    id: ConnectionId,
    /// The client's port, which only the stats show.
    port: u16,
    has_tls: bool,
    accepted_at: Duration,
    /// When the connection is closed, if it is still in [`State::Greeting`].
    greeting_ends_at: Duration,
    state: State,
    drain: Drain,
    credentials: Credentials,
    input: Input,
    output: Output,
    /// Why the pipeline last stopped.
    last_slice: SliceEnd,
    charge: BufferCharge,
    queued_in: QueueSet,
    counters: Counters,
}

impl Connection {
    pub fn new(id: ConnectionId, address: IpAddr, settings: &Settings, now: Duration) -> Self {
        Self {
            id,
            port: 0,
            has_tls: false,
            accepted_at: now,
            greeting_ends_at: now + settings.features.greeting_time,
            state: State::Greeting { freshness: Freshness::Unknown },
            drain: Drain::NotScheduled,
            credentials: Credentials::new(address, &settings.access),
            input: Input::new(now),
            output: Output::default(),
            last_slice: SliceEnd::Idle,
            charge: BufferCharge::default(),
            queued_in: QueueSet::default(),
            counters: Counters::default(),
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    pub fn address(&self) -> IpAddr {
        self.credentials.address()
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    pub fn output(&self) -> &Output {
        &self.output
    }

    /// `None` unless the connection is open.
    pub fn lease_mut(&mut self) -> Option<&mut Lease> {
        let State::Open(session) = &mut self.state else { return None };
        Some(&mut session.lease)
    }

    pub fn set_socket(&mut self, port: u16, has_tls: bool) {
        self.has_tls = has_tls;
        self.port = port;
    }

    pub fn add_certificate(&mut self, subject: String, access: &Access) {
        self.credentials.add_certificate(subject, access);
    }

    // The socket.

    /// The most bytes that may be read from the socket.
    pub fn input_capacity(&self, shard: &ShardState) -> usize {
        if matches!(self.state, State::Closing { .. }) || self.drain == Drain::Started {
            return 0;
        }
        self.input.capacity(shard.usage.buffer_limits())
    }

    pub fn receive(&mut self, bytes: &[u8], now: Duration, totals: &mut ClientTotals) {
        totals.bytes_received += bytes.len() as u64;
        if bytes.is_empty() && !self.expects_hang_up() {
            totals.hang_ups += 1;
        }
        self.input.receive(bytes, now);
        if !bytes.is_empty()
            && let Some(lease) = self.lease_mut()
        {
            lease.note_activity(now);
        }
    }

    fn expects_hang_up(&self) -> bool {
        match &self.state {
            State::Greeting { .. } | State::Admitting { .. } => false,
            State::Open(session) => session.is_ending(),
            State::Command { .. } | State::Argument { .. } | State::Closing { .. } => true,
        }
    }

    /// Whether the output may be sent. Any answer tells the client that its session lives, so none is sent without a
    /// [lease](super::leases).
    pub fn may_send(&self, now: Duration) -> bool {
        match &self.state {
            State::Open(session) => now < session.lease.lapses_at(),
            State::Closing { until } => now < *until,
            State::Greeting { .. } | State::Command { .. } | State::Argument { .. } | State::Admitting { .. } => true,
        }
    }

    pub fn note_sent(&mut self, count: usize, shard: &mut ShardState) {
        self.output.note_sent(count);
        self.counters.bytes_sent += count as u64;
        self.shrink_output(shard.usage.buffer_limits().spare, shard);
        if self.waits_for_client_to_read() && !self.output.is_full(shard.usage.buffer_limits()) {
            self.enqueue(Queue::Backlogged, shard);
        }
    }

    pub fn set_blocked_since(&mut self, since: Option<Duration>) {
        self.output.set_blocked_since(since);
    }

    /// Whether requests are held up because the output is full.
    pub fn waits_for_client_to_read(&self) -> bool {
        self.last_slice == SliceEnd::OutputFull
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Closing { .. }) && self.output.is_empty()
    }

    // The shard's bookkeeping.

    pub fn enqueue(&mut self, queue: Queue, shard: &mut ShardState) {
        shard.queues.push(queue, self.id, &mut self.queued_in);
    }

    pub fn note_dequeued(&mut self, queue: Queue) {
        self.queued_in.remove(queue);
    }

    /// Brings the shard's count of buffered bytes up to date. It must be called after the buffers have changed.
    pub fn charge_buffers(&mut self, shard: &mut ShardState) {
        self.charge.set(self.input.unreserved_bytes() + self.output.allocated(), &mut shard.usage);
    }

    pub fn shrink_output(&mut self, spare: usize, shard: &mut ShardState) {
        self.output.shrink(spare);
        self.charge_buffers(shard);
    }

    /// Adds any unreported activity to the shard's next report.
    pub fn report_activity(&mut self, shard: &mut ShardState) {
        if let State::Open(session) = &mut self.state {
            shard.reports.gather(self.id, session.id(), &mut session.lease);
        }
    }

    pub fn schedule_drain(&mut self, at: Duration) {
        if self.drain == Drain::NotScheduled {
            self.drain = Drain::StartsAt(at);
        }
    }

    /// Whether the connection must run because of the time alone.
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.deadline() || self.is_drain_due(now)
    }

    fn is_drain_due(&self, now: Duration) -> bool {
        match self.drain {
            Drain::NotScheduled => false,
            Drain::StartsAt(at) => now >= at,
            Drain::Started => true,
        }
    }

    /// When the connection is aborted, unless its state changes first.
    fn deadline(&self) -> Duration {
        match &self.state {
            State::Greeting { .. } => self.greeting_ends_at,
            State::Command { since } | State::Argument { since } | State::Admitting { since, .. } => {
                *since + HANDSHAKE_TIME
            }
            State::Open(session) => session.lease.closes_at(),
            State::Closing { until } => *until,
        }
    }

    // Running.

    /// Runs the connection for one slice.
    pub fn run(&mut self, shard: &mut ShardState, view: &View) {
        if shard.now >= self.deadline() {
            debug!(client = %self.address(), "closing a connection whose time is up");
            if matches!(self.state, State::Greeting { .. } | State::Admitting { .. }) {
                shard.totals.sessionless_timeouts += 1;
            }
            self.abort(shard);
            return;
        }
        if shard.watches.bytes_of(self.id) > WATCH_BYTES_LIMIT {
            warn!(client = %self.address(), "closing a connection that has set too many watches");
            shard.note_refusal(Refusal::Evicted);
            self.close(shard);
            return;
        }
        if self.is_drain_due(shard.now) {
            self.drain = Drain::Started;
        }
        let end = self.handle_input(shard, view);
        match end {
            SliceEnd::Wait(queue) => self.wait_in(queue, shard),
            SliceEnd::Malformed(cause) => self.note_malformed(cause, shard),
            SliceEnd::Idle | SliceEnd::Preempted | SliceEnd::OutputFull | SliceEnd::Close => {}
        }
        if matches!(end, SliceEnd::Close | SliceEnd::Malformed(_)) || self.has_nothing_left(end) {
            self.close(shard);
            return;
        }
        self.input.shrink();
        if end == SliceEnd::Preempted {
            self.enqueue(Queue::Backlogged, shard);
        } else if let State::Open(_) = self.state {
            self.reserve_for_long_request(shard);
        }
    }

    fn wait_in(&mut self, queue: Queue, shard: &mut ShardState) {
        if queue.is_for_capacity() && !self.queued_in.contains(queue) {
            shard.note_refusal(Refusal::Throttled);
        }
        self.enqueue(queue, shard);
    }

    fn note_malformed(&self, cause: DecodeError, shard: &ShardState) {
        debug!(client = %self.address(), "closing a connection: {cause}");
        // Before the handshake, a great length means only that the caller speaks another protocol.
        if matches!((cause, &self.state), (DecodeError::TooLong { .. }, State::Open(_))) {
            shard.note_refusal(Refusal::TooLarge);
        }
    }

    fn handle_input(&mut self, shard: &mut ShardState, view: &View) -> SliceEnd {
        let session = match &self.state {
            State::Greeting { freshness } => return self.greet(*freshness, shard, view),
            State::Argument { since } => return self.pass_on_argument(*since, shard),
            State::Open(session) => session,
            State::Command { .. } | State::Admitting { .. } | State::Closing { .. } => return SliceEnd::Idle,
        };
        // Once there is a quorum again, the client of a read-only session should reconnect and get a real one.
        if session.lease.is_read_only() && view.service != Service::ReadOnly {
            return SliceEnd::Close;
        }
        match view.service {
            Service::Open(_) if !self.may_send(shard.now) && !self.input.has_ended() => {
                // The client waits for the confirmation, so its activity is not left for the next sweep to report.
                self.report_activity(shard);
                SliceEnd::Idle
            }
            Service::Open(_) | Service::ReadOnly => self.run_pipeline(shard, &view.tree),
            Service::AwaitingLeader | Service::Closed => SliceEnd::Idle,
        }
    }

    fn run_pipeline(&mut self, shard: &mut ShardState, tree: &Tree) -> SliceEnd {
        let Self { id, state: State::Open(session), credentials, input, output, counters, .. } = self else {
            return SliceEnd::Idle;
        };
        let responder =
            Responder { connection: *id, session: session.id(), credentials, output, counters, shard, tree };
        self.last_slice = Pipeline::run(session, responder, input);
        self.last_slice
    }

    /// Whether a connection that is on its way out, by the client's wish or by a drain, has done all that it should.
    fn has_nothing_left(&self, end: SliceEnd) -> bool {
        match &self.state {
            State::Greeting { .. } | State::Argument { .. } => self.input.has_ended() || self.drain == Drain::Started,
            State::Command { .. } | State::Admitting { .. } | State::Closing { .. } => false,
            // The close does not wait for writes in flight. A client that has hung up may already be on another server,
            // so its writes must not be sent again in a later epoch.
            State::Open(_) if self.input.has_ended() => {
                end != SliceEnd::Preempted && !self.queued_in.contains(Queue::AfterEvents)
            }
            State::Open(session) => {
                self.drain == Drain::Started && session.in_flight.is_empty() && !self.input.has_whole_request()
            }
        }
    }

    fn reserve_for_long_request(&mut self, shard: &mut ShardState) {
        let Some(length) = self.input.needed_reservation(shard.settings.max_request) else { return };
        if shard.usage.has_capacity_for_long_request() {
            self.input.reserve(length, shard.now, &mut shard.usage);
        } else {
            self.wait_in(Queue::LongRequests, shard);
        }
    }

    // What the writer sends.

    /// Whether the connection is open, and its client may read a node with this ACL.
    #[inline]
    pub fn may_get_event(&self, acl: &Acl) -> bool {
        matches!(self.state, State::Open(_)) && acl.allows(Perms::READ, self.credentials.caller())
    }

    /// `total` and `queues` are the shard's, whose watches are borrowed meanwhile. Returns the event's length.
    #[inline]
    pub fn push_event(&mut self, event: Event<'_>, total: &mut Traffic, queues: &mut Queues) -> usize {
        self.counters.note_sent(total);
        queues.push(Queue::HasEvents, self.id, &mut self.queued_in);
        self.output.push_event(event)
    }

    /// Takes one entry of `batch`. A closing connection takes nothing more, because it may have missed what came
    /// before.
    #[inline]
    pub fn deliver(&mut self, delivery: &Delivery, batch: &CommitBatch, shard: &mut ShardState) {
        if let State::Closing { .. } = self.state {
            return;
        }
        match delivery {
            Delivery::ReadReply(reply) => self.push_reply(batch.reply(reply), shard),
            Delivery::LongBody(body) => shard.send_long_body(body.clone(), &mut self.output),
            Delivery::Watch { kind, path } => shard.watches.add(self.id, Watch { kind: *kind, path: batch.path(path) }),
            Delivery::Refused(refusal) => shard.note_refusal(*refusal),
            Delivery::WriteReply(reply) => self.finish_write(batch.reply(reply), shard),
            Delivery::Admitted(admission) => self.admit(*admission, shard),
            Delivery::Expired => self.refuse_as_expired(shard),
            Delivery::Synced => match &mut self.state {
                State::Open(session) => session.finish_sync(),
                State::Greeting { freshness } => *freshness = Freshness::Synced,
                State::Command { .. } | State::Argument { .. } | State::Admitting { .. } | State::Closing { .. } => {}
            },
            Delivery::Close => self.close(shard),
        }
    }

    /// `reply` may be empty, or only the start of a frame that a long body completes.
    #[inline]
    fn push_reply(&mut self, reply: &[u8], shard: &mut ShardState) {
        self.output.tail().extend_from_slice(reply);
        let mut start = Reader::new(reply);
        if let (Ok(length), Ok(xid)) = (start.get::<i32>(), start.get::<i32>()) {
            shard.totals.note_reply(length as usize, xid == PING_XID, shard.now);
        }
    }

    #[inline]
    fn finish_write(&mut self, reply: &[u8], shard: &mut ShardState) {
        self.push_reply(reply, shard);
        if let State::Open(session) = &mut self.state
            && let Some(write) = session.in_flight.pop(&mut shard.usage)
        {
            let latency = shard.now.saturating_sub(write.timing.submitted_at);
            shard.latencies.note_answered(write.timing.arrived_at, write.timing.reads, 1);
            self.counters.note_answers(write.requests(), latency, shard.now, &mut shard.traffic);
        }
    }

    // Closing.

    /// Sends the answer to a four-letter word, and closes the connection.
    pub fn answer_command(&mut self, text: &str, shard: &mut ShardState) {
        self.output.tail().extend_from_slice(text.as_bytes());
        self.counters.note_sent(&mut shard.traffic);
        self.close(shard);
    }

    /// The writer has forgotten every connection. Only one that has submitted nothing yet can go on.
    pub fn close_for_new_generation(&mut self, shard: &mut ShardState) {
        if !matches!(self.state, State::Greeting { freshness: Freshness::Unknown }) {
            self.close(shard);
        }
    }

    /// Closes the connection without sending what is in the output.
    pub fn abort(&mut self, shard: &mut ShardState) {
        let was_finished = self.is_finished();
        self.input.clear(&mut shard.usage);
        self.output = Output::default();
        self.close(shard);
        self.charge_buffers(shard);
        // Running once more puts the connection among the shard's changed ones, so that its socket gets closed.
        if !was_finished {
            self.enqueue(Queue::Ready, shard);
        }
    }

    /// Gives back all that the connection holds, except its output. That is still sent, while the session's lease
    /// lasts.
    fn close(&mut self, shard: &mut ShardState) {
        let linger_until = shard.now + LINGER_TIME;
        let until = match &self.state {
            State::Closing { .. } => return,
            // A client that has ended its own session cannot be misled about it, and so needs no lease.
            State::Open(session) if !session.is_ending() => linger_until.min(session.lease.lapses_at()),
            _ => linger_until,
        };
        let connection = self.id;
        if let Some(session) = self.busy_session() {
            shard.surveys.note_closed(connection, &session);
        }
        match std::mem::replace(&mut self.state, State::Closing { until }) {
            State::Open(mut session) => {
                shard.totals.read_only_sessions -= u64::from(session.lease.is_read_only());
                // The session's timeout runs from its last request, which the leader may not have heard of.
                let last_touch = session.lease.take_unreported(session.id());
                session.in_flight.abandon(&mut shard.usage);
                shard.watches.remove_watcher(connection);
                shard.submissions.push(Submission::Disconnected { connection, last_touch });
            }
            State::Command { .. } | State::Argument { .. } | State::Admitting { .. } => {
                shard.submissions.push(Submission::Disconnected { connection, last_touch: None });
            }
            State::Greeting { .. } | State::Closing { .. } => {}
        }
        self.input.clear(&mut shard.usage);
    }

    // Stats.

    pub fn stats(&self, shard: &ShardState, watched: Vec<String>) -> ConnectionStats {
        let session = if let State::Open(session) = &self.state { Some(session) } else { None };
        ConnectionStats {
            address: self.shown_address(),
            has_tls: self.has_tls,
            since: self.accepted_at,
            session: session.map(|session| (session.id(), session.lease.timeout())),
            traffic: Traffic {
                watches: shard.watches.path_count_of(self.id),
                outstanding: session.map_or(0, |session| session.in_flight.requests()),
                ..self.counters.traffic()
            },
            last: self.counters.last(),
            watched,
            logins: self.logins(),
            workload: self.workload(),
            heard_at: self.input.progress_at(),
            input_bytes: self.input.bytes().len(),
            output_bytes: self.output.len(),
        }
    }

    fn shown_address(&self) -> SocketAddr {
        SocketAddr::new(self.address(), self.port)
    }

    fn logins(&self) -> Logins {
        Logins(self.credentials.identities().clone())
    }

    /// Since the connection was accepted. Replies and events count as soon as they are in the output.
    pub fn workload(&self) -> Workload {
        Workload {
            reads: self.counters.reads,
            writes: self.counters.writes,
            bytes_in: self.input.received(),
            bytes_out: self.counters.bytes_sent + self.output.len() as u64,
        }
    }

    /// `None` unless the connection is open.
    pub fn busy_session(&self) -> Option<BusySession> {
        let State::Open(session) = &self.state else { return None };
        Some(BusySession {
            id: session.id(),
            address: self.shown_address(),
            logins: self.logins(),
            workload: self.workload(),
        })
    }

    pub fn reset_stats(&mut self) {
        self.counters.reset();
    }
}
