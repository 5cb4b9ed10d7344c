//! What the owner asks of a peer. Each request does nothing in a role where it has no meaning.

use zabra_wire::quorum::{Capacity, Forwarded, Packet, Touch};
use zabra_wire::txn::Record;
use zabra_wire::{Membership, Mismatch, ServerId, Zxid};

use super::{Peer, Role};
use crate::exit::Exit;
use crate::leader::Leader;
use crate::{DataState, HandoverError, LearnerLink, invariants};

impl Peer {
    /// The zxid for the next [`Self::propose`], if this server leads and can take a write now.
    pub fn next_zxid(&self) -> Option<Zxid> {
        self.leader()?.next_zxid(&self.context)
    }

    /// Whether the owner should propose something, even an empty transaction. A learner may need one in order to join,
    /// or to check its tree.
    pub fn needs_a_proposal(&self) -> bool {
        self.leader().is_some_and(Leader::needs_a_proposal)
    }

    /// On the leader: a membership that the owner must propose, as a reconfig, before anything else.
    pub fn inherited_change(&self) -> Option<&Membership> {
        self.context.members.inherited_change()
    }

    /// Adds a transaction to the history. The next poll gives it to the disk and to the followers together.
    ///
    /// # Panics
    ///
    /// Unless the record has the zxid that [`Self::next_zxid`] gives.
    pub fn propose(&mut self, record: Record) {
        assert_eq!(Some(record.zxid), self.next_zxid());
        invariants::inherit_before_proposing(&self.context, record.zxid);
        self.context.append(record);
    }

    /// Asks for [`crate::Action::Synced`], once this server has committed all that any server had committed by now. A
    /// leader also waits for the commit of `also`.
    pub fn sync(&mut self, also: Zxid) {
        match &mut self.role {
            Role::Leader(leader) => leader.sync(&self.context, also),
            Role::Learner(learner) => learner.sync(&mut self.context),
            Role::Election(_) => {}
        }
    }

    /// On the leader: sends `reply` to a learner once a quorum has shown that this server still leads. The reply goes
    /// behind all commits so far, and behind the commit of `also`.
    pub fn reply_when_synced(&mut self, to: LearnerLink, also: Zxid, reply: Packet) {
        if let Role::Leader(leader) = &mut self.role {
            leader.reply_when_synced(&self.context, to.link, also, reply);
        }
    }

    /// On a learner: passes a client's write to the leader.
    pub fn forward(&mut self, request: Forwarded) {
        self.tell_leader(Packet::Request(request));
    }

    /// On a learner: tells the leader that a session has moved here.
    pub fn revalidate(&mut self, touch: Touch) {
        self.tell_leader(Packet::Revalidate(touch));
    }

    /// On a learner: tells the leader that these sessions' clients have been heard from.
    pub fn touch(&mut self, touches: Vec<Touch>) {
        self.tell_leader(Packet::Ping { nonce: 0, touches });
    }

    /// On a learner: tells the leader how large a tree this server has room for.
    pub fn report_capacity(&mut self, capacity: Capacity) {
        if self.context.leadership().is_some_and(|leadership| leadership.dialect.has_capacity_reports()) {
            self.tell_leader(Packet::Capacity(capacity));
        }
    }

    fn tell_leader(&mut self, packet: Packet) {
        if let Role::Learner(learner) = &mut self.role {
            learner.tell_leader(&mut self.context, packet);
        }
    }

    /// Lowers [`crate::Settings::backlog_bytes`] to this, until the next call.
    pub fn limit_disk_backlog(&mut self, bytes: u64) {
        let limit = self.context.settings.backlog_bytes.min(bytes.try_into().unwrap_or(usize::MAX));
        self.context.outbox.disk_mut().set_backlog_limit(limit);
    }

    /// Lets an empty voter vote, to start a new ensemble.
    pub fn bootstrap(&mut self) {
        if let Role::Election(election) = &mut self.role
            && self.context.trust.data_state() == DataState::Empty
        {
            election.bootstrap(&mut self.context);
        }
    }

    /// The tree does not match the digest in a transaction. The server neither serves nor votes with that tree, unless
    /// a majority turns out to have the same.
    pub fn distrust_tree(&mut self, mismatch: Mismatch) {
        self.context.trust.note_mismatch(mismatch);
        let reason = format!("the tree does not match the digest in transaction {}", mismatch.zxid);
        self.leave_role_on(Err(Exit::because(reason)));
    }

    /// Begins to pass leadership to `successor`, or to whichever voter first has everything.
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<(), HandoverError> {
        match &mut self.role {
            Role::Leader(leader) => leader.hand_over(&self.context, successor),
            _ => Err(HandoverError::NotLeader),
        }
    }
}
