//! A shard: a share of the client connections, with their watches. It answers reads itself, and submits writes to the
//! writer.
//!
//! The writer cannot change the tree while a shard reads it. So each [step](Shard::step) does a bounded amount of work,
//! and connections with more to do wait in a queue for the next step.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`connection`] | One connection's states, from greeting to close |
//! | [`handshake`] | Whether to accept a connection's first frame |
//! | [`pipeline`], [`session`] | The order of an open connection's requests |
//! | [`responder`] | The replies that need no leader |
//! | [`batches`] | The replies and events that come from the writer |
//! | [`leases`] | When a client may be answered at all |
//! | [`input`], [`output`], [`flow`] | Buffers, and their budgets |
//! | [`queues`], [`sweep`] | Which connection runs next, and timeouts |
//! | [`state`], [`stats`], [`totals`] | What the connections share, and what they count |
//! | [`arrivals`], [`survey`] | When each request was read, and who and what is the busiest |

mod arrivals;
mod batches;
mod connection;
mod flow;
mod handshake;
mod input;
mod leases;
mod output;
mod pipeline;
mod queues;
mod responder;
mod session;
mod state;
mod stats;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use self::batches::UnreadBatches;
use self::connection::Connection;
use self::output::Output;
use self::queues::Queue;
use self::state::{ShardState, WATCH_WORK};
pub use self::stats::{ConnectionStats, Logins, Workload};
pub use self::survey::SurveyPlan;
pub use self::survey::{BusySession, Findings};
pub use self::totals::{ClientTotals, FiredWatches};
use crate::budgets::ITEM_WORK;
use crate::messages::Submission;
use crate::shared_state::{Interest, Service, ServiceState, View};
use crate::{ConnectionId, Settings, SharedState, Traffic};

/// The time between two disconnections in a drain, unless the whole drain would then take longer than
/// [`MAX_DRAIN_TIME`].
const DRAIN_PACE: Duration = Duration::from_millis(10);
const MAX_DRAIN_TIME: Duration = Duration::from_secs(5);
/// How often a shard looks for capacity among the long replies. Other shards free that capacity, and do not wake it.
const LONG_REPLY_POLL: Duration = Duration::from_millis(1);

/// A four-letter word that a connection has opened with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub connection: ConnectionId,
    pub word: [u8; 4],
    /// The number behind the word, if [`Shard::read_argument`] has asked for it.
    pub argument: Option<i64>,
}

/// A share of a server's client connections.
///
/// The caller runs a loop. It reports what has happened on the sockets, calls [`Shard::step`], and then sends, reads or
/// closes for each connection in [`Shard::take_changed`]. Last it may call [`Shard::record_latencies`].
pub struct Shard {
    index: usize,
    state: ShardState,
    connections: BTreeMap<ConnectionId, Box<Connection>>,
    /// The connections whose sockets the caller must attend to.
    changed: Vec<ConnectionId>,
    unread: UnreadBatches,
    /// How many connections the shard has ever accepted.
    accepted: u64,
    /// The state of service that the shard has last reacted to.
    seen: ServiceState,
    sweep_due: Duration,
}

impl Shard {
    /// `index` is below [`Settings::shards`], and differs from that of every other shard.
    pub fn new(settings: Arc<Settings>, shared: Arc<SharedState>, index: usize) -> Self {
        Self {
            index,
            state: ShardState::new(settings, shared),
            connections: BTreeMap::new(),
            changed: Vec::new(),
            unread: UnreadBatches::default(),
            accepted: 0,
            seen: ServiceState { service: Service::Closed, generation: 0 },
            sweep_due: Duration::ZERO,
        }
    }

    pub fn accept(&mut self, address: IpAddr, now: Duration) -> ConnectionId {
        self.accepted += 1;
        let id = ConnectionId::new(self.index, self.accepted);
        self.connections.insert(id, Box::new(Connection::new(id, address, &self.state.settings, now)));
        id
    }

    /// Records the client's port, and whether it speaks TLS, for the connection's stats.
    pub fn note_socket(&mut self, id: ConnectionId, port: u16, has_tls: bool) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.set_socket(port, has_tls);
        }
    }

    /// The client has shown a trusted certificate with this subject.
    pub fn note_subject(&mut self, id: ConnectionId, subject: String) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.add_certificate(subject, &self.state.settings.access);
        }
    }

    /// The most bytes that the caller may read from the client. Leaving the socket unread pushes back on the client.
    pub fn input_capacity(&self, id: ConnectionId) -> usize {
        self.connections.get(&id).map_or(0, |connection| connection.input_capacity(&self.state))
    }

    /// Takes bytes from the client. An empty slice means that the client will send no more.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Duration) {
        self.update(id, |connection, shard| connection.receive(bytes, now, &mut shard.totals));
    }

    /// The bytes that may be sent to the client, in order.
    pub fn output(&self, id: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.sendable_output(id).into_iter().flat_map(Output::unsent)
    }

    /// The length of [`Self::output`].
    pub fn output_length(&self, id: ConnectionId) -> usize {
        self.sendable_output(id).map_or(0, Output::len)
    }

    fn sendable_output(&self, id: ConnectionId) -> Option<&Output> {
        let connection = self.connections.get(&id)?;
        connection.may_send(self.state.now).then_some(connection.output())
    }

    /// The socket has taken the first `count` bytes of [`Self::output`].
    pub fn sent(&mut self, id: ConnectionId, count: usize) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.note_sent(count, &mut self.state);
        }
    }

    /// The socket has refused a write, or can take one again.
    pub fn note_blocked(&mut self, id: ConnectionId, is_blocked: bool) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.set_blocked_since(is_blocked.then_some(self.state.now));
        }
    }

    /// Whether the caller should close the socket, and [remove](Self::remove) the connection.
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_none_or(|connection| connection.is_finished())
    }

    /// Forgets a connection whose socket is closed, whether or not it had finished.
    pub fn remove(&mut self, id: ConnectionId) {
        if let Some(mut connection) = self.connections.remove(&id) {
            connection.abort(&mut self.state);
        }
        // A shard without connections is sent no batches, so its reports will never be confirmed.
        if self.connections.is_empty() {
            self.state.reports.forget_sent();
        }
        // The next step may be a whole sweep away, and until then the connection would count as alive.
        self.report_traffic();
    }

    /// The four-letter words that have arrived. Each needs [`Self::answer`] or [`Self::read_argument`].
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.state.commands)
    }

    /// Waits for the eight bytes behind a four-letter word, and then passes the word on again with its argument.
    pub fn read_argument(&mut self, id: ConnectionId) {
        self.update(id, |connection, _| connection.await_argument());
    }

    /// Answers a four-letter word, and closes the connection.
    pub fn answer(&mut self, id: ConnectionId, text: &str) {
        self.update(id, |connection, shard| connection.answer_command(text, shard));
    }

    /// Refuses new sessions, and disconnects the clients one by one, so that they do not all arrive at other servers at
    /// once.
    pub fn drain(&mut self, now: Duration) {
        self.state.is_draining = true;
        self.sweep_due = now;
        let pace = DRAIN_PACE.min(MAX_DRAIN_TIME / (self.connections.len() as u32).max(1));
        for (position, connection) in (0..).zip(self.connections.values_mut()) {
            connection.schedule_drain(now + pace * position);
        }
    }

    /// The longest that the caller may wait before the next step, if nothing happens meanwhile.
    pub fn idle_time(&self, now: Duration) -> Duration {
        let ShardState { queues, submissions, watches, .. } = &self.state;
        let can_run = Queue::RUNNABLE.into_iter().any(|queue| !queues.is_empty(queue) && self.state.can_proceed(queue));
        if can_run || !self.unread.is_empty() || !submissions.is_empty() || watches.has_departed_watchers() {
            return Duration::ZERO;
        }
        let until_sweep = self.sweep_due.saturating_sub(now);
        if queues.any_waits_for_long_reply() { until_sweep.min(LONG_REPLY_POLL) } else { until_sweep }
    }

    /// The connections that may have output, may want input again, or may be finished.
    pub fn take_changed(&mut self) -> Vec<ConnectionId> {
        std::mem::take(&mut self.changed)
    }

    /// Passes on what the writer has posted, and then handles requests. Returns whether the caller must wake the
    /// writer.
    pub fn step(&mut self, now: Duration) -> bool {
        let last_step_began_at = self.state.now;
        self.record_latencies(|| last_step_began_at);
        self.state.now = now;
        self.state.work = 0;
        let shared = self.state.shared.clone();

        // Events come before replies only because all of this happens under one guard, and in this order.
        let view = shared.read();
        self.react_to_service(view.service_state());
        self.read_batches(shared.take_batches(&view, self.index));
        if now >= self.sweep_due {
            self.sweep();
        }
        self.run_connections(&view);
        let mut writer_waits = false;
        if self.unread.is_empty() {
            let fan_out = self.state.watches.persistent_watchers();
            writer_waits = shared.note_caught_up(&view, self.index, self.interest(), fan_out);
        }
        drop(view);

        self.finish_step();
        let writer_has_work = shared.submit(&mut self.state.submissions);
        writer_has_work || writer_waits
    }

    /// Ends the latency of the requests that the last step has answered. `now` is called only if there are any.
    ///
    /// Without this call, those requests count as answered when their step began.
    #[inline]
    pub fn record_latencies(&mut self, now: impl FnOnce() -> Duration) {
        if self.state.latencies.has_unrecorded() {
            self.state.latencies.record(now());
        }
    }

    fn react_to_service(&mut self, current: ServiceState) {
        if current == self.seen {
            return;
        }
        let is_new_generation = current.generation != self.seen.generation;
        for connection in self.connections.values_mut() {
            if is_new_generation {
                connection.close_for_new_generation(&mut self.state);
            }
            connection.enqueue(Queue::Ready, &mut self.state);
        }
        if is_new_generation {
            self.state.reports.forget_sent();
        }
        self.seen = current;
        self.sweep_due = Duration::ZERO;
    }

    /// Gives a slice to each waiting connection, as far as its queue's share of the step allows.
    fn run_connections(&mut self, view: &View) {
        let shard = &mut self.state;
        for queue in Queue::RUNNABLE {
            let end_of_share = shard.work + queue.share_of(shard.step_budget());
            // A connection that joins the queue again waits for the next step, by when its replies have been sent.
            for _ in 0..shard.queues.len(queue) {
                if shard.work >= end_of_share || !shard.can_proceed(queue) {
                    break;
                }
                let Some(id) = shard.queues.pop(queue) else { break };
                let Some(connection) = self.connections.get_mut(&id) else { continue };
                shard.work += ITEM_WORK;
                connection.note_dequeued(queue);
                connection.run(shard, view);
                connection.charge_buffers(shard);
                self.changed.push(id);
            }
        }
    }

    fn interest(&self) -> Interest {
        if self.connections.is_empty() {
            Interest::Nothing
        } else if self.state.watches.count() == 0 {
            Interest::OwnEntries
        } else {
            Interest::AllChanges
        }
    }

    /// The part of a step that needs no lock on the tree.
    fn finish_step(&mut self) {
        let shard = &mut self.state;
        shard.encode_long_bodies();
        if shard.queues.any_waits_for_long_reply() {
            shard.shared.long_replies.note_wanted(shard.now);
        }
        shard.watches.remove_departed(shard.step_budget().div_ceil(WATCH_WORK));
        if let Some(report) = shard.reports.take_report(self.index) {
            shard.submissions.push(Submission::Activity(report));
        }
        self.report_traffic();
    }

    /// Changes a connection from outside its own slice, and has it run afterwards.
    #[inline]
    fn update(&mut self, id: ConnectionId, update: impl FnOnce(&mut Connection, &mut ShardState)) {
        if let Some(connection) = self.connections.get_mut(&id) {
            update(connection, &mut self.state);
            connection.charge_buffers(&mut self.state);
            connection.enqueue(Queue::Ready, &mut self.state);
        }
    }

    fn report_traffic(&self) {
        let traffic = Traffic {
            connections: self.connections.len(),
            watches: self.state.watches.count(),
            outstanding: self.state.usage.requests_in_flight(),
            ..self.state.traffic
        };
        self.state.shared.report_traffic(self.index, traffic, &self.state.totals, self.state.now);
    }

    /// The stats of every connection. Clients wait meanwhile, so the lists of watched paths end once they have used up
    /// `path_budget` bytes.
    pub fn connection_stats(&self, mut path_budget: usize) -> Vec<ConnectionStats> {
        let mut stats = Vec::with_capacity(self.connections.len());
        for connection in self.connections.values() {
            let mut watched = Vec::new();
            for path in self.state.watches.paths_of(connection.id()) {
                path_budget = path_budget.saturating_sub(size_of::<String>() + path.len());
                if path_budget == 0 {
                    break;
                }
                watched.push(path.to_owned());
            }
            stats.push(connection.stats(&self.state, watched));
        }
        stats
    }

    /// Starts the shard's totals again.
    pub fn reset_traffic(&mut self) {
        self.state.traffic = Traffic::default();
        self.state.totals.reset_response_sizes();
        self.report_traffic();
    }

    /// Starts each connection's totals again.
    pub fn reset_traffic_of_connections(&mut self) {
        for connection in self.connections.values_mut() {
            connection.reset_stats();
        }
    }
}
