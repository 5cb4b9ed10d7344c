//! `kubectl zabra handover`: `zabra handover` in the leader's pod, with pods' names in place of myids.

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use zabra::cli::Exit;
use zabra_api::names::Group;

use super::print_result;
use crate::cluster::Cluster;
use crate::command_line::Invocation;
use crate::transport::exec::Exec;
use crate::transport::http::Reports;

/// What `zabra handover --json` prints.
#[derive(Deserialize)]
struct Outcome {
    leader: std::num::NonZeroU16,
}

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let mut members = cluster.pods().await?;
    if members.is_empty() {
        return Err(cluster.no_server_runs());
    }
    let mut arguments = vec!["handover".into(), "--json".into()];
    if let Some(name) = invocation.text("to") {
        let successor = cluster.member_named(&members, name)?;
        if successor.group != Group::Voters {
            return Err(Exit::Usage.because(format!("{name} is an observer, and only a voter can lead")));
        }
        arguments.push(format!("--to={}", successor.myid));
    }

    // The servers are asked, because the resource may name an earlier leader.
    members.retain(|member| member.group == Group::Voters);
    if members.len() == 1 {
        return Err(Exit::Unavailable.because(format!("{} has no other voter that could lead", cluster.name())));
    }
    let reports = Reports::ask(cluster, &members).await?;
    let Some((previous, _)) = reports.leader() else {
        return Err(Exit::Unavailable.because(format!("{} has no leader", cluster.name())));
    };

    let outcome: Outcome = Exec::new(cluster, previous, arguments).json().await?;
    let leader = cluster.names.voter(outcome.leader.get());
    print_result(invocation, &format!("{leader} leads."), &json!({ "leader": leader, "previous": previous }))
}
