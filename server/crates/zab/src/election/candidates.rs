//! Whom to back: a leader that is already in office, or else the best candidate.

use zabra_wire::election::{Notification, PeerState, Vote};

use super::edits;
use crate::context::{Context, Doubt, HistoryMatch};
use crate::notifications::{Notifications, covers_our_commits, own_vote};
use crate::{Quorums, rejoin};

/// The latest round that any voter is in, and the best vote cast in that round that this server may back.
///
/// `round` and `cast` are this server's round and vote so far.
pub(super) fn best_vote(context: &Context, heard: &Notifications, round: i64, cast: Option<Vote>) -> (i64, Vote) {
    let voting = heard.values().filter(|theirs| theirs.state == PeerState::Looking && theirs.vote.last().is_some());
    let latest_round = voting.clone().map(|theirs| theirs.round).fold(round, i64::max);
    let mut votes: Vec<Vote> =
        voting.clone().filter(|theirs| theirs.round == latest_round).map(|theirs| theirs.vote).collect();
    // Within a round a vote only gets better, even if the server that it came from has hung up.
    if latest_round == round {
        votes.extend(cast);
    }
    votes.retain(|vote| may_back(context, heard, vote));
    let own = own_vote(context);
    votes.push(own);
    votes.retain(|vote| !edits::has_given_way(context, heard, vote));
    if votes.is_empty() {
        // This server has given way, and nobody else has voted in its round yet. It takes up a vote of an earlier round,
        // because the others would take over a vote for itself.
        votes.extend(voting.map(|theirs| theirs.vote));
        votes.retain(|vote| vote.rank() >= own.rank() && may_back(context, heard, vote));
        votes.retain(|vote| !edits::has_given_way(context, heard, vote));
    }
    (latest_round, votes.into_iter().max().unwrap_or(own))
}

fn may_back(context: &Context, heard: &Notifications, vote: &Vote) -> bool {
    context.members.is_in_electorate(vote.leader)
        && !heard.is_incompatible(vote.leader)
        && covers_our_commits(context, vote)
        && rejoin::may_back_if_just_bootstrapped(context, heard, vote)
        && rejoin::may_have_our_tree(context, heard, vote.leader)
}

/// The notification of a server that says that it leads, and has a quorum behind it.
///
/// A server that finds one joins it whatever its own vote would be, so a returning server does not unseat a leader.
pub(super) fn leader_in_office<'a>(context: &Context, heard: &'a Notifications) -> Option<&'a Notification> {
    let everyone = heard.iter().chain(heard.incompatible());
    let claims = everyone.filter(|(id, theirs)| theirs.state == PeerState::Leading && theirs.vote.leader == *id);
    claims.map(|(_, claim)| claim).filter(|claim| has_quorum(context, heard, claim)).max_by_key(|claim| claim.vote)
}

fn has_quorum(context: &Context, heard: &Notifications, leader: &Notification) -> bool {
    let backs_it = |id| match heard.get_any(id) {
        Some(theirs) => follows(context, theirs, leader),
        None => id == context.id() && would_back(context, heard, &leader.vote),
    };
    // The leader may never have had our pending reconfig or our edit, and would then not need a majority of that.
    Quorums::of(context.members.committed()).agree(backs_it)
        || context.quorums().previous.as_ref().is_some_and(|previous| previous.agree(backs_it))
}

/// Whether this server would have voted for the leader, and so may count itself towards that leader's quorum.
fn would_back(context: &Context, heard: &Notifications, leader: &Vote) -> bool {
    context.members.is_in_electorate(context.id())
        && context.trust.may_vote()
        && heard.contains(leader.leader)
        && context.rank() <= leader.rank()
        && rejoin::may_back_if_just_bootstrapped(context, heard, leader)
        && rejoin::may_have_our_tree(context, heard, leader.leader)
}

/// Whether the sender of `theirs` is the leader or one of its followers.
fn follows(context: &Context, theirs: &Notification, leader: &Notification) -> bool {
    // A follower may not yet have noticed that its leader has been restarted on a restored history.
    let is_on_another_branch = match (&theirs.provenance, &leader.provenance) {
        (Some(follower), Some(leader)) => follower.branch != leader.branch,
        _ => false,
    };
    matches!(theirs.state, PeerState::Following | PeerState::Leading)
        && theirs.vote.leader == leader.vote.leader
        && theirs.vote.epoch == leader.vote.epoch
        && !is_on_another_branch
        && !may_yet_find_our_mismatch(context, theirs)
}

/// A follower that lags has not yet checked the digest that our tree disputes. Its following the leader therefore does
/// not show that the leader's tree is the right one.
fn may_yet_find_our_mismatch(context: &Context, follower: &Notification) -> bool {
    let Some(Doubt::Tree(disputed)) = context.trust.doubt() else { return false };
    let Some(theirs) = &follower.provenance else { return false };
    let has_passed_it = theirs.applied >= disputed || theirs.epoch > disputed.epoch();
    !(theirs.is_serving && has_passed_it)
}

/// Whether following this leader would cost a transaction that this server knows to be committed.
pub(super) fn lacks_our_commits(context: &Context, heard: &Notifications, leader: &Notification) -> bool {
    match &leader.provenance {
        Some(theirs) => {
            heard.history_of(leader.vote.leader) == Some(HistoryMatch::Conflicting)
                || !context.history.is_covered_by(theirs.epoch, theirs.last)
        }
        // Apache: a leader's vote does not say how far it has come, so only synchronisation shows all that it lacks.
        None => !leader.vote.has_reached(context.history.known_committed().epoch()),
    }
}
