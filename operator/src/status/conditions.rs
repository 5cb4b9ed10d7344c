//! The four conditions. Each is worked out afresh in every pass, so none can latch.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::findings::Finding;
use super::roster::Roster;
use super::{Stamp, room};
use crate::api::CONDITIONS;
use crate::cluster::Cluster;
use crate::names::Group;
use crate::record::{MIN_REDUNDANT_VOTERS, majority};

pub const READY: &str = "Ready";

#[derive(Clone)]
pub struct Verdict {
    /// `None` is Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn new(holds: bool, reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: Some(holds), reason, message: message.into() }
    }

    fn citing(holds: bool, finding: &Finding) -> Self {
        Self::new(holds, finding.reason, format!("{}.", finding.message))
    }
}

/// `health` is what Degraded says when no finding is a fault.
pub fn all(available: Verdict, findings: &[Finding], health: Verdict, stamp: &Stamp) -> Vec<Condition> {
    let in_force = "The spec is fully in force.";
    let (ready, progressing) = match findings.first() {
        None => (Verdict::new(true, "Ready", in_force), Verdict::new(false, "Settled", in_force)),
        Some(first) => {
            let messages: Vec<_> = findings.iter().map(|finding| format!("{}.", finding.message)).collect();
            (Verdict::new(false, first.reason, messages.join(" ")), Verdict::citing(first.is_passing, first))
        }
    };
    let degraded = findings.iter().find(|finding| finding.is_fault).map_or(health, |f| Verdict::citing(true, f));
    let verdicts = CONDITIONS.into_iter().zip([available, ready, progressing, degraded]);
    verdicts.map(|(kind, verdict)| dated(kind, verdict, stamp)).collect()
}

pub fn availability(roster: &Roster) -> Verdict {
    match roster.leader() {
        Some(leader) => Verdict::new(true, "QuorumServing", format!("{} leads a quorum.", leader.name())),
        None => {
            let (needed, voters) = (majority(roster.voters), roster.voters);
            Verdict::new(false, "NoQuorum", format!("No leader is backed by {needed} of {voters} voters."))
        }
    }
}

/// Nothing is broken, but the user should know if a lack of room, one restart or one node would stop the ensemble.
pub fn health(cluster: &Cluster, roster: &Roster) -> Verdict {
    if let Some(shortage) = room::shortage(cluster, roster) {
        return shortage;
    }
    if roster.voters < MIN_REDUNDANT_VOTERS {
        let message = "With fewer than three voters any restart is an outage, and there is no disruption budget.";
        return Verdict::new(false, "NoRedundancy", message);
    }
    let nodes: Vec<_> = roster.servers(Group::Voters).filter_map(|voter| voter.node.as_ref()).collect();
    let is_crowded = |node: &&&String| nodes.iter().filter(|other| other == node).count() > roster.spare_voters();
    match nodes.iter().find(is_crowded) {
        Some(node) => Verdict::new(false, "VotersShareNode", format!("Losing node {node} would lose the quorum.")),
        None => Verdict::new(false, "NoFault", "Nothing is broken."),
    }
}

fn dated(kind: &str, verdict: Verdict, stamp: &Stamp) -> Condition {
    let status = match verdict.holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let unchanged = stamp.previous.conditions.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: verdict.reason.into(),
        message: verdict.message,
        observed_generation: Some(stamp.generation),
        last_transition_time: unchanged.map_or(Time(stamp.now), |old| old.last_transition_time.clone()),
    }
}
