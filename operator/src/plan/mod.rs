//! Decides what to do next, from the spec and one observation. It does no I/O and keeps no state.

mod founding;
mod objects;
pub mod renewal;
mod rolling;
mod scaling;
#[cfg(test)]
mod simulation;
mod step;
pub mod takeover;
#[cfg(test)]
mod tests;
mod volumes;

use zabra_admin::SessionBounds;

pub use renewal::Stage;
pub use step::{Call, Step, Write};

use crate::cluster::Cluster;
use crate::names::Group;
use crate::observe::{Observed, Quorum, Server, StoredKeyring, StoredRecord};
use crate::record::{Membership, Record};
use crate::resources::{Key, Kind, orphan};

/// The steps that are due, none of which depends on another; or why nothing may be done.
pub type Plan = Result<Vec<Step>, Blocker>;

#[derive(Debug, PartialEq)]
pub enum Blocker {
    Paused,
    /// An object that the cluster needs exists, and is not the cluster's.
    NameTaken(Key),
    /// Claims that the cluster's pods would mount exist, and nothing shows that they are the cluster's.
    ClaimsTaken(Vec<String>),
    /// The Secret is gone, and these remains of its ensemble are not.
    RecordMissing {
        remains: Vec<String>,
    },
    RecordUnusable {
        why: String,
    },
}

/// What the decisions about members rest on.
#[derive(Clone, Copy)]
struct Situation<'a> {
    cluster: &'a Cluster,
    observed: &'a Observed,
    membership: Membership,
    /// The resourceVersion of the Secret.
    record_version: &'a str,
    /// Only if its leader has exactly the recorded membership, with no change under way.
    quorum: Option<Quorum<'a>>,
}

pub fn plan(cluster: &Cluster, observed: &Observed) -> Plan {
    plan_with(cluster, observed, |record| {
        renewal::step(observed).into_iter().chain(objects::steps(cluster, record, observed)).collect()
    })
}

/// The steps to take. No blocker keeps back those that save the data from being deleted by others.
pub fn due(cluster: &Cluster, observed: &Observed, plan: &Plan) -> Vec<Step> {
    plan.as_ref().map_or_else(|_| volumes::safeguards(cluster, observed), Vec::clone)
}

/// `writes` compares the objects with what they should be. The simulation brings one that builds no JSON.
fn plan_with(cluster: &Cluster, observed: &Observed, writes: impl FnOnce(&Record) -> Vec<Step>) -> Plan {
    if cluster.spec.paused {
        return Err(Blocker::Paused);
    }
    for (key, object) in &observed.objects {
        if !cluster.owns(&object.metadata) && !orphan::is_ours(cluster, key.kind, &object.metadata) {
            return Err(Blocker::NameTaken(key.clone()));
        }
    }
    if matches!(observed.secrets.keyring, StoredKeyring::Foreign) {
        return Err(Blocker::NameTaken(Key { kind: Kind::Secret, name: cluster.names.peer_secret() }));
    }
    let (record, record_version) = match &observed.record {
        StoredRecord::Present { record, version, .. } => (record, version),
        StoredRecord::Unusable { why, .. } => return Err(Blocker::RecordUnusable { why: why.clone() }),
        StoredRecord::Missing { claims } => return begin(cluster, observed, claims),
    };
    let takeover = takeover::steps(cluster, record, record_version, observed);
    if !takeover.is_empty() {
        return Ok(takeover);
    }

    let mut steps = volumes::upkeep(cluster, observed);
    steps.extend(founding::steps(cluster, record, record_version, observed));
    steps.extend(session_bounds(cluster, observed));
    let (membership, quorum) = (record.membership, Quorum::of(observed).filter(|quorum| !quorum.report.reconfiguring));
    let committed =
        quorum.and_then(|quorum| Some(Membership::settled(quorum.voters()?, quorum.report.membership_version)));
    if let Some(committed) = committed.filter(|it| it.version > membership.version && record.founders.is_some()) {
        steps.push(Step::RecordMembership { membership: committed, version: record_version.clone() });
        return Ok(steps);
    }
    steps.extend(quorum.and_then(|quorum| scaling::fill_gap(cluster, membership, quorum)));
    let is_as_recorded = membership.version > 0 && committed == Some(Membership { next: None, ..membership });
    // A later stamp means that the record has moved on since it was read, or that a person has put back an older one.
    // That one may be wrong, so it takes no pod away until a leader confirms it.
    let keeps_every_pod =
        observed.sets.get(&Group::Voters).is_none_or(|set| set.replicas <= membership.pods(cluster.wanted_voters));
    if observed.stamp > membership.stamp() && !(observed.is_record_set_back && (is_as_recorded || keeps_every_pod)) {
        return Ok(steps);
    }

    steps.extend(writes(record));
    let is_held = !observed.secrets.unmountable.is_empty();
    let is_written = !is_held && !steps.iter().any(|step| matches!(step, Step::Apply(_)));
    if is_written && observed.sets.values().all(|set| set.revision.is_some()) {
        let quorum = quorum.filter(|_| is_as_recorded);
        let situation = Situation { cluster, observed, membership, record_version, quorum };
        if takeover::copied_pods(&cluster.names, observed).is_empty() {
            steps.extend(volumes::leftovers(&situation));
            steps.extend(disruption(&situation));
        } else {
            steps.extend(takeover::stop_copied_pods(&cluster.names, observed));
        }
    }
    Ok(steps)
}

fn begin(cluster: &Cluster, observed: &Observed, claims: &[String]) -> Plan {
    let has_our_labels = |name: &&String| observed.claims.values().any(|claim| claim.identity.name == **name);
    let others: Vec<_> = claims.iter().filter(|name| !has_our_labels(name)).cloned().collect();
    if !others.is_empty() {
        return Err(Blocker::ClaimsTaken(others));
    }
    let claims = claims.iter().map(|claim| format!("claim {claim}"));
    let sets = observed.sets.keys().map(|&group| format!("StatefulSet {}", cluster.names.stateful_set(group)));
    let remains: Vec<_> = claims.chain(sets).collect();
    if remains.is_empty() {
        Ok(vec![Step::CreateRecord { voters: cluster.wanted_voters }])
    } else {
        Err(Blocker::RecordMissing { remains })
    }
}

/// At most one step that touches a member. A roll goes before a removal, which might leave too few to roll.
fn disruption(situation: &Situation) -> Option<Step> {
    rolling::replace_broken(situation).or_else(|| match situation.membership.next {
        Some(next) => scaling::conclude(situation, next),
        None => rolling::restart_next(situation).or_else(|| scaling::begin(situation)),
    })
}

fn session_bounds(cluster: &Cluster, observed: &Observed) -> Option<Step> {
    let wanted = cluster.timing.session_bounds();
    let (min_ms, max_ms) = (wanted.0.try_into().ok()?, wanted.1.try_into().ok()?);
    let call = |server: &Server| {
        let (address, report) = server.answer()?;
        // Generations start again with a new resource, and a pod may have read the ConfigMap of the old one.
        let generation = cluster.generation.max(report.generation.saturating_add(1));
        ((report.min_session_timeout_ms, report.max_session_timeout_ms) != wanted).then(|| Call {
            pod: server.name().into(),
            address,
            body: SessionBounds { generation, min_ms, max_ms },
        })
    };
    let calls: Vec<_> = observed.servers.values().filter_map(call).collect();
    (!calls.is_empty()).then_some(Step::SetSessionBounds(calls))
}

impl Situation<'_> {
    fn server(&self, myid: u16) -> Option<&Server> {
        self.observed.servers.get(&myid)
    }

    /// Passes leadership to a voter that is staying and, if there is one, needs no restart.
    fn hand_over(&self, quorum: Quorum) -> Option<Step> {
        let staying = 1..=self.membership.voters.min(self.cluster.wanted_voters);
        let able = staying.filter(|&myid| myid != quorum.leader.myid && quorum.is_sound(myid));
        let successor = able.filter_map(|myid| self.server(myid)).min_by_key(|it| self.observed.is_outdated(it))?;
        let body = zabra_admin::HandOver { epoch: quorum.report.epoch, successor: Some(successor.myid.into()) };
        Some(Step::HandOver { call: Call::to_leader(quorum, body), successor: successor.name().into() })
    }
}
