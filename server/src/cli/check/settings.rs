//! The settings that a server would run with, under their keys in zoo.cfg. No secret is among them.

use serde_json::json;
use zabra_config::{Config, PeerTlsMode};
use zabra_replica::{Settings, SnapshotPolicy};
use zabra_wire::Address;

use crate::cli::output::Fields;

pub fn in_force(config: &Config) -> Fields {
    let Settings { zab, features, access, session_bounds, .. } = &config.replica;
    let host = |address: &Option<Address>| json!(address.as_ref().map(|address| &address.host));
    let port = |address: &Option<Address>| json!(address.as_ref().map(|address| address.port));
    let tick_ms = zab.tick.as_millis();
    let is_observer = zab.seed.members.get(&zab.id).map_or(zab.observer, |own| own.observer);
    let members = if zab.standalone { String::new() } else { zab.seed.lines() };
    let peer_tls = config.peer_tls.as_ref().map(|tls| tls.mode);
    let snap_count = match config.replica.snapshots {
        SnapshotPolicy::Count(count) => Some(count),
        SnapshotPolicy::Proportional => None,
    };
    vec![
        ("dataDir", json!(config.data_dir.to_string_lossy())),
        ("dataLogDir", json!(config.log_dir.to_string_lossy())),
        ("standalone", json!(zab.standalone)),
        ("myid", json!(zab.id.0)),
        ("peerType", json!(if is_observer { "observer" } else { "participant" })),
        ("members", json!(members.lines().collect::<Vec<_>>())),
        ("version", json!(format!("{:x}", zab.seed.version.0))),
        ("reconfigEnabled", json!(zab.reconfig)),
        ("quorumAddress", json!(joined(&config.peer_addresses.quorum))),
        ("electionAddress", json!(joined(&config.peer_addresses.election))),
        ("sslQuorum", json!(matches!(peer_tls, Some(PeerTlsMode::Preferred | PeerTlsMode::Required)))),
        ("portUnification", json!(matches!(peer_tls, Some(PeerTlsMode::Accepted | PeerTlsMode::Preferred)))),
        ("clientPortAddress", host(&config.client_ports.plain)),
        ("clientPort", port(&config.client_ports.plain)),
        ("secureClientPortAddress", host(&config.client_ports.secure)),
        ("secureClientPort", port(&config.client_ports.secure)),
        ("admin.serverAddress", host(&config.admin.address)),
        ("admin.serverPort", port(&config.admin.address)),
        ("metricsProvider.httpPort", port(&config.admin.metrics_address)),
        ("tickTime", json!(tick_ms)),
        ("initLimit", json!(zab.init_limit.as_millis() / tick_ms)),
        ("syncLimit", json!(zab.sync_limit.as_millis() / tick_ms)),
        ("minSessionTimeout", json!(session_bounds.min_ms)),
        ("maxSessionTimeout", json!(session_bounds.max_ms)),
        ("maxClientCnxns", json!(config.connection_limits.per_address.map_or(0, usize::from))),
        ("maxCnxns", json!(config.connection_limits.total.map_or(0, usize::from))),
        ("jute.maxbuffer", json!(config.replica.max_request)),
        ("jute.maxbuffer.extrasize", json!(config.replica.txn_extra)),
        ("snapCount", json!(snap_count)),
        ("autopurge", json!(config.autopurge)),
        ("autopurge.snapRetainCount", json!(config.retained_snapshots)),
        ("extendedTypesEnabled", json!(features.rules.ttl)),
        ("enforceQuota", json!(features.rules.enforce_quota)),
        ("readonlymode.enabled", json!(features.read_only)),
        ("localSessionsEnabled", json!(features.local_sessions)),
        ("znode.container.checkIntervalMs", json!(features.reap_interval.as_millis())),
        ("znode.container.maxNeverUsedIntervalMs", json!(features.rules.unused_container_ms.unwrap_or(0))),
        ("java.security.auth.login.config", json!(config.jaas_file.as_ref().map(|file| file.path.to_string_lossy()))),
        ("allowSaslFailedClients", json!(access.keeps_sasl_failures)),
        ("enforce.auth.schemes", json!(access.required_schemes)),
    ]
}

/// As in a `server.N` line. `None` if there is no address.
fn joined(addresses: &[Address]) -> Option<String> {
    addresses.iter().map(Address::to_string).reduce(|all, next| format!("{all}|{next}"))
}
