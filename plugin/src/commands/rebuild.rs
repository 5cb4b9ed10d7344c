//! `kubectl zabra rebuild`: `zabra rebuild` in the pod of the voter that has the most data.

use anyhow::Result;
use serde_json::json;
use zabra::cli::{Exit, output};
use zabra_admin::Role;
use zabra_api::names::Group;
use zabra_wire::Zxid;

use super::print_ready;
use crate::cluster::{Cluster, Member};
use crate::command_line::Invocation;
use crate::transport::exec::Exec;
use crate::transport::http::Reports;
use crate::wait::WaitArgs;

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let members = cluster.managed_workloads().await?.members;
    let reports = Reports::ask(cluster, &members).await?;
    let survivor = match invocation.pod() {
        Some(name) => cluster.member_named(&members, name)?,
        None => voter_with_most_data(&members, &reports)?,
    };
    output::note(format_args!("The survivor is {}.", survivor.name));
    let survivors_zxid = reports.of(survivor).map_or(0, |report| report.last_logged);
    for (pod, report) in &reports.answered {
        if report.last_logged > survivors_zxid && !report.role.is_serving() {
            output::note(format_args!(
                "{pod} has more data, up to zxid {}. To keep that, restore its `backup --offline` instead.",
                Zxid(report.last_logged)
            ));
        }
    }

    // The server asks only the voters, and a client of an observer may have seen more.
    let after = reports.highest_zxid().max(invocation.value::<Zxid>("after_zxid").map_or(0, |zxid| zxid.0));
    let mut arguments = vec!["rebuild".into(), format!("--after-zxid={after}")];
    if invocation.is_set("accept_data_loss") {
        arguments.push("--accept-data-loss".into());
    }
    Exec::new(cluster, &survivor.name, arguments).run().await?;

    let rebuilt = invocation.flags::<WaitArgs>()?.until_all_serve(cluster).await?;
    print_ready(invocation, &rebuilt, "rebuilt", json!({ "survivor": survivor.name }))
}

fn voter_with_most_data<'a>(members: &'a [Member], reports: &Reports) -> Result<&'a Member> {
    let voters = members.iter().filter(|member| member.group == Group::Voters);
    let answers: Vec<_> = voters.filter_map(|voter| Some((voter, reports.of(voter)?))).collect();
    if let Some((voter, _)) = answers.iter().find(|(_, report)| report.role == Role::Loading) {
        return Err(
            Exit::Unavailable.because(format!("{} is still loading its data, and may have the most", voter.name))
        );
    }
    match answers.into_iter().max_by_key(|(_, report)| report.last_logged) {
        Some((voter, report)) if report.last_logged > 0 => Ok(voter),
        Some(_) => Err(Exit::Conflict.because("no voter that answers has data: restore a backup")),
        None => Err(Exit::Unavailable.because("no voter answers")),
    }
}
