//! Elections while the voters' member lists differ, because a person has edited some of them.
//!
//! With reconfig on, a leader's list becomes everyone's. One server's edit may be a mistake, so the majority of the
//! previous voters decides which list stands.

use std::time::Duration;

use zabra_wire::election::{PeerState, Vote};
use zabra_wire::{Membership, ServerId};

use crate::context::Context;
use crate::notifications::{Notifications, senders_rank};

/// How long an edit that lacks a majority waits for the voters that have not spoken, since they may have it too.
const WAIT_FOR_SILENT_VOTERS: Duration = Duration::from_secs(1);

/// The list that this server should take in place of its own, after `waited` in this election.
pub(super) fn list_to_switch_to(context: &Context, heard: &Notifications, waited: Duration) -> Option<Membership> {
    if !context.settings.reconfig || !context.members.previous_voters().contains(context.id()) {
        return None;
    }
    list_of_the_majority(context, heard).or_else(|| list_to_fall_back_on(context, heard, waited))
}

/// A list other than ours that a majority of the previous voters has without us.
fn list_of_the_majority(context: &Context, heard: &Notifications) -> Option<Membership> {
    let from_zabra = heard.values().filter(|theirs| theirs.provenance.is_some());
    let mut lists = from_zabra.filter_map(|theirs| context.members.list_of_same_version(theirs));
    lists.find(|list| {
        list != context.members.committed()
            && context.members.previous_voters().agree(|id| has_list(context, heard, id, list))
    })
}

/// The list before our edit, if the edit has found no majority and that list would have one with us.
fn list_to_fall_back_on(context: &Context, heard: &Notifications, waited: Duration) -> Option<Membership> {
    let before_edit = context.members.before_edit()?;
    let all_have_spoken = before_edit.voters().all(|id| id == context.id() || heard.contains(id));
    let has_waited = all_have_spoken || waited > WAIT_FOR_SILENT_VOTERS;
    let is_outvoted = has_lone_edit(context, heard) && has_majority_with_us(context, heard, before_edit);
    (has_waited && is_outvoted).then(|| before_edit.clone())
}

/// Whether our list is an edit that no majority of the previous voters has been seen to share.
pub(super) fn has_lone_edit(context: &Context, heard: &Notifications) -> bool {
    context.members.before_edit().is_some() && !has_majority_with_us(context, heard, context.members.committed())
}

fn has_majority_with_us(context: &Context, heard: &Notifications, list: &Membership) -> bool {
    context.members.previous_voters().agree(|id| id == context.id() || has_list(context, heard, id, list))
}

fn has_list(context: &Context, heard: &Notifications, id: ServerId, list: &Membership) -> bool {
    heard.get(id).and_then(|theirs| context.members.list_of_same_version(theirs)).as_ref() == Some(list)
}

/// Whether the candidate has withdrawn in favour of one of the previous voters.
///
/// Voters that still have the old list cannot back a server that an edit has added. And a server that knows only from
/// votes that a reconfig adds it would, as the leader, go on without that reconfig. So an added server does not stand if
/// one of the previous voters has as recent a history. The others know that it has withdrawn when its vote ranks below
/// the vote for itself.
pub(super) fn has_given_way(context: &Context, heard: &Notifications, candidate: &Vote) -> bool {
    if candidate.leader == context.id() {
        let is_added = context.members.is_added_by_edit() || !context.quorums().voters().contains(&context.id());
        return is_added && a_previous_voter_is_as_recent(context, heard);
    }
    let Some(theirs) = heard.get(candidate.leader) else { return false };
    let has_open_edit = theirs.provenance.as_ref().is_some_and(|provenance| !provenance.previous_voters.is_empty());
    let may_be_added = has_open_edit || theirs.pending_membership.is_some();
    may_be_added && theirs.state == PeerState::Looking && theirs.vote < *candidate
}

fn a_previous_voter_is_as_recent(context: &Context, heard: &Notifications) -> bool {
    context.members.previous_voters().ids().any(|id| {
        context.members.is_in_electorate(id)
            && heard.has_data(id)
            && heard.get(id).is_some_and(|theirs| theirs.provenance.is_some() && senders_rank(theirs) >= context.rank())
    })
}
