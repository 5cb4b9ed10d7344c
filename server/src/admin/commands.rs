//! `/commands/NAME`: the JSON of Apache's AdminServer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::DirEntry;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Html;
use serde_json::{Map, Value, json};
use zabra_replica::{ConnectionStats, Sizes, Traffic};
use zabra_wire::txn::DIGEST_VERSION;
use zabra_wire::{Address, SessionId, Zxid};

use super::handle::ServerHandle;
use super::series::{BufferSizes, Series};
use super::stats::{
    self, ConnectionDetail, Latency, NOT_SERVING, ShardQuery, StatsSnapshot, VERSION, abbreviation, environment,
    millis, port_number,
};
use crate::process::clock;
use crate::runtime::{admitted, timings, turned_away};

/// The query of a command's URL.
type Arguments = HashMap<String, String>;

struct Command {
    /// The proper name, and then the aliases.
    names: &'static [&'static str],
    access: Access,
    answer: Answer,
}

/// Who may run a command. The admin token opens every command.
#[derive(Clone, Copy)]
enum Access {
    Anyone,
    /// The command changes something, or shows paths, sessions or clients. It is open to anyone only if this
    /// four-letter word, which does the same, is allowed.
    LikeWord(&'static str),
    /// The command shows secrets.
    TokenOnly,
}

#[derive(Clone, Copy)]
enum Answer {
    /// Given in every role.
    Always(fn(&ServerHandle, &Arguments) -> Value),
    /// Given only while the server serves clients.
    FromStats(ShardQuery, fn(&StatsSnapshot) -> Value),
}

const COMMANDS: &[Command] = {
    use Access::{Anyone, LikeWord, TokenOnly};
    use ShardQuery::{Connections, None, ResetConnectionStats, ResetServerStats, Watches};
    const fn command(
        names: &'static [&'static str],
        access: Access,
        query: ShardQuery,
        format: fn(&StatsSnapshot) -> Value,
    ) -> Command {
        Command { names, access, answer: Answer::FromStats(query, format) }
    }
    &[
        command(&["configuration", "conf", "config"], Anyone, None, configuration),
        command(&["connection_stat_reset", "crst"], LikeWord("crst"), ResetConnectionStats, |_| json!({})),
        command(&["connections", "cons"], LikeWord("cons"), Connections, connections_in_full),
        command(&["dirs"], Anyone, None, dirs),
        command(&["dump"], LikeWord("dump"), None, dump),
        Command {
            names: &["environment", "env", "envi"],
            access: Anyone,
            answer: Answer::Always(|_, _| Value::from_iter(environment())),
        },
        Command {
            names: &["get_trace_mask", "gtmk"],
            access: Anyone,
            answer: Answer::Always(|server, _| json!({ "tracemask": server.trace_mask() })),
        },
        command(&["hash"], Anyone, None, hash),
        command(&["initial_configuration", "icfg"], TokenOnly, None, initial_configuration),
        command(&["is_read_only", "isro"], Anyone, None, |stats| json!({ "read_only": stats.read_only })),
        command(&["last_snapshot", "lsnp"], Anyone, None, last_snapshot),
        command(&["leader", "lead"], Anyone, None, leader),
        command(&["monitor", "mntr"], Anyone, None, |stats| Value::from_iter(Series::of(stats).into_fields())),
        command(&["observers", "obsr"], Anyone, None, observers),
        command(&["ruok"], Anyone, None, |_| json!({})),
        command(&["server_stats", "srvr"], Anyone, None, server_stats),
        Command {
            names: &["set_trace_mask", "stmk"],
            access: LikeWord("stmk"),
            answer: Answer::Always(set_trace_mask),
        },
        command(&["stat_reset", "srst"], LikeWord("srst"), ResetServerStats, |_| json!({})),
        command(&["stats", "stat"], LikeWord("stat"), Connections, server_and_connection_stats),
        command(&["voting_view"], Anyone, None, voting_view),
        command(&["watch_summary", "wchs"], Anyone, Watches, watch_summary),
        command(&["watches", "wchc"], LikeWord("wchc"), Watches, watches),
        command(&["watches_by_path", "wchp"], LikeWord("wchp"), Watches, watches_by_path),
        command(&["zabstate"], Anyone, None, zab_state),
    ]
};

pub async fn list() -> Html<String> {
    let link = |command: &Command| format!("<a href=\"/commands/{0}\">{0}</a><br/>\n", command.names[0]);
    Html(COMMANDS.iter().map(link).collect())
}

/// As in Apache, a command that fails still has status 200, and says why in the field `error`.
pub async fn run(
    State(server): State<Arc<ServerHandle>>,
    Path(name): Path<String>,
    Query(arguments): Query<Arguments>,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    let failure = |status, error: &str| (status, Json(json!({ "command": name, "error": error })));
    let Some(command) = COMMANDS.iter().find(|command| command.names.contains(&name.as_str())) else {
        return failure(StatusCode::OK, &format!("Unknown command: {name}"));
    };
    if let Err(reason) = check_access(&server, command.access, &headers) {
        return failure(StatusCode::UNAUTHORIZED, &reason);
    }
    let fields = match command.answer {
        Answer::Always(format) => Some(format(&server, &arguments)),
        Answer::FromStats(query, format) => stats::report_if_serving(&server, query, format).await,
    };
    match fields {
        Some(fields) => (StatusCode::OK, Json(merged(json!({ "command": command.names[0], "error": null }), fields))),
        None => failure(StatusCode::OK, NOT_SERVING),
    }
}

fn check_access(server: &ServerHandle, access: Access, headers: &HeaderMap) -> Result<(), String> {
    if server.is_authorized(headers) {
        return Ok(());
    }
    match access {
        Access::Anyone => Ok(()),
        Access::LikeWord(word) if server.config.admin.allows(word) => Ok(()),
        Access::LikeWord(word) => {
            Err(format!("this command needs the admin token, or {word} in 4lw.commands.whitelist"))
        }
        Access::TokenOnly => Err("this command needs the admin token".into()),
    }
}

/// Adds the fields of the object `more` to `object`, and replaces fields of the same name.
fn merged(mut object: Value, more: Value) -> Value {
    if let Value::Object(fields) = &mut object
        && let Value::Object(more) = more
    {
        fields.extend(more);
    }
    object
}

/// Java has no unsigned numbers.
fn signed(session: SessionId) -> i64 {
    session.0 as i64
}

fn by_session(paths: BTreeMap<SessionId, BTreeSet<&str>>) -> Value {
    paths.into_iter().map(|(session, paths)| (signed(session).to_string(), json!(paths))).collect()
}

fn configuration(stats: &StatsSnapshot) -> Value {
    let ServerHandle { config, volume, .. } = &*stats.server;
    json!({
        "client_port": port_number(stats.server.client_address().as_ref()),
        "data_dir": volume.snapshots.to_string_lossy(),
        "data_log_dir": volume.logs.to_string_lossy(),
        "tick_time": millis(config.replica.zab.tick),
        "max_client_cnxns": config.connection_limits.per_address.map_or(0, usize::from),
        "min_session_timeout": stats.session_bounds.min_ms,
        "max_session_timeout": stats.session_bounds.max_ms,
        "server_id": stats.myid(),
        "client_port_listen_backlog": -1,
    })
}

fn set_trace_mask(server: &ServerHandle, arguments: &Arguments) -> Value {
    const USAGE: &str = "setTraceMask requires long traceMask argument";
    let Some(text) = arguments.get("traceMask") else { return json!({ "error": USAGE }) };
    let Ok(mask) = text.parse() else { return json!({ "error": format!("{USAGE}, got {text}") }) };
    server.set_trace_mask(mask);
    json!({ "tracemask": mask })
}

fn initial_configuration(stats: &StatsSnapshot) -> Value {
    json!({ "initial_configuration": stats.server.config.text })
}

fn connections_in_full(stats: &StatsSnapshot) -> Value {
    connections(stats, ConnectionDetail::Full)
}

fn server_and_connection_stats(stats: &StatsSnapshot) -> Value {
    merged(server_stats(stats), connections(stats, ConnectionDetail::Brief))
}

fn connections(stats: &StatsSnapshot, detail: ConnectionDetail) -> Value {
    let described = |has_tls: bool| {
        let clients = stats.connections.iter().filter(|client| client.has_tls == has_tls);
        Value::from_iter(clients.map(|client| describe_connection(client, detail)))
    };
    json!({ "connections": described(false), "secure_connections": described(true) })
}

fn describe_connection(client: &ConnectionStats, detail: ConnectionDetail) -> Value {
    let ConnectionStats { address, since, session, traffic, last, .. } = client;
    let brief = json!({
        "remote_socket_address": address.to_string(),
        "interest_ops": 1,
        "outstanding_requests": traffic.outstanding,
        "packets_received": traffic.received,
        "packets_sent": traffic.sent,
    });
    if detail == ConnectionDetail::Brief {
        return brief;
    }
    let (session, timeout) = session.unwrap_or((SessionId::NONE, Duration::ZERO));
    let latency = Latency::of(traffic);
    let rest = json!({
        "session_id": signed(session),
        "last_operation": abbreviation(last.op),
        "established": clock::unix_ms_at(*since),
        "session_timeout": millis(timeout),
        "last_cxid": last.xid,
        "last_zxid": last.zxid.0 as i64,
        "last_response_time": millis(last.answered_at),
        "last_latency": millis(last.latency),
        "min_latency": latency.min,
        "avg_latency": latency.average as u64,
        "max_latency": latency.max,
    });
    merged(brief, rest)
}

fn dirs(stats: &StatsSnapshot) -> Value {
    let sizes = stats.directory_sizes();
    json!({ "datadir_size": sizes.snapshots, "logdir_size": sizes.logs })
}

fn dump(stats: &StatsSnapshot) -> Value {
    json!({ "session_id_to_ephemeral_paths": by_session(stats.ephemerals()) })
}

fn hash(stats: &StatsSnapshot) -> Value {
    let digest = json!({
        "zxid": stats.tree.zxid().0,
        "digest": stats.tree.digest() as i64,
        "digest_version": DIGEST_VERSION,
    });
    json!({ "digests": [digest] })
}

fn last_snapshot(stats: &StatsSnapshot) -> Value {
    let entries = std::fs::read_dir(&stats.server.volume.snapshots).into_iter().flatten().flatten();
    let (zxid, timestamp) = entries.filter_map(snapshot_zxid_and_time).max().unwrap_or((Zxid::NONE.0, -1));
    json!({ "zxid": format!("{zxid:x}"), "timestamp": timestamp })
}

/// For a snapshot file: the zxid in its name, and when it was written, in seconds since 1970.
fn snapshot_zxid_and_time(entry: DirEntry) -> Option<(u64, i64)> {
    let name = entry.file_name();
    // A compressed snapshot has a further extension.
    let digits = name.to_str()?.strip_prefix("snapshot.")?.split('.').next()?;
    let written_at = entry.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, written_at.as_secs() as i64))
}

fn leader(stats: &StatsSnapshot) -> Value {
    let id = match stats.consensus.leader {
        Some(id) if !stats.is_standalone() => id,
        _ => return json!({ "error": "server is not initialized" }),
    };
    let host = stats.consensus.membership.members.get(&id).map_or("", |member| &member.quorum.host);
    json!({ "is_leader": stats.is_leader(), "leader_id": id.0, "leader_ip": host })
}

fn observers(stats: &StatsSnapshot) -> Value {
    let observers: Vec<_> = stats.observers().map(|id| json!({ "sid": id })).collect();
    json!({ "synced_observers": observers.len(), "observers": observers })
}

fn server_stats(stats: &StatsSnapshot) -> Value {
    let latency = Latency::of(&stats.traffic);
    let sizes = stats.directory_sizes();
    let Traffic { received, sent, connections, outstanding, .. } = stats.traffic;
    let mut fields = json!({
        "version": VERSION,
        "client_response": buffer_sizes(stats.clients.response_sizes),
        "read_only": stats.read_only,
        "node_count": stats.node_count(),
        "server_stats": {
            "packets_sent": sent,
            "packets_received": received,
            "data_dir_size": sizes.snapshots,
            "log_dir_size": sizes.logs,
            "last_processed_zxid": stats.tree.zxid().0,
            "outstanding_requests": outstanding,
            "server_state": stats.mode().name(),
            "avg_latency": latency.average,
            "max_latency": latency.max,
            "min_latency": latency.min,
            "num_alive_client_connections": connections,
            "uptime": millis(clock::uptime()),
            "client_response_stats": buffer_sizes(stats.clients.response_sizes),
            "fsync_threshold_exceed_count": timings::SLOW_SYNCS.get(),
            "auth_failed_count": turned_away::CLIENT_HANDSHAKES.get(),
            "non_mtlslocal_conn_count": admitted::PLAIN_LOCAL.get(),
            "non_mtlsremote_conn_count": admitted::PLAIN_REMOTE.get(),
        },
    });
    if stats.is_leader() {
        fields["proposal_stats"] = buffer_sizes(stats.totals.proposal_sizes);
    }
    fields
}

fn buffer_sizes(sizes: Sizes) -> Value {
    let BufferSizes { last, min, max } = BufferSizes::of(sizes);
    json!({ "last_buffer_size": last, "min_buffer_size": min, "max_buffer_size": max })
}

fn texts(addresses: Vec<Address>) -> Vec<String> {
    addresses.iter().map(Address::to_string).collect()
}

fn voting_view(stats: &StatsSnapshot) -> Value {
    let mut voters = Map::new();
    if !stats.is_standalone() {
        for (id, member) in stats.consensus.membership.members.iter().filter(|(_, member)| !member.observer) {
            let description = json!({
                "server_addresses": texts(member.quorum_addresses()),
                "election_addresses": texts(member.election_addresses()),
                "client_address": member.client.as_ref().map(ToString::to_string).unwrap_or_default(),
                "learner_type": "participant",
            });
            voters.insert(id.to_string(), description);
        }
    }
    json!({ "current_config": voters })
}

fn watch_summary(stats: &StatsSnapshot) -> Value {
    let summary = stats.watch_summary();
    json!({ "num_connections": summary.connections, "num_paths": summary.paths, "num_total_watches": summary.watches })
}

fn watches(stats: &StatsSnapshot) -> Value {
    json!({ "session_id_to_watched_paths": by_session(stats.watches_by_session()) })
}

fn watches_by_path(stats: &StatsSnapshot) -> Value {
    let by_path =
        stats.watches_by_path().into_iter().map(|(path, ids)| (path, Value::from_iter(ids.into_iter().map(signed))));
    json!({ "path_to_session_ids": Value::from_iter(by_path) })
}

fn zab_state(stats: &StatsSnapshot) -> Value {
    if stats.is_standalone() || stats.read_only {
        return json!({ "voting": false, "zabstate": "" });
    }
    let address_list =
        |all: Vec<Address>| json!({ "one": all[0].to_string(), "all_addresses": texts(all), "empty": false });
    let zxid = stats.tree.zxid();
    let own = stats.own_member();
    json!({
        "myid": stats.myid(),
        "is_leader": stats.is_leader(),
        "quorum_address": own.map(|own| address_list(own.quorum_addresses())),
        "election_address": own.map(|own| address_list(own.election_addresses())),
        "client_address": stats.server.client_address().as_ref().map(ToString::to_string),
        "voting": own.is_some_and(|own| !own.observer),
        "last_zxid": zxid.to_string(),
        "zab_epoch": zxid.epoch().0,
        "zab_counter": zxid.counter(),
        "zabstate": "broadcast",
    })
}
