//! Finds out why a pod is not created or does not start, where Kubernetes says so only in claims and Events.
//!
//! Nothing is read for a cluster whose pods all run, and no decision depends on what is found.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use zabra_api::names::sidecar_in;

use super::reader::Reader;
use crate::observed::{Claim, Observed, Server, ServerState};
use crate::text::quote;

/// Pods that stall mostly do so for one reason, and each costs a request.
const MAX_PODS_EXPLAINED: usize = 3;
/// The StatefulSet controller also reports these, which only mean that an earlier pod or claim has yet to go.
const PASSING_REFUSALS: [&str; 2] = ["already exists", "is being deleted"];

/// Adds the reasons to the StatefulSets that lack a pod, and to the pods that wait.
pub async fn explain(reader: &impl Reader, pods: &[Arc<Pod>], observed: &mut Observed) -> Result<()> {
    // A refusal from before the newest pod was created has ended.
    let newest_pod = pods.iter().filter_map(|pod| Some(pod.metadata.creation_timestamp.as_ref()?.0)).max();
    for (group, set) in &mut observed.stateful_sets {
        if (0..set.replicas).any(|ordinal| !observed.servers.contains_key(&group.myid(ordinal))) {
            let mut events = reader.warnings(&set.identity.uid).await?;
            events.retain(|event| is_refusal(event) && last_seen(event) >= newest_pod);
            set.refusal = latest(&events).map(|event| quote(event.message.as_deref()));
        }
    }

    let waiting = observed.servers.values().filter(|server| {
        matches!(server.state, ServerState::Waiting(_)) && !server.is_terminating && !server.awaits_velero
    });
    let mut reasons = Vec::new();
    for server in waiting.take(MAX_PODS_EXPLAINED) {
        reasons.push((server.myid, why_waiting(reader, observed, server).await?));
    }
    for (myid, reason) in reasons {
        if let (Some(server), Some(reason)) = (observed.servers.get_mut(&myid), reason) {
            server.state = ServerState::Waiting(reason);
        }
    }
    Ok(())
}

async fn why_waiting(reader: &impl Reader, observed: &Observed, server: &Server) -> Result<Option<String>> {
    for claim in observed.claims_of(server.myid).filter(|claim| claim.capacity_bytes.is_none()) {
        if let Some(reason) = why_unbound(claim, &reader.warnings(&claim.identity.uid).await?) {
            return Ok(Some(reason));
        }
    }
    // The pod itself says why it has no node.
    if !server.is_overdue || server.node.is_none() {
        return Ok(None);
    }
    let mut events = reader.warnings(&server.pod.uid).await?;
    events.retain(|event| event.reason.as_deref() != Some("FailedScheduling"));
    Ok(latest(&events).map(why_unstarted))
}

/// An Event about a sidecar is not quoted, because it may hold a secret that the sidecar's probe or hook has printed.
fn why_unstarted(event: &Event) -> String {
    match event.involved_object.field_path.as_deref().and_then(sidecar_in) {
        Some(sidecar) => format!("is held back by its container {sidecar}"),
        None => format!("cannot start{}", quote(event.message.as_deref())),
    }
}

/// `None` if nothing is known to be wrong. Most claims are bound only once their pod has a node.
fn why_unbound(claim: &Claim, warnings: &[Event]) -> Option<String> {
    let name = &claim.identity.name;
    let field = claim.volume.field();
    match &claim.class_name {
        None => Some(format!(
            "waits for claim {name}, which has no storage class: set {field}.className, or mark a class as the default"
        )),
        Some(class) => {
            let warning = quote(latest(warnings)?.message.as_deref());
            Some(format!("waits for claim {name}, of storage class {class}{warning}"))
        }
    }
}

fn is_refusal(event: &Event) -> bool {
    let message = event.message.as_deref().unwrap_or_default();
    event.reason.as_deref() == Some("FailedCreate") && !PASSING_REFUSALS.iter().any(|words| message.contains(words))
}

fn latest(events: &[Event]) -> Option<&Event> {
    events.iter().max_by_key(|event| last_seen(event))
}

fn last_seen(event: &Event) -> Option<Timestamp> {
    event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()).map(|time| time.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_is_quoted_unless_it_is_about_a_sidecar() {
        let why = |part: &str| {
            let event = json!({"metadata": {}, "involvedObject": {"fieldPath": part}, "message": "words"});
            why_unstarted(&serde_json::from_value(event).unwrap())
        };
        assert_eq!([why(""), why("spec.containers{zabra}")], ["cannot start: words"; 2]);
        assert_eq!(why("spec.initContainers{agent}"), "is held back by its container agent");
    }
}
