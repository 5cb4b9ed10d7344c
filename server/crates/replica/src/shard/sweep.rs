//! The periodic sweep over a shard's connections, and the rules for disconnecting a client that holds too much.
//!
//! A connection has no timer of its own. The sweep finds those whose time is up, reports activity to the leader, and
//! takes back memory that lies idle.

use std::time::Duration;

use tracing::warn;

use super::connection::Connection;
use super::flow::BufferLimits;
use super::queues::Queue;
use super::state::ShardState;
use super::{DRAIN_PACE, Shard};
use crate::Refusal;
use crate::shared_state::{Service, Unthrottled};

/// A client that has read or sent nothing for this long loses the capacity that other clients wait for.
const STALL_TIME: Duration = Duration::from_secs(2);
/// A backlog of events that fits in an ordinary buffer shows no fault of the client's, and is not counted against it.
pub(super) const FREE_EVENT_BACKLOG: usize = BufferLimits::AMPLE.spare;
const SWEEPS_PER_TIMEOUT: u32 = 16;
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(1);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_millis(250);

impl Shard {
    pub(super) fn sweep(&mut self) {
        let shard = &mut self.state;
        // Sweeps must be frequent enough for the shortest session that exists, or that could be opened next.
        let mut shortest_timeout = Duration::from_millis(shard.shared.session_bounds().min_ms as u64);
        for connection in self.connections.values_mut() {
            if let Some(reason) = stall_that_blocks_others(connection, shard) {
                warn!(client = %connection.address(), "closing a connection: {reason}");
                shard.note_refusal(Refusal::Evicted);
                connection.abort(shard);
            }
            if connection.is_due(shard.now) {
                connection.enqueue(Queue::Ready, shard);
            }
            let is_throttled = is_throttled(connection, shard);
            if let Some(lease) = connection.lease_mut() {
                shortest_timeout = shortest_timeout.min(lease.timeout());
                // The client's pings cannot be heard while the server does not read its socket, so it counts as active.
                if is_throttled {
                    lease.note_activity(shard.now);
                }
            }
            if let Service::Open(_) = self.seen.service {
                connection.report_activity(shard);
            }
            connection.shrink_output(0, shard);
        }
        shard.shared.long_replies.forget_sent_bodies();
        shard.shared.report_samples(self.index, shard.latencies.recorded(), shard.fired_watches);
        let interval = (shortest_timeout / SWEEPS_PER_TIMEOUT).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL);
        self.sweep_due = shard.now + if shard.is_draining { interval.min(DRAIN_PACE) } else { interval };
        self.enforce_budget(Unthrottled::Events);
        self.enforce_budget(Unthrottled::Watches);
    }

    /// If the server is past its budget and this shard is past its share, disconnects the clients here that hold the
    /// most.
    pub(super) fn enforce_budget(&mut self, kind: Unthrottled) {
        let shard = &mut self.state;
        let budgets = &shard.settings.budgets;
        let (budget, reason) = match kind {
            Unthrottled::Events => (budgets.events, "too many watch events are unsent, and it is the furthest behind"),
            Unthrottled::Watches => (budgets.watches, "watches take too much memory, and it has the most"),
        };
        let budget = budget.min(shard.shared.spare_memory());
        let own: usize = self.connections.values().map(|connection| bytes_held(connection, kind, shard)).sum();
        let total = shard.shared.report_unthrottled(self.index, kind, own);
        let excess = total.saturating_sub(budget).min(own.saturating_sub(budget / shard.settings.shards));
        if excess == 0 {
            return;
        }
        let mut holders: Vec<_> =
            self.connections.values_mut().map(|connection| (bytes_held(connection, kind, shard), connection)).collect();
        holders.sort_by_key(|(held, _)| *held);
        let mut freed = 0;
        let mut clients = Vec::new();
        while freed < excess
            && let Some((held, connection)) = holders.pop()
        {
            shard.note_refusal(Refusal::Evicted);
            connection.abort(shard);
            clients.push(connection.address());
            freed += held;
        }
        shard.shared.report_unthrottled(self.index, kind, own - freed);
        warn!(client = %clients[0], others = clients.len() - 1, "closing a connection: {reason}");
    }
}

fn bytes_held(connection: &Connection, kind: Unthrottled, shard: &ShardState) -> usize {
    match kind {
        Unthrottled::Events => connection.output().event_backlog().saturating_sub(FREE_EVENT_BACKLOG),
        Unthrottled::Watches => shard.watches.bytes_of(connection.id()),
    }
}

/// Whether the server has stopped reading from a client that has read all its replies, and so is not at fault.
fn is_throttled(connection: &Connection, shard: &ShardState) -> bool {
    connection.output().is_empty() && !connection.input().is_empty() && connection.input_capacity(shard) == 0
}

/// The reason to disconnect a client that holds capacity which others wait for, and does nothing with it.
fn stall_that_blocks_others(connection: &Connection, shard: &ShardState) -> Option<&'static str> {
    let is_long_ago = |since| shard.now > since + STALL_TIME;
    let reads_nothing = connection.output().blocked_since().is_some_and(is_long_ago);
    if reads_nothing && connection.output().has_long_body() && shard.shared.long_replies.is_wanted(shard.now) {
        return Some("it does not read a long reply, and other clients wait for the room");
    }
    let sends_nothing = connection.input().incomplete_since().is_some_and(is_long_ago);
    let holds_up_own_request =
        connection.input().has_reservation() && connection.waits_for_client_to_read() && reads_nothing;
    if (sends_nothing || holds_up_own_request) && !shard.queues.is_empty(Queue::LongRequests) {
        return Some("it does not finish a long request, and other clients wait for the room");
    }
    None
}
