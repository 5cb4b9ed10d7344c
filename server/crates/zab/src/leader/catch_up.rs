//! Bringing one learner level, whether the quorum is still forming or it comes late.

use tracing::info;
use zabra_wire::quorum::{Evidence, Packet};
use zabra_wire::{Dialect, Epoch, Zxid};

use super::{Leader, Phase, Seat, Stage, Stream};
use crate::context::Context;
use crate::history::History;
use crate::peer::Exit;
use crate::{Action, LinkId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    /// Send what follows this zxid.
    Diff(Zxid),
    /// Cut back to this zxid, and send what follows.
    Trunc(Zxid),
    Snap,
    /// Nothing until our history has passed the learner's.
    Wait,
}

/// How to give our history through `target` to a learner whose own ends at `last`.
///
/// Our latest zxid not after `last` is one that the learner has too: it has all that the leader of its last
/// epoch inherited, and every later leader's history starts with that.
fn choose(history: &History, target: Zxid, last: Zxid, dialect: Dialect, established: bool) -> Method {
    let Some(common) = history.latest_through(last.min(target)).filter(|_| last != Zxid::ZERO) else {
        return Method::Snap;
    };
    // A former Apache leader reports the start of its epoch, which is in no log.
    if common == last || last.counter() == 0 {
        Method::Diff(common)
    } else if dialect == Dialect::Zabra {
        Method::Trunc(common)
    // Apache keeps one transaction too many if told to cut back to one that it has only in a snapshot, and does
    // not sync what follows a TRUNC. A snapshot is safe once it is later than all in the learner's log.
    } else if target > last {
        Method::Snap
    } else if established {
        Method::Wait
    } else {
        // We need this vote to write anything, so we do as an Apache leader would. Nothing follows the cut.
        Method::Trunc(common)
    }
}

impl Leader {
    /// Moves each learner on as far as our own phase allows.
    pub(super) fn bring_in_learners(&mut self, context: &mut Context) -> Result<(), Exit> {
        let (epoch, syncing, established) = match self.phase {
            Phase::Gathering => return Ok(()),
            Phase::Promising(epoch) | Phase::Accepting { epoch, .. } => (epoch, false, false),
            Phase::Syncing { epoch, .. } => (epoch, true, false),
            Phase::Broadcasting(epoch) => (epoch, true, true),
        };
        let mut dismissed = Vec::new();
        let has_written = context.history.last() >= Zxid::new(epoch, 1);
        self.wants_a_write = self.has_overruled_digests && !has_written;
        for (&link, seat) in &mut self.seats {
            match seat.stage {
                Stage::Introduced if established || !seat.info.observer => offer(context, link, seat, epoch)?,
                Stage::Promised { counts, last } if established || (syncing && counts) => {
                    let target = if established { context.history.committed() } else { context.history.last() };
                    let method = choose(&context.history, target, last, seat.info.dialect, established);
                    self.wants_a_write |= method == Method::Wait && !has_written;
                    send_history(context, link, seat, method, target, epoch);
                }
                Stage::Syncing(through) | Stage::Synced(through)
                    if context.history.latest_through(through).is_none() =>
                {
                    dismissed.push((link, "it synchronises more slowly than clients write"));
                }
                // Proposals in flight wait until now, because Apache before 3.9.3 mishandles them any earlier.
                Stage::Synced(through) if established => {
                    context.send(link, Packet::UpToDate);
                    seat.stage = Stage::Live(Stream::after(through, context.now));
                }
                _ => {}
            }
        }
        dismissed.into_iter().for_each(|(link, reason)| self.dismiss(context, link, reason));
        Ok(())
    }
}

fn offer(context: &mut Context, link: LinkId, seat: &mut Seat, epoch: Epoch) -> Result<(), Exit> {
    // A voter that promised a candidate which then failed can never follow us. Only a later epoch brings it back.
    if seat.info.accepted_epoch > epoch && context.member(seat.info.id).is_some_and(|member| !member.observer) {
        context.accept_epoch(seat.info.accepted_epoch);
        return Exit::because(format!("server {} has accepted a later epoch", seat.info.id));
    }
    let evidence = seat.info.challenge.zip(context.provenance()).map(|(challenge, provenance)| {
        Box::new(Evidence { provenance, fingerprint: context.history.fingerprint_at(challenge.last) })
    });
    context.send(link, Packet::LeaderInfo { epoch, dialect: seat.info.dialect, evidence });
    (seat.stage, seat.heard_at) = (Stage::Offered, context.now);
    Ok(())
}

fn send_history(context: &mut Context, link: LinkId, seat: &mut Seat, method: Method, target: Zxid, epoch: Epoch) {
    let committed = context.history.committed();
    let (opening, after) = match method {
        Method::Diff(common) => (Packet::Diff(target), common),
        Method::Trunc(common) => (Packet::Trunc(common), common),
        Method::Snap => (Packet::Snap(committed), committed),
        Method::Wait => return,
    };
    info!(server = %seat.info.id, ?method, "bringing a learner level");
    context.send(link, opening);
    if method == Method::Snap {
        context.actions.push(Action::SendSnapshot(link));
    }
    let mut packets = Vec::new();
    let mut send = |packet| packets.push(packet);
    for record in context.history.range(after, target) {
        send(Packet::Proposal(record.clone()));
        if seat.info.dialect == Dialect::Apache || record.zxid == target {
            send(Packet::Commit(record.zxid));
        }
    }
    // What we inherited is committed by the same quorum that lets the learner act on this.
    let inherited = context.quorums.pending.clone().filter(|pending| pending.version <= target);
    let membership = inherited.unwrap_or_else(|| context.membership_in(epoch));
    send(Packet::NewLeader { epoch, config: membership.to_string() });
    context.actions.push(Action::SendMany(link, packets));
    (seat.stage, seat.heard_at) = (Stage::Syncing(target), context.now);
}

#[cfg(test)]
mod tests {
    use zabra_wire::txn::Record;

    use super::*;

    fn zxid(epoch: u32, counter: u32) -> Zxid {
        Zxid::new(Epoch(epoch), counter)
    }

    #[test]
    fn each_learner_gets_the_cheapest_safe_method() {
        let mut history = History::starting_at(zxid(1, 5), Default::default());
        for zxid in [zxid(1, 6), zxid(1, 7), zxid(3, 1), zxid(3, 2), zxid(5, 1)] {
            history.push(Record { zxid, bytes: Default::default() });
        }
        history.commit(zxid(3, 1), |_| ());
        for (last, ours, apache) in [
            (Zxid::ZERO, Method::Snap, Method::Snap),
            (zxid(1, 4), Method::Snap, Method::Snap),
            (zxid(1, 5), Method::Diff(zxid(1, 5)), Method::Diff(zxid(1, 5))),
            (zxid(3, 0), Method::Diff(zxid(1, 7)), Method::Diff(zxid(1, 7))),
            (zxid(2, 4), Method::Trunc(zxid(1, 7)), Method::Snap),
            (zxid(3, 9), Method::Trunc(zxid(3, 2)), Method::Snap),
            (zxid(5, 1), Method::Diff(zxid(5, 1)), Method::Diff(zxid(5, 1))),
            (zxid(5, 3), Method::Trunc(zxid(5, 1)), Method::Wait),
        ] {
            assert_eq!(choose(&history, zxid(5, 1), last, Dialect::Zabra, true), ours, "{last}");
            assert_eq!(choose(&history, zxid(5, 1), last, Dialect::Apache, true), apache, "{last}");
        }
    }
}
