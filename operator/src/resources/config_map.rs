//! One zoo.cfg for the voters and one for the observers.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use super::pod_template::{DATA_MOUNT, TOKEN_FILE, TOKEN_MOUNT};
use crate::cluster::{Cluster, Timing};
use crate::names::{ADMIN_PORT, CLIENT_PORT, ELECTION_PORT, Group, QUORUM_PORT};
use crate::record::Record;

pub fn build(metadata: ObjectMeta, cluster: &Cluster, record: &Record) -> ConfigMap {
    let files = Group::ALL.map(|group| (key(group), zoo_cfg(cluster, record, group)));
    ConfigMap { metadata, data: Some(files.into()), ..Default::default() }
}

pub fn key(group: Group) -> String {
    format!("{}.cfg", group.component())
}

/// Holds only numbers, DNS labels and the checked ensemble id, so no manifest can add a line.
fn zoo_cfg(cluster: &Cluster, record: &Record, group: Group) -> String {
    let Timing { tick_ms, min_session_ms, max_session_ms } = cluster.timing;
    let [client, quorum, election, admin] = [CLIENT_PORT, QUORUM_PORT, ELECTION_PORT, ADMIN_PORT].map(|p| p.number);
    let mut lines = vec![
        format!("tickTime={tick_ms}"),
        "initLimit=10".into(),
        "syncLimit=5".into(),
        format!("minSessionTimeout={min_session_ms}"),
        format!("maxSessionTimeout={max_session_ms}"),
        // Below the volume's root, which may hold lost+found.
        format!("dataDir={DATA_MOUNT}/data"),
        format!("clientPort={client}"),
        format!("admin.serverPort={admin}"),
        "quorumListenOnAllIPs=true".into(),
        "standaloneEnabled=false".into(),
        format!("zabra.firstId={}", group.myid(0)),
        format!("zabra.ensembleId={}", record.ensemble_id),
        format!("zabra.adminTokenFile={TOKEN_MOUNT}/{TOKEN_FILE}"),
    ];
    if group == Group::Observers {
        lines.push("peerType=observer".into());
    }
    lines.extend((0..record.voters).map(|ordinal| {
        let (myid, host) = (Group::Voters.myid(ordinal), cluster.names.voter_host(ordinal));
        format!("server.{myid}={host}:{quorum}:{election}:participant;{client}")
    }));
    lines.join("\n") + "\n"
}
