//! Keeps the record's membership in step with the leader's, and keeps later rules from acting on a record that is not.

use zabra_admin::ChangeMembers;
use zabra_api::names::Group;

use super::inputs::Inputs;
use super::takeover;
use crate::observed::RecordFreshness;
use crate::plan::{AdminRequest, Decision, Step, UnhealthyServer, WaitReason};
use crate::record::Membership;

/// Records the leader's voters whenever the leader has committed a later version than the recorded one.
///
/// This is also what ends a change of members, whether the change was carried out or cancelled. A request for a change
/// names the version that it starts from. Once the leader's version has moved on, no such request can take effect any
/// more, and the record's `next` can be cleared.
pub fn record_committed(inputs: &Inputs) -> Vec<Decision> {
    let Ok(quorum) = inputs.steady_quorum() else { return Vec::new() };
    let Some(voters) = quorum.voters() else { return Vec::new() };
    let version = quorum.report.membership_version;
    if inputs.record.founders.is_none() || version <= inputs.record.membership.version {
        return Vec::new();
    }
    let membership = Membership::settled(voters, version);
    let why = format!("{} has committed a later membership than the recorded one", quorum.leader.name());
    vec![Decision::act(Step::RecordMembership { membership, version: inputs.record_version() }, why)]
}

/// After a restore or a rebuild, adds the voters that are missing below the highest myid.
///
/// Forcing a new cluster leaves one voter, of any myid, and the record can hold only the myids from 1 up. Unlike an
/// ordinary change, this one need not be recorded first. The record already keeps the pods of all these myids, and the
/// record stays as it is until the leader's voters have no gap.
pub fn add_missing_voters(inputs: &Inputs) -> Vec<Decision> {
    let Ok(quorum) = inputs.steady_quorum() else { return Vec::new() };
    let recorded = inputs.record.membership;
    let voters = &quorum.report.voters;
    let from_version = quorum.report.membership_version;
    let Some(highest) = voters.iter().max().and_then(|&myid| u16::try_from(myid).ok()) else { return Vec::new() };
    if from_version <= recorded.version || highest > recorded.most_voters() {
        return Vec::new();
    }

    let names = &inputs.cluster.names;
    let mut behind = Vec::new();
    for myid in (1..highest).filter(|&myid| !voters.contains(&myid.into())) {
        let pod = names.voter(myid);
        if let Err(why) = quorum.check_caught_up(myid) {
            behind.push(UnhealthyServer { pod, why });
            continue;
        }
        let change = inputs.add_voter(quorum, myid);
        let step = Step::ChangeMembers(AdminRequest::to_leader(quorum, ChangeMembers { from_version, change }));
        return vec![Decision::act(step, format!("{pod} has caught up after a restore or a rebuild"))];
    }
    if behind.is_empty() { Vec::new() } else { vec![Decision::Wait(WaitReason::MissingVotersBehind(behind))] }
}

/// Cancels a change of members that the objects were written for, and that a record which was set back does not hold.
///
/// The leader confirms the record's voters, but a request for that change may still be on its way. If the objects were
/// rewritten from the record, the request could add a voter whose pod had gone. The record does not say which change
/// was asked for, so the change cannot be finished. Cancelling moves the leader's version on, which voids the request.
///
/// In a copy of a cluster, the rule does nothing while there are copied pods, because they may have joined the
/// original. The original's requests never reach the copy, so there is nothing to void.
pub fn cancel_forgotten(inputs: &Inputs) -> Vec<Decision> {
    let RecordFreshness::SetBack { latest_sequence } = inputs.observed.record_freshness else { return Vec::new() };
    let Ok(quorum) = inputs.confirmed_quorum() else { return Vec::new() };
    let is_copy = !takeover::copied_pods(&inputs.cluster.names, inputs.observed).is_empty();
    if is_copy || latest_sequence != inputs.record.membership.sequence_during_change() {
        return Vec::new();
    }
    vec![Decision::act(inputs.cancel_change(quorum), "the ensemble's Secret was set back during a change of members")]
}

/// Stops the pass if an object was written for a later membership than the one in the record that was read.
///
/// The StatefulSet's size and the disruption budget follow from the record. Written from an old record, they could
/// remove the pod of a new voter, or open the budget in the middle of a change.
///
/// If the record has merely moved on since it was read, the next pass reads the new one. If a person has put back an
/// older record, as from a backup, waiting would never end: the pods may need new objects before they can elect a
/// leader. But the record may list too few voters. So the pass goes on only if no pod would be taken away, or if a
/// leader confirms the record's voters.
///
/// The higher sequence number on the objects is the only sign that the record is in doubt. Whatever is written without
/// a leader's confirmation therefore keeps that number. With the record's own number, the record would look current
/// after the first write, and a person who then lowered `spec.replicas` would take a voter's pod.
///
/// A leader ends the doubt in one of two ways. If its membership is later than the recorded one, [`record_committed`]
/// brings the record up to date. If its membership is the recorded one, the volumes have gone back with the record, and
/// the objects take the record's lower number.
pub fn await_current_record(inputs: &Inputs) -> Vec<Decision> {
    match inputs.observed.record_freshness {
        RecordFreshness::Current => Vec::new(),
        RecordFreshness::Superseded => vec![Decision::Wait(WaitReason::RecordSuperseded)],
        RecordFreshness::SetBack { .. } if keeps_every_pod(inputs) || inputs.confirmed_quorum().is_ok() => Vec::new(),
        RecordFreshness::SetBack { .. } => vec![Decision::Wait(WaitReason::RecordSetBack)],
    }
}

fn keeps_every_pod(inputs: &Inputs) -> bool {
    let pods = inputs.record.membership.pods(inputs.cluster.wanted_voters);
    inputs.observed.stateful_sets.get(&Group::Voters).is_none_or(|set| set.replicas <= pods)
}
