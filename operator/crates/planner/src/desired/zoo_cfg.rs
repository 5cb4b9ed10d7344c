//! The text of a server's zoo.cfg.

use anyhow::Result;
use zabra_api::names::{ADMIN_PORT, CLIENT_PORT, Group, TLS_CLIENT_PORT};
use zabra_api::{ClientCertificates, Cluster, Layout};

use crate::record::Record;
use crate::secrets::mounts::{self, ADMIN, CLIENT_TLS, JAAS_FILE, PEER_TLS, SASL, directory};
use crate::secrets::peer_secret::{CHAIN, KEY, TRUSTED};
use crate::secrets::record_secret::ADMIN_TOKEN;

/// Where the container sees its volumes.
pub const DATA_MOUNT: &str = "/var/lib/zabra";
pub const LOG_MOUNT: &str = "/var/lib/zabra-log";
const ALLOWED_WORDS_KEY: &str = "4lw.commands.whitelist";
/// The server's own default, and `conf`, which Solr's status page asks and which shows no secret.
const ALLOWED_WORDS: &str = "ruok,mntr,isro,conf";

/// The lines that the spec chooses and that a server reads only when it starts. A change to one needs a restart.
pub fn startup_settings(cluster: &Cluster) -> Vec<String> {
    let mut lines = tuning(cluster);
    lines.extend(client_security(cluster));
    lines
}

/// Reads `spec.config` as a server would. Fails if a server would not start, and else returns the keys it would ignore.
pub fn rehearse(cluster: &Cluster) -> Result<Vec<String>> {
    if cluster.spec.config.is_empty() {
        return Ok(Vec::new());
    }
    zabra_config::rehearse("config", &tuning(cluster).join("\n"))
}

fn tuning(cluster: &Cluster) -> Vec<String> {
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
    let mut lines: Vec<_> = spec.config.iter().map(|(key, value)| format!("{key}={value}")).collect();
    lines.extend(typed);
    lines
}

fn client_security(cluster: &Cluster) -> Vec<String> {
    let clients = &cluster.spec.clients;
    let mut lines = Vec::new();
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
        if let Some(volume) = mounts::client_trust_volume(cluster) {
            lines.push(format!("ssl.trustStore.location={}/{TRUSTED}", directory(volume)));
        }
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

/// The whole file. It holds only numbers, DNS labels, and the checked ensemble id and `spec.config`, so no manifest can
/// smuggle in a line.
pub fn build(cluster: &Cluster, record: &Record, group: Group) -> String {
    let peer_files = directory(PEER_TLS);
    let mut lines = startup_settings(cluster);
    lines.extend([
        format!("minSessionTimeout={}", cluster.timing.min_session_ms),
        format!("maxSessionTimeout={}", cluster.timing.max_session_ms),
        format!("zabra.generation={}", cluster.generation),
        // The data is below the volume's root, which may hold lost+found.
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
    if record.layout == Layout::SeparateLog {
        lines.push(format!("dataLogDir={LOG_MOUNT}/log"));
    }
    if !cluster.spec.config.contains_key(ALLOWED_WORDS_KEY) {
        lines.push(format!("{ALLOWED_WORDS_KEY}={ALLOWED_WORDS}"));
    }
    if group == Group::Observers {
        lines.push("peerType=observer".into());
    }
    // A restore must start in a later epoch than the ensemble has ever had. If every volume is lost, only the record
    // still knows the epoch that an earlier restore chose. A membership's version is a zxid, with the epoch on top.
    let recorded_epoch = record.membership.version >> 32;
    if recorded_epoch > 0 {
        lines.push(format!("restore.afterEpoch={recorded_epoch}"));
    }
    // These lines only tell an empty server whom to ask. The membership itself is on the volumes.
    for myid in 1..=record.membership.voters {
        lines.push(format!("server.{myid}={}", cluster.names.voter_address(myid, cluster.client_addresses())));
    }
    lines.join("\n") + "\n"
}
