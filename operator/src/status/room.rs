//! Servers that are short of memory or disk. The messages hold no sizes, which would rewrite the status in every pass.

use zabra_admin::{Status, Usage, UsageState};

use super::conditions::Verdict;
use super::roster::Roster;
use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::Server;

const MORE_MEMORY: &str = "raise resources.limits.memory";
const MORE_DISK: &str = "raise storage.size";

/// The most pressing shortage.
pub fn shortage(cluster: &Cluster, roster: &Roster) -> Option<Verdict> {
    let servers = || roster.seats.iter().filter_map(|seat| seat.server);
    let reporting = |fits: &dyn Fn(&Server, &Status) -> bool| {
        servers().find(|server| server.report().is_some_and(|report| fits(server, report))).map(Server::name)
    };
    let is_full = |usage: Option<Usage>| usage.is_some_and(|usage| usage.state == UsageState::Full);
    let is_filling = |usage: Option<Usage>| usage.is_some_and(|usage| usage.state != UsageState::Ample);
    let decides = |server: &Server, report: &Status| server.group == Group::Voters && report.role.is_serving();
    // A volume may be a directory on a far larger disk.
    let has_little_free = |it: &Status| it.disk_free_bytes < it.disk_total_bytes.min(cluster.volume_bytes) / 5;
    let refused = "so writes that grow the tree are refused. Delete nodes, or";

    let (reason, message) = if let Some(pod) = reporting(&|server, it| decides(server, it) && is_full(it.memory)) {
        ("MemoryFull", format!("The memory of {pod} is full, {refused} {MORE_MEMORY}."))
    } else if let Some(pod) = reporting(&|server, it| decides(server, it) && is_full(it.volume)) {
        ("DiskFull", format!("The volume of {pod} is full, {refused} {MORE_DISK}."))
    } else if let Some(pod) = servers().find(|server| server.was_oom_killed).map(Server::name) {
        ("OOMKilled", format!("{pod} was OOMKilled within the last hour. Delete nodes, or {MORE_MEMORY}."))
    } else if let Some(pod) = reporting(&|_, it| is_filling(it.memory)) {
        ("MemoryFilling", format!("The tree nears what the memory of {pod} allows. Delete nodes, or {MORE_MEMORY}."))
    } else if let Some(pod) = reporting(&|_, it| is_filling(it.volume)) {
        ("DiskFilling", format!("The tree nears what the volume of {pod} allows. Delete nodes, or {MORE_DISK}."))
    } else {
        let pod = reporting(&|_, it| has_little_free(it))?;
        ("DiskFilling", format!("Less than a fifth of {pod}'s volume is free. Raise storage.size."))
    };
    Some(Verdict::new(true, reason, message))
}
