//! When the other voters' notifications dispel a [`crate::context::Doubt`] about this server's own files.

use std::time::Duration;

use zabra_wire::election::{Notification, PeerState};
use zabra_wire::{ServerId, Zxid};

use super::possible_voters::PossibleVoters;
use crate::context::Context;
use crate::notifications::{Notifications, senders_last, senders_rank};

/// Whether a quorum has the very same tree as this server, although that tree does not match a leader's digest.
///
/// The leader is then the one that is wrong. If all of these servers waited for a leader to copy from, there would
/// never be one. A sole voter is a quorum by itself and has nobody to agree with, so at least one other voter must.
pub(super) fn majority_has_our_tree(context: &Context, heard: &Notifications) -> bool {
    let has_our_tree = |id| heard.contains(id) && may_have_our_tree(context, heard, id);
    let has_witness = context.quorums().voters().into_iter().any(has_our_tree);
    has_witness && context.quorums().agree(|id| id == context.id() || has_our_tree(id))
}

/// After a mismatch, only a server that has found the same mismatch may lead us. Any other would bring it about again.
pub(crate) fn may_have_our_tree(context: &Context, heard: &Notifications, id: ServerId) -> bool {
    let Some(ours) = context.trust.mismatch() else { return true };
    heard.get(id).and_then(|theirs| theirs.provenance.as_ref()?.mismatch) == Some(ours)
}

/// Whether epochs that this server did not store itself can do no harm.
///
/// A false current epoch would let an older history win an election, and a false accepted epoch would unseat a leader.
/// Neither can happen in these cases:
///
/// - A majority has reached the epoch, so it is one of this ensemble's. A voter that is electing need only have
///   reached our current epoch. One that has a leader must have reached our accepted epoch, or we would unseat that
///   leader.
/// - Every other voter is empty.
/// - The others cannot elect a leader without us, and each of them holds only a prefix of our history. Our epoch then
///   overrules nothing.
pub(super) fn epochs_are_harmless(context: &Context, heard: &Notifications) -> bool {
    let has_reached_our_epoch = |theirs: &Notification| match theirs.state {
        PeerState::Looking => theirs.vote.has_reached(context.epochs.current()),
        _ => theirs.vote.has_reached(context.epochs.accepted()),
    };
    let voters = context.members.previous_voters();
    if voters.agree(|id| id == context.id() || heard.get(id).is_some_and(has_reached_our_epoch)) {
        return true;
    }

    let others_can_elect = context.quorums().agree(|id| heard.has_data(id));
    let ours = context.history.last();
    PossibleVoters::of(context, heard).all_others(|theirs| {
        let last = senders_last(theirs);
        let is_prefix_of_ours = last.epoch() == ours.epoch() && last <= ours;
        theirs.state == PeerState::Looking && (last == Zxid::ZERO || (is_prefix_of_ours && !others_can_elect))
    })
}

/// Whether a server whose files are a copy may vote with them, `waited` into an election.
///
/// Each committed write that the copy lacks is on some other voter. So if no voter is ahead of the copy, it lacks none.
///
/// A majority of copies is no accident of one member: a person has restored the ensemble's volumes. That majority goes
/// on without the other voters after `initLimit`. A voter that comes later with more keeps what it has, and stays out.
/// Under the operator the wait has no end, because every voter's pod comes back, if only with an empty volume.
pub(super) fn copy_may_vote(context: &Context, heard: &Notifications, waited: Duration) -> bool {
    let possible = PossibleVoters::of(context, heard);
    if possible.all_others(|theirs| theirs.state == PeerState::Looking && senders_rank(theirs) <= context.rank()) {
        return true;
    }
    let is_copy = |id| {
        let provenance = heard.get(id).and_then(|theirs| theirs.provenance.as_ref());
        id == context.id() || provenance.is_some_and(|theirs| theirs.is_from_a_copy)
    };
    // With weights, this server may be a majority by itself, and its copy is then the accident of one member.
    let has_witness = heard.iter().any(|(id, _)| is_copy(id));
    !context.settings.is_managed
        && waited > context.settings.init_limit
        && has_witness
        && possible.every_majority(is_copy)
}
