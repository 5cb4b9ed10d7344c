//! Emptying every volume of a cluster, for a restore.
//!
//! A volume is emptied by deleting its claim and its pod, for which the StatefulSet then makes new ones. The pods do
//! not all end at the same moment, so a new pod may copy the old data from a leader that is still stopping. The members
//! are therefore asked again afterwards, and one that has data is emptied again. That comes to an end, because once a
//! majority is empty there is no leader to copy from.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::DeleteParams;
use zabra::cli::{Exit, output};
use zabra_admin::{Role, Status};
use zabra_api::names::Group;

use crate::cluster::{Cluster, Member, Workloads};
use crate::kubernetes::{explain, refusal_code};
use crate::transport::http::Reports;
use crate::wait::{Progress, WaitArgs};

/// A member that has data after being emptied this often is getting its data from somewhere else.
const MAX_ROUNDS: u32 = 4;

/// What a restore must do about one member.
#[derive(Debug, PartialEq, Eq)]
enum Need {
    /// The server says that it has no data.
    Nothing,
    /// The member's volumes are new, and its server has not run on them.
    Start,
    /// The member's old pod has yet to end, or its new server to answer.
    Patience,
    Emptying,
}

pub fn are_all_empty(workloads: &Workloads, reports: &Reports) -> bool {
    workloads.members.iter().all(|member| need_of(member, reports.of(member), 0) == Need::Nothing)
}

/// The claims that the member's StatefulSet makes for it. A claim that the user has added to the pod is not among them.
pub fn claims_of(workloads: &Workloads, member: &Member) -> Vec<String> {
    let set = workloads.sets.get(&member.group).and_then(|set| set.spec.as_ref());
    let templates = set.and_then(|set| set.volume_claim_templates.as_ref()).into_iter().flatten();
    let mut claims: Vec<_> = templates.map(|template| format!("{}-{}", template.name_any(), member.name)).collect();
    if let Some(pod) = member.pod.as_ref().and_then(|pod| pod.spec.as_ref()) {
        let mounted = || pod.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.retain(|claim| mounted().any(|source| source.claim_name == *claim));
    }
    claims
}

/// Returns an empty voter to restore on, once no member has data.
///
/// A minority that cannot start is not waited for, so that it does not prolong the outage.
pub async fn empty_all(cluster: &Cluster, wait: &WaitArgs) -> Result<String> {
    let mut rounds = BTreeMap::<String, u32>::new();
    wait.until(async || {
        let workloads = cluster.workloads().await?;
        let reports = Reports::ask(cluster, &workloads.members).await?;
        let need = |member: &Member| need_of(member, reports.of(member), *rounds.get(&member.name).unwrap_or(&0));
        let with = |wanted| Vec::from_iter(workloads.members.iter().filter(|member| need(member) == wanted));
        let (to_empty, unsettled, starting) = (with(Need::Emptying), with(Need::Patience), with(Need::Start));

        if to_empty.is_empty()
            && unsettled.is_empty()
            && let Some(voter) = voter_to_restore_on(&workloads, &reports)
        {
            return Ok(Progress::Done(voter));
        }
        if let Some(member) = to_empty.iter().find(|member| rounds.get(&member.name) == Some(&MAX_ROUNDS)) {
            return Err(Exit::Conflict.because(format!(
                "{} keeps getting data. Does its storage class reuse volumes, or is another restore running?",
                member.name
            )));
        }
        empty(cluster, &workloads, &to_empty).await?;
        for member in &to_empty {
            *rounds.entry(member.name.clone()).or_default() += 1;
        }
        let states = unsettled.iter().chain(&starting).map(|member| format!(" {} is {}.", member.name, member.state()));
        Ok(Progress::Waiting(format!("Waiting for empty servers.{}", String::from_iter(states))))
    })
    .await
}

/// `rounds` says how often this run has emptied the member.
fn need_of(member: &Member, report: Option<&Status>, rounds: u32) -> Need {
    if member.is_terminating() {
        // A pod that somebody else has deleted still has its claim.
        return if rounds == 0 { Need::Emptying } else { Need::Patience };
    }
    let has_run = member.container_status().is_some_and(|it| it.restart_count > 0) || member.is_running();
    match report {
        Some(report) if report.role == Role::Loading && rounds > 0 => Need::Patience,
        Some(report) if has_no_data(report) => Need::Nothing,
        Some(_) => Need::Emptying,
        None if rounds == 0 => Need::Emptying,
        None if has_run || member.pod.is_none() => Need::Patience,
        None => Need::Start,
    }
}

/// A server that is copying from a leader has no data yet either, and is about to have some.
fn has_no_data(report: &Status) -> bool {
    report.last_logged == 0 && matches!(report.role, Role::Empty | Role::Electing)
}

/// The operator believes a restored voter only once a majority of the voters is known to have no other history.
fn voter_to_restore_on(workloads: &Workloads, reports: &Reports) -> Option<String> {
    let voters = workloads.members.iter().filter(|member| member.group == Group::Voters);
    let answers = voters.filter_map(|voter| Some((voter, reports.of(voter)?)));
    let listed: Vec<_> = answers.filter(|(_, report)| report.voters.contains(&report.id)).collect();
    let (first, report) = listed.first()?;
    (2 * listed.len() > report.voters.len()).then(|| first.name.clone())
}

/// The claims go first. A claim lasts until its pod has ended, and a pod that came back sooner would mount it again.
async fn empty(cluster: &Cluster, workloads: &Workloads, members: &[&Member]) -> Result<()> {
    for member in members {
        output::note(format_args!("Emptying {}.", member.name));
        for claim in claims_of(workloads, member) {
            let claims = cluster.api::<PersistentVolumeClaim>();
            unless_gone(claims.delete(&claim, &DeleteParams::default()).await)?;
        }
    }
    for member in members {
        // A pod that has appeared since the members were read holds the deleted claim too, so no UID is named.
        unless_gone(cluster.api::<Pod>().delete(&member.name, &DeleteParams::default()).await)?;
    }
    Ok(())
}

fn unless_gone<T>(deletion: kube::Result<T>) -> Result<()> {
    match deletion {
        Err(error) if refusal_code(&error) != Some(404) => Err(explain(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn member(pod: Value) -> Member {
        Member { name: "demo-0".into(), group: Group::Voters, myid: 1, pod: from_value(pod).unwrap() }
    }

    #[test]
    fn only_the_claims_that_the_stateful_set_has_made_are_deleted() {
        let volume = |name: &str| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let volumes = ["data-demo-0", "log-demo-0", "shared", "mine-demo-0"].map(volume);
        let member = member(json!({"spec": {"containers": [], "volumes": volumes}}));
        for (templates, claims) in [(vec!["data", "log"], vec!["data-demo-0", "log-demo-0"]), (vec![], vec![])] {
            let templates: Vec<_> = templates.iter().map(|name| json!({"metadata": {"name": name}})).collect();
            let set = from_value(json!({"spec": {"selector": {}, "template": {}, "volumeClaimTemplates": templates}}));
            let workloads = Workloads { sets: [(Group::Voters, set.unwrap())].into(), members: Vec::new() };
            assert_eq!(claims_of(&workloads, &member), claims);
        }
    }

    #[test]
    fn a_member_is_never_taken_for_empty_without_proof() {
        let pending = member(json!({}));
        let running = member(json!({"status": {"containerStatuses": [{"name": "zabra", "state": {"running": {}}}]}}));
        let terminating = member(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
        let says = |role, last_logged| Some(Status { role, last_logged, ..Status::default() });
        for (member, report, at_first, once_emptied) in [
            (&running, says(Role::Empty, 0), Need::Nothing, Need::Nothing),
            (&running, says(Role::Electing, 5), Need::Emptying, Need::Emptying),
            (&running, says(Role::Recovering, 0), Need::Emptying, Need::Emptying),
            (&running, says(Role::Loading, 0), Need::Emptying, Need::Patience),
            (&running, None, Need::Emptying, Need::Patience),
            (&terminating, says(Role::Empty, 0), Need::Emptying, Need::Patience),
            (&pending, None, Need::Emptying, Need::Start),
        ] {
            assert_eq!([0, 1].map(|rounds| need_of(member, report.as_ref(), rounds)), [at_first, once_emptied]);
        }
    }
}
