//! Four-letter words. Monitoring tools parse these answers, so their layout is Apache's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Result, Write};
use std::sync::Arc;

use serde_json::Value;
use zabra_replica::{Client, ConnectionId, Traffic};

use super::Server;
use super::facts::{Errand, Facts, NOT_SERVING, VERSION, abbreviation, environment, latency_ms, millis, unix_ms};
use crate::config::ClientPort;
use crate::net::ShardMessage;

type Printer = fn(&Facts, &mut String) -> Result;

/// The words that only a serving server answers.
const WORDS: &[(&str, Errand, Printer)] = &[
    ("conf", Errand::Nothing, conf),
    ("cons", Errand::Clients, |facts, out| clients(facts, out, true)),
    ("crst", Errand::ResetConnections, |_, out| writeln!(out, "Connection stats reset.")),
    ("dirs", Errand::Nothing, dirs),
    ("dump", Errand::Nothing, dump),
    ("hash", Errand::Nothing, |facts, out| writeln!(out, "{:x}: {}", facts.tree.zxid().0, facts.tree.digest() as i64)),
    ("isro", Errand::Nothing, |facts, out| out.write_str(if facts.read_only { "ro" } else { "rw" })),
    ("mntr", Errand::Nothing, mntr),
    ("srst", Errand::ResetTraffic, |_, out| writeln!(out, "Server stats reset.")),
    ("srvr", Errand::Nothing, |facts, out| srvr(facts, out, false)),
    ("stat", Errand::Clients, |facts, out| srvr(facts, out, true)),
    ("wchc", Errand::Watches, wchc),
    ("wchp", Errand::Watches, wchp),
    ("wchs", Errand::Watches, wchs),
];

impl Server {
    /// Answers the word that a connection opened with.
    pub async fn take_word(self: Arc<Self>, connection: ConnectionId, word: [u8; 4]) {
        let answer = self.answer_word(&String::from_utf8_lossy(&word)).await;
        if let Some(shards) = self.shards.get() {
            shards[connection.shard()]
                .send(ShardMessage::Call(Box::new(move |shard| shard.answer(connection, &answer))));
        }
    }

    /// An unknown word gets no answer.
    async fn answer_word(self: &Arc<Self>, word: &str) -> String {
        let known = WORDS.iter().find(|(name, ..)| *name == word);
        match (word, known) {
            (_, None) if !matches!(word, "ruok" | "envi") => String::new(),
            _ if !self.config.admin.allows(word) => {
                format!("{word} is not executed because it is not in the whitelist.\n")
            }
            ("ruok", _) => "imok".into(),
            (_, None) => environment()
                .iter()
                .fold("Environment:\n".into(), |out, (key, value)| out + key + "=" + &bare(value) + "\n"),
            (_, Some(&(_, errand, print))) => {
                let printed = self.report(errand, move |facts| {
                    let mut out = String::new();
                    print(facts, &mut out).expect("a String takes every write");
                    out
                });
                printed.await.unwrap_or_else(|| if word == "isro" { "null".into() } else { format!("{NOT_SERVING}\n") })
            }
        }
    }
}

/// Without the quotes that JSON puts round a string.
fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn srvr(facts: &Facts, out: &mut String, with_clients: bool) -> Result {
    writeln!(out, "Zookeeper version: {VERSION}")?;
    if facts.read_only {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    if with_clients {
        writeln!(out, "Clients:")?;
        clients(facts, out, false)?;
    }
    let (min, average, max) = latency_ms(&facts.traffic);
    let Traffic { received, sent, connections, outstanding, .. } = facts.traffic;
    writeln!(out, "Latency min/avg/max: {min}/{average:?}/{max}\nReceived: {received}\nSent: {sent}")?;
    writeln!(out, "Connections: {connections}\nOutstanding: {outstanding}\nZxid: {}", facts.tree.zxid())?;
    writeln!(out, "Mode: {}\nNode count: {}", facts.mode(), facts.node_count())
}

fn clients(facts: &Facts, out: &mut String, in_full: bool) -> Result {
    for Client { address, since, session, traffic, last, .. } in &facts.clients {
        write!(out, " /{address}[1](queued={},recved={},sent={}", traffic.outstanding, traffic.received, traffic.sent)?;
        if let Some((session, timeout)) = session.filter(|_| in_full) {
            let (min, average, max) = latency_ms(traffic);
            write!(out, ",sid={session},lop={},est={},to={}", abbreviation(last.op), unix_ms(*since), millis(timeout))?;
            if last.xid >= 0 {
                write!(out, ",lcxid={:#x}", last.xid)?;
            }
            write!(out, ",lzxid={},lresp={},llat={}", last.zxid, millis(last.answered_at), millis(last.latency))?;
            write!(out, ",minlat={min},avglat={},maxlat={max}", average as u64)?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

fn mntr(facts: &Facts, out: &mut String) -> Result {
    facts.monitor().iter().try_for_each(|(key, value)| writeln!(out, "zk_{key}\t{}", bare(value)))
}

fn conf(facts: &Facts, out: &mut String) -> Result {
    let (config, volume, bounds) = (&facts.server.config, &facts.server.volume, facts.session_bounds);
    let (zab, (data_size, log_size)) = (&config.replica.zab, facts.directory_sizes());
    writeln!(
        out,
        "clientPort={}\nsecureClientPort={}",
        ClientPort::number(&config.client),
        ClientPort::number(&config.secure_client)
    )?;
    writeln!(out, "dataDir={}\ndataDirSize={data_size}", volume.snapshots.display())?;
    writeln!(out, "dataLogDir={}\ndataLogSize={log_size}", volume.logs.display())?;
    writeln!(out, "tickTime={}\nmaxClientCnxns={}", millis(zab.tick), config.max_connections_per_address)?;
    writeln!(out, "minSessionTimeout={}\nmaxSessionTimeout={}", bounds.min_ms, bounds.max_ms)?;
    writeln!(out, "clientPortListenBacklog=-1\nserverId={}", facts.id())?;
    if facts.is_standalone() {
        return Ok(());
    }
    let ticks = |limit| millis(limit) / millis(zab.tick);
    writeln!(out, "initLimit={}\nsyncLimit={}\nelectionAlg=3", ticks(zab.init_limit), ticks(zab.sync_limit))?;
    if let Some(own) = facts.own_member() {
        writeln!(out, "electionPort={}\nquorumPort={}", own.election_port, own.quorum.port)?;
    }
    let is_observer = facts.own_member().map_or(zab.observer, |own| own.observer);
    write!(out, "peerType={}\nmembership: \n{}", u8::from(is_observer), facts.consensus.membership)
}

fn dirs(facts: &Facts, out: &mut String) -> Result {
    let (data_size, log_size) = facts.directory_sizes();
    writeln!(out, "datadir_size: {data_size}\nlogdir_size: {log_size}")
}

fn dump(facts: &Facts, out: &mut String) -> Result {
    writeln!(out, "SessionTracker dump:\nGlobal Sessions({}):", facts.tree.sessions().len())?;
    facts.tree.sessions().try_for_each(|(session, timeout_ms)| writeln!(out, "{session}\t{timeout_ms}ms"))?;
    let ephemerals = facts.ephemerals();
    writeln!(out, "ephemeral nodes dump:\nSessions with Ephemerals ({}):", ephemerals.len())?;
    outline(out, ephemerals, ":")?;
    writeln!(out, "Connections dump:")
}

fn wchc(facts: &Facts, out: &mut String) -> Result {
    outline(out, facts.watches_by_session(), "")?;
    writeln!(out)
}

fn wchp(facts: &Facts, out: &mut String) -> Result {
    outline(out, facts.watches_by_path(), "")?;
    writeln!(out)
}

fn wchs(facts: &Facts, out: &mut String) -> Result {
    let (connections, paths, total) = facts.watch_summary();
    writeln!(out, "{connections} connections watching {paths} paths\nTotal watches:{total}")
}

/// Each heading on a line, with its items indented below.
fn outline(out: &mut String, groups: BTreeMap<impl Display, BTreeSet<impl Display>>, suffix: &str) -> Result {
    for (heading, items) in groups {
        writeln!(out, "{heading}{suffix}")?;
        items.iter().try_for_each(|item| writeln!(out, "\t{item}"))?;
    }
    Ok(())
}
