//! The leader's side of synchronisation.

use tracing::info;
use zabra_wire::quorum::Packet;
use zabra_wire::txn::LogExcerpt;
use zabra_wire::{Epoch, Membership, Zxid};

pub(crate) use super::method::LeaderStatus;
use super::method::{self, Method, Positions};
use crate::context::Context;
use crate::handlers::{FixedEnd, Handlers, LearnerHandler, Progress, Stage, Transfer};
use crate::{Action, Ticket, apache, invariants};

/// With purging off, the logs can be so much longer than the tree that a snapshot is the shorter way.
const LONGEST_DIFF: u64 = 4 << 30;
/// The limit for a learner that holds the whole DIFF in memory.
const LONGEST_HELD_DIFF: u64 = 64 << 20;

/// A prospective leader that waits for a quorum to store its history.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaderSynchronisation {
    epoch: Epoch,
    /// Covers the leader's own history and current epoch.
    stored: Ticket,
}

impl LeaderSynchronisation {
    /// Enters the epoch. The leader's history was queued for the disk before, so it is stored first.
    pub fn begin(context: &mut Context, epoch: Epoch) -> Self {
        context.members.record_first_voters(&mut context.outbox);
        context.enter_epoch(epoch);
        Self { epoch, stored: context.disk().ticket() }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether a quorum, with the leader in it, has the leader's history and epoch on disk.
    pub fn is_complete(&self, context: &Context, handlers: &Handlers) -> bool {
        if !context.disk().has_done(self.stored) {
            return false;
        }
        invariants::history_before_epoch(context, self.epoch, context.history.last());
        handlers.have_quorum(context, |stage| matches!(stage, Stage::NewLeaderAcknowledged))
    }
}

/// Sends the leader's history to single learners: to those that form its quorum, and to those that come later.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HistorySender {
    pub epoch: Epoch,
    pub status: LeaderStatus,
}

/// What came of an attempt to begin a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Begun,
    WaitsForLog,
    /// The learner cannot be synchronised until the leader has committed a transaction of its own.
    WaitsForProposal,
}

impl HistorySender {
    /// How far a learner is sent the history before NEWLEADER.
    ///
    /// Apache: an established leader keeps its proposals in flight for after UPTODATE, because learners before 3.9.3
    /// mishandle them if they come any earlier.
    fn end_of_history(self, context: &Context) -> Zxid {
        match self.status {
            LeaderStatus::Prospective => context.history.last(),
            LeaderStatus::Established => context.history.committed(),
        }
    }

    /// Where a transfer ends, as things stand.
    pub fn end_of(self, context: &Context, transfer: &Transfer) -> Zxid {
        match &transfer.fixed_end {
            Some(end) => end.zxid,
            None => self.end_of_history(context),
        }
    }

    /// Begins the transfer to a learner whose history ends at `last`.
    ///
    /// If that is too far back for memory, the log is read first, unless it is known to begin only after `log_floor`.
    pub fn begin(self, context: &mut Context, handler: &mut LearnerHandler, last: Zxid, log_floor: Zxid) -> Attempt {
        let common = context.history.latest_through(last.min(self.end_of_history(context)));
        if common.is_none() && last > log_floor {
            handler.cursor.read_log_after(context, last);
        }
        if handler.cursor.is_reading() {
            return Attempt::WaitsForLog;
        }
        match self.send_opening(context, handler, last, common) {
            Method::Wait => Attempt::WaitsForProposal,
            _ => Attempt::Begun,
        }
    }

    /// Begins the transfer that [`Self::begin`] has read the log for.
    pub fn begin_from_log(
        self,
        context: &mut Context,
        handler: &mut LearnerHandler,
        last: Zxid,
        log: Option<LogExcerpt>,
    ) {
        let longest = if apache::applies_diff_as_it_arrives(&handler.info) { LONGEST_DIFF } else { LONGEST_HELD_DIFF };
        let log = log.filter(|log| log.bytes_left <= longest);
        let method = self.send_opening(context, handler, last, log.as_ref().map(|log| log.after));
        let records = match (method, log) {
            (Method::Diff(_) | Method::Trunc(_), Some(log)) => log.records,
            _ => Vec::new(),
        };
        handler.cursor.finish_reading(records);
    }

    /// Chooses a method, and sends DIFF, TRUNC or SNAP.
    fn send_opening(
        self,
        context: &mut Context,
        handler: &mut LearnerHandler,
        last: Zxid,
        common: Option<Zxid>,
    ) -> Method {
        let target = self.end_of_history(context);
        let committed = context.history.committed();
        let method = method::choose(Positions { last, target, common }, handler.info.dialect, self.status);
        let (opening, after) = match method {
            Method::Diff(common) => (Packet::Diff(target), common),
            Method::Trunc(common) => (Packet::Trunc(common), common),
            Method::Snap => (Packet::Snap(committed), committed),
            Method::Wait => return method,
        };
        info!(server = %handler.id(), ?method, "bringing a learner level");
        context.outbox.send(handler.link, opening);
        if method == Method::Snap {
            context.outbox.push(Action::SendSnapshot(handler.link));
            // The snapshot fills the link until the owner reports otherwise.
            handler.cursor.set_credit(0);
        }
        handler.cursor.start_after(after);
        let fixed_end = if apache::applies_diff_as_it_arrives(&handler.info) {
            None
        } else {
            Some(FixedEnd { zxid: target, membership: self.membership_at(context, target) })
        };
        handler.stage = Stage::Receiving(Transfer { after, fixed_end });
        handler.restart_timeout(context);
        method
    }

    /// Sends as much more of a transfer as the link takes, and NEWLEADER after the last of it.
    pub fn send_more(self, context: &mut Context, handler: &mut LearnerHandler) {
        let Stage::Receiving(transfer) = &mut handler.stage else { return };
        let link = handler.link;
        let end = self.end_of(context, transfer);
        let commits_are_cumulative = handler.info.dialect.has_cumulative_acks();
        // SETTLED lets the learner apply the DIFF as it arrives. A prospective leader may yet be refused, so it asks
        // the learner to rely on its word only if the DIFF is too long to hold in memory.
        let sends_settled = transfer.fixed_end.is_none()
            && (self.status == LeaderStatus::Established || handler.cursor.is_behind_memory(context));

        // A COMMIT here only marks a transaction as part of the leader's history. No client sees it before UPTODATE.
        let sent_before = handler.cursor.sent();
        handler.cursor.advance(context, end, |outbox, record| {
            outbox.send(link, Packet::Proposal(record.clone()));
            if !commits_are_cumulative {
                outbox.send(link, Packet::Commit(record.zxid));
            }
        });
        let sent = handler.cursor.sent();
        if sends_settled && sent > sent_before {
            context.outbox.send(link, Packet::Settled(sent.min(context.history.known_committed())));
        }
        if sent < end {
            return;
        }
        if commits_are_cumulative && sent > transfer.after {
            context.outbox.send(link, Packet::Commit(sent));
        }
        let membership = match transfer.fixed_end.take() {
            Some(end) => end.membership,
            None => self.membership_at(context, end),
        };
        context.outbox.send(link, Packet::NewLeader { epoch: self.epoch, membership: Some(Box::new(membership)) });
        handler.stage = Stage::NewLeaderProposed;
    }

    /// The membership to name in a NEWLEADER that follows the history up to `end`.
    ///
    /// A pending reconfig within that history counts as committed. The learner acts on NEWLEADER's membership only at
    /// UPTODATE, and by then a quorum has committed the whole history.
    fn membership_at(self, context: &Context, end: Zxid) -> Membership {
        match context.members.logged_change() {
            Some(pending) if pending.version <= end => pending.clone(),
            _ => context.members.membership_in(self.epoch),
        }
    }
}

/// For an established leader: takes a learner that has acknowledged NEWLEADER into broadcast.
pub(crate) fn send_up_to_date(context: &mut Context, handler: &mut LearnerHandler) {
    context.outbox.send(handler.link, Packet::UpToDate);
    handler.stage = Stage::Broadcast(Progress::new(handler.cursor.sent()));
}
