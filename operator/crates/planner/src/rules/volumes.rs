//! The rules for the data: who owns the claims and the record, their guard against pruning, their size and their end.
//!
//! Every write is conditional on the object's resourceVersion, so a second write to one object in a pass would fail.
//! Each object therefore gets only the first write that is due: its owners, then its guard, then its size. The writes
//! that protect data come first, because growth may fail for ever.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use zabra_api::names::{Group, Volume};
use zabra_api::{Cluster, Retention};

use super::inputs::Inputs;
use crate::observed::{Claim, Observed, StoredRecord};
use crate::plan::{Decision, Step};

/// Applies `storage.whenDeleted` to the claims and the record, and guards them against pruning.
pub fn protect_data(inputs: &Inputs) -> Vec<Decision> {
    owners_and_guards(inputs.cluster, inputs.observed)
}

/// Does the same for a blocked cluster, but only if the spec says to keep the data.
///
/// A person who switches to `Retain` and then deletes the resource must not lose the data because the cluster was
/// paused or its record was damaged. The opposite switch can only put data at risk, so that switch waits.
pub fn protect_retained_data(cluster: &Cluster, observed: &Observed) -> Vec<Decision> {
    match cluster.when_deleted() {
        Retention::Retain => owners_and_guards(cluster, observed),
        Retention::Delete => Vec::new(),
    }
}

/// Has each claim in use request the spec's size. It needs no quorum, because a full disk may be why there is none.
pub fn resize_claims(inputs: &Inputs) -> Vec<Decision> {
    let Inputs { cluster, observed, .. } = inputs;
    let mut decisions = Vec::new();
    for (myid, claim) in observed.all_claims() {
        // Only a bound claim can be resized, and a claim that no pod uses would cost more for nothing.
        let Some(capacity) = claim.capacity_bytes.filter(|_| observed.servers.contains_key(&myid)) else { continue };
        if !has_its_owners(cluster, claim) || !claim.missing_guard.is_empty() {
            continue;
        }
        let wanted = cluster.volume_bytes(claim.volume);
        let size = cluster.spec.storage.size_of(claim.volume).clone();
        let field = claim.volume.field();
        if claim.requested_bytes < wanted {
            let step = Step::GrowClaim { claim: claim.identity.clone(), size };
            decisions.push(Decision::act(step, format!("it is smaller than {field}.size")));
        } else if claim.requested_bytes > wanted && wanted > capacity {
            // Kubernetes lets a request be lowered only to more than the volume has.
            let step = Step::LowerClaim { claim: claim.identity.clone(), size };
            decisions.push(Decision::act(step, format!("{field}.size was lowered before the volume had grown")));
        }
    }
    decisions
}

/// Deletes the claims of former members, if `storage.whenScaled` says so.
///
/// Deleting a member's claim would lose that member's data at its next restart, so a claim goes only if the leader
/// confirms the recorded voters, and if neither the record, the spec, the StatefulSet nor a pod has a use for the
/// claim. The request may still arrive late, after the myid has become a member again. The claim of a joiner is
/// therefore reserved before the joiner is added. That changes the claim's resourceVersion, which voids the late
/// request.
pub fn delete_leftover_claims(inputs: &Inputs) -> Vec<Decision> {
    if inputs.cluster.spec.storage.when_scaled == Retention::Retain {
        return Vec::new();
    }
    let mut decisions = Vec::new();
    for (myid, claim) in inputs.observed.all_claims() {
        if !is_left_over(inputs, myid, claim) {
            continue;
        }
        if let Err(reason) = inputs.confirmed_quorum() {
            return vec![Decision::Wait(reason)];
        }
        let why = "its member has left, and storage.whenScaled is Delete";
        decisions.push(Decision::act(Step::DeleteClaim(claim.identity.clone()), why));
    }
    decisions
}

fn is_left_over(inputs: &Inputs, myid: u16, claim: &Claim) -> bool {
    let Inputs { cluster, observed, record, .. } = inputs;
    let Some(set) = observed.stateful_sets.get(&claim.group) else { return false };
    // Anyone can scale a StatefulSet down, so its size alone does not show that a member has left.
    let needed = match claim.group {
        Group::Voters => record.membership.most_voters().max(cluster.wanted_voters),
        Group::Observers => observed.wanted_observers(cluster),
    };
    let first_unused_myid = claim.group.myid(set.replicas.max(needed));
    // Another operator, with a later record than this pass has read, may have reserved the claim for a joiner.
    let is_reserved = claim.reserved_for > record.membership.sequence();
    // The log goes first. A server that comes back to its data without a log copies from the leader, whereas one that
    // finds a log without its data refuses to start.
    let awaits_log = claim.volume == Volume::Data && observed.log_claims.contains_key(&myid);
    let is_unused = myid >= first_unused_myid && !observed.servers.contains_key(&myid);
    is_unused && !is_reserved && !awaits_log && !claim.is_terminating
}

fn owners_and_guards(cluster: &Cluster, observed: &Observed) -> Vec<Decision> {
    let mut decisions = set_owners(cluster, observed);
    decisions.extend(guard_against_pruning(cluster, observed));
    decisions
}

/// With `whenDeleted: Delete` the resource owns the data. Kubernetes deletes what a deleted resource owns, so the
/// policy needs neither a finalizer nor a running operator.
fn set_owners(cluster: &Cluster, observed: &Observed) -> Vec<Decision> {
    let mut steps = Vec::new();
    for (_, claim) in observed.all_claims() {
        if !claim.is_terminating
            && let Some(owners) = corrected_owners(cluster, &claim.owners)
        {
            steps.push(Step::SetClaimOwners { claim: claim.identity.clone(), owners });
        }
    }
    if let StoredRecord::Present { version, owners, .. } | StoredRecord::Unusable { version, owners, .. } =
        &observed.record
        && let Some(owners) = corrected_owners(cluster, owners)
    {
        steps.push(Step::SetRecordOwners { owners, version: version.clone() });
    }
    let why = match cluster.when_deleted() {
        Retention::Retain => "the data is to outlive the resource",
        Retention::Delete => "the data is to be deleted with the resource",
    };
    steps.into_iter().map(|step| Decision::act(step, why)).collect()
}

fn guard_against_pruning(cluster: &Cluster, observed: &Observed) -> Vec<Decision> {
    let mut steps = Vec::new();
    for (_, claim) in observed.all_claims() {
        if has_its_owners(cluster, claim) && !claim.missing_guard.is_empty() {
            steps.push(Step::GuardClaim { claim: claim.identity.clone(), annotations: claim.missing_guard.clone() });
        }
    }
    if let StoredRecord::Present { version, owners, .. } = &observed.record
        && !observed.record_missing_guard.is_empty()
        && corrected_owners(cluster, owners).is_none()
    {
        steps.push(Step::GuardRecord { annotations: observed.record_missing_guard.clone(), version: version.clone() });
    }
    steps.into_iter().map(|step| Decision::act(step, "Argo CD could take it for a leftover")).collect()
}

/// Whether the claim stays, and needs no write for its owners in this pass.
fn has_its_owners(cluster: &Cluster, claim: &Claim) -> bool {
    !claim.is_terminating && corrected_owners(cluster, &claim.owners).is_none()
}

/// The owners that an object should have, or `None` if the object has them already. Other owners are kept.
fn corrected_owners(cluster: &Cluster, owners: &[OwnerReference]) -> Option<Vec<OwnerReference>> {
    let is_owned = owners.iter().any(|owner| owner.uid == cluster.uid);
    let mut corrected = owners.to_vec();
    match cluster.when_deleted() {
        Retention::Delete if !is_owned => corrected.push(cluster.as_owner()),
        Retention::Retain if is_owned => corrected.retain(|owner| owner.uid != cluster.uid),
        Retention::Delete | Retention::Retain => return None,
    }
    Some(corrected)
}
