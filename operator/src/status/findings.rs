//! Everything that stands between a cluster and Ready, in words that a person can act on.

use zabra_admin::Role;

use super::roster::{Roster, Seat};
use crate::cluster::{Cluster, Timing};
use crate::names::{Group, Names};
use crate::observe::{Observed, Server};
use crate::plan::{Blocker, Plan, Step};

/// Keeps a message readable with 154 observers.
const MAX_LISTED: usize = 5;

pub struct Finding {
    pub reason: &'static str,
    pub message: String,
    /// Whether it should end with no help from a person.
    pub is_passing: bool,
    /// Whether something is broken, rather than only different from the spec.
    pub is_fault: bool,
}

impl Finding {
    pub fn fault(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_passing: false, is_fault: true }
    }

    fn passing(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_passing: true, is_fault: false }
    }

    fn request(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_passing: false, is_fault: false }
    }
}

/// The most pressing first.
pub fn all(cluster: &Cluster, observed: &Observed, roster: &Roster, plan: &Plan, failures: &[String]) -> Vec<Finding> {
    let steps = match plan {
        Ok(steps) => steps,
        Err(blocker) => return vec![blocked(&cluster.names, blocker)],
    };
    let findings = [
        (!failures.is_empty()).then(|| Finding::fault("StepFailed", listed(failures, "; "))),
        data_lost(&cluster.names, observed, roster),
        members_out(observed, roster),
        applying(observed, roster, steps),
        voters_fixed(cluster, roster),
        outdated(cluster, observed),
    ];
    findings.into_iter().flatten().collect()
}

fn blocked(names: &Names, blocker: &Blocker) -> Finding {
    let secret = names.secret();
    match blocker {
        Blocker::NameTaken(key) => Finding::fault(
            "NameTaken",
            format!(
                "{key} exists and does not belong to this resource. Unless it is already being deleted, delete it \
                 or give the cluster another name"
            ),
        ),
        Blocker::RecordMissing { remains } => Finding::fault(
            "RecordMissing",
            format!(
                "Secret {secret} is missing, but an ensemble remains ({}). Restore the Secret to keep the data, or \
                 delete this resource and its claims to start afresh",
                listed(remains, ", ")
            ),
        ),
        Blocker::RecordUnusable { why } => Finding::fault(
            "RecordUnusable",
            format!("Secret {secret} is not an ensemble's record: {why}. Mend it, or give the cluster another name"),
        ),
    }
}

/// So many voters are empty that the rest can never elect a leader to copy from.
fn data_lost(names: &Names, observed: &Observed, roster: &Roster) -> Option<Finding> {
    let record = observed.record().filter(|record| record.founders.is_some())?;
    let is_wiped = |voter: &&Server| {
        voter.report().is_some_and(|r| r.role == Role::Empty && !record.is_founder(voter.myid, &r.volume_id))
    };
    let wiped: Vec<_> = roster.servers(Group::Voters).filter(is_wiped).map(|voter| voter.name.clone()).collect();
    (wiped.len() > roster.spare_voters()).then(|| {
        let message = format!(
            "Too few voters have data to form a quorum (empty: {}), and an ensemble is founded only once. Restore \
             the volumes, or delete this resource, its claims and Secret {} to start afresh",
            listed(&wiped, ", "),
            names.secret()
        );
        Finding::fault("DataLost", message)
    })
}

fn members_out(observed: &Observed, roster: &Roster) -> Option<Finding> {
    let troubles: Vec<_> = roster.seats.iter().filter_map(Seat::trouble).collect();
    if troubles.is_empty() {
        // Reports are not taken at one instant, so all may claim to serve while they disagree on whom.
        let message = "The voters do not agree on a leader yet";
        return roster.leader().is_none().then(|| Finding::passing("NoQuorum", message.into()));
    }
    let message = listed(&troubles, "; ");
    Some(if roster.seats.iter().any(Seat::is_failing) {
        Finding::fault("MemberFailing", message)
    } else if observed.record().is_none_or(|record| record.founders.is_none()) {
        Finding::passing("Founding", message)
    } else {
        let reason = if roster.leader().is_some() { "WaitingForMembers" } else { "NoQuorum" };
        Finding { is_fault: roster.in_service(Group::Voters) < roster.voters, ..Finding::passing(reason, message) }
    })
}

fn applying(observed: &Observed, roster: &Roster, steps: &[Step]) -> Option<Finding> {
    let is_unwritten = steps.iter().any(|step| matches!(step, Step::CreateRecord { .. } | Step::Apply(_)));
    let is_unseen = observed.sets.values().any(|set| set.revision.is_none());
    let has_surplus = observed.servers.keys().any(|&myid| roster.seats.iter().all(|seat| seat.myid != myid));
    (is_unwritten || is_unseen || has_surplus)
        .then(|| Finding::passing("Applying", "Kubernetes has yet to catch up with the spec".into()))
}

fn voters_fixed(cluster: &Cluster, roster: &Roster) -> Option<Finding> {
    let (wanted, voters) = (cluster.wanted_voters, roster.voters);
    (wanted != voters).then(|| {
        let message = format!(
            "spec.replicas is {wanted}, but the ensemble was created with {voters} and its voters cannot be changed. \
             Set spec.replicas to {voters}"
        );
        Finding::request("VotersFixed", message)
    })
}

fn outdated(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let difference = |server: &Server| {
        let current = observed.sets.get(&server.group).and_then(|set| set.revision.as_ref());
        if current.is_some() && server.revision.as_ref() != current {
            return Some(format!("{} runs an older pod template", server.name));
        }
        let timing = Timing::reported(server.report()?);
        (timing != cluster.timing).then(|| format!("{} runs with {timing}", server.name))
    };
    let differences: Vec<_> = observed.servers.values().filter_map(difference).collect();
    (!differences.is_empty()).then(|| {
        let message = format!(
            "{}. Delete these pods one at a time, the leader last, and let each become ready before the next",
            listed(&differences, "; ")
        );
        Finding::request("RestartNeeded", message)
    })
}

fn listed(items: &[String], separator: &str) -> String {
    match items.split_at_checked(MAX_LISTED) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}{separator}and {} more", shown.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}
