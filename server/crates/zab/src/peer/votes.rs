//! The election port, in every role. A server that has a leader goes on listening there, to tell latecomers who leads.

use zabra_wire::ServerId;
use zabra_wire::election::{Notification, Opening, PeerState, Vote};

use super::{Peer, Role};
use crate::callback::incarnation_in;
use crate::election::Elected;
use crate::exit::Exit;
use crate::notifications::{own_notification, own_vote};
use crate::{Action, LinkId, Message};

impl Peer {
    pub(super) fn receive_opening(&mut self, link: LinkId, opening: &Opening) {
        if opening.caller == Opening::CALLBACK {
            // The caller wants only our incarnation, which any notification carries.
            let answer = own_notification(&self.context, PeerState::Looking, own_vote(&self.context), 0);
            self.context.outbox.push(Action::Send(link, Message::Notification(Box::new(answer))));
        } else if !self.callbacks.is_duplicate() && self.incoming.remove(link) {
            self.election_links.opened(&mut self.context, link, opening);
            self.answer(opening.caller);
        }
    }

    /// Passes a notification to the role, once its sender has proved to be the server that it claims to be.
    pub(super) fn receive_notification(&mut self, link: LinkId, theirs: Notification) -> Result<(), Exit> {
        if let Some(callee) = self.callbacks.callee(link) {
            return self.receive_answer_to_callback(callee, &theirs);
        }
        let Some(from) = self.election_links.heard(link) else { return Ok(()) };
        // The server with the higher id makes the link, so this one leads to the sender's listed address.
        if from < self.context.id() {
            self.callbacks.note_found(&self.context, from, incarnation_in(&theirs));
        }
        if self.callbacks.check(&mut self.context, from, incarnation_in(&theirs)) {
            self.callbacks.drop_held(from);
            return self.hear(from, theirs);
        }
        // Telling an unchecked server who leads does no harm, and lets a copy find out that it is not admitted.
        if theirs.state == PeerState::Looking && !matches!(self.role, Role::Election(_)) {
            self.answer(from);
        }
        self.callbacks.hold(from, theirs);
        Ok(())
    }

    fn receive_answer_to_callback(&mut self, callee: ServerId, answer: &Notification) -> Result<(), Exit> {
        let held = self.callbacks.answered(&mut self.context, callee, answer);
        if self.callbacks.is_duplicate() {
            self.election_links.close_all(&mut self.context);
            return Err(Exit::because("another process answers at this server's address"));
        }
        match held {
            Some(notification) => self.hear(callee, notification),
            None => Ok(()),
        }
    }

    fn hear(&mut self, from: ServerId, theirs: Notification) -> Result<(), Exit> {
        let context = &mut self.context;
        if !context.settings.dialect.common(theirs.dialect).is_zabra() {
            context.dialects.note_apache();
        }
        if theirs.dialect.is_zabra() && context.members.member(from).is_some() {
            context.dialects.note_zabra_member(from);
        }
        match &mut self.role {
            Role::Election(election) => {
                election.hear(context, from, theirs);
                return Ok(());
            }
            Role::Learner(learner) => learner.hear(from, &theirs)?,
            Role::Leader(leader) => leader.hear(context, from, &theirs),
        }
        if theirs.state == PeerState::Looking {
            self.answer(from);
        }
        Ok(())
    }

    /// Tells a server our vote, or who our leader is.
    fn answer(&mut self, to: ServerId) {
        let answer = match &self.role {
            Role::Election(election) => election.notification(&self.context),
            Role::Leader(leader) => Some(self.name_leader(PeerState::Leading, leader.elected())),
            Role::Learner(learner) => {
                let state = if learner.is_observer() { PeerState::Observing } else { PeerState::Following };
                Some(self.name_leader(state, learner.elected()))
            }
        };
        if let Some(answer) = answer {
            self.election_links.tell(&mut self.context, to, answer);
        }
    }

    /// A latecomer looks for a quorum that names the same leader and the same epoch. The votes with which the learners
    /// came to the leader may name different epochs, so once in broadcast all name the leader's new one.
    fn name_leader(&self, state: PeerState, elected: Elected) -> Notification {
        let vote = match self.established() {
            Some(epoch) => Vote { leader: elected.vote.leader, ..own_vote(&self.context) }.in_epoch(epoch),
            None => elected.vote,
        };
        own_notification(&self.context, state, vote, elected.round)
    }

    /// Does nothing unless the link was a callback, or carried votes.
    pub(super) fn election_link_closed(&mut self, link: LinkId) {
        if let Some(callee) = self.callbacks.callee(link) {
            self.callbacks.unanswered(&self.context, callee);
        } else if let Some(id) = self.election_links.closed(&self.context, link) {
            self.callbacks.drop_held(id);
            if let Role::Election(election) = &mut self.role {
                election.forget(id);
            }
        }
    }
}
