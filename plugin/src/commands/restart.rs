//! `kubectl zabra restart`.
//!
//! The command changes the pod templates as `kubectl rollout restart` does. Their update strategy is `OnDelete`, so
//! Kubernetes restarts nothing, and the operator replaces the pods by its own safe rules.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use zabra::cli::{Exit, output};
use zabra_api::ConditionType;
use zabra_api::names::Group;

use super::print_ready;
use crate::cluster::{Cluster, Member, Workloads};
use crate::command_line::Invocation;
use crate::wait::WaitArgs;

const RESTARTED_AT_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
const REVISION_LABEL: &str = "controller-revision-hash";

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let before = cluster.managed_workloads().await?;
    if before.members.iter().filter(|member| member.group == Group::Voters).count() == 1
        && cluster.spec()["storage"]["ephemeral"] == true
    {
        return Err(Exit::Conflict.because("a restart of the only voter would lose the data of storage.ephemeral"));
    }
    if let Some(ready) = cluster.status.condition(ConditionType::Ready)
        && ready.reason == "InvalidSpec"
        && cluster.is_status_current()
    {
        return Err(Exit::Conflict.because(format!("no pod restarts until the spec is mended. {}", ready.message)));
    }
    let old_pods: BTreeSet<_> = before.members.iter().filter_map(Member::uid).collect();

    // The time has its fractions of a second, so that two restarts never give the same template.
    let annotations = json!({ RESTARTED_AT_ANNOTATION: Timestamp::now().to_string() });
    let patch = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
    // The observers come first, as they do in a roll.
    for &group in before.sets.keys().rev() {
        cluster.patch_stateful_set(group, patch.clone()).await.context("cannot start the roll")?;
    }
    output::note(format_args!("The operator now restarts {}, even if this command is stopped.", cluster.name()));

    let wait: WaitArgs = invocation.flags()?;
    let after = wait.until_ready(cluster, async |now| Ok(pods_to_restart(now, &old_pods))).await?;
    print_ready(invocation, &after, "restarted", json!({}))
}

fn pods_to_restart(workloads: &Workloads, old_pods: &BTreeSet<String>) -> Option<String> {
    let is_new = |member: &Member| {
        member.uid().is_some_and(|uid| !old_pods.contains(&uid)) && has_current_template(workloads, member)
    };
    let all = workloads.members.len();
    let new = workloads.members.iter().filter(|member| is_new(member)).count();
    (new < all || all == 0).then(|| format!("{new} of {all} pods are new."))
}

/// A pod that Kubernetes made just before the patch is new, and has its restart still ahead of it.
fn has_current_template(workloads: &Workloads, member: &Member) -> bool {
    let (Some(set), Some(pod)) = (workloads.sets.get(&member.group), &member.pod) else { return false };
    // A status of an earlier generation names the revision of an earlier template.
    let status = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
    status.is_some_and(|status| status.update_revision.as_ref() == pod.labels().get(REVISION_LABEL))
}
