//! Lets a person mend the storage class or the size of a new cluster whose claims cannot be bound.
//!
//! Kubernetes refuses a change to a claim's class and to a StatefulSet's claim templates, so both are made again.
//!
//! No data can be lost, for three reasons. The ensemble has never been founded. A claim is deleted only if it names
//! neither a volume nor a source of data. And the deletion is conditional on the claim's resourceVersion, so it fails
//! if the claim has been bound since it was read.

use zabra_api::names::{Group, Volume};

use super::inputs::Inputs;
use crate::desired::claim_template;
use crate::object::Kind;
use crate::observed::{ClaimTemplate, Observed};
use crate::plan::{Decision, Step, WaitReason};

/// Deletes a StatefulSet whose claim template is outdated, and then its empty claims. `apply-objects` does the rest.
///
/// The claims go whenever their StatefulSet is missing, which also covers a resource that was deleted and applied
/// again. They could not go earlier, because the StatefulSet would make them again from its old template.
pub fn replace(inputs: &Inputs) -> Vec<Decision> {
    if inputs.record.founders.is_some() {
        return Vec::new();
    }
    Group::ALL.into_iter().flat_map(|group| replace_in(inputs, group)).collect()
}

fn replace_in(inputs: &Inputs, group: Group) -> Vec<Decision> {
    let Inputs { cluster, observed, .. } = inputs;
    if let Some(set) = observed.stateful_sets.get(&group) {
        let needs_replacing = |template: &ClaimTemplate| {
            claim_template::is_outdated(cluster, template) && is_unused(observed, template.volume)
        };
        if !set.claim_templates.iter().any(needs_replacing) {
            return Vec::new();
        }
        let why = "spec.storage has changed before any claim was bound";
        return vec![Decision::act(Step::Delete(Kind::StatefulSet, set.identity.clone()), why)];
    }

    let mut decisions = Vec::new();
    for (_, claim) in observed.all_claims().filter(|(_, claim)| claim.group == group && !claim.may_have_data) {
        decisions.push(if claim.is_terminating {
            Decision::Wait(WaitReason::UnboundClaimsGoing)
        } else {
            Decision::act(Step::DeleteClaim(claim.identity.clone()), "it was never bound, and its StatefulSet has gone")
        });
    }
    decisions.dedup();
    decisions
}

fn is_unused(observed: &Observed, volume: Volume) -> bool {
    !observed.all_claims().any(|(_, claim)| claim.volume == volume && claim.may_have_data)
}
