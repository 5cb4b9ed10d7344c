//! When a server without data may vote, because it has never acknowledged anything.

use tracing::info;
use zabra_wire::election::{Notification, Rank, Vote};
use zabra_wire::{Epoch, Voters, Zxid};

use super::possible_voters::PossibleVoters;
use crate::Bootstrap;
use crate::context::Context;
use crate::membership::ids;
use crate::notifications::{Notifications, senders_last};

/// Starts a new ensemble on this server's side, by declaring its empty history intact.
pub(crate) fn bootstrap(context: &mut Context) {
    info!("bootstrapping a new ensemble");
    context.become_intact();
}

/// The voters that hold up a unanimous bootstrap. `None` if this server does not bootstrap by itself.
///
/// If every voter is empty, no committed write exists that an empty leader could lose. A majority of empty voters would
/// not be enough: one of the others may be the last to hold the data.
pub(super) fn voters_not_known_to_be_empty(context: &Context, heard: &Notifications) -> Option<Vec<u64>> {
    let membership = context.members.committed();
    if context.settings.bootstrap != Bootstrap::Unanimous || !membership.is_voter(context.id()) {
        return None;
    }
    let is_empty =
        |id| heard.get(id).is_some_and(|theirs| !theirs.vote.has_transactions() && !theirs.vote.has_reached(Epoch(1)));
    Some(ids(membership.voters().filter(|id| *id != context.id() && !is_empty(*id))))
}

/// The previous voters, if they show that an edit of the member list has just added this server.
///
/// An empty server must not vote if it once acknowledged something. This server never did if a majority of the previous
/// voters still has the edit open and does not name it among them. For any leader under the new list needs a majority
/// of the previous voters to store its history, and each of those closes the edit when it does so.
///
/// From then on this server needs a majority of the previous voters too, so several new servers cannot form an empty
/// ensemble among themselves.
pub(super) fn voters_that_have_added_us(context: &Context, heard: &Notifications) -> Option<Voters> {
    let mut with_history = heard.values().filter(|theirs| has_history(theirs));
    let named = previous_voters_in(with_history.next()?)?;
    let all_name_the_same = with_history.all(|other| previous_voters_in(other) == Some(named));
    let is_added = context.members.committed().is_voter(context.id()) && !named.contains(context.id());
    let has_the_edit_open = |id| heard.has_data(id) && heard.get(id).and_then(previous_voters_in) == Some(named);
    (is_added && all_name_the_same && named.agree(has_the_edit_open)).then(|| named.clone())
}

fn previous_voters_in(notification: &Notification) -> Option<&Voters> {
    Some(&notification.provenance.as_ref()?.previous_voters)
}

fn has_history(notification: &Notification) -> bool {
    match &notification.provenance {
        Some(provenance) => provenance.epoch > Epoch(0) || !provenance.previous_voters.is_empty(),
        None => notification.vote.has_transactions(),
    }
}

/// Whether this server may back `candidate`, if it has been bootstrapped and has never had a leader.
///
/// Such a server may really be a wiped voter that a person has given an `initialize` file. Its vote would then help a
/// voter that lags to lead, and to lose what only the others have. So it backs a candidate that has transactions only
/// if one of these holds:
///
/// - The candidate waits for new voters: see [`waits_for_new_voters`].
/// - A majority has no data anyway, so there is no better candidate to wait for.
/// - The candidate is in every quorum, so it holds all that was committed.
pub(crate) fn may_back_if_just_bootstrapped(context: &Context, heard: &Notifications, candidate: &Vote) -> bool {
    let is_just_bootstrapped = context.rank() == Rank::BLANK && !context.members.is_added_by_edit();
    if !is_just_bootstrapped || candidate.last() == Some(Zxid::ZERO) {
        return true;
    }
    let has_no_data = |id| id == context.id() || heard.get(id).is_some_and(|theirs| senders_last(theirs) == Zxid::ZERO);
    let possible = PossibleVoters::of(context, heard);
    heard.get(candidate.leader).is_some_and(|theirs| waits_for_new_voters(context, theirs))
        || possible.every_majority(has_no_data)
        || possible.is_in_every_quorum(candidate.leader)
}

/// Whether the candidate has been restored or rebuilt, or has an edit that adds this server. It also counts if the
/// candidate says that this server was the only voter, since then no other voter can hold what this server lacks.
fn waits_for_new_voters(context: &Context, candidate: &Notification) -> bool {
    // Apache: a candidate shows none of this, and is taken at its word.
    let Some(theirs) = &candidate.provenance else { return true };
    let has_added_us = !theirs.previous_voters.is_empty() && !theirs.previous_voters.contains(context.id());
    theirs.branch.was_forced_in(theirs.last.epoch()) || has_added_us || theirs.previous_voters.is_only(context.id())
}
