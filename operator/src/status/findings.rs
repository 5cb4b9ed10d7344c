//! Everything that stands between a cluster and Ready, in words that a person can act on.

use zabra_admin::Role;

use super::roster::{Roster, Seat};
use super::{certificate, obstacles, progress};
use crate::act::Outcome;
use crate::cluster::Cluster;
use crate::names::{Group, Names, selector};
use crate::observe::{Observed, Server};
use crate::plan::{Blocker, Plan, due};

pub const STEP_FAILED: &str = "StepFailed";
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

    pub fn passing(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_passing: true, is_fault: false }
    }

    fn request(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_passing: false, is_fault: false }
    }
}

/// The most pressing first.
pub fn all(cluster: &Cluster, observed: &Observed, roster: &Roster, plan: &Plan, outcomes: &[Outcome]) -> Vec<Finding> {
    let steps = &due(cluster, observed, plan);
    let (mut failures, mut delays) = (Vec::new(), Vec::new());
    for (step, outcome) in steps.iter().zip(outcomes) {
        match outcome {
            Outcome::Failed(why) => failures.push(format!("Could not {step}: {why}")),
            Outcome::Postponed(why) => delays.push(format!("Waiting to {step}: {why}")),
            Outcome::Done | Outcome::Overtaken => {}
        }
    }
    let failed = (!failures.is_empty()).then(|| Finding::fault(STEP_FAILED, listed(&failures, "; ")));
    if let Err(blocker) = plan {
        let regardless = [
            failed,
            obstacles::history_conflict(&cluster.names, observed),
            obstacles::kept_out(&cluster.names, observed),
            certificate::faults(observed),
            certificate::ageing(observed),
        ];
        return [blocked(&cluster.names, blocker)].into_iter().chain(regardless.into_iter().flatten()).collect();
    }
    // What copied pods report is of the original, or is about to change.
    if let Some(taking_over) = progress::taking_over(&cluster.names, observed, steps) {
        return [failed, certificate::faults(observed), Some(taking_over)].into_iter().flatten().collect();
    }
    let findings = [
        failed,
        obstacles::history_conflict(&cluster.names, observed),
        certificate::faults(observed),
        obstacles::former_names(&cluster.names, observed),
        awaiting_restore(cluster, observed),
        data_lost(&cluster.names, observed, roster),
        claims_deleted(&cluster.names, observed, roster),
        obstacles::unconfirmed_leader(observed),
        obstacles::kept_out(&cluster.names, observed),
        unknown_membership(observed, roster),
    ];
    // Members that are out on a planned change are told of after it.
    let out = members_out(observed, roster);
    let (pressing, routine) = if out.as_ref().is_some_and(|it| it.is_fault) { (out, None) } else { (None, out) };
    let planned = [progress::scaling(cluster, observed), progress::restarting(observed, roster), routine];
    let minor = [
        certificate::ageing(observed),
        progress::applying(observed, roster, steps),
        certificate::renewing(observed),
        progress::resizing(cluster, observed),
        (!delays.is_empty()).then(|| Finding::passing("Applying", listed(&delays, "; "))),
    ];
    findings.into_iter().chain([pressing]).chain(planned).chain(minor).flatten().collect()
}

fn blocked(names: &Names, blocker: &Blocker) -> Finding {
    let secret = names.secret();
    match blocker {
        Blocker::Paused => Finding::request("Paused", "The spec is not applied while spec.paused is true".into()),
        Blocker::NameTaken(key) => Finding::fault(
            "NameTaken",
            format!(
                "{key} exists and does not belong to this resource, so the operator leaves it alone. Unless it is \
                 going away with an earlier resource, give the cluster another name or namespace. To move from \
                 an Apache ensemble, see docs/migration.md"
            ),
        ),
        Blocker::ClaimsTaken(claims) => Finding::fault(
            "NameTaken",
            format!(
                "This cluster's pods would mount claims that were not made for them ({}), so the operator leaves \
                 them alone. Give the cluster another name or namespace. If they do hold this cluster's data, restore \
                 Secret {secret}. To move from an Apache ensemble, see docs/migration.md",
                listed(claims, ", ")
            ),
        ),
        Blocker::RecordMissing { remains } => Finding::fault(
            "RecordMissing",
            format!(
                "Secret {secret} is missing, but an ensemble remains ({}). Restore the Secret or write it again to \
                 keep the data, or to start afresh, delete this resource and the claims with the labels {}",
                listed(remains, ", "),
                selector(&names.labels())
            ),
        ),
        Blocker::RecordUnusable { why } => Finding::fault(
            "RecordUnusable",
            format!(
                "Secret {secret} is not an ensemble's record: {why}. If it is this cluster's, mend it. If it is \
                 another's, give the cluster another name or namespace"
            ),
        ),
    }
}

fn awaiting_restore(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let is_due = cluster.spec.await_restore && observed.record()?.founders.is_none();
    let first = observed.servers.get(&1).filter(|first| is_due && first.role() == Some(Role::Empty))?;
    let message = format!("Waiting for: kubectl exec -i {} -- zabra restore <BACKUP", first.name());
    Some(Finding::request("AwaitingRestore", message))
}

/// So many voters are empty that the rest can never elect a leader to copy from.
fn data_lost(names: &Names, observed: &Observed, roster: &Roster) -> Option<Finding> {
    let record = observed.record().filter(|record| record.founders.is_some())?;
    let is_wiped = |voter: &&Server| {
        voter.report().is_some_and(|r| r.role == Role::Empty && !record.is_founder(voter.myid, &r.volume_id))
    };
    let wiped: Vec<_> = roster.servers(Group::Voters).filter(is_wiped).map(|voter| voter.name().into()).collect();
    // Of two voters, the one with data has all that was acknowledged.
    let tolerated = if roster.voters == 2 { 1 } else { roster.spare_voters() };
    (wiped.len() > tolerated).then(|| {
        let message = format!(
            "Too few voters have data to form a quorum (empty: {}), and an ensemble is founded only once. {}. To \
             start afresh, delete this resource, its claims and Secret {}",
            listed(&wiped, ", "),
            way_back(observed),
            names.secret()
        );
        Finding::fault("DataLost", message)
    })
}

/// Names the member that has the most, since a restore of an older backup would give that up.
fn way_back(observed: &Observed) -> String {
    let with_data = observed.servers.values().filter_map(|server| Some((server, server.report()?.last_logged)));
    let latest = with_data.filter(|(_, zxid)| *zxid > 0).max_by_key(|(it, zxid)| (*zxid, it.group == Group::Voters));
    match latest {
        Some((server, zxid)) if server.group == Group::Voters => {
            format!(
                "Of those that answer, {} has the most, up to zxid {zxid:#x}: run `zabra rebuild` there",
                server.name()
            )
        }
        Some((server, zxid)) => format!(
            "Of those that answer, the observer {} has the most, up to zxid {zxid:#x}: run `zabra backup --offline` \
             there, and `zabra restore` of that on an empty voter",
            server.name()
        ),
        None => {
            "Run `zabra rebuild` on a voter that has data, if there is one, or else `zabra restore` on an empty one"
                .into()
        }
    }
}

/// A claim that is being deleted lasts as long as its pod, so all looks well until those pods go together.
fn claims_deleted(names: &Names, observed: &Observed, roster: &Roster) -> Option<Finding> {
    let is_doomed = |voter: &&Server| observed.claims.get(&voter.myid).is_some_and(|claim| claim.is_terminating);
    let doomed: Vec<_> = roster.servers(Group::Voters).filter(is_doomed).map(|voter| voter.name().into()).collect();
    (doomed.len() > roster.spare_voters() && roster.leader().is_some()).then(|| {
        let message = format!(
            "The claims of {} are being deleted, and go with their pods. Take a backup. With three or more voters, \
             `kubectl -n {} rollout restart sts/{}` then replaces them one at a time, and loses nothing",
            listed(&doomed, ", "),
            names.namespace,
            names.stateful_set(Group::Voters)
        );
        Finding::fault("ClaimsDeleted", message)
    })
}

/// The operator neither scales nor restarts voters that it cannot account for.
fn unknown_membership(observed: &Observed, roster: &Roster) -> Option<Finding> {
    let (recorded, quorum) = (observed.record()?.membership, roster.quorum?);
    let (voters, version) = (&quorum.report.voters, quorum.report.membership_version);
    let is_within_record = voters.iter().all(|&myid| myid <= recorded.most_voters().into());
    if quorum.voters().is_none() && version > recorded.version && is_within_record {
        let message = format!("Founded again, with the voters {voters:?} so far. The others join as they catch up");
        return Some(Finding::passing("Rebuilding", message));
    }
    let is_other = version == recorded.version && quorum.voters() != Some(recorded.voters);
    (quorum.voters().is_none() || version < recorded.version || is_other).then(|| {
        let message = format!(
            "{} has the voters {voters:?} at version {version}, but the Secret records 1 to {} at version {}. If \
             the volumes were restored, restore the Secret from the same backup",
            quorum.leader.name(),
            recorded.voters,
            recorded.version
        );
        Finding::fault("UnknownMembership", message)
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
        let is_rolling = observed.servers.values().any(|server| observed.is_outdated(server));
        let is_lost = |seat: &Seat| seat.server.map_or(!is_rolling, |it| it.is_overdue && !it.is_serving());
        let is_fault = roster.leader().is_none() || roster.members(Group::Voters).any(is_lost);
        Finding { is_fault, ..Finding::passing(reason, message) }
    })
}

pub fn listed(items: &[String], separator: &str) -> String {
    match items.split_at_checked(MAX_LISTED) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}{separator}and {} more", shown.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}
