//! Takes over the cluster's objects where they have lost their owner, and parts a copy from its original.
//!
//! Objects that were copied from another namespace lead to the original's servers, and hold a certificate that those
//! accept. Rewriting them removes the signs that they are copies, so that fact is recorded first. Then:
//!
//! 1. The objects get an owner, and the peers a certificate that has nothing in common with the original's.
//! 2. The objects are rewritten as for any change. The recorded move gives zoo.cfg a new key.
//! 3. Every pod that has the old key goes, all at once: it may have a connection to the original open. One whose
//!    volume Velero is still filling goes only when that is done.

use super::Step;
use crate::cluster::Cluster;
use crate::names::Names;
use crate::observe::{Observed, Server};
use crate::record::Record;
use crate::resources::{Key, Kind, Part, config_map};

/// Nothing else may be done until none of these is left. The caller has seen that no object is another's.
pub fn steps(cluster: &Cluster, record: &Record, version: &str, observed: &Observed) -> Vec<Step> {
    let namespace = &cluster.names.namespace;
    let is_move_recorded = record.moved_to.as_ref() == Some(namespace);
    if !is_move_recorded && is_copy(cluster, observed) {
        return vec![Step::RecordMove { version: version.into() }];
    }
    let mut steps = Vec::new();
    if let Some(seen) = observed.secrets.orphan.clone().map(Box::new) {
        if is_move_recorded && !has_own_certificate(cluster, observed) {
            steps.push(Step::TakeOverKeyring(seen));
        } else {
            steps.push(Step::TakeOver { key: Key { kind: Kind::Secret, name: cluster.names.peer_secret() }, seen });
        }
    }
    for (key, object) in &observed.objects {
        if !cluster.owns(&object.metadata) {
            steps.push(Step::TakeOver { key: key.clone(), seen: object.metadata.clone().into() });
        }
    }
    steps
}

/// Only objects without an owner count, so that no edit of a running cluster's objects can stop all its pods.
fn is_copy(cluster: &Cluster, observed: &Observed) -> bool {
    let has_copied_config = observed.objects.get(&Part::ConfigMap.key(&cluster.names)).is_some_and(|live| {
        !cluster.owns(&live.metadata) && config_map::is_for_another_namespace(&cluster.names, live)
    });
    let has_orphaned_keyring = observed.secrets.orphan.is_some() && observed.secrets.keyring().is_some();
    has_copied_config || (has_orphaned_keyring && !has_own_certificate(cluster, observed))
}

fn has_own_certificate(cluster: &Cluster, observed: &Observed) -> bool {
    observed.secrets.keyring().is_some_and(|keyring| keyring.current.is_for(&cluster.names.voter_host(0)))
}

/// The pods that were made to run on the original's zoo.cfg.
pub fn copied_pods<'a>(names: &Names, observed: &'a Observed) -> Vec<&'a Server> {
    let Some(record) = observed.record() else { return Vec::new() };
    observed.servers.values().filter(|server| config_map::is_copied(names, record, observed, server)).collect()
}

/// Call this only once the StatefulSets are written, or the pods come back as they were.
pub fn stop_copied_pods(names: &Names, observed: &Observed) -> Vec<Step> {
    let running = copied_pods(names, observed).into_iter().filter(|pod| !pod.is_terminating && !pod.awaits_velero);
    running.map(|server| Step::StopCopy(server.pod.clone())).collect()
}
