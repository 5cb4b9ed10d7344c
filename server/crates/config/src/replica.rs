//! The keys that consensus, sessions and the tree depend on.

use std::time::Duration;

use zabra_replica::{Budgets, Features, SessionBounds, Settings, SnapshotPolicy};
use zabra_tree::Rules;
use zabra_wire::Dialect;
use zabra_zab::Bootstrap;

use crate::access::JaasFile;
use crate::members::Members;
use crate::properties::Properties;
use crate::{Host, access};

/// More shards than this would mostly pass the tree's lock around.
const MAX_SHARDS: usize = 16;
/// Apache's default for `jute.maxbuffer`.
const DEFAULT_MAX_REQUEST: usize = 0xf_ffff;

/// An `ensemble_id` shows that an operator manages the server.
pub fn read(
    properties: &mut Properties,
    members: &Members,
    ensemble_id: Option<&str>,
    jaas_file: Option<&JaasFile>,
    host: Host,
) -> Settings {
    let zab = read_consensus(properties, members, ensemble_id, host.memory);
    Settings {
        features: read_features(properties, members),
        session_bounds: read_session_bounds(properties, zab.tick),
        max_request: properties.size("jute.maxbuffer", 1024, 512 << 20).unwrap_or(DEFAULT_MAX_REQUEST),
        txn_extra: properties.size("jute.maxbuffer.extrasize", 0, 512 << 20),
        access: access::read(properties, jaas_file),
        snapshots: match properties.number("snapCount", 2, u64::MAX) {
            Some(count) => SnapshotPolicy::Count(count),
            None => SnapshotPolicy::Proportional,
        },
        entropy: host.entropy,
        shards: host.cores.min(MAX_SHARDS),
        budgets: Budgets::within(host.memory),
        zab,
    }
}

fn read_consensus(
    properties: &mut Properties,
    members: &Members,
    ensemble_id: Option<&str>,
    memory: u64,
) -> zabra_zab::Settings {
    let tick = Duration::from_millis(properties.number("tickTime", 10, 3_600_000).unwrap_or(3000));
    let observer = match properties.lowercase_text("peerType").as_deref() {
        None | Some("participant") => false,
        Some("observer") => true,
        Some(other) => {
            properties.refuse("peerType", format!("{other:?} is not participant or observer"));
            false
        }
    };
    let reconfig = properties.is_on("reconfigEnabled") && !members.standalone;
    // An observer needs no line, and with reconfig a server may be waiting to be added.
    if members.own().is_none() && !observer && !reconfig {
        properties.refuse(&format!("server.{}", members.id), "is missing, and that is this server's myid");
    }
    // With `db.autocreate=false`, Apache lets an empty server vote only if it finds a file named `initialize`.
    let needs_initialize_file = properties.flag("db.autocreate") == Some(false) && !members.standalone;
    // Only the operator can tell a new ensemble from one that has lost its volumes, so its empty voters wait for it.
    let is_managed = ensemble_id.is_some();
    let init_ticks = properties.number("initLimit", 1, 1_000_000).unwrap_or(10);
    let sync_ticks = properties.number("syncLimit", 1, 1_000_000).unwrap_or(5);
    let failure_timeout_ms = properties.number("zabra.failureTimeout", 200, 3_600_000).unwrap_or(1500);
    zabra_zab::Settings {
        id: members.id,
        seed: members.seed.clone(),
        proposed: members.proposed.clone(),
        reconfig,
        standalone: members.standalone,
        is_managed,
        observer,
        bootstrap: if is_managed || needs_initialize_file { Bootstrap::OnCall } else { Bootstrap::Unanimous },
        dialect: Dialect::LATEST,
        tick,
        init_limit: tick * init_ticks,
        sync_limit: tick * sync_ticks,
        failure_timeout: Duration::from_millis(failure_timeout_ms),
        history_bytes: (memory / 64).min(16 << 20) as usize,
        backlog_bytes: (memory / 16).clamp(4 << 20, 256 << 20) as usize,
        link_bytes: 2 << 20,
        last_counter: zabra_zab::Settings::LAST_COUNTER,
    }
}

fn read_features(properties: &mut Properties, members: &Members) -> Features {
    let ttl = properties.is_on("extendedTypesEnabled");
    let enforce_quota = properties.is_on("enforceQuota");
    let unused_container_ms = properties.number("znode.container.maxNeverUsedIntervalMs", 0, i64::MAX);
    // A node's owner field holds either a session id, whose first byte comes from the myid of the session's server, or
    // the byte 0xff and a TTL. The sessions of server 255 would be mistaken for TTLs.
    if ttl && members.id.session_prefix() == 0xff {
        properties.refuse("extendedTypesEnabled", "needs a myid other than 255, or 255 plus a multiple of 256");
    }
    let reap_interval_ms = properties.number("znode.container.checkIntervalMs", 1, i32::MAX as u64);
    Features {
        rules: Rules { ttl, enforce_quota, unused_container_ms: unused_container_ms.filter(|ms| *ms > 0) },
        reap_interval: reap_interval_ms.map_or(Features::default().reap_interval, Duration::from_millis),
        read_only: properties.is_on("readonlymode.enabled"),
        several_addresses: members.allows_several_addresses,
        local_sessions: properties.is_on("localSessionsEnabled"),
    }
}

fn read_session_bounds(properties: &mut Properties, tick: Duration) -> SessionBounds {
    let tick_ms = tick.as_millis() as i32;
    let min_ms = read_session_bound(properties, "minSessionTimeout").unwrap_or(2 * tick_ms);
    let max_ms = read_session_bound(properties, "maxSessionTimeout").unwrap_or(20 * tick_ms);
    if min_ms > max_ms {
        let cause = format!("{min_ms} is above maxSessionTimeout, which is {max_ms}");
        properties.refuse("minSessionTimeout", cause);
    }
    SessionBounds { min_ms, max_ms }
}

/// Returns `None` if the default applies.
fn read_session_bound(properties: &mut Properties, key: &str) -> Option<i32> {
    let millis = properties.number(key, -1, i32::MAX)?;
    if millis == 0 {
        properties.refuse(key, "must be above zero, or -1 for the default");
    }
    (millis > 0).then_some(millis)
}
