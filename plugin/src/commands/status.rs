//! `kubectl zabra status`.
//!
//! The conditions are the operator's word, which is old if the operator is down. So the members' rows come from the
//! pods and from the servers themselves, and the exit code follows the rows.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use zabra::cli::Exit;
use zabra::cli::output::{self, FormatArgs, cell, printable};
use zabra_admin::{Obstacle, Status};
use zabra_api::names::Group;
use zabra_api::{ConditionType, MemberRole};
use zabra_wire::Zxid;

use crate::cluster::{Cluster, Member};
use crate::command_line::Invocation;
use crate::transport::http::Reports;

/// One member. A field is `None` if nobody could tell.
#[derive(Serialize)]
struct Row<'a> {
    pod: &'a str,
    id: u16,
    voter: bool,
    state: &'a str,
    role: MemberRole,
    /// The end of the server's log.
    zxid: Option<String>,
    /// The transactions by which the server is behind the leader.
    lag: Option<u64>,
    connections: Option<u64>,
    node: Option<&'a str>,
    image: Option<&'a str>,
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<&'a Obstacle>,
}

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let members = cluster.workloads().await?.members;
    // A user who may only view still gets what the operator last saw.
    let asked = Reports::ask(cluster, &members).await;
    let rows: Vec<_> = match &asked {
        Ok(reports) => members.iter().map(|member| Row::from_server(member, reports)).collect(),
        Err(_) => members.iter().map(|member| Row::from_operator(member, cluster)).collect(),
    };
    let leader = match &asked {
        Ok(reports) => reports.leader().map(|(pod, _)| pod),
        Err(_) => cluster.status.leader.as_ref(),
    };

    if invocation.flags::<FormatArgs>()?.json {
        output::json(&json!({
            "cluster": cluster.name(),
            "namespace": cluster.names.namespace,
            "conditions": cluster.status.conditions,
            "serversAsked": asked.is_ok(),
            "leader": leader,
            "members": rows,
        }))?;
    } else {
        print_conditions(cluster)?;
        print_members(&rows)?;
    }

    match &asked {
        Ok(reports) => note_troubles(reports),
        Err(error) => note(format!("The roles are as the operator last saw them, because you {error:#}.")),
    }
    note_stale_conditions(cluster, &rows);
    check_all_serve(cluster, &rows)
}

impl<'a> Row<'a> {
    fn from_pod(member: &'a Member) -> Self {
        Self {
            pod: &member.name,
            id: member.myid,
            voter: member.group == Group::Voters,
            state: member.state(),
            role: MemberRole::Unreachable,
            zxid: None,
            lag: None,
            connections: None,
            node: member.node(),
            image: member.image(),
            version: None,
            obstacle: None,
        }
    }

    fn from_server(member: &'a Member, reports: &'a Reports) -> Self {
        let lag = reports.leader().and_then(|(_, leader)| lag_behind(leader, member.myid.into()));
        let row = Self { lag, ..Self::from_pod(member) };
        let Some(report) = reports.of(member) else { return row };
        Self {
            role: report.role.into(),
            zxid: (report.last_logged != 0).then(|| Zxid(report.last_logged).to_string()),
            connections: Some(report.connections),
            version: Some(&report.version),
            obstacle: report.obstacle.as_ref(),
            ..row
        }
    }

    fn from_operator(member: &'a Member, cluster: &Cluster) -> Self {
        match cluster.status.members.iter().find(|seen| seen.name == member.name) {
            Some(seen) if member.is_running() => Self { role: seen.role, lag: seen.lag, ..Self::from_pod(member) },
            _ => Self::from_pod(member),
        }
    }

    fn serves(&self) -> bool {
        matches!(self.role, MemberRole::Leader | MemberRole::Follower | MemberRole::Observer)
    }
}

fn lag_behind(leader: &Status, id: u64) -> Option<u64> {
    if leader.id == id {
        return Some(0);
    }
    leader.learners.iter().find(|learner| learner.id == id).map(|learner| learner.lag)
}

fn print_conditions(cluster: &Cluster) -> Result<()> {
    let mut table = vec![["CONDITION", "STATUS", "REASON", "MESSAGE"].map(String::from)];
    for condition in cluster.status.conditions.iter().cloned() {
        table.push([condition.type_, condition.status, condition.reason, condition.message]);
    }
    output::table(table)?;
    output::line("")
}

fn print_members(rows: &[Row]) -> Result<()> {
    let mut table = vec![["POD", "ID", "STATE", "ROLE", "ZXID", "LAG", "CLIENTS", "NODE", "IMAGE"].map(String::from)];
    for row in rows {
        table.push([
            row.pod.into(),
            row.id.to_string(),
            row.state.into(),
            format!("{:?}", row.role).to_lowercase(),
            cell(row.zxid.as_ref()),
            cell(row.lag),
            cell(row.connections),
            cell(row.node),
            cell(row.image),
        ]);
    }
    output::table(table)
}

fn note(text: String) {
    output::note(printable(&text));
}

/// A server's remedy is left out, because it is for a person with a shell beside the server.
fn note_troubles(reports: &Reports) {
    for (pod, report) in &reports.answered {
        if let Some(obstacle) = &report.obstacle {
            note(format!("{pod} says: {}.", obstacle.message));
        }
    }
    for (pod, error) in &reports.failed {
        note(format!("{pod} cannot be asked: {error}."));
    }
}

fn note_stale_conditions(cluster: &Cluster, rows: &[Row]) {
    let is_called_ready = cluster.status.condition(ConditionType::Ready).is_some_and(|ready| ready.status == "True");
    if !cluster.is_status_current() {
        output::note("The operator has not seen the latest spec. If that lasts, check that the operator runs.");
    } else if is_called_ready && !rows.iter().all(Row::serves) {
        output::note("The conditions are out of date. If that lasts, check that the operator runs.");
    }
}

/// Gives the command the exit codes of `zabra status`.
fn check_all_serve(cluster: &Cluster, rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Err(cluster.no_server_runs());
    }
    if !rows.iter().any(Row::serves) {
        return Err(Exit::Unavailable.because("no member is known to serve"));
    }
    match rows.iter().find(|row| !row.serves()) {
        Some(row) => Err(Exit::Degraded.because(format!("{} is not known to serve", row.pod))),
        None => Ok(()),
    }
}
