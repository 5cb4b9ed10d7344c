//! Reads a cluster's objects and asks its servers. Every read is live, so no decision rests on a stale cache.
//!
//! Pods are read after the disruption budget, so a pod that was evicted before the budget closed is seen to go.
//! Claims are read after pods, so that of a running pod is not missed.

mod observed;
mod pod;
mod quorum;
mod secrets;
mod split;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};

pub use observed::{Claim, ClaimTemplate, Identity, Observed, Server, ServerState, Set, StoredRecord};
pub use quorum::Quorum;
pub use secrets::{Secrets, StoredKeyring};
pub use split::Split;

use crate::admin::AdminClient;
use crate::cluster::{Cluster, controller_uid};
use crate::names::{ADMIN_PORT, Group, Names, STAMP_ANNOTATION, selector};
use crate::quantity;
use crate::record::Record;
use crate::resources::{self, Key, Kind, orphan, prune_guard, secret};

pub async fn observe(client: &Client, admin: &AdminClient, cluster: &Cluster) -> Result<Observed> {
    let (names, now) = (&cluster.names, Timestamp::now());
    let secret_api = Api::<Secret>::namespaced(client.clone(), &names.namespace);
    let record_secret = secret_api.get_opt(&names.secret()).await?;
    let record_guard = record_secret.as_ref().map(|it| prune_guard::missing_from(it.annotations())).unwrap_or_default();
    let record = match &record_secret {
        Some(secret) => summarize_record(cluster, secret),
        None => StoredRecord::Missing { claims: claims_by_name(client, names).await? },
    };
    let secrets = secrets::read(client, cluster, now).await?;
    let voters = record.usable().map_or(cluster.wanted_voters, |record| record.membership.pods(cluster.wanted_voters));
    let objects = read_objects(client, names, voters).await?;

    let mut sets = BTreeMap::new();
    let mut set_uids = Vec::new();
    for group in Group::ALL {
        let key = Key { kind: Kind::StatefulSet, name: names.stateful_set(group) };
        let Some(object) = objects.get(&key) else { continue };
        if cluster.owns(&object.metadata) || orphan::is_ours(cluster, key.kind, &object.metadata) {
            sets.insert(group, summarize(object.clone().try_parse()?)?);
            set_uids.extend(object.uid());
        }
    }

    let labelled = ListParams::default().labels(&selector(&names.labels()));
    let pods = Api::<Pod>::namespaced(client.clone(), &names.namespace).list(&labelled).await?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &names.namespace).list(&labelled).await?;
    let claims = claims.iter().filter_map(|claim| summarize_claim(names, claim)).collect();
    // Labels alone would let in the pods of a deleted cluster of the same name.
    let ours = pods.iter().filter(|pod| controller_uid(&pod.metadata).is_some_and(|uid| set_uids.contains(uid)));
    let servers = join_all(ours.map(|pod| examine(admin, names, record.usable(), pod))).await;
    let servers = servers.into_iter().flatten().map(|server| (server.myid, server)).collect();
    let stamp = objects.values().map(stamp_of).max().unwrap_or_default();
    let operator_namespace = client.default_namespace().into();
    let is_record_set_back = match &record {
        StoredRecord::Present { record, version, .. } if stamp > record.membership.stamp() => {
            let again = secret_api.get_opt(&names.secret()).await?;
            again.is_some_and(|secret| secret.resource_version().as_ref() == Some(version))
        }
        _ => false,
    };
    Ok(Observed {
        now,
        operator_namespace,
        record,
        record_guard,
        secrets,
        objects,
        sets,
        servers,
        claims,
        stamp,
        is_record_set_back,
    })
}

/// By name, not by label: a StatefulSet mounts any claim that has the name.
async fn claims_by_name(client: &Client, names: &Names) -> Result<Vec<String>> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &names.namespace);
    let claims = claims.list_metadata(&ListParams::default()).await?;
    Ok(claims.iter().map(ResourceExt::name_any).filter(|claim| names.parse_claim(claim).is_some()).collect())
}

fn summarize_record(cluster: &Cluster, secret: &Secret) -> StoredRecord {
    let (owners, us) = (secret.owner_references().to_vec(), cluster.as_owner());
    let version = secret.resource_version().unwrap_or_default();
    if owners.iter().any(|owner| owner.kind == us.kind && owner.uid != us.uid) {
        let why = "it is being deleted with an earlier resource".into();
        return StoredRecord::Unusable { why, version, owners };
    }
    match secret::parse(secret) {
        Ok(record) => StoredRecord::Present { record, version, owners },
        Err(error) => StoredRecord::Unusable { why: error.to_string(), version, owners },
    }
}

async fn read_objects(client: &Client, names: &Names, voters: u16) -> Result<BTreeMap<Key, DynamicObject>> {
    let reads = resources::keys(names, voters).into_iter().map(|key| async {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &names.namespace, &key.kind.api_resource());
        api.get_opt(&key.name).await.map(|object| Some((key, object?)))
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

fn summarize(set: StatefulSet) -> Result<Set> {
    let current = set.status.filter(|status| status.observed_generation == set.metadata.generation);
    let spec = set.spec.unwrap_or_default();
    Ok(Set {
        replicas: spec.replicas.unwrap_or_default().try_into()?,
        revision: current.and_then(|status| status.update_revision),
        claim_template: spec.volume_claim_templates.iter().flatten().find_map(summarize_claim_template),
        client_ports: spec.template.spec.as_ref().map(resources::client_ports).unwrap_or_default(),
    })
}

fn summarize_claim_template(template: &PersistentVolumeClaim) -> Option<ClaimTemplate> {
    let class_name = template.spec.as_ref()?.storage_class_name.clone();
    Some(ClaimTemplate { size: requested_size(template)?.clone(), class_name })
}

fn summarize_claim(names: &Names, claim: &PersistentVolumeClaim) -> Option<(u16, Claim)> {
    let (group, ordinal) = names.parse_claim(&claim.name_any())?;
    let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage"));
    let summary = Claim {
        identity: Identity::of(&claim.metadata),
        group,
        requested_bytes: requested_size(claim).and_then(quantity::bytes).unwrap_or_default(),
        capacity_bytes: capacity.and_then(quantity::bytes),
        is_terminating: claim.metadata.deletion_timestamp.is_some(),
        owners: claim.owner_references().to_vec(),
        stamp: stamp_of(claim),
        guard: prune_guard::missing_from(claim.annotations()),
    };
    Some((group.myid(ordinal), summary))
}

fn requested_size(claim: &PersistentVolumeClaim) -> Option<&Quantity> {
    claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")
}

fn stamp_of(object: &impl ResourceExt) -> u64 {
    object.annotations().get(STAMP_ANNOTATION).and_then(|stamp| stamp.parse().ok()).unwrap_or_default()
}

async fn examine(admin: &AdminClient, names: &Names, record: Option<&Record>, pod: &Pod) -> Option<Server> {
    let (group, ordinal) = names.parse_pod(&pod.name_any())?;
    let myid = group.myid(ordinal);
    let state = match pod::address(pod) {
        Ok(address) => ask(admin, address, myid, record).await,
        Err(state) => state,
    };
    Some(Server {
        pod: Identity::of(&pod.metadata),
        group,
        myid,
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        revision: pod.labels().get("controller-revision-hash").cloned(),
        is_ready: pod::is_ready(pod),
        is_overdue: pod::is_overdue(pod, Timestamp::now()),
        was_oom_killed: pod::was_oom_killed(pod, Timestamp::now()),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        awaits_velero: pod::awaits_velero(pod),
        config_key: pod.spec.as_ref().and_then(resources::config_key),
        client_ports: pod.spec.as_ref().map(resources::client_ports).unwrap_or_default(),
        state,
    })
}

async fn ask(admin: &AdminClient, address: IpAddr, myid: u16, record: Option<&Record>) -> ServerState {
    match admin.status(address).await {
        Ok(report) => ServerState::from_report(address, report, myid, record),
        Err(error) => {
            ServerState::Silent(format!("does not answer on port {}: {}", ADMIN_PORT.number, error.root_cause()))
        }
    }
}
