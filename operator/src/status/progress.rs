//! The changes that are under way, and what each is waiting for.

use super::findings::{Finding, listed};
use super::roster::Roster;
use crate::cluster::Cluster;
use crate::names::Names;
use crate::observe::{Claim, Observed};
use crate::plan::{Step, renewal, takeover};

pub fn taking_over(names: &Names, observed: &Observed, steps: &[Step]) -> Option<Finding> {
    let is_takeover =
        |step| matches!(step, &Step::RecordMove { .. } | &Step::TakeOver { .. } | &Step::TakeOverKeyring(_));
    let pods = takeover::copied_pods(names, observed);
    let copied: Vec<_> = pods.iter().map(|pod| pod.name().into()).collect();
    let unrestored: Vec<_> = pods.iter().filter(|pod| pod.awaits_velero).map(|pod| pod.name().into()).collect();
    let message = if steps.iter().any(is_takeover) {
        "Taking over the cluster's objects, which have no owner".into()
    } else if !unrestored.is_empty() {
        format!("Waiting for Velero to restore the volumes of {}", listed(&unrestored, ", "))
    } else if !copied.is_empty() {
        format!("Replacing the pods that were made for another namespace: {}", listed(&copied, ", "))
    } else {
        return None;
    };
    Some(Finding::passing("TakingOver", message))
}

pub fn scaling(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let membership = observed.record().filter(|record| record.founders.is_some())?.membership;
    let (voters, wanted) = (membership.voters, cluster.wanted_voters);
    let message = if wanted > voters {
        format!(
            "Going from {voters} to {wanted} voters: {} joins once it has caught up",
            cluster.names.voter(voters + 1)
        )
    } else if wanted < voters {
        let leaver = cluster.names.voter(voters);
        format!("Going from {voters} to {wanted} voters: {leaver} leaves once the rest can do without it")
    } else {
        format!("Calling off the change to {} voters", membership.next?)
    };
    Some(Finding::passing("Scaling", message))
}

pub fn restarting(observed: &Observed, roster: &Roster) -> Option<Finding> {
    let outdated = observed.servers.values().filter(|server| observed.is_outdated(server));
    let outdated: Vec<_> = outdated.map(|server| server.name().into()).collect();
    if outdated.is_empty() {
        return None;
    }
    let mut clauses = vec![format!("Yet to restart, each once the others serve: {}", listed(&outdated, ", "))];
    if let Some(quorum) = roster.quorum {
        let lagging = (1..=roster.voters).filter(|&myid| quorum.lag(myid).is_some_and(|lag| lag > 0));
        let lagging = lagging.filter_map(|myid| observed.servers.get(&myid));
        clauses.extend(lagging.map(|server| format!("{} trails the leader", server.name())));
    }
    let unloaded: Vec<_> = renewal::yet_to_load(observed).iter().map(|server| server.name().into()).collect();
    if !unloaded.is_empty() {
        clauses.push(format!("yet to load the peer certificate: {}", listed(&unloaded, ", ")));
    }
    Some(Finding::passing("Restarting", clauses.join("; ")))
}

pub fn applying(observed: &Observed, roster: &Roster, steps: &[Step]) -> Option<Finding> {
    let is_unwritten = steps.iter().any(|step| !matches!(step, Step::Repair(_) | Step::Renew { .. }));
    let is_unseen = observed.sets.values().any(|set| set.revision.is_none());
    let is_stale = observed.record().is_some_and(|record| observed.stamp > record.membership.stamp());
    let has_surplus = observed.servers.keys().any(|&myid| roster.seats.iter().all(|seat| seat.myid != myid));
    (is_unwritten || is_unseen || is_stale || has_surplus)
        .then(|| Finding::passing("Applying", "Kubernetes and the servers have yet to catch up with the spec".into()))
}

pub fn resizing(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let is_small = |claim: &&Claim| claim.capacity_bytes.is_some_and(|bytes| bytes < cluster.volume_bytes);
    let small = observed.servers.keys().filter_map(|myid| observed.claims.get(myid)).filter(is_small);
    let small: Vec<_> = small.map(|claim| claim.identity.name.clone()).collect();
    (!small.is_empty()).then(|| {
        let size = &cluster.spec.storage.size.0;
        Finding::passing("Resizing", format!("The storage driver has yet to grow {} to {size}", listed(&small, ", ")))
    })
}
