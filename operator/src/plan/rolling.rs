//! Restarts outdated pods one at a time: broken ones, then observers, followers, and the leader last.

use zabra_admin::Role;

use super::{Situation, Step};
use crate::names::Group;
use crate::observe::{Observed, Server, ServerState};
use crate::record::MIN_REDUNDANT_VOTERS;

/// Needs no quorum: this is what heals a cluster when a bad spec is reverted.
pub fn replace_broken(situation: &Situation) -> Option<Step> {
    let observed = situation.observed;
    let is_mendable = |server: &Server| {
        // One crash is soon over, and no reason to take a template on which an observer fails.
        let may_recover = !server.is_overdue && observers_fail_on_their_template(observed);
        observed.is_outdated(server)
            && is_broken(situation, server)
            && !may_recover
            && !is_template_on_trial(situation, server.group)
    };
    // A claim that is being deleted lasts as long as its pod, so this joiner would lose its data at the next restart.
    let is_doomed = |server: &Server| {
        server.group == Group::Voters
            && server.myid > situation.membership.most_voters()
            && observed.claims.get(&server.myid).is_some_and(|claim| claim.is_terminating)
            && server.report().is_some()
    };
    let mut idle = observed.servers.values().filter(|server| !server.is_ready && !server.is_terminating);
    idle.find(|server| is_mendable(server) || is_doomed(server)).map(|server| Step::Replace(server.pod.clone()))
}

fn observers_fail_on_their_template(observed: &Observed) -> bool {
    observed.group(Group::Observers).any(|observer| observer.is_failing() && !observed.is_outdated(observer))
}

fn is_broken(situation: &Situation, server: &Server) -> bool {
    match &server.state {
        ServerState::Failing(_) => true,
        ServerState::Waiting(_) | ServerState::Silent(_) => server.is_overdue,
        // Without a leader no server serves, through no fault of its own.
        ServerState::Reporting { report, .. } => {
            let has_quorum = situation.quorum.is_some_and(|it| it.has_sound_majority_of(situation.membership.voters));
            server.is_overdue && has_quorum && !report.role.is_serving() && report.role != Role::Standby
        }
    }
}

/// Whether a pod has the new template, or is about to get it, and none has been seen to run with it. A broken pod
/// may yet recover on its old template, so it is not made a second trial of one that may be worse.
fn is_template_on_trial(situation: &Situation, group: Group) -> bool {
    let observed = situation.observed;
    let is_proof = |server: &Server| !observed.is_outdated(server) && server.report().is_some();
    let is_trial = |seat: Option<&Server>| seat.is_none_or(|it| it.is_terminating || !observed.is_outdated(it));
    !observed.group(group).any(is_proof) && seats(situation, group).any(is_trial)
}

pub fn restart_next(situation: &Situation) -> Option<Step> {
    let observed = situation.observed;
    if !observed.secrets.unmountable.is_empty() {
        return None;
    }
    let observers: Vec<_> = seats(situation, Group::Observers).collect::<Option<_>>()?;
    let absent: Vec<_> = observers.iter().filter(|observer| !observer.is_in_service()).collect();
    let is_current = |server: &Server| !observed.is_outdated(server) && !server.is_terminating;
    // An observer that fails on the new template spares the voters from trying it. One without a node says nothing.
    let has_failed = |server: &Server| is_current(server) && !matches!(server.state, ServerState::Waiting(_));
    if absent.iter().any(|observer| !observer.is_overdue || has_failed(observer)) {
        return None;
    }
    let outdated = observers.iter().find(|observer| observer.is_in_service() && observed.is_outdated(observer));
    match outdated.filter(|_| !absent.iter().any(|observer| is_current(observer))) {
        Some(observer) => Some(Step::Evict(observer.pod.clone())),
        None => restart_voter(situation),
    }
}

fn restart_voter(situation: &Situation) -> Option<Step> {
    let (voters, wanted) = (situation.membership.voters, situation.cluster.wanted_voters);
    let quorum = situation.quorum.filter(|quorum| quorum.sound_among(voters) == usize::from(voters))?;
    // A restart is an outage now, and will not be once the ensemble has grown.
    if voters < MIN_REDUNDANT_VOTERS && wanted >= MIN_REDUNDANT_VOTERS {
        return None;
    }
    let staying = (1..=voters.min(wanted)).filter_map(|myid| situation.server(myid));
    let outdated = staying.filter(|voter| situation.observed.is_outdated(voter));
    let next = outdated.min_by_key(|voter| voter.myid == quorum.leader.myid)?;
    let hand_over = (next.myid == quorum.leader.myid).then(|| situation.hand_over(quorum)).flatten();
    Some(hand_over.unwrap_or_else(|| Step::Evict(next.pod.clone())))
}

/// Each pod that the group's StatefulSet should have, if it exists.
fn seats<'a>(situation: &'a Situation, group: Group) -> impl Iterator<Item = Option<&'a Server>> {
    let replicas = situation.observed.sets.get(&group).map_or(0, |set| set.replicas);
    (0..replicas).map(move |ordinal| situation.server(group.myid(ordinal)))
}
