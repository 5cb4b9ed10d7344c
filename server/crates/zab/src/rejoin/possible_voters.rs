//! Who may hold a committed write, as judged by a server that cannot rely on its own files.
//!
//! Such a server gets its vote back by an argument about quorums: "the candidate is in every quorum", or "no voter is
//! ahead of me". The argument holds only for the voters that really committed the writes, and this server does not know
//! who they are. Whatever took its files may have taken its member list too, as when a host is put back from a backup.
//! By a list that is too short, a voter that lags looks as if it must have everything.
//!
//! So the argument must hold for our own list, and also for the list of each server that we hear. A server with sound
//! files names the voters of the last leader that it followed, and nobody else can have committed anything without a
//! majority of those.

use zabra_wire::election::Notification;
use zabra_wire::{Membership, ServerId, Voters};

use crate::context::Context;
use crate::notifications::Notifications;

pub(super) struct PossibleVoters<'a> {
    own_id: ServerId,
    heard: &'a Notifications,
    /// Each set of voters that may have committed writes.
    sets: Vec<Voters>,
}

impl<'a> PossibleVoters<'a> {
    pub fn of(context: &Context, heard: &'a Notifications) -> Self {
        let mut sets: Vec<_> = context.members.possible().map(Membership::voter_set).collect();
        sets.extend(context.quorums().previous.clone());
        sets.extend(heard.values().filter_map(voters_named_by));
        Self { own_id: context.id(), heard, sets }
    }

    /// Whether no set has a majority without `candidate`.
    pub fn is_in_every_quorum(&self, candidate: ServerId) -> bool {
        self.sets.iter().all(|voters| !voters.agree(|id| id != candidate))
    }

    /// Whether `holds` is true of a majority of each set.
    pub fn every_majority(&self, holds: impl Fn(ServerId) -> bool) -> bool {
        self.sets.iter().all(|voters| voters.agree(&holds))
    }

    /// Whether every possible voter but this server has been heard from, with a notification that satisfies `holds`.
    pub fn all_others(&self, holds: impl Fn(&Notification) -> bool) -> bool {
        self.sets.iter().flat_map(Voters::ids).all(|id| id == self.own_id || self.heard.get(id).is_some_and(&holds))
    }
}

/// The voters whose quorum has committed the sender's history, if it names any.
fn voters_named_by(theirs: &Notification) -> Option<Voters> {
    if let Some(provenance) = &theirs.provenance
        && !provenance.previous_voters.is_empty()
    {
        return Some(provenance.previous_voters.clone());
    }
    Some(theirs.membership.as_ref()?.voter_set())
}
