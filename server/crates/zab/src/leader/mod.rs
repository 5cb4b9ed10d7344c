//! The leader. It counts only what learners have said on links that are still open: a server that has hung up
//! may since have lost its disk.

mod broadcast;
mod catch_up;
mod establish;
mod handover;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tracing::{info, warn};
use zabra_wire::quorum::{LearnerInfo, Packet};
use zabra_wire::{Dialect, Epoch, ServerId, Zxid};

pub use self::broadcast::Lag;
use self::broadcast::{Barrier, Stream};
pub(crate) use self::establish::GATHER_TIME;
use self::handover::Handover;
pub use self::handover::HandoverError;
use crate::context::Context;
use crate::peer::{Exit, MAX_PEERS};
use crate::{Action, Learner, LinkId, Ticket};

/// Epochs never go back, so one bad number taken on trust could use them all up.
const MAX_EPOCH_LEAD: u32 = 1 << 16;

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Waiting for a quorum's accepted epochs.
    Gathering,
    /// Waiting for the rest of a quorum to promise the new epoch and show its histories.
    Promising(Epoch),
    /// Waiting for our own promise to reach the disk.
    Accepting {
        epoch: Epoch,
        stored: Ticket,
    },
    /// Waiting for a quorum to store our history.
    Syncing {
        epoch: Epoch,
        stored: Ticket,
    },
    Broadcasting(Epoch),
}

/// How far one learner has come.
#[derive(Debug)]
enum Stage {
    Introduced,
    /// It has been sent the epoch.
    Offered,
    /// A promise `counts` if it was made to us, with a history no later than ours.
    Promised {
        counts: bool,
        last: Zxid,
    },
    /// It has been sent our history through this zxid.
    Syncing(Zxid),
    Synced(Zxid),
    Live(Stream),
}

#[derive(Debug)]
struct Seat {
    info: LearnerInfo,
    stage: Stage,
    heard_at: Duration,
    pinged_at: Duration,
}

#[derive(Debug)]
pub(crate) struct Leader {
    phase: Phase,
    began_at: Duration,
    /// Our current epoch when we were elected: with our last zxid, what no follower may be ahead of.
    epoch_before: Epoch,
    seats: BTreeMap<LinkId, Seat>,
    /// Voters known to have gone elsewhere, while we are not yet established.
    defectors: BTreeSet<ServerId>,
    /// The last nonce sent in a ping. An echo shows that the learner still followed us after that.
    nonce: u64,
    wants_echoes: bool,
    own_barriers: VecDeque<Barrier>,
    handover: Option<Handover>,
    /// We have overruled the last leader's digests. Only a transaction of ours shows it that its tree is the odd one.
    has_overruled_digests: bool,
    /// This epoch's first transaction is waited for.
    pub wants_a_write: bool,
}

impl Leader {
    pub fn new(context: &Context) -> Self {
        Self {
            phase: Phase::Gathering,
            began_at: context.now,
            epoch_before: context.current_epoch,
            seats: BTreeMap::new(),
            defectors: BTreeSet::new(),
            nonce: 0,
            wants_echoes: false,
            own_barriers: VecDeque::new(),
            handover: None,
            has_overruled_digests: context.mismatch.is_some(),
            wants_a_write: false,
        }
    }

    pub fn established(&self) -> Option<Epoch> {
        match self.phase {
            Phase::Broadcasting(epoch) => Some(epoch),
            _ => None,
        }
    }

    pub fn links(&self) -> Vec<LinkId> {
        self.seats.keys().copied().collect()
    }

    pub fn admit(&mut self, context: &mut Context, link: LinkId, info: LearnerInfo) {
        if let Some((&old, _)) = self.seats.iter().find(|(_, seat)| seat.info.id == info.id) {
            self.dismiss(context, old, "it has connected again");
        }
        let info = LearnerInfo { dialect: context.settings.agree(info.dialect), ..info };
        self.seats.insert(link, Seat { info, stage: Stage::Introduced, heard_at: context.now, pinged_at: context.now });
        self.defectors.remove(&info.id);
        if info.id == context.id() {
            self.dismiss(context, link, "it has our own id");
        } else if info.accepted_epoch.0.saturating_sub(context.accepted_epoch.0) > MAX_EPOCH_LEAD {
            self.dismiss(context, link, "its epoch is too far ahead to be this ensemble's");
        } else if self.seats.len() > MAX_PEERS && context.member(info.id).is_none() {
            self.dismiss(context, link, "there are too many learners");
        } else if context.settings.reconfig && info.config_version > context.quorums.committed.version {
            // If we need its vote, this ends our candidacy, and the next election tells us of that membership.
            self.dismiss(context, link, "it knows a later membership");
        }
    }

    pub fn closed(&mut self, link: LinkId) {
        if let Some(seat) = self.seats.remove(&link) {
            info!(server = %seat.info.id, "a learner hung up");
            self.defectors.insert(seat.info.id);
        }
    }

    fn dismiss(&mut self, context: &mut Context, link: LinkId, reason: &str) {
        if let Some(seat) = self.seats.remove(&link) {
            warn!(server = %seat.info.id, "dropping a learner: {reason}");
            self.defectors.insert(seat.info.id);
            context.close(link);
        }
    }

    pub fn receive(&mut self, context: &mut Context, link: LinkId, packet: Packet) -> Result<(), Exit> {
        let start = Zxid::new(context.current_epoch, 0);
        let Some(seat) = self.seats.get_mut(&link) else { return Ok(()) };
        seat.heard_at = context.now;
        let from = Learner { link, id: seat.info.id, dialect: seat.info.dialect };
        match (&mut seat.stage, packet) {
            (Stage::Live(stream), Packet::Ack(zxid)) => stream.acknowledge(context, zxid),
            (Stage::Live(stream), Packet::Ping { nonce, touches }) => {
                stream.echo(nonce);
                if !touches.is_empty() {
                    context.actions.push(Action::Forwarded(from, Packet::Ping { nonce, touches }));
                }
            }
            (Stage::Live(_), packet @ (Packet::Request(_) | Packet::Revalidate(_))) => {
                context.actions.push(Action::Forwarded(from, packet));
            }
            (Stage::Offered, Packet::AckEpoch { current_epoch, last }) => {
                return self.promised(context, link, current_epoch, last);
            }
            (&mut Stage::Syncing(through), Packet::Ack(zxid)) if zxid == start => seat.stage = Stage::Synced(through),
            // Apache 3.8.0 acknowledges single transactions while it synchronises.
            (_, Packet::Ack(_) | Packet::Ping { .. } | Packet::Unknown(_)) => {}
            _ => self.dismiss(context, link, "it sent a packet out of turn"),
        }
        Ok(())
    }

    pub fn poll(&mut self, context: &mut Context) -> Result<(), Exit> {
        if context.disk.delay(context.now) > context.settings.sync_limit {
            return Exit::because("this server's disk has not finished a write within syncLimit");
        }
        self.dismiss_the_silent(context);
        if self.established().is_none() {
            self.establish(context)?;
        } else {
            self.defectors.clear();
        }
        self.bring_in_learners(context)?;
        if let Some(epoch) = self.established() {
            self.broadcast(context)?;
            self.poll_handover(context, epoch)?;
        }
        self.ping(context);
        Ok(())
    }

    fn dismiss_the_silent(&mut self, context: &mut Context) {
        let settings = &context.settings;
        let overdue = self.seats.iter().filter_map(|(link, seat)| {
            let limit = match (&seat.stage, seat.info.dialect) {
                (Stage::Introduced, _) => return None,
                (Stage::Live(stream), _) if stream.is_stalled(context) => return Some((*link, "its disk is stalled")),
                (Stage::Live(_), dialect) | (_, dialect @ Dialect::Zabra) => settings.silence_limit(dialect),
                (_, Dialect::Apache) => settings.init_limit,
            };
            (context.since(seat.heard_at) > limit).then_some((*link, "it has gone silent"))
        });
        for (link, reason) in overdue.collect::<Vec<_>>() {
            self.dismiss(context, link, reason);
        }
    }

    fn ping(&mut self, context: &mut Context) {
        let wants_echoes = std::mem::take(&mut self.wants_echoes);
        self.nonce += u64::from(wants_echoes);
        for (link, seat) in &mut self.seats {
            let is_due = context.since(seat.pinged_at) >= context.settings.heartbeat(seat.info.dialect);
            let sends = match &seat.stage {
                Stage::Live(stream) => is_due || (!seat.info.observer && stream.awaits_ping(self.nonce)),
                Stage::Introduced => false,
                _ => is_due && seat.info.dialect == Dialect::Zabra,
            };
            if sends {
                seat.pinged_at = context.now;
                if let Stage::Live(stream) = &mut seat.stage {
                    stream.pinged(self.nonce);
                }
                context.send(*link, Packet::Ping { nonce: self.nonce, touches: Vec::new() });
            }
        }
    }

    /// The stage of the voter with this id, if it is connected as a follower.
    fn stage_of(&self, id: ServerId) -> Option<&Stage> {
        self.seats.values().find(|seat| seat.info.id == id && !seat.info.observer).map(|seat| &seat.stage)
    }

    /// Whether we, if `own` holds, and the followers at a stage that `counts` make a quorum.
    fn has_quorum(&self, context: &Context, own: bool, counts: impl Fn(&Stage) -> bool) -> bool {
        own && context.quorums.agree(|id| id == context.id() || self.stage_of(id).is_some_and(&counts))
    }
}
