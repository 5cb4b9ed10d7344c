//! Grows claims, and applies the retention policies. None of it needs a quorum.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{Situation, Step};
use crate::api::Retention;
use crate::cluster::Cluster;
use crate::observe::{Claim, Observed};

pub fn upkeep(cluster: &Cluster, observed: &Observed, version: &str, record_owners: &[OwnerReference]) -> Vec<Step> {
    let step = |(myid, claim): (&u16, &Claim)| {
        // Only a bound claim can be resized, and one that no pod uses would cost more for nothing.
        let can_grow = claim.capacity_bytes.is_some() && observed.servers.contains_key(myid);
        if can_grow && claim.requested_bytes < cluster.volume_bytes {
            return Some(Step::GrowClaim { claim: claim.identity.clone(), size: cluster.spec.storage.size.clone() });
        }
        let owners = changed_owners(cluster, &claim.owners)?;
        Some(Step::SetClaimOwners { claim: claim.identity.clone(), owners })
    };
    let record = changed_owners(cluster, record_owners);
    let record = record.map(|owners| Step::SetRecordOwners { owners, version: version.into() });
    observed.claims.iter().filter(|(_, claim)| !claim.is_terminating).filter_map(step).chain(record).collect()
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
    let observed = situation.observed;
    if situation.cluster.spec.storage.when_scaled == Retention::Retain || situation.quorum.is_none() {
        return Vec::new();
    }
    let is_left_over = |(myid, claim): &(&u16, &Claim)| {
        observed.sets.get(&claim.group).is_some_and(|set| **myid >= claim.group.myid(set.replicas))
            && !observed.servers.contains_key(myid)
            && claim.stamp <= situation.membership.stamp()
            && !claim.is_terminating
    };
    observed.claims.iter().filter(is_left_over).map(|(_, claim)| Step::DeleteClaim(claim.identity.clone())).collect()
}
