//! Telling a voter from a copy of it, by calling the address that is listed for it.
//!
//! A copy has the member's id, files and certificate. If it were counted, a write could be acknowledged on its disk and
//! be missing on the member's at the next election. But only one process can answer at the listed address. So a
//! caller that claims a voter's id is heard only once a call to that address has found the same incarnation there.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;
use zabra_wire::election::{Notification, Opening};
use zabra_wire::{Incarnation, ServerId};

use crate::context::Context;
use crate::{Action, LinkId, Message, Port};

const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// A server without a leader calls its own address this often, to find out whether it is the copy.
const OWN_CALL_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
struct Voter {
    /// Who answered at its address.
    found: Option<Incarnation>,
    call: Option<Call>,
    next_call_at: Duration,
    /// The last caller that a warning named.
    refused: Option<Incarnation>,
    /// What an unchecked caller has said, until the call has been answered.
    held: Option<Notification>,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    link: LinkId,
    expected: Incarnation,
    began_at: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Callbacks {
    voters: BTreeMap<ServerId, Voter>,
    own_call_at: Option<Duration>,
    /// Another process has answered at our own address.
    pub is_duplicate: bool,
}

impl Callbacks {
    /// Whether the caller may be taken for server `id`. If not, a call to its address is under way or soon will be.
    pub fn check(&mut self, context: &mut Context, id: ServerId, caller: Option<Incarnation>) -> bool {
        let Some(caller) = caller else { return true };
        let is_known = self.voters.get(&id).is_some_and(|voter| voter.found == Some(caller));
        if is_known || !context.is_zabra() || !context.correspondents().contains(&id) {
            return true;
        }
        self.call(context, id, caller);
        false
    }

    /// For a link that we made to the listed address ourselves.
    pub fn note_found(&mut self, context: &Context, id: ServerId, found: Option<Incarnation>) {
        if context.member(id).is_some() {
            self.voters.entry(id).or_default().found = found;
        }
    }

    pub fn hold(&mut self, id: ServerId, notification: Option<Notification>) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.held = notification;
        }
    }

    fn call(&mut self, context: &mut Context, id: ServerId, expected: Incarnation) {
        let voter = self.voters.entry(id).or_default();
        let Some(address) = context.member(id).map(|member| member.election()) else { return };
        if voter.call.is_none() && context.now >= voter.next_call_at {
            let link = context.dial(Port::Election, address);
            let opening = Opening { caller: Opening::CALLBACK, address: "0.0.0.0:0".into() };
            context.actions.push(Action::Send(link, Message::Opening(opening)));
            voter.call = Some(Call { link, expected, began_at: context.now });
        }
    }

    /// The server whose address was called on this link.
    pub fn callee(&self, link: LinkId) -> Option<ServerId> {
        self.voters.iter().find(|(_, voter)| voter.call.is_some_and(|call| call.link == link)).map(|(id, _)| *id)
    }

    /// Ends a call, and returns what the caller had said if it has proved to be the voter.
    pub fn answered(&mut self, context: &mut Context, id: ServerId, answer: &Notification) -> Option<Notification> {
        let voter = self.voters.get_mut(&id)?;
        let call = voter.call.take()?;
        context.close(call.link);
        voter.found = incarnation_in(answer);
        if id == context.id() {
            self.is_duplicate = voter.found != Some(call.expected);
        } else if voter.found != Some(call.expected) {
            voter.refuse(context, id, call, "another process answers at its listed address");
        }
        voter.held.take().filter(|held| incarnation_in(held) == voter.found)
    }

    pub fn unanswered(&mut self, context: &Context, id: ServerId) {
        if let Some(voter) = self.voters.get_mut(&id)
            && let Some(call) = voter.call.take()
            && id != context.id()
        {
            voter.held = None;
            voter.refuse(context, id, call, "nothing answers at its listed address");
        }
    }

    pub fn poll(&mut self, context: &mut Context, has_leader: bool) {
        let calls = self.voters.iter().filter_map(|(id, voter)| Some((*id, voter.call?)));
        for (id, call) in calls.filter(|(_, call)| context.since(call.began_at) > PATIENCE).collect::<Vec<_>>() {
            context.close(call.link);
            self.unanswered(context, id);
        }
        if has_leader {
            self.own_call_at = None;
        } else if context.now >= *self.own_call_at.get_or_insert(context.now + OWN_CALL_EVERY) {
            self.own_call_at = None;
            if can_call_itself(context) {
                self.call(context, context.id(), context.incarnation);
            }
        }
    }
}

impl Voter {
    fn refuse(&mut self, context: &Context, id: ServerId, call: Call, reason: &str) {
        self.next_call_at = context.now + PAUSE_AFTER_FAILURE;
        if self.refused.replace(call.expected) != Some(call.expected) {
            let address = context.member(id).map(|member| member.election().to_string());
            warn!(address, "ignoring a caller that claims to be server {id}: {reason}");
        }
    }
}

pub(crate) fn incarnation_in(notification: &Notification) -> Option<Incarnation> {
    notification.provenance.as_ref().map(|provenance| provenance.incarnation)
}

/// A server's own line often has 0.0.0.0 in place of its address, and a call to that tells nothing.
fn can_call_itself(context: &Context) -> bool {
    let is_wildcard = |host: &str| host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    context.is_zabra()
        && !context.settings.standalone
        && context.electorate().contains(&context.id())
        && context.member(context.id()).is_some_and(|own| !is_wildcard(&own.quorum.host))
}
