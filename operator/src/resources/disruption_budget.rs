//! Lets a node drain take one voter at a time.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::matching;
use crate::names::{Group, Names};

/// Fewer voters cannot spare one, so a budget would only block drains for ever.
pub const MIN_REDUNDANT_VOTERS: u16 = 3;

pub fn build(metadata: ObjectMeta, names: &Names, voters: u16) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        selector: Some(matching(names.group_labels(Group::Voters))),
        // Not maxUnavailable, which counts from the pods that exist rather than from the membership.
        min_available: Some(IntOrString::Int(i32::from(voters) - 1)),
        ..Default::default()
    };
    PodDisruptionBudget { metadata, spec: Some(spec), status: None }
}
