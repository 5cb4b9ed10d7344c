//! Adds or removes one voter at a time.
//!
//! A change is first recorded. That closes the disruption budget and pins the pods of both memberships. Only then,
//! and only if it is still safe, is the leader asked. The record is settled once the leader's version has moved on.

use std::cmp::Ordering;

use zabra_admin::{Change, ChangeMembers};

use super::{Call, Situation, Step};
use crate::cluster::Cluster;
use crate::observe::{Quorum, Server};
use crate::record::{Membership, majority};

pub fn begin(situation: &Situation) -> Option<Step> {
    let quorum = situation.quorum?;
    let next = safe_next(situation, quorum)?;
    if quorum.leader.myid > next {
        return situation.hand_over(quorum);
    }
    let membership = Membership { next: Some(next), ..situation.membership };
    Some(Step::RecordMembership { membership, version: situation.record_version.into() })
}

/// Carries out the recorded change or cancels it. It never waits, since node drains are held up meanwhile.
pub fn conclude(situation: &Situation, next: u16) -> Option<Step> {
    let (quorum, membership) = (situation.quorum?, situation.membership);
    let call = |change| Call::to_leader(quorum, ChangeMembers { from_version: membership.version, change });
    let add = |myid: u16| Change::Add { id: myid.into(), address: situation.cluster.names.voter_address(myid) };
    if safe_next(situation, quorum) != Some(next) || quorum.leader.myid > next {
        return Some(Step::CancelChange(call(add(1))));
    }
    if next < membership.voters {
        return Some(Step::ChangeMembers(call(Change::Remove { id: membership.voters.into() })));
    }
    Some(match situation.observed.claims.get(&next).filter(|claim| claim.stamp < membership.stamp()) {
        Some(claim) => Step::ReserveClaim { claim: claim.identity.clone(), stamp: membership.stamp() },
        None => Step::ChangeMembers(call(add(next))),
    })
}

/// A rebuild or a restore leaves one voter, of any myid. Those below it are added until a number names them again.
///
/// Nothing need be recorded first: the record already pins their pods, and stays as it is while there is a gap.
pub fn fill_gap(cluster: &Cluster, recorded: Membership, quorum: Quorum) -> Option<Step> {
    let (voters, from_version) = (&quorum.report.voters, quorum.report.membership_version);
    let highest = u16::try_from(*voters.iter().max()?).ok().filter(|&highest| highest <= recorded.most_voters())?;
    let joiner = (1..highest).find(|&myid| !voters.contains(&myid.into()) && quorum.is_caught_up(myid))?;
    let change = Change::Add { id: joiner.into(), address: cluster.names.voter_address(joiner) };
    (from_version > recorded.version)
        .then(|| Step::ChangeMembers(Call::to_leader(quorum, ChangeMembers { from_version, change })))
}

/// The size one step nearer to the spec, if it would have a quorum.
fn safe_next(situation: &Situation, quorum: Quorum) -> Option<u16> {
    let (voters, wanted) = (situation.membership.voters, situation.cluster.wanted_voters);
    // A voter that is merely restarting is worth the wait. One that is broken, or leaving anyway, is not.
    let is_returning = |myid| {
        !quorum.is_sound(myid)
            && situation.server(myid).is_some_and(|server| !server.is_overdue && !server.is_failing())
    };
    if (1..=voters.min(wanted)).any(is_returning) {
        return None;
    }
    // A leaver's pod goes, and maybe its claim, so a person must first choose between its history and the others'.
    let is_in_dispute = |myid| situation.server(myid).is_some_and(Server::has_conflicting_history);
    if Quorum::apart(situation.observed).is_some() || (wanted + 1..=voters).any(is_in_dispute) {
        return None;
    }
    match wanted.cmp(&voters) {
        Ordering::Equal => None,
        Ordering::Less => Some(voters - 1).filter(|&next| quorum.has_sound_majority_of(next)),
        Ordering::Greater => Some(voters + 1).filter(|&joiner| {
            let has_lasting_claim = situation.observed.claims.get(&joiner).is_none_or(|claim| !claim.is_terminating);
            quorum.is_caught_up(joiner) && has_lasting_claim && quorum.sound_among(voters) + 1 >= majority(joiner)
        }),
    }
}
