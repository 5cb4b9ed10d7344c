//! What is not broken, and is probably not what the user meant.

use zabra_api::Cluster;
use zabra_api::names::Group;

use super::members::ExpectedMembers;
use crate::desired;
use crate::observed::{Observed, Server};
use crate::record::MIN_REDUNDANT_VOTERS;
use crate::text::listed;

/// A caution leaves the cluster Ready, and not Degraded.
pub struct Caution {
    pub reason: &'static str,
    pub message: String,
}

/// Every caution, with the most pressing first.
pub fn all(cluster: &Cluster, observed: &Observed, members: &ExpectedMembers) -> Vec<Caution> {
    [ignored_keys(cluster), oversized_claims(cluster, observed), fragility(members)].into_iter().flatten().collect()
}

/// The claims that still ask for a size that the spec has taken back.
fn oversized_claims(cluster: &Cluster, observed: &Observed) -> Option<Caution> {
    let claims = observed.all_claims().map(|(_, claim)| claim);
    let oversized =
        claims.filter(|claim| claim.is_growing() && claim.requested_bytes > cluster.volume_bytes(claim.volume));
    let names: Vec<_> = oversized.map(|claim| &claim.identity.name).collect();
    if names.is_empty() {
        return None;
    }
    let message = format!(
        "These claims still ask for more than the spec does, and may yet get it: {}. Kubernetes lowers a request only \
         to more than its volume has, so set such a size.",
        listed(&names, ", ")
    );
    Some(Caution { reason: "ClaimsOversized", message })
}

fn ignored_keys(cluster: &Cluster) -> Option<Caution> {
    let keys = desired::ignored_keys(cluster);
    if keys.is_empty() {
        return None;
    }
    let message = format!("These keys of spec.config mean nothing to the servers: {}.", listed(&keys, ", "));
    Some(Caution { reason: "KeysIgnored", message })
}

/// The smallest loss that would end the quorum, if that is a single pod, node or zone.
fn fragility(members: &ExpectedMembers) -> Option<Caution> {
    if members.voters < MIN_REDUNDANT_VOTERS {
        let message = "With fewer than three voters any restart is an outage, and there is no disruption budget.";
        return Some(Caution { reason: "NoRedundancy", message: message.into() });
    }
    if let Some(node) = crowded(members, |voter| &voter.node) {
        return Some(Caution {
            reason: "VotersShareNode",
            message: format!("Losing node {node} would lose the quorum."),
        });
    }
    let zone = crowded(members, |voter| &voter.zone)?;
    Some(Caution { reason: "VotersShareZone", message: format!("Losing zone {zone} would lose the quorum.") })
}

/// A place that has more voters than the ensemble can spare.
fn crowded<'a>(members: &ExpectedMembers<'a>, place_of: fn(&Server) -> &Option<String>) -> Option<&'a String> {
    let places: Vec<_> = members.servers(Group::Voters).filter_map(|voter| place_of(voter).as_ref()).collect();
    places.iter().copied().find(|place| places.iter().filter(|other| *other == place).count() > members.spare_voters())
}
