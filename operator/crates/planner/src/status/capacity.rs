//! Warns of servers that are short of memory or disk.
//!
//! The messages hold no sizes, because a size would change the status in every pass.

use zabra_admin::{Status, Usage, UsageState};
use zabra_api::Cluster;
use zabra_api::names::{Group, Volume};

use super::members::ExpectedMembers;
use crate::observed::Server;

const MORE_MEMORY: &str = "raise resources.limits.memory";
const MORE_DISK: &str = "raise storage.size";
const REFUSED: &str = "so writes that grow the tree are refused. Delete nodes, or";

/// A shortage makes the cluster Degraded, and leaves it Ready.
pub struct Shortage {
    pub reason: &'static str,
    pub message: String,
}

/// The most pressing shortage.
pub fn shortage(cluster: &Cluster, members: &ExpectedMembers) -> Option<Shortage> {
    let servers = || members.all.iter().filter_map(|member| member.server);
    // Only a voter that serves makes the ensemble refuse writes.
    let serving_voters = || servers().filter(|server| server.group == Group::Voters && server.is_serving());
    let shortage = |reason, message| Some(Shortage { reason, message });

    if let Some(pod) = first_reporting(serving_voters(), |report| is_full(report.memory)) {
        return shortage("MemoryFull", format!("The memory of {pod} is full, {REFUSED} {MORE_MEMORY}."));
    }
    if let Some(pod) = first_reporting(serving_voters(), |report| is_full(report.volume)) {
        return shortage("DiskFull", format!("The volume of {pod} is full, {REFUSED} {MORE_DISK}."));
    }
    if let Some(pod) = servers().find(|server| server.was_oom_killed).map(Server::name) {
        let message = format!("{pod} was OOMKilled within the last hour. Delete nodes, or {MORE_MEMORY}.");
        return shortage("OOMKilled", message);
    }
    if let Some(pod) = first_reporting(servers(), |report| is_filling(report.memory)) {
        let message = format!("The tree nears what the memory of {pod} allows. Delete nodes, or {MORE_MEMORY}.");
        return shortage("MemoryFilling", message);
    }
    if let Some(pod) = first_reporting(servers(), |report| is_filling(report.volume)) {
        let message = format!("The tree nears what the volume of {pod} allows. Delete nodes, or {MORE_DISK}.");
        return shortage("DiskFilling", message);
    }
    let pod = first_reporting(servers(), |report| has_little_free(cluster, report))?;
    shortage("DiskFilling", format!("Less than a fifth of {pod}'s volume is free. Raise storage.size."))
}

/// The name of the first pod whose report passes the test.
fn first_reporting<'a>(
    mut servers: impl Iterator<Item = &'a Server>,
    test: impl Fn(&Status) -> bool,
) -> Option<&'a str> {
    servers.find(|server| server.report().is_some_and(&test)).map(Server::name)
}

fn is_full(usage: Option<Usage>) -> bool {
    usage.is_some_and(|usage| usage.state == UsageState::Full)
}

fn is_filling(usage: Option<Usage>) -> bool {
    usage.is_some_and(|usage| matches!(usage.state, UsageState::Filling | UsageState::Full))
}

pub fn has_little_free(cluster: &Cluster, report: &Status) -> bool {
    // A volume may be a directory on a far larger disk, whose size the server then reports.
    let volume_bytes =
        Volume::ALL.map(|volume| cluster.volume_bytes(volume)).into_iter().fold(report.disk_total_bytes, u64::min);
    report.disk_free_bytes < volume_bytes / 5
}
