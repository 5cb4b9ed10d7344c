//! Four-letter words, which a caller sends to a client port in place of a session's handshake.
//!
//! Monitoring tools parse these answers, so their layout is exactly Apache's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::sync::Arc;

use serde_json::Value;
use tokio::runtime::Handle;
use zabra_replica::{Command, ConnectionStats, Shard, Traffic};

use super::handle::ServerHandle;
use super::series::{BufferSizes, Series};
use super::stats::{
    self, ConnectionDetail, Latency, NOT_SERVING, ShardQuery, StatsSnapshot, VERSION, abbreviation, environment,
    millis, port_number,
};
use crate::process::clock;
use crate::runtime::ShardMessage;

enum Answer {
    /// Given in every role.
    Always(fn(&ServerHandle) -> String),
    /// Given in every role, to a word that a number of eight bytes follows.
    WithArgument(fn(&ServerHandle, i64) -> String),
    /// Given only while the server serves clients.
    FromStats(ShardQuery, fn(&StatsSnapshot, &mut String) -> fmt::Result),
}

fn look_up(word: &str) -> Option<Answer> {
    use Answer::{Always, FromStats, WithArgument};
    Some(match word {
        "conf" => FromStats(ShardQuery::None, conf),
        "cons" => FromStats(ShardQuery::Connections, |stats, out| connections(stats, out, ConnectionDetail::Full)),
        "crst" => FromStats(ShardQuery::ResetConnectionStats, |_, out| writeln!(out, "Connection stats reset.")),
        "dirs" => FromStats(ShardQuery::None, dirs),
        "dump" => FromStats(ShardQuery::None, dump),
        "envi" => Always(|_| envi()),
        "gtmk" => Always(|server| server.trace_mask().to_string()),
        "hash" => FromStats(ShardQuery::None, hash),
        "isro" => FromStats(ShardQuery::None, |stats, out| out.write_str(if stats.read_only { "ro" } else { "rw" })),
        "mntr" => FromStats(ShardQuery::None, mntr),
        "ruok" => Always(|_| "imok".into()),
        "srst" => FromStats(ShardQuery::ResetServerStats, |_, out| writeln!(out, "Server stats reset.")),
        "srvr" => FromStats(ShardQuery::None, srvr),
        "stat" => FromStats(ShardQuery::Connections, stat),
        "stmk" => WithArgument(stmk),
        "wchc" => FromStats(ShardQuery::Watches, wchc),
        "wchp" => FromStats(ShardQuery::Watches, wchp),
        "wchs" => FromStats(ShardQuery::Watches, wchs),
        _ => return None,
    })
}

/// Returns the function that a shard calls with each word. The answer is made on the current tokio runtime, and is sent
/// back to the connection's shard.
pub fn word_handler(server: Arc<ServerHandle>) -> impl Fn(Command) + Send {
    let runtime = Handle::current();
    move |command| {
        runtime.spawn(reply(server.clone(), command));
    }
}

async fn reply(server: Arc<ServerHandle>, Command { connection, word, argument }: Command) {
    let text = answer(&server, &String::from_utf8_lossy(&word), argument).await;
    let call = move |shard: &mut Shard| match text {
        Some(text) => shard.answer(connection, &text),
        None => shard.read_argument(connection),
    };
    if let Some(running) = server.running() {
        running.shards[connection.shard()].send(ShardMessage::Call(Box::new(call)));
    }
}

/// Returns `None` if the word's argument must be read first. As in Apache, a word that is not allowed is refused
/// without waiting for its argument. An unknown word gets an empty answer.
async fn answer(server: &Arc<ServerHandle>, word: &str, argument: Option<i64>) -> Option<String> {
    let Some(answer) = look_up(word) else { return Some(String::new()) };
    if !server.config.admin.allows(word) {
        return Some(format!("{word} is not executed because it is not in the whitelist.\n"));
    }
    let (query, print) = match answer {
        Answer::Always(text) => return Some(text(server)),
        Answer::WithArgument(text) => return argument.map(|argument| text(server, argument)),
        Answer::FromStats(query, print) => (query, print),
    };
    let report = stats::report_if_serving(server, query, move |stats| {
        let mut out = String::new();
        print(stats, &mut out).expect("a String takes every write");
        out
    });
    Some(match report.await {
        Some(text) => text,
        None if word == "isro" => "null".into(),
        None => format!("{NOT_SERVING}\n"),
    })
}

/// Prints a value without the quotes that JSON puts round a string.
fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn envi() -> String {
    let mut out = String::from("Environment:\n");
    for (key, value) in environment() {
        out += &format!("{key}={}\n", unquoted(&value));
    }
    out
}

fn stmk(server: &ServerHandle, mask: i64) -> String {
    server.set_trace_mask(mask);
    mask.to_string()
}

fn srvr(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    version_and_warning(stats, out)?;
    server_stats(stats, out)
}

fn stat(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    version_and_warning(stats, out)?;
    writeln!(out, "Clients:")?;
    connections(stats, out, ConnectionDetail::Brief)?;
    server_stats(stats, out)
}

fn version_and_warning(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    writeln!(out, "Zookeeper version: {VERSION}")?;
    if stats.read_only {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    Ok(())
}

fn server_stats(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    let Latency { min, average, max } = Latency::of(&stats.traffic);
    let Traffic { received, sent, connections, outstanding, .. } = stats.traffic;
    // The debug format gives a whole number its ".0", as Java does.
    writeln!(out, "Latency min/avg/max: {min}/{average:?}/{max}")?;
    writeln!(out, "Received: {received}")?;
    writeln!(out, "Sent: {sent}")?;
    writeln!(out, "Connections: {connections}")?;
    writeln!(out, "Outstanding: {outstanding}")?;
    writeln!(out, "Zxid: {}", stats.tree.zxid())?;
    writeln!(out, "Mode: {}", stats.mode().name())?;
    writeln!(out, "Node count: {}", stats.node_count())?;
    if stats.is_leader() {
        let BufferSizes { last, min, max } = BufferSizes::of(stats.totals.proposal_sizes);
        writeln!(out, "Proposal sizes last/min/max: {last}/{min}/{max}")?;
    }
    Ok(())
}

fn connections(stats: &StatsSnapshot, out: &mut String, detail: ConnectionDetail) -> fmt::Result {
    for ConnectionStats { address, since, session, traffic, last, .. } in &stats.connections {
        write!(out, " /{address}[1](queued={},recved={},sent={}", traffic.outstanding, traffic.received, traffic.sent)?;
        if detail == ConnectionDetail::Full
            && let Some((session, timeout)) = session
        {
            write!(out, ",sid={session},lop={}", abbreviation(last.op))?;
            write!(out, ",est={},to={}", clock::unix_ms_at(*since), millis(*timeout))?;
            if last.xid >= 0 {
                write!(out, ",lcxid={:#x}", last.xid)?;
            }
            write!(out, ",lzxid={},lresp={},llat={}", last.zxid, millis(last.answered_at), millis(last.latency))?;
            let Latency { min, average, max } = Latency::of(traffic);
            write!(out, ",minlat={min},avglat={},maxlat={max}", average as u64)?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

fn mntr(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    for (key, value) in Series::of(stats).into_fields() {
        writeln!(out, "zk_{key}\t{}", unquoted(&value))?;
    }
    Ok(())
}

fn conf(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    let ServerHandle { config, volume, .. } = &*stats.server;
    let zab = &config.replica.zab;
    let sizes = stats.directory_sizes();
    writeln!(out, "clientPort={}", port_number(stats.server.client_address().as_ref()))?;
    writeln!(out, "secureClientPort={}", port_number(config.client_ports.secure.as_ref()))?;
    writeln!(out, "dataDir={}", volume.snapshots.display())?;
    writeln!(out, "dataDirSize={}", sizes.snapshots)?;
    writeln!(out, "dataLogDir={}", volume.logs.display())?;
    writeln!(out, "dataLogSize={}", sizes.logs)?;
    writeln!(out, "tickTime={}", millis(zab.tick))?;
    writeln!(out, "maxClientCnxns={}", config.connection_limits.per_address.map_or(0, usize::from))?;
    writeln!(out, "minSessionTimeout={}", stats.session_bounds.min_ms)?;
    writeln!(out, "maxSessionTimeout={}", stats.session_bounds.max_ms)?;
    writeln!(out, "clientPortListenBacklog=-1")?;
    writeln!(out, "serverId={}", stats.myid())?;
    if stats.is_standalone() {
        return Ok(());
    }
    writeln!(out, "initLimit={}", millis(zab.init_limit) / millis(zab.tick))?;
    writeln!(out, "syncLimit={}", millis(zab.sync_limit) / millis(zab.tick))?;
    writeln!(out, "electionAlg=3")?;
    if let Some(own) = stats.own_member() {
        writeln!(out, "electionPort={}", own.election_port)?;
        writeln!(out, "quorumPort={}", own.quorum.port)?;
    }
    let is_observer = stats.own_member().map_or(zab.observer, |own| own.observer);
    writeln!(out, "peerType={}", u8::from(is_observer))?;
    write!(out, "membership: \n{}", stats.consensus.membership)
}

fn dirs(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    let sizes = stats.directory_sizes();
    writeln!(out, "datadir_size: {}", sizes.snapshots)?;
    writeln!(out, "logdir_size: {}", sizes.logs)
}

fn dump(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    writeln!(out, "SessionTracker dump:")?;
    writeln!(out, "Global Sessions({}):", stats.tree.sessions().len())?;
    for (session, timeout_ms) in stats.tree.sessions() {
        writeln!(out, "{session}\t{timeout_ms}ms")?;
    }
    let ephemerals = stats.ephemerals();
    writeln!(out, "ephemeral nodes dump:")?;
    writeln!(out, "Sessions with Ephemerals ({}):", ephemerals.len())?;
    outline(out, ephemerals, ":")?;
    writeln!(out, "Connections dump:")
}

fn hash(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    writeln!(out, "{:x}: {}", stats.tree.zxid().0, stats.tree.digest() as i64)
}

fn wchc(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    outline(out, stats.watches_by_session(), "")?;
    writeln!(out)
}

fn wchp(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    outline(out, stats.watches_by_path(), "")?;
    writeln!(out)
}

fn wchs(stats: &StatsSnapshot, out: &mut String) -> fmt::Result {
    let summary = stats.watch_summary();
    writeln!(out, "{} connections watching {} paths", summary.connections, summary.paths)?;
    writeln!(out, "Total watches:{}", summary.watches)
}

/// Prints each heading on a line that ends in `suffix`, with the heading's items indented below.
fn outline(out: &mut String, groups: BTreeMap<impl Display, BTreeSet<impl Display>>, suffix: &str) -> fmt::Result {
    for (heading, items) in groups {
        writeln!(out, "{heading}{suffix}")?;
        for item in items {
            writeln!(out, "\t{item}")?;
        }
    }
    Ok(())
}
