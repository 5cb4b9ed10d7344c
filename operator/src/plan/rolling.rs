//! Restarts outdated pods one at a time: broken ones, then observers, followers, and the leader last.

use zabra_admin::Role;

use super::{Situation, Step, renewal};
use crate::names::Group;
use crate::observe::{Observed, Server, ServerState};
use crate::record::MIN_REDUNDANT_VOTERS;

/// Needs no quorum: this is what heals a cluster when a bad spec is reverted.
pub fn replace_broken(situation: &Situation) -> Option<Step> {
    let observed = situation.observed;
    if !observed.secrets.has_sound_keyring() {
        return None;
    }
    let is_mendable = |server: &Server| {
        // One crash is soon over, and no reason to take a template that may be worse.
        let may_recover = !server.is_overdue && is_template_in_doubt(observed, server.group);
        observed.is_outdated(server)
            && is_broken(situation, server)
            && !may_recover
            && !is_template_on_trial(situation, server)
    };
    // A claim that is being deleted lasts as long as its pod, so this joiner would lose its data at the next restart.
    let is_doomed = |server: &Server| {
        server.group == Group::Voters
            && server.myid > situation.membership.most_voters()
            && observed.claims.get(&server.myid).is_some_and(|claim| claim.is_terminating)
            && server.report().is_some()
    };
    let is_idle = |server: &&Server| !server.is_ready && !server.is_terminating && !server.awaits_velero;
    let mut idle = observed.servers.values().filter(is_idle);
    idle.find(|server| is_mendable(server) || is_doomed(server)).map(|server| Step::Replace(server.pod.clone()))
}

/// Whether an observer fails on its template or, for voters, none serves with theirs. Running is not enough.
fn is_template_in_doubt(observed: &Observed, group: Group) -> bool {
    let current = |group| observed.group(group).filter(|server| !observed.is_outdated(server));
    current(Group::Observers).any(Server::is_failing)
        || (group == Group::Voters && !current(group).any(Server::is_serving))
}

fn is_broken(situation: &Situation, server: &Server) -> bool {
    match &server.state {
        ServerState::Failing(_) => true,
        ServerState::Waiting(_) | ServerState::Silent(_) => server.is_overdue,
        // Without a leader no server serves, through no fault of its own.
        ServerState::Reporting { report, .. } => {
            let has_quorum = situation.quorum.is_some_and(|it| it.has_sound_majority_of(situation.membership.voters));
            // An image that keeps the names of a copied volume will never find a leader.
            let is_hopeless = has_quorum || server.former_namespace(&situation.cluster.names).is_some();
            server.is_overdue && is_hopeless && !report.role.is_serving() && report.role != Role::Standby
        }
    }
}

/// Whether a pod has the new template, or is about to get it, and none has been seen to run with it. A broken pod
/// may yet recover on its old template, so it is not made a second trial of one that may be worse.
fn is_template_on_trial(situation: &Situation, broken: &Server) -> bool {
    let (observed, group) = (situation.observed, broken.group);
    let runs = |server: &Server| !observed.is_outdated(server) && server.report().is_some();
    // A pod on a dead node never ends, so its successor tries nothing. But a silent pod may be behind the same
    // partition, and all those must not come back with an untried template.
    let may_end = |it: &Server| !it.is_overdue || matches!(broken.state, ServerState::Silent(_));
    let is_trial = |it: &Server| if it.is_terminating { may_end(it) } else { !observed.is_outdated(it) };
    !observed.group(group).any(runs) && seats(situation, group).any(|seat| seat.is_none_or(is_trial))
}

/// A restarted pod must be able to mount the peers' certificate, and the others must accept what it then shows.
pub fn restart_next(situation: &Situation) -> Option<Step> {
    let observed = situation.observed;
    next_restart(situation)
        .filter(|_| observed.secrets.has_sound_keyring() && renewal::yet_to_load(observed).is_empty())
}

fn next_restart(situation: &Situation) -> Option<Step> {
    let observed = situation.observed;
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
