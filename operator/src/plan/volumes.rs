//! Grows claims, guards the data against pruning, and applies the retention policies. None of it needs a quorum.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{Situation, Step};
use crate::api::Retention;
use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Claim, Observed, StoredRecord};

/// An object takes one write a pass. Those that protect data go first, since growth may fail for ever.
pub fn upkeep(cluster: &Cluster, observed: &Observed) -> Vec<Step> {
    let mut steps = ownership(cluster, observed);
    steps.extend(guards(cluster, observed));
    for (myid, claim) in &observed.claims {
        // Only a bound claim can be resized, and one that no pod uses would cost more for nothing.
        let can_grow = claim.capacity_bytes.is_some() && observed.servers.contains_key(myid);
        let is_protected = has_its_owners(cluster, claim) && claim.guard.is_empty();
        if is_protected && can_grow && claim.requested_bytes < cluster.volume_bytes {
            steps.push(Step::GrowClaim { claim: claim.identity.clone(), size: cluster.spec.storage.size.clone() });
        }
    }
    steps
}

/// Takes the data out of the resource's hands and out of Argo CD's, if the spec says to keep it.
pub fn safeguards(cluster: &Cluster, observed: &Observed) -> Vec<Step> {
    match cluster.spec.storage.when_deleted {
        Retention::Retain => [ownership(cluster, observed), guards(cluster, observed)].concat(),
        Retention::Delete => Vec::new(),
    }
}

fn guards(cluster: &Cluster, observed: &Observed) -> Vec<Step> {
    let mut steps = Vec::new();
    for claim in observed.claims.values() {
        if has_its_owners(cluster, claim) && !claim.guard.is_empty() {
            steps.push(Step::GuardClaim { claim: claim.identity.clone(), annotations: claim.guard.clone() });
        }
    }
    if let StoredRecord::Present { version, owners, .. } = &observed.record
        && !observed.record_guard.is_empty()
        && changed_owners(cluster, owners).is_none()
    {
        steps.push(Step::GuardRecord { annotations: observed.record_guard.clone(), version: version.clone() });
    }
    steps
}

/// Whether the claim stays, and needs no write for its owners in this pass.
fn has_its_owners(cluster: &Cluster, claim: &Claim) -> bool {
    !claim.is_terminating && changed_owners(cluster, &claim.owners).is_none()
}

fn ownership(cluster: &Cluster, observed: &Observed) -> Vec<Step> {
    let claims = observed.claims.values().filter(|claim| !claim.is_terminating).filter_map(|claim| {
        Some(Step::SetClaimOwners { claim: claim.identity.clone(), owners: changed_owners(cluster, &claim.owners)? })
    });
    let record = match &observed.record {
        StoredRecord::Present { version, owners, .. } | StoredRecord::Unusable { version, owners, .. } => {
            changed_owners(cluster, owners).map(|owners| Step::SetRecordOwners { owners, version: version.clone() })
        }
        StoredRecord::Missing { .. } => None,
    };
    claims.chain(record).collect()
}

/// Kubernetes deletes what the resource owns, so that needs neither a finalizer nor a running operator.
fn changed_owners(cluster: &Cluster, owners: &[OwnerReference]) -> Option<Vec<OwnerReference>> {
    let should_own = cluster.spec.storage.when_deleted == Retention::Delete;
    (owners.iter().any(|owner| owner.uid == cluster.uid) != should_own).then(|| {
        let others = owners.iter().filter(|owner| owner.uid != cluster.uid).cloned();
        others.chain(should_own.then(|| cluster.as_owner())).collect()
    })
}

/// Deletes the claims of former members, once a leader confirms who the members are.
pub fn leftovers(situation: &Situation) -> Vec<Step> {
    let Situation { cluster, observed, membership, .. } = situation;
    if cluster.spec.storage.when_scaled == Retention::Retain || situation.quorum.is_none() {
        return Vec::new();
    }
    // Anyone can scale a StatefulSet down, so its size alone does not show that a member has left.
    let needed = |group| match group {
        Group::Voters => membership.most_voters().max(cluster.wanted_voters),
        Group::Observers => cluster.observers,
    };
    let is_left_over = |(myid, claim): &(&u16, &Claim)| {
        let pods = observed.sets.get(&claim.group).map(|set| set.replicas.max(needed(claim.group)));
        pods.is_some_and(|pods| **myid >= claim.group.myid(pods))
            && !observed.servers.contains_key(myid)
            && claim.stamp <= membership.stamp()
            && !claim.is_terminating
    };
    observed.claims.iter().filter(is_left_over).map(|(_, claim)| Step::DeleteClaim(claim.identity.clone())).collect()
}
