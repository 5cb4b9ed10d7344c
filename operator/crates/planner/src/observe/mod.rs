//! Reads a cluster's objects and asks its servers, in an order that the rules rely on.
//!
//! No snapshot spans several objects, and anything may happen between two reads. Three orderings make up for that:
//!
//! 1. **The record is read before the objects, and again after them if an object is ahead of it.** An object that was
//!    written for a later membership has two explanations: another operator has moved the record on since the first
//!    read, or a person has put back an older record. Only a record that is the same before and after the objects were
//!    read rules out the first. Without the second read, a slow operator would undo a change of members.
//! 2. **Pods are read after the disruption budget.** A change of members goes ahead only if the budget is closed and
//!    enough voters are healthy. A drain may have evicted a voter just before the budget closed. That pod is already
//!    terminating when the closed budget is read, so a later read of the pods cannot count it as healthy.
//! 3. **Claims are read after pods.** A claim exists before its pod does, so the claim of every pod that was seen is
//!    seen too. Otherwise a joiner could be added without its claim having been checked and reserved.
//!
//! The simulation runs this very function, and checks each of the three guarantees in every pass.

mod pod;
mod reader;
pub(crate) mod secrets;
mod stalls;
mod summaries;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::ResourceExt;
use kube::core::DynamicObject;
use zabra_api::names::{ADMIN_PORT, Group, Names, Volume, selector};
use zabra_api::{Cluster, MAX_VOTERS, controller_uid};

pub use self::reader::Reader;
use crate::object::{Kind, ObjectKey, OwnedObject, common_metadata, orphan, prune_guard};
use crate::observed::{Claim, Observed, RecordFreshness, Server, ServerState, StoredRecord};
use crate::record::Record;

type Objects = BTreeMap<ObjectKey, Arc<DynamicObject>>;

/// Makes all the reads of one pass. It fails if any read from Kubernetes fails.
pub async fn observe(reader: &impl Reader, cluster: &Cluster) -> Result<Observed> {
    let names = &cluster.names;
    let now = reader.now();
    let selector = selector(&names.labels());

    // The order of these reads matters: see the top of this file.
    let record_secret = reader.secret(&names.record_secret()).await?;
    let record = read_record(reader, cluster, record_secret.as_deref()).await?;
    let secrets = secrets::read(reader, cluster, now).await?;
    let objects = read_objects(reader, cluster, record.usable()).await?;
    let pods = reader.pods(&selector).await?;
    let claims = reader.claims(&selector).await?;
    let mut servers = ask_servers(reader, cluster, record.usable(), &objects, &pods).await;
    let record_freshness = read_record_freshness(reader, names, &record, &objects).await?;

    read_zones(reader, names, &mut servers).await?;

    let mut stateful_sets = BTreeMap::new();
    for group in Group::ALL {
        if let Some(set) = own_stateful_set(cluster, &objects, group) {
            stateful_sets.insert(group, summaries::stateful_set(set)?);
        }
    }
    let record_missing_guard = record_secret.as_ref().map(|secret| prune_guard::missing_from(secret.annotations()));
    let mut observed = Observed {
        now,
        installation: reader.installation(),
        record,
        record_freshness,
        record_missing_guard: record_missing_guard.unwrap_or_default(),
        record_relabelling: record_secret
            .and_then(|secret| common_metadata::relabelling(cluster, Kind::Secret, &secret.metadata)),
        secrets,
        objects,
        stateful_sets,
        servers,
        claims: claims_by_myid(cluster, Volume::Data, &claims),
        log_claims: claims_by_myid(cluster, Volume::Log, &claims),
    };
    stalls::explain(reader, &pods, &mut observed).await?;
    Ok(observed)
}

async fn read_record(reader: &impl Reader, cluster: &Cluster, secret: Option<&Secret>) -> Result<StoredRecord> {
    if let Some(secret) = secret {
        return Ok(summaries::record(cluster, secret));
    }
    // These claims are found by name and not by label, because a StatefulSet mounts any claim that has the name.
    let would_be_mounted = |claim: &String| {
        let volumes = cluster.spec.storage.layout().claimed();
        volumes.iter().any(|&volume| cluster.names.parse_claim(volume, claim).is_some())
    };
    let mut claims = reader.claim_names().await?;
    claims.retain(would_be_mounted);
    Ok(StoredRecord::Missing { claims })
}

async fn read_objects(reader: &impl Reader, cluster: &Cluster, record: Option<&Record>) -> Result<Objects> {
    let voter_pods = record.map_or(cluster.wanted_voters, |record| record.membership.pods(cluster.wanted_voters));
    let keys: Vec<_> = OwnedObject::all(cluster, voter_pods).map(|object| object.key(&cluster.names)).collect();
    let found = try_join_all(keys.iter().map(|key| reader.object(key))).await?;
    let mut objects: Objects = keys.into_iter().zip(found).filter_map(|(key, object)| Some((key, object?))).collect();

    // Surplus Services for outside clients are deleted from the top down, so the first that is missing ends the search.
    for ordinal in OwnedObject::outside_services(cluster, voter_pods)..MAX_VOTERS {
        let key = OwnedObject::OutsideService { ordinal }.key(&cluster.names);
        match reader.object(&key).await? {
            Some(service) if is_ours(cluster, &key, &service) => objects.insert(key, service),
            _ => break,
        };
    }
    Ok(objects)
}

fn claims_by_myid(cluster: &Cluster, volume: Volume, claims: &[Arc<PersistentVolumeClaim>]) -> BTreeMap<u16, Claim> {
    let mut by_myid = BTreeMap::new();
    for claim in claims {
        if let Some((group, ordinal)) = cluster.names.parse_claim(volume, &claim.name_any()) {
            by_myid.insert(group.myid(ordinal), summaries::claim(cluster, group, volume, claim));
        }
    }
    by_myid
}

/// Takes each pod's zone from the endpoints of a Service, because reading Nodes would need a right beyond the namespace.
async fn read_zones(reader: &impl Reader, names: &Names, servers: &mut BTreeMap<u16, Server>) -> Result<()> {
    let slices = reader.endpoints(&names.client_service()).await?;
    for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
        let pod_uid = endpoint.target_ref.as_ref().and_then(|pod| pod.uid.as_ref());
        if let Some(server) = servers.values_mut().find(|server| Some(&server.pod.uid) == pod_uid) {
            server.zone.clone_from(&endpoint.zone);
        }
    }
    Ok(())
}

async fn read_record_freshness(
    reader: &impl Reader,
    names: &Names,
    record: &StoredRecord,
    objects: &Objects,
) -> Result<RecordFreshness> {
    let StoredRecord::Present { record, version, .. } = record else { return Ok(RecordFreshness::Current) };
    let latest_sequence =
        objects.values().map(|object| summaries::membership_sequence(&object.metadata)).max().unwrap_or_default();
    if latest_sequence <= record.membership.sequence() {
        return Ok(RecordFreshness::Current);
    }
    let again = reader.secret(&names.record_secret()).await?;
    if again.is_some_and(|secret| secret.resource_version().as_ref() == Some(version)) {
        Ok(RecordFreshness::SetBack { latest_sequence })
    } else {
        Ok(RecordFreshness::Superseded)
    }
}

fn own_stateful_set<'a>(cluster: &Cluster, objects: &'a Objects, group: Group) -> Option<&'a DynamicObject> {
    let key = OwnedObject::StatefulSet(group).key(&cluster.names);
    let set = objects.get(&key)?;
    is_ours(cluster, &key, set).then_some(set)
}

/// Whether the cluster owns the object, or is about to take it over.
fn is_ours(cluster: &Cluster, key: &ObjectKey, object: &DynamicObject) -> bool {
    cluster.owns(&object.metadata) || orphan::is_ours(cluster, key.kind, &object.metadata)
}

/// Asks all the servers at once, so that one which is silent delays the pass by a single timeout.
async fn ask_servers(
    reader: &impl Reader,
    cluster: &Cluster,
    record: Option<&Record>,
    objects: &Objects,
    pods: &[Arc<Pod>],
) -> BTreeMap<u16, Server> {
    let set_uids = Group::ALL.map(|group| own_stateful_set(cluster, objects, group).and_then(ResourceExt::uid));
    let mut questions = Vec::new();
    for pod in pods {
        // Labels alone would let in the pods of a deleted cluster of the same name.
        let is_ours = controller_uid(&pod.metadata).is_some_and(|uid| set_uids.iter().flatten().any(|own| own == uid));
        if is_ours && let Some((group, ordinal)) = cluster.names.parse_pod(&pod.name_any()) {
            questions.push(ask_server(reader, record, pod, group, group.myid(ordinal)));
        }
    }
    join_all(questions).await.into_iter().map(|server| (server.myid, server)).collect()
}

async fn ask_server(reader: &impl Reader, record: Option<&Record>, pod: &Pod, group: Group, myid: u16) -> Server {
    let state = match pod::address(pod) {
        Err(not_running) => not_running,
        Ok(address) => match reader.report(address).await {
            Ok(report) => ServerState::from_report(address, report, myid, record),
            Err(error) => {
                ServerState::Silent(format!("does not answer on port {}: {}", ADMIN_PORT.number, error.root_cause()))
            }
        },
    };
    pod::summarize(pod, group, myid, state, reader.now())
}
