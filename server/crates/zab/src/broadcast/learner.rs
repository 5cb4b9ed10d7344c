//! The learner's side of broadcast.

use tracing::info;
use zabra_wire::quorum::{Forwarded, Packet};
use zabra_wire::{Dialect, Epoch, OpCode, Put, SessionId};

use crate::context::Context;
use crate::exit::Exit;
use crate::leader_link::LeaderLink;
use crate::{Action, Leadership, apache, rejoin};

#[derive(Debug)]
pub(crate) struct LearnerBroadcast {
    epoch: Epoch,
    rejoining: Rejoining,
}

/// A server that had lost its data follows the broadcast for a while before it serves or votes. `rejoin/recovery.rs`
/// says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rejoining {
    /// Waiting for the answer to a sync, which shows that the leader is the current one.
    ConfirmingLeader,
    /// Waiting until no promise that this server has forgotten can still count.
    OutlastingPromises,
    Done,
}

impl LearnerBroadcast {
    pub fn begin(context: &mut Context, leader: &mut LeaderLink, epoch: Epoch) -> Self {
        let rejoining = if context.trust.is_intact() {
            Rejoining::Done
        } else if leader.is_observer() {
            send_sync(context, leader);
            Rejoining::ConfirmingLeader
        } else {
            // A server without data joins as a follower only for a candidate that is in every quorum. No other leader
            // can have committed anything without that one.
            Rejoining::OutlastingPromises
        };
        Self { epoch, rejoining }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn receive(&mut self, context: &mut Context, leader: &mut LeaderLink, packet: Packet) -> Result<(), Exit> {
        let designated_leader = apache::designated_leader(&packet);
        match packet {
            Packet::Proposal(record) => {
                let zxid = record.zxid;
                leader.log(context, record)?;
                leader.owe_ack(zxid);
            }
            Packet::Commit(zxid) | Packet::CommitAndActivate { zxid, .. } => {
                leader.check_logged(context, zxid)?;
                context.commit(zxid);
            }
            Packet::Inform(record) | Packet::InformAndActivate { record, .. } => {
                let zxid = record.zxid;
                leader.log(context, record)?;
                context.commit(zxid);
            }
            Packet::Sync if self.rejoining == Rejoining::Done => context.outbox.push(Action::Synced),
            Packet::Sync => self.rejoining = Rejoining::OutlastingPromises,
            Packet::Revalidated { session, valid } => {
                if !valid {
                    context.outbox.push(Action::SessionIsEnding(session));
                }
            }
            Packet::Handover(successor) if leader.dialect().has_handover() => {
                info!(%successor, "the leader hands over");
                return Err(Exit::ToLeader { leader: successor, dialect: Dialect::LATEST });
            }
            _ => return Err(leader.unexpected_packet()),
        }
        match designated_leader {
            Some(next) if next != leader.id() => Err(Exit::ToLeader { leader: next, dialect: Dialect::Apache }),
            _ => Ok(()),
        }
    }

    /// Sends the ACKs that are due, and acts on any change of this server's place in the membership.
    pub fn poll(&mut self, context: &mut Context, leader: &mut LeaderLink) -> Result<(), Exit> {
        leader.send_due_acks(context);
        if self.rejoining == Rejoining::OutlastingPromises && rejoin::forgotten_promises_have_lapsed(context) {
            info!("caught up: this server's data is intact");
            context.become_intact();
            self.rejoining = Rejoining::Done;
        }
        if self.rejoining != Rejoining::Done {
            return Ok(());
        }
        // A learner says whether it is an observer when it connects. After a recovery or a reconfig it connects again.
        if leader.is_observer() != context.members.is_own_role_observer() {
            return Err(Exit::ToLeader { leader: leader.id(), dialect: leader.dialect() });
        }
        if !leader.dialect().has_handover() && !context.members.committed().is_participant(leader.id()) {
            return Err(Exit::because(format!("leader {} is no longer a voter", leader.id())));
        }
        // A follower that is not a member stands by, to be added or because it has been removed. It has every commit,
        // so it can serve, and Apache's does. Under the operator it does not: its pod is about to go or has yet to count.
        let is_member = leader.is_observer() || context.members.committed().is_participant(context.id());
        let serves = is_member || !context.settings.is_managed;
        context.serve(serves.then_some(Leadership {
            epoch: self.epoch,
            leader: leader.id(),
            dialect: leader.dialect(),
        }));
        Ok(())
    }
}

/// Asks the leader for [`Packet::Sync`]. The request has the form of a client's sync of the root.
pub(crate) fn send_sync(context: &mut Context, leader: &mut LeaderLink) {
    let mut body = Vec::new();
    body.put("/");
    let request =
        Forwarded { session: SessionId::NONE, cxid: 0, op: OpCode::SYNC, body: body.into(), identities: [].into() };
    leader.send(context, Packet::Request(request));
}
