//! Adds or removes one voter at a time, until the ensemble has the size that the spec asks for.
//!
//! A change spans two systems that share no transaction: the leader decides who votes, and Kubernetes decides which
//! pods exist and which may be evicted. If the leader were simply asked, a late request could add a voter whose pod had
//! gone meanwhile, or a drain could evict a voter that the new majority needs. So a change takes four stages:
//!
//! 1. [`begin_change`] writes the next size to the record.
//! 2. The objects are rewritten from the record. The disruption budget then spares no voter, and the StatefulSet keeps
//!    the pods of both memberships.
//! 3. [`finish_change`] looks again, now that no voter can be evicted, and asks the leader only if the change is still
//!    wanted and safe. Otherwise it cancels the change.
//! 4. Once the leader's version has moved on, `record-membership` records the result, which opens the budget again.
//!
//! Every request names the version that it starts from, so at most one request takes effect, however late it arrives.

use std::cmp::Ordering;

use zabra_admin::{Change, ChangeMembers};

use super::inputs::Inputs;
use crate::observed::Quorum;
use crate::plan::{AdminRequest, Decision, Step, UnhealthyServer, WaitReason};
use crate::record::{Membership, majority};

/// Records the next size, once the change is safe. A leader that is to be removed hands over first.
pub fn begin_change(inputs: &Inputs) -> Vec<Decision> {
    let Some(next) = next_size(inputs) else { return Vec::new() };
    vec![begin(inputs, next).unwrap_or_else(Decision::Wait)]
}

fn begin(inputs: &Inputs, next: u16) -> Result<Decision, WaitReason> {
    let quorum = inputs.confirmed_quorum()?;
    check_safe(inputs, quorum, next)?;
    if quorum.leader.myid > next {
        let leader = quorum.leader.name();
        let step = inputs.hand_over(quorum).ok_or_else(|| WaitReason::NoSuccessor { leader: leader.into() })?;
        return Ok(Decision::act(step, format!("{leader} is to be removed")));
    }
    let membership = Membership { next: Some(next), ..inputs.record.membership };
    let step = Step::RecordMembership { membership, version: inputs.record_version() };
    Ok(Decision::act(step, why_scaling(inputs)))
}

/// Carries out the recorded change, or cancels it.
///
/// Given a leader, this rule never waits for the change to become safe, because the closed budget holds up every node
/// drain meanwhile. Nor can the change just be erased from the record: an earlier pass may have sent a request that is
/// still on its way. Cancelling makes the leader commit the same voters under a new version, which voids that request.
pub fn finish_change(inputs: &Inputs) -> Vec<Decision> {
    let Some(next) = inputs.record.membership.next else { return Vec::new() };
    vec![match inputs.confirmed_quorum() {
        Ok(quorum) => finish(inputs, quorum, next),
        Err(reason) => Decision::Wait(reason),
    }]
}

fn finish(inputs: &Inputs, quorum: Quorum, next: u16) -> Decision {
    let membership = inputs.record.membership;
    let request = |change| AdminRequest::to_leader(quorum, ChangeMembers { from_version: membership.version, change });

    if let Some(why) = why_cancel(inputs, quorum, next) {
        return Decision::Act(inputs.cancel_change(quorum), why);
    }
    if next < membership.voters {
        let remove = Change::Remove { id: membership.voters.into() };
        return Decision::act(Step::ChangeMembers(request(remove)), why_scaling(inputs));
    }
    let sequence = membership.sequence();
    if let Some(claim) = inputs.observed.claims_of(next).find(|claim| claim.reserved_for < sequence) {
        let why = format!("{} is about to become a voter", inputs.cluster.names.voter(next));
        return Decision::act(Step::ReserveClaim { claim: claim.identity.clone(), sequence }, why);
    }
    Decision::act(Step::ChangeMembers(request(inputs.add_voter(quorum, next))), why_scaling(inputs))
}

fn why_cancel(inputs: &Inputs, quorum: Quorum, next: u16) -> Option<String> {
    if next_size(inputs) != Some(next) {
        return Some(format!("the spec does not call for the recorded change to size {next}"));
    }
    if let Err(reason) = check_safe(inputs, quorum, next) {
        return Some(format!("the recorded change to size {next} is not safe now ({reason})"));
    }
    if quorum.leader.myid > next {
        return Some(format!(
            "{} has become the leader, and must hand over before it is removed",
            quorum.leader.name()
        ));
    }
    None
}

fn why_scaling(inputs: &Inputs) -> String {
    format!("spec.replicas is {}", inputs.cluster.wanted_voters)
}

/// The size that is one nearer to the spec's, unless the ensemble has the spec's size.
fn next_size(inputs: &Inputs) -> Option<u16> {
    let voters = inputs.record.membership.voters;
    match inputs.cluster.wanted_voters.cmp(&voters) {
        Ordering::Less => Some(voters - 1),
        Ordering::Equal => None,
        Ordering::Greater => Some(voters + 1),
    }
}

/// Checks that the ensemble would have a quorum at the `next` size, and that the change gives up no history.
fn check_safe(inputs: &Inputs, quorum: Quorum, next: u16) -> Result<(), WaitReason> {
    check_no_voter_is_returning(inputs, quorum)?;
    check_one_history(inputs)?;

    let voters = inputs.record.membership.voters;
    let present = voters.min(next);
    let mut healthy = quorum.healthy_among(present);
    if next > voters {
        check_joiner(inputs, quorum, next)?;
        healthy += 1;
    }
    if healthy < majority(next) {
        let unhealthy = inputs.unhealthy_among(quorum, present);
        return Err(WaitReason::NoMajorityAfterChange { voters: next, unhealthy });
    }
    Ok(())
}

/// A voter that is merely restarting is worth the wait, because the change is safer with it. A voter that is broken, or
/// that is leaving anyway, is not waited for: scaling may be how a person gets rid of that voter.
fn check_no_voter_is_returning(inputs: &Inputs, quorum: Quorum) -> Result<(), WaitReason> {
    for myid in inputs.staying_voters() {
        let is_expected_back = inputs.server(myid).is_some_and(|server| !server.is_overdue && !server.is_failing());
        if is_expected_back && let Some(voter) = inputs.unhealthy(quorum, myid) {
            return Err(WaitReason::VoterReturning(voter));
        }
    }
    Ok(())
}

/// A removed voter loses its pod, and maybe its claim. If there are two histories, a person must first choose one.
fn check_one_history(inputs: &Inputs) -> Result<(), WaitReason> {
    if let Some(rival) = Quorum::rival(inputs.observed) {
        return Err(WaitReason::RivalLeader { pod: rival.leader.name().into() });
    }
    let leavers = inputs.cluster.wanted_voters + 1..=inputs.record.membership.voters;
    match leavers.filter_map(|myid| inputs.server(myid)).find(|leaver| leaver.has_conflicting_history()) {
        Some(leaver) => Err(WaitReason::LeaverInConflict { pod: leaver.name().into() }),
        None => Ok(()),
    }
}

/// The joiner counts towards the majority from the moment that it is added, so it must have the history and keep it.
fn check_joiner(inputs: &Inputs, quorum: Quorum, myid: u16) -> Result<(), WaitReason> {
    let pod = inputs.cluster.names.voter(myid);
    if inputs.observed.is_claim_terminating(myid) {
        return Err(WaitReason::JoinerClaimTerminating { pod });
    }
    quorum.check_caught_up(myid).map_err(|why| WaitReason::JoinerBehind(UnhealthyServer { pod, why }))
}
