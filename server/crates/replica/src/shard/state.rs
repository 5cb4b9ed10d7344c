//! The parts of a shard that its connections work on.
//!
//! They are kept apart from the table of connections, so that one connection and this state can be borrowed together.

use std::sync::Arc;
use std::time::Duration;

use zabra_tree::Watches;
use zabra_wire::Zxid;

use super::flow::Usage;
use super::leases::Reports;
use super::output::Output;
use super::queues::{Queue, Queues};
use super::survey::Surveys;
use crate::latency::LatencyRecorder;
use crate::long_replies::{Body, SizeClass};
use crate::messages::Submission;
use crate::{ClientTotals, Command, ConnectionId, FiredWatches, Refusal, Settings, SharedState, Traffic};

/// What adding or removing a watch costs, in the unit of [`crate::Budgets::step`].
pub(super) const WATCH_WORK: usize = 512;
/// What checking a client against one entry of an ACL costs, in the same unit.
pub(super) const ACL_CHECK_WORK: usize = 32;

pub(super) struct ShardState {
    pub settings: Arc<Settings>,
    pub shared: Arc<SharedState>,
    /// The time at which the current step began.
    pub now: Duration,
    /// The work of the current step so far, in the unit of [`crate::Budgets::step`].
    pub work: usize,
    pub usage: Usage,
    pub queues: Queues,
    pub reports: Reports,
    pub watches: Watches<ConnectionId>,
    pub traffic: Traffic,
    pub totals: ClientTotals,
    pub fired_watches: FiredWatches,
    pub latencies: LatencyRecorder,
    pub surveys: Surveys,
    /// What goes to the writer at the end of the step.
    pub submissions: Vec<Submission>,
    /// The four-letter words that wait for their answers.
    pub commands: Vec<Command>,
    /// Set while commit batches are unread. Every event up to this zxid has been passed on, and the tree is further
    /// ahead.
    pub events_passed_through: Option<Zxid>,
    /// Whether the server is about to stop, and takes no new sessions.
    pub is_draining: bool,
    /// Long bodies that are in some output and not yet encoded. Each keeps its node alive until it is encoded.
    unencoded_bodies: Vec<Arc<Body>>,
}

impl ShardState {
    pub fn new(settings: Arc<Settings>, shared: Arc<SharedState>) -> Self {
        Self {
            usage: Usage::new(settings.budgets.for_one_of(settings.shards)),
            settings,
            shared,
            now: Duration::ZERO,
            work: 0,
            queues: Queues::default(),
            reports: Reports::default(),
            watches: Watches::default(),
            traffic: Traffic::default(),
            totals: ClientTotals::default(),
            fired_watches: FiredWatches::default(),
            latencies: LatencyRecorder::default(),
            surveys: Surveys::default(),
            submissions: Vec::new(),
            commands: Vec::new(),
            events_passed_through: None,
            is_draining: false,
            unencoded_bodies: Vec::new(),
        }
    }

    /// The most work that one step should do.
    #[inline]
    pub fn step_budget(&self) -> usize {
        self.settings.budgets.step
    }

    pub fn note_refusal(&self, refusal: Refusal) {
        self.shared.refusals.note(refusal);
    }

    /// Whether the condition holds that the connections in `queue` wait for.
    pub fn can_proceed(&self, queue: Queue) -> bool {
        match queue {
            Queue::Ready | Queue::Backlogged | Queue::HasEvents => true,
            Queue::AfterEvents => self.events_passed_through.is_none(),
            Queue::Writes => self.usage.has_capacity_for_write(),
            Queue::LongRequests => self.usage.has_capacity_for_long_request(),
            Queue::LongReplies => self.shared.long_replies.has_capacity(SizeClass::Long),
            Queue::VeryLongReplies => self.shared.long_replies.has_capacity(SizeClass::VeryLong),
        }
    }

    /// Appends a long body to a connection's output, and sees to it that the body is encoded in this step.
    pub fn send_long_body(&mut self, body: Arc<Body>, output: &mut Output) {
        if !body.is_encoded() {
            self.work += body.length();
            self.unencoded_bodies.push(body.clone());
        }
        output.push_long(body);
    }

    /// The caller should have released the tree's lock.
    pub fn encode_long_bodies(&mut self) {
        for body in self.unencoded_bodies.drain(..) {
            body.bytes();
        }
    }
}
