//! Turns one observation into the resource's status. The same observation gives the same status, so a settled
//! cluster causes no writes.

mod certificate;
mod conditions;
mod findings;
mod obstacles;
mod progress;
mod room;
mod roster;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use self::conditions::{READY, Verdict};
use self::findings::Finding;
use self::roster::Roster;
use crate::act::Outcome;
use crate::api::{MemberRole, MemberStatus, SessionBoundsStatus, ZookeeperClusterStatus};
use crate::cluster::Cluster;
use crate::names::{Group, Port, selector};
use crate::observe::{Observed, Server};
use crate::plan::Plan;
use crate::resources;

const SOONEST_LOOK: Duration = Duration::from_millis(500);
const LATEST_LOOK: Duration = Duration::from_secs(15);

/// What a status needs to date its conditions.
pub struct Stamp<'a> {
    pub previous: &'a ZookeeperClusterStatus,
    pub generation: i64,
    pub now: Timestamp,
}

/// `outcomes` has one entry for each step that was due.
pub fn of(
    cluster: &Cluster,
    observed: &Observed,
    plan: &Plan,
    outcomes: &[Outcome],
    stamp: &Stamp,
) -> ZookeeperClusterStatus {
    let roster = Roster::new(cluster, observed);
    let findings = findings::all(cluster, observed, &roster, plan, outcomes);
    let domain = cluster.spec.cluster_domain.as_ref().map(|domain| format!(".{domain}")).unwrap_or_default();
    let port = client_port(cluster, observed).number;
    let address = |ordinal| format!("{}{domain}:{port}", cluster.names.voter_host(ordinal));
    let members = roster.seats.iter().map(|seat| MemberStatus {
        name: seat.name.clone(),
        id: seat.myid,
        role: seat.server.and_then(Server::role).map_or(MemberRole::Unreachable, MemberRole::from),
        lag: roster.quorum.and_then(|quorum| quorum.lag(seat.myid)),
    });
    let health = conditions::health(cluster, &roster);
    ZookeeperClusterStatus {
        observed_generation: stamp.generation,
        conditions: conditions::all(conditions::availability(&roster), &findings, health, stamp),
        replicas: roster.voters,
        selector: selector(&cluster.names.group_labels(Group::Voters)),
        ready_voters: roster.in_service(Group::Voters),
        ready_observers: roster.in_service(Group::Observers),
        leader: roster.leader().map(|leader| leader.name().into()),
        connection_string: (0..roster.voters).map(address).collect::<Vec<_>>().join(","),
        image: observed.record().map(|record| resources::image(cluster, record).to_owned()),
        session_timeout: bounds_in_force(observed),
        peer_certificate: certificate::of(observed),
        members: members.collect(),
    }
}

/// One that every voter has, or during a roll from one port to the other, the new one.
fn client_port(cluster: &Cluster, observed: &Observed) -> Port {
    let is_common = |port: &Port| observed.group(Group::Voters).all(|voter| voter.client_ports.contains(port));
    resources::published_ports(cluster, observed).into_iter().find(is_common).unwrap_or(cluster.client_ports()[0])
}

fn bounds_in_force(observed: &Observed) -> Option<SessionBoundsStatus> {
    let reports = observed.servers.values().filter_map(Server::report);
    let mut bounds = reports.map(|report| [report.min_session_timeout_ms, report.max_session_timeout_ms]);
    let agreed = bounds.next().filter(|first| bounds.all(|other| other == *first))?;
    let [min, max] = agreed.map(|millis| format!("{:?}", Duration::from_millis(millis)));
    Some(SessionBoundsStatus { min, max })
}

pub fn has_failed_step(status: &ZookeeperClusterStatus) -> bool {
    status.conditions.iter().any(|condition| condition.reason == findings::STEP_FAILED)
}

/// Nothing was observed, so nothing is claimed about the members.
pub fn of_invalid_spec(error: &str, stamp: &Stamp) -> ZookeeperClusterStatus {
    let finding = Finding::fault("InvalidSpec", format!("The spec is invalid: {error}"));
    let unknown = Verdict { holds: None, reason: finding.reason, message: "The members were not asked.".into() };
    ZookeeperClusterStatus {
        observed_generation: stamp.generation,
        conditions: conditions::all(unknown.clone(), &[finding], unknown, stamp),
        connection_string: stamp.previous.connection_string.clone(),
        ..Default::default()
    }
}

/// When to look again unprompted: a change of role causes no Kubernetes event.
///
/// A cluster that has just stopped being Ready will change again soon. One that has been stuck for long will not.
pub fn next_look(status: &ZookeeperClusterStatus, now: Timestamp) -> Duration {
    if status.conditions.iter().any(|condition| condition.type_ == READY && condition.status == "True") {
        return LATEST_LOOK;
    }
    let last_change = status.conditions.iter().map(|condition| condition.last_transition_time.0).max();
    let quiet = last_change.and_then(|then| Duration::try_from(now.duration_since(then)).ok()).unwrap_or_default();
    (quiet / 10).clamp(SOONEST_LOOK, LATEST_LOOK)
}
