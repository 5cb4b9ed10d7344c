//! One zoo.cfg for the voters and one for the observers.
//!
//! A file is named after the settings that need a restart. So changing one outdates the pods, a new pod cannot start
//! on a stale copy, and an old pod whose container restarts keeps the settings that it had.
//!
//! In a cluster that was copied from another namespace, the name holds the new namespace too. That tells the cluster's
//! own pods from the copied ones.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, ObjectMeta};

use super::Part;
use super::mounts::{ADMIN, CLIENT_TLS, JAAS_FILE, PEER_TLS, SASL, directory};
use super::object::short_hash;
use super::peer_secret::{CHAIN, KEY, TRUSTED};
use super::pod_template::DATA_MOUNT;
use super::secret::ADMIN_TOKEN;
use crate::api::ClientCertificates;
use crate::cluster::Cluster;
use crate::names::{ADMIN_PORT, CLIENT_PORT, Group, Names, TLS_CLIENT_PORT};
use crate::observe::{Observed, Server};
use crate::record::Record;

pub fn build(metadata: ObjectMeta, cluster: &Cluster, record: &Record, observed: &Observed) -> ConfigMap {
    // A copied pod's container must not start again on the original's file. But Velero needs the pod's volumes mounted.
    let keeps_its_file =
        |server: &&Server| server.awaits_velero || !is_copied(&cluster.names, record, observed, server);
    let mounted = observed.servers.values().filter(keeps_its_file).filter_map(|server| {
        let key = server.config_key.clone()?;
        let file = live_file(&cluster.names, observed, &key)?.to_owned();
        Some((key, file))
    });
    let mut files: BTreeMap<_, _> = mounted.collect();
    files.extend(Group::ALL.map(|group| (key(cluster, record, group), zoo_cfg(cluster, record, group))));
    ConfigMap { metadata, data: Some(files), ..Default::default() }
}

pub fn key(cluster: &Cluster, record: &Record, group: Group) -> String {
    format!("{}-{}{}", group.component(), short_hash(&settings(cluster).join("\n")), key_ending(record))
}

/// Whether the pod was made to run on the zoo.cfg of the cluster that this one was copied from.
///
/// Such pods are stopped all at once. So the record alone does not decide it: a person may have put back the wrong one.
pub fn is_copied(names: &Names, record: &Record, observed: &Observed, server: &Server) -> bool {
    let Some(key) = &server.config_key else { return false };
    record.moved_to.as_ref() == Some(&names.namespace)
        && !key.ends_with(&key_ending(record))
        && live_file(names, observed, key).is_none_or(|file| lists_another_namespace(names, file))
}

fn live_file<'a>(names: &Names, observed: &'a Observed, key: &str) -> Option<&'a str> {
    observed.objects.get(&Part::ConfigMap.key(names))?.data["data"][key].as_str()
}

fn key_ending(record: &Record) -> String {
    match &record.moved_to {
        Some(namespace) => format!(".{namespace}.cfg"),
        None => ".cfg".into(),
    }
}

/// Whether a zoo.cfg in the ConfigMap lists voters of another namespace.
pub fn is_for_another_namespace(names: &Names, live: &DynamicObject) -> bool {
    let files = live.data["data"].as_object().into_iter().flat_map(|files| files.values());
    files.filter_map(|file| file.as_str()).any(|file| lists_another_namespace(names, file))
}

fn lists_another_namespace(names: &Names, file: &str) -> bool {
    let mut addresses = file.lines().filter_map(|line| line.strip_prefix("server.1="));
    addresses.any(|address| names.other_namespace_in(address).is_some())
}

/// What the spec chooses and a server reads only when it starts.
fn settings(cluster: &Cluster) -> Vec<String> {
    let spec = &cluster.spec;
    let typed = [
        format!("tickTime={}", cluster.timing.tick_ms),
        format!("initLimit={}", spec.init_limit),
        format!("syncLimit={}", spec.sync_limit),
        format!("maxClientCnxns={}", spec.limits.connections_per_address),
        format!("maxCnxns={}", spec.limits.connections),
        format!("jute.maxbuffer={}", spec.limits.request_bytes),
        format!("autopurge.snapRetainCount={}", spec.snapshots_retained),
    ];
    spec.config
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .chain(typed)
        .chain(client_security(cluster))
        .collect()
}

fn client_security(cluster: &Cluster) -> Vec<String> {
    let (clients, mut lines) = (&cluster.spec.clients, Vec::new());
    if let Some(tls) = &clients.tls {
        let client_auth = match tls.client_certificates {
            ClientCertificates::None => "none",
            ClientCertificates::Optional => "want",
            ClientCertificates::Required => "need",
        };
        let files = directory(CLIENT_TLS);
        lines.extend([
            format!("secureClientPort={}", TLS_CLIENT_PORT.number),
            format!("zabra.plaintextClients={}", tls.allow_plaintext),
            format!("ssl.clientAuth={client_auth}"),
            format!("ssl.keyStore.location={files}/{CHAIN}"),
            format!("zabra.ssl.privateKey.location={files}/{KEY}"),
        ]);
        lines.extend(clients.may_show_certificates().then(|| format!("ssl.trustStore.location={files}/{TRUSTED}")));
    }
    if clients.sasl.is_some() {
        lines.push(format!("java.security.auth.login.config={}/{JAAS_FILE}", directory(SASL)));
    }
    if clients.require_authentication {
        lines.extend([
            "enforce.auth.enabled=true".into(),
            format!("enforce.auth.schemes={}", clients.schemes().join(",")),
        ]);
    }
    lines
}

/// Holds only numbers, DNS labels, and the checked ensemble id and `spec.config`, so no manifest can add a line.
fn zoo_cfg(cluster: &Cluster, record: &Record, group: Group) -> String {
    let (mut lines, peer_files) = (settings(cluster), directory(PEER_TLS));
    lines.extend([
        format!("minSessionTimeout={}", cluster.timing.min_session_ms),
        format!("maxSessionTimeout={}", cluster.timing.max_session_ms),
        format!("zabra.generation={}", cluster.generation),
        // Below the volume's root, which may hold lost+found.
        format!("dataDir={DATA_MOUNT}/data"),
        format!("clientPort={}", CLIENT_PORT.number),
        format!("admin.serverPort={}", ADMIN_PORT.number),
        "quorumListenOnAllIPs=true".into(),
        "standaloneEnabled=false".into(),
        "reconfigEnabled=true".into(),
        format!("zabra.firstId={}", group.myid(0)),
        format!("zabra.ensembleId={}", record.ensemble_id),
        format!("zabra.adminTokenFile={}/{ADMIN_TOKEN}", directory(ADMIN)),
        "sslQuorum=true".into(),
        format!("ssl.quorum.keyStore.location={peer_files}/{CHAIN}"),
        format!("zabra.ssl.quorum.privateKey.location={peer_files}/{KEY}"),
        format!("ssl.quorum.trustStore.location={peer_files}/{TRUSTED}"),
    ]);
    if group == Group::Observers {
        lines.push("peerType=observer".into());
    }
    // With every volume lost, nothing else tells a restore of the epoch that the last one took.
    let recorded_epoch = record.membership.version >> 32;
    if recorded_epoch > 0 {
        lines.push(format!("restore.afterEpoch={recorded_epoch}"));
    }
    // These only tell an empty server whom to ask. The membership itself is on the volumes.
    let voters = 1..=record.membership.voters;
    lines.extend(voters.map(|myid| format!("server.{myid}={}", cluster.names.voter_address(myid))));
    lines.join("\n") + "\n"
}
