//! The steady state: proposals out, acknowledgements in, commits out, and syncs behind them.

use std::collections::VecDeque;
use std::time::Duration;

use zabra_wire::quorum::{LearnerInfo, Packet};
use zabra_wire::{Dialect, ServerId, Zxid};

use super::{Leader, Stage};
use crate::context::Context;
use crate::peer::Exit;
use crate::{Action, LinkId, Membership, Message, Quorums};

/// Writes wait at their source while this much is uncommitted, or not on our own disk.
const WINDOW_BYTES: usize = 32 << 20;
/// History grows to this many times its usual size for a learner that is still synchronising.
const HISTORY_STRETCH: usize = 16;

/// One learner, as the leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub id: ServerId,
    pub observer: bool,
    /// Committed transactions that a follower has not yet acknowledged. An observer acknowledges nothing.
    pub transactions: u64,
}

/// Passed once a quorum has echoed `nonce` and `after` is committed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Barrier {
    nonce: u64,
    after: Zxid,
}

/// What one learner has been sent, and what it has answered.
#[derive(Debug)]
pub(super) struct Stream {
    proposed: Zxid,
    committed: Zxid,
    pub acknowledged: Zxid,
    progressed_at: Duration,
    pinged: u64,
    echoed: u64,
    replies: VecDeque<(Barrier, Packet)>,
}

impl Stream {
    pub fn after(synced: Zxid, now: Duration) -> Self {
        let (proposed, committed, acknowledged) = (synced, synced, synced);
        Self { proposed, committed, acknowledged, progressed_at: now, pinged: 0, echoed: 0, replies: VecDeque::new() }
    }

    /// A log is written in order, so even Apache's ACK vouches for all before it.
    pub fn acknowledge(&mut self, context: &Context, zxid: Zxid) {
        if self.acknowledged < zxid && zxid <= self.proposed && zxid.counter() != 0 {
            (self.acknowledged, self.progressed_at) = (zxid, context.now);
        }
    }

    pub fn is_stalled(&self, context: &Context) -> bool {
        self.acknowledged < self.proposed && context.since(self.progressed_at) > context.settings.sync_limit
    }

    pub fn awaits_ping(&self, nonce: u64) -> bool {
        self.pinged < nonce
    }

    pub fn pinged(&mut self, nonce: u64) {
        self.pinged = nonce;
    }

    pub fn echo(&mut self, nonce: u64) {
        if nonce <= self.pinged {
            self.echoed = self.echoed.max(nonce);
        }
    }

    fn pump(&mut self, context: &mut Context, link: LinkId, info: &LearnerInfo, confirmed: u64) {
        let (history, leader) = (&context.history, context.settings.id);
        let mut send = |packet| context.actions.push(Action::Send(link, Message::Packet(packet)));
        if !info.observer {
            if self.acknowledged == self.proposed {
                self.progressed_at = context.now;
            }
            history.range(self.proposed, history.last()).for_each(|record| send(Packet::Proposal(record.clone())));
            self.proposed = history.last();
        }
        loop {
            // Apache matches commits and syncs to its clients' requests by their order.
            let held_at =
                self.replies.front().filter(|_| info.dialect == Dialect::Apache).map(|(barrier, _)| barrier.after);
            let through = history.committed().min(held_at.unwrap_or(Zxid::NONE)).max(self.committed);
            if info.dialect == Dialect::Zabra && !info.observer {
                (through > self.committed).then(|| send(Packet::Commit(through)));
            } else {
                for record in history.range(self.committed, through) {
                    send(match (info.observer, record.membership_change()) {
                        (false, None) => Packet::Commit(record.zxid),
                        (false, Some(_)) => Packet::CommitAndActivate { zxid: record.zxid, leader },
                        (true, None) => Packet::Inform(record.clone()),
                        (true, Some(_)) => Packet::InformAndActivate { record: record.clone(), leader },
                    });
                }
            }
            self.committed = through;
            match self.replies.pop_front_if(|(barrier, _)| barrier.nonce <= confirmed && barrier.after <= through) {
                Some((_, reply)) => send(reply),
                None => return,
            }
        }
    }
}

impl Leader {
    pub fn next_zxid(&self, context: &Context) -> Option<Zxid> {
        let last = context.history.last().max(Zxid::new(self.established()?, 0));
        let has_room = context.history.uncommitted_bytes().max(context.disk.backlog_bytes()) < WINDOW_BYTES;
        (has_room && self.handover.is_none() && last.counter() < context.settings.last_counter)
            .then_some(Zxid(last.0 + 1))
    }

    pub fn sync(&mut self, context: &Context, also: Zxid) {
        let barrier = self.barrier(context, also);
        self.own_barriers.push_back(barrier);
    }

    pub fn reply_when_synced(&mut self, context: &Context, link: LinkId, also: Zxid, reply: Packet) {
        let barrier = self.barrier(context, also);
        if let Some(Stage::Live(stream)) = self.seats.get_mut(&link).map(|seat| &mut seat.stage) {
            stream.replies.push_back((barrier, reply));
        }
    }

    /// All that are raised before the next poll share one round of pings.
    fn barrier(&mut self, context: &Context, also: Zxid) -> Barrier {
        self.wants_echoes = true;
        Barrier { nonce: self.nonce + 1, after: also.max(context.history.committed()) }
    }

    pub(super) fn stream_of(&self, id: ServerId) -> Option<&Stream> {
        match self.stage_of(id)? {
            Stage::Live(stream) => Some(stream),
            _ => None,
        }
    }

    fn reached<T: Ord + Copy + Default>(&self, context: &Context, own: T, of: impl Fn(&Stream) -> T) -> T {
        context
            .quorums
            .reached(|id| if id == context.id() { own } else { self.stream_of(id).map(&of).unwrap_or_default() })
    }

    pub(super) fn broadcast(&mut self, context: &mut Context) -> Result<(), Exit> {
        // Until then a restart would still call for the previous voters, so they must have all that is committed.
        if context.disk.has_done(context.membership_stored) {
            context.quorums.previous = None;
        }
        // Twice, because committing a change of membership changes who is counted.
        for _ in 0..1 + usize::from(context.quorums.pending.is_some()) {
            context.commit(self.reached(context, context.disk.durable(), |stream| stream.acknowledged));
        }
        let confirmed = self.reached(context, u64::MAX, |stream| stream.echoed);
        let committed = context.history.committed();
        while self
            .own_barriers
            .pop_front_if(|barrier| barrier.nonce <= confirmed && barrier.after <= committed)
            .is_some()
        {
            context.actions.push(Action::Synced);
        }
        let (mut streamed, mut synced) = (committed, committed);
        for (link, seat) in &mut self.seats {
            match &mut seat.stage {
                Stage::Live(stream) => {
                    stream.pump(context, *link, &seat.info, confirmed);
                    streamed = streamed.min(stream.committed);
                }
                Stage::Syncing(through) | Stage::Synced(through) => synced = synced.min(*through),
                _ => {}
            }
        }
        let room = context.settings.history_bytes;
        context.history.trim(room, streamed.min(synced));
        context.history.trim(room * HISTORY_STRETCH, streamed);
        if !self.has_quorum(context, true, |stage| matches!(stage, Stage::Live(_))) {
            return Exit::because("too few voters follow this server");
        }
        Ok(())
    }

    pub fn has_majority_of(&self, context: &Context, next: &Membership) -> bool {
        Quorums::of(next).agree(|id| id == context.id() || self.stream_of(id).is_some())
    }

    pub fn lags(&self, context: &Context) -> Vec<Lag> {
        let committed = context.history.committed();
        let live = self.seats.values().filter_map(|seat| {
            let Stage::Live(stream) = &seat.stage else { return None };
            let has = if seat.info.observer { stream.committed } else { stream.acknowledged };
            let transactions = committed.0.saturating_sub(has.max(Zxid::new(committed.epoch(), 0)).0);
            Some(Lag { id: seat.info.id, observer: seat.info.observer, transactions })
        });
        live.collect()
    }
}
