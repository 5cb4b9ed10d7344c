//! Reads a cluster's objects and asks its servers. Every read is live, so no decision rests on a stale cache.

mod observed;
mod pod;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};

pub use observed::{Observed, Server, ServerState, Set, StoredRecord};

use crate::admin::AdminClient;
use crate::cluster::{Cluster, controller_uid};
use crate::names::{ADMIN_PORT, Group, Names, selector};
use crate::record::Record;
use crate::resources::{self, Key, Kind, secret};

pub async fn observe(client: &Client, admin: &AdminClient, cluster: &Cluster) -> Result<Observed> {
    let names = &cluster.names;
    let record = read_record(client, names).await?;
    let voters = record.usable().map_or(cluster.wanted_voters, |record| record.voters);
    let objects = read_objects(client, names, voters).await?;

    let mut sets = BTreeMap::new();
    let mut set_uids = Vec::new();
    for group in Group::ALL {
        let key = Key { kind: Kind::StatefulSet, name: names.stateful_set(group) };
        if let Some(object) = objects.get(&key).filter(|object| cluster.owns(&object.metadata)) {
            sets.insert(group, summarize(object.clone().try_parse()?)?);
            set_uids.extend(object.uid());
        }
    }

    let labelled = ListParams::default().labels(&selector(&names.labels()));
    let pods = Api::<Pod>::namespaced(client.clone(), &names.namespace).list(&labelled).await?;
    // Labels alone would let in the pods of a deleted cluster of the same name.
    let ours = pods.iter().filter(|pod| controller_uid(&pod.metadata).is_some_and(|uid| set_uids.contains(uid)));
    let servers = join_all(ours.map(|pod| examine(admin, names, record.usable(), pod))).await;
    let servers = servers.into_iter().flatten().map(|server| (server.myid, server)).collect();
    Ok(Observed { record, objects, sets, servers })
}

async fn read_record(client: &Client, names: &Names) -> Result<StoredRecord> {
    let Some(secret) = Api::<Secret>::namespaced(client.clone(), &names.namespace).get_opt(&names.secret()).await?
    else {
        // By name, not by label: a StatefulSet mounts any claim that has the name.
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &names.namespace);
        let claims = claims.list_metadata(&ListParams::default()).await?;
        let claims = claims.iter().map(ResourceExt::name_any).filter(|claim| names.is_claim(claim)).collect();
        return Ok(StoredRecord::Missing { claims });
    };
    Ok(match secret::parse(&secret) {
        Ok(record) => StoredRecord::Present { record, version: secret.resource_version().unwrap_or_default() },
        Err(error) => StoredRecord::Unusable { why: error.to_string() },
    })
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
    Ok(Set {
        replicas: set.spec.and_then(|spec| spec.replicas).unwrap_or_default().try_into()?,
        revision: current.and_then(|status| status.update_revision),
    })
}

async fn examine(admin: &AdminClient, names: &Names, record: Option<&Record>, pod: &Pod) -> Option<Server> {
    let name = pod.name_any();
    let (group, ordinal) = names.parse_pod(&name)?;
    let myid = group.myid(ordinal);
    let state = match pod::address(pod) {
        Ok(address) => ask(admin, address, myid, record).await,
        Err(state) => state,
    };
    Some(Server {
        name,
        group,
        myid,
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        revision: pod.labels().get("controller-revision-hash").cloned(),
        is_ready: pod::is_ready(pod),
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
