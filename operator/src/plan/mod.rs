//! Decides what to do next, from the spec and one observation. It does no I/O and keeps no state.

mod founding;
#[cfg(test)]
mod tests;

use std::fmt;

pub use founding::Founder;

use crate::cluster::Cluster;
use crate::observe::{Observed, StoredRecord};
use crate::record::{Founders, Record};
use crate::resources::{self, Key, Object};

/// The steps that are due, none of which depends on another; or why nothing may be done.
pub type Plan = Result<Vec<Step>, Blocker>;

/// Each step is conditional on what was observed, so one that is late or repeated does no harm.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Start a new ensemble, unless its Secret has appeared.
    CreateRecord { voters: u16 },
    /// Write, in order, the objects that are missing or that the spec has changed.
    Apply(Vec<Write>),
    /// Undo somebody's edit. An admission webhook may redo it for ever, so Ready does not wait for this.
    Repair(Write),
    /// Store the founders, if the Secret is still at this version.
    RecordFounders { founders: Founders, version: String },
    /// Tell a recorded founder that it may vote.
    Found(Founder),
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub object: Object,
    /// The resourceVersion to replace. With none, the object must not exist.
    pub replaces: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Blocker {
    /// An object that the cluster needs exists, and is not the cluster's.
    NameTaken(Key),
    /// The Secret is gone, and these remains of its ensemble are not.
    RecordMissing {
        remains: Vec<String>,
    },
    RecordUnusable {
        why: String,
    },
}

pub fn plan(cluster: &Cluster, observed: &Observed) -> Plan {
    if let Some((key, _)) = observed.objects.iter().find(|(_, object)| !cluster.owns(&object.metadata)) {
        return Err(Blocker::NameTaken(key.clone()));
    }
    match &observed.record {
        StoredRecord::Present { record, version } => {
            let mut steps = writes(cluster, record, observed);
            steps.extend(founding::steps(record, version, observed));
            Ok(steps)
        }
        StoredRecord::Unusable { why } => Err(Blocker::RecordUnusable { why: why.clone() }),
        StoredRecord::Missing { claims } => {
            let claims = claims.iter().map(|claim| format!("claim {claim}"));
            let sets = observed.sets.keys().map(|&group| format!("StatefulSet {}", cluster.names.stateful_set(group)));
            let remains: Vec<_> = claims.chain(sets).collect();
            if remains.is_empty() {
                Ok(vec![Step::CreateRecord { voters: cluster.wanted_voters }])
            } else {
                Err(Blocker::RecordMissing { remains })
            }
        }
    }
}

fn writes(cluster: &Cluster, record: &Record, observed: &Observed) -> Vec<Step> {
    let mut changes = Vec::new();
    let mut steps = Vec::new();
    for object in resources::objects(cluster, record) {
        let live = observed.objects.get(&object.key);
        let replaces = live.and_then(|live| live.metadata.resource_version.clone());
        if !live.is_some_and(|live| object.was_applied_to(live)) {
            changes.push(Write { object, replaces });
        } else if !live.is_some_and(|live| object.is_intact_in(live)) {
            steps.push(Step::Repair(Write { object, replaces }));
        }
    }
    if !changes.is_empty() {
        steps.push(Step::Apply(changes));
    }
    steps
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateRecord { voters } => write!(f, "record a new ensemble of size {voters}"),
            Self::Apply(writes) => {
                let keys: Vec<_> = writes.iter().map(|write| write.object.key.to_string()).collect();
                write!(f, "apply {}", keys.join(", "))
            }
            Self::Repair(write) => write!(f, "undo an edit of {}", write.object.key),
            Self::RecordFounders { founders, .. } => write!(f, "record the founders {:?}", founders.keys()),
            Self::Found(founder) => write!(f, "tell {} to found the ensemble", founder.name),
        }
    }
}
