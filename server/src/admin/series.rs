//! Apache's metrics. This is the one list that `mntr`, `/commands/monitor` and `/metrics` are all made from.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde_json::Value;
use zabra_replica::{Distribution, Refusal, Refusals, Sizes, Summary};
use zabra_tree::NamespaceQuota;

use super::stats::{Latency, Mode, StatsSnapshot, VERSION, millis, to_four_places};
use crate::process::clock;
use crate::runtime::{admitted, timings, turned_away};

/// The percentiles of `mntr`, each with the start of its name.
const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)];

/// What one series stands at.
pub enum Reading {
    /// Prometheus has no texts, so `/metrics` leaves these out.
    Text(&'static str),
    Gauge(Value),
    Counter(u64),
    /// A gauge for each top-level node that has quotas.
    GaugeByNamespace(Vec<(String, i64)>),
    CounterByNamespace(Vec<(String, u64)>),
    /// A summary of plain numbers.
    Amounts(Summary),
    /// A summary of times. Some also know the median of their latest samples.
    Times {
        all: Summary,
        recent_median: Option<Duration>,
    },
    /// A summary of times that has percentiles.
    Latencies(Box<Distribution>),
}

/// Each series' name and reading, in the order in which they are shown.
#[derive(Default)]
pub struct Series(pub Vec<(&'static str, Reading)>);

impl Series {
    pub fn of(stats: &StatsSnapshot) -> Self {
        let mut series = Self::default();
        // Datadog's agent takes the first line for the version.
        series.text("version", VERSION);
        series.text("server_state", stats.mode().name());
        series.add_requests(stats);
        series.add_connections(stats);
        series.add_tree(stats);
        series.add_quotas(stats);
        series.add_process();
        series.add_disk(stats);
        series.add_elections(stats);
        series.add_broadcast(stats);
        series.add_role(stats);
        series
    }

    fn add_requests(&mut self, stats: &StatsSnapshot) {
        let StatsSnapshot { traffic, clients, shared, .. } = stats;
        let latency = Latency::of(traffic);
        self.gauge("avg_latency", latency.average);
        self.gauge("max_latency", latency.max);
        self.gauge("min_latency", latency.min);
        self.gauge("packets_received", traffic.received);
        self.gauge("packets_sent", traffic.sent);
        self.gauge("outstanding_requests", traffic.outstanding);
        let latencies = shared.latencies();
        self.latencies("readlatency", latencies.reads.distribution());
        self.latencies("updatelatency", latencies.writes.distribution());
        self.counter("bytes_received_count", clients.bytes_received);
        self.counter("response_bytes", clients.reply_bytes);
        self.counter("watch_bytes", clients.event_bytes);
        let sizes = BufferSizes::of(clients.response_sizes);
        self.gauge("last_client_response_size", sizes.last);
        self.gauge("min_client_response_size", sizes.min);
        self.gauge("max_client_response_size", sizes.max);
        self.counter("request_throttle_wait_count", shared.refusals.count_of(Refusal::Throttled));
        self.counter("stale_requests_dropped", stats.totals.dropped_requests);
        self.counter("stale_replies", stats.totals.unanswered_requests);
    }

    fn add_connections(&mut self, stats: &StatsSnapshot) {
        let clients = &stats.clients;
        self.gauge("num_alive_connections", stats.traffic.connections);
        self.counter("connection_request_count", clients.handshakes);
        self.counter("connection_revalidate_count", clients.resumptions);
        self.counter("connection_drop_count", clients.hang_ups);
        self.counter("connection_rejected", turned_away::BY_ADDRESS_LIMIT.get() + turned_away::BY_TOTAL_LIMIT.get());
        self.counter("sessionless_connections_expired", clients.sessionless_timeouts);
        self.counter("cnxn_closed_without_zk_server_running", clients.handshakes_without_service);
        self.gauge("outstanding_tls_handshake", admitted::tls_handshakes());
        // Apache counts a failed TLS handshake under both of these names, and a failed login under neither.
        self.counter("unsuccessful_handshake", turned_away::CLIENT_HANDSHAKES.get());
        self.gauge("auth_failed_count", turned_away::CLIENT_HANDSHAKES.get());
        self.gauge("non_mtls_local_conn_count", admitted::PLAIN_LOCAL.get());
        self.gauge("non_mtls_remote_conn_count", admitted::PLAIN_REMOTE.get());
        self.counter("ensemble_auth_success", clients.right_ensembles);
        self.counter("ensemble_auth_fail", clients.wrong_ensembles);
        self.counter("ensemble_auth_skip", clients.unchecked_ensembles);
    }

    fn add_tree(&mut self, stats: &StatsSnapshot) {
        let tree = &stats.tree;
        self.gauge("znode_count", stats.node_count());
        self.gauge("ephemerals_count", tree.ephemeral_count());
        self.gauge("approximate_data_size", tree.data_size());
        self.gauge("global_sessions", tree.sessions().len());
        self.gauge("local_sessions", stats.clients.read_only_sessions);
        self.counter("stale_sessions_expired", stats.totals.expired_sessions);
        self.counter("digest_mismatches_count", stats.consensus.digest_mismatches);
        self.gauge("watch_count", stats.traffic.watches);
        let fired = stats.shared.fired_watches();
        self.amounts("node_created_watch_count", fired.created);
        self.amounts("node_deleted_watch_count", fired.deleted);
        self.amounts("node_changed_watch_count", fired.data_changed);
        self.amounts("node_children_watch_count", fired.children_changed);
    }

    fn add_quotas(&mut self, stats: &StatsSnapshot) {
        let quotas = stats.tree.quotas_by_namespace(Refusals::MAX_NAMESPACES);
        let mut add = |name, value_of: fn(&NamespaceQuota) -> i64| {
            let values = quotas.iter().map(|(namespace, quota)| (namespace.clone(), value_of(quota)));
            self.0.push((name, Reading::GaugeByNamespace(values.collect())));
        };
        add("quota_count_limit_per_namespace", |quota| quota.count_limit);
        add("quota_bytes_limit_per_namespace", |quota| quota.bytes_limit);
        add("quota_count_usage_per_namespace", |quota| quota.count_usage);
        add("quota_bytes_usage_per_namespace", |quota| quota.bytes_usage);
        let refused = stats.shared.refusals.over_quota_by_namespace().into_iter().collect();
        self.0.push(("quota_exceeded_error_per_namespace", Reading::CounterByNamespace(refused)));
    }

    fn add_process(&mut self) {
        self.gauge("uptime", millis(clock::uptime()));
        if let Ok(open_files) = std::fs::read_dir("/proc/self/fd") {
            self.gauge("open_file_descriptor_count", open_files.count());
        }
        if let Some(limit) = getrlimit(Resource::Nofile).current {
            self.gauge("max_file_descriptor_count", limit);
        }
    }

    fn add_disk(&mut self, stats: &StatsSnapshot) {
        let syncs = timings::LOG_SYNCS.samples();
        for (name, samples) in [("fsynctime", &syncs), ("snapshottime", &timings::SNAPSHOTS.samples())] {
            self.0.push((name, Reading::Times { all: samples.all.summary(), recent_median: samples.recent_median() }));
        }
        self.latencies("sync_processor_queue_flush_time_ms", &syncs.all);
        self.amounts("sync_processor_batch_size", *timings::TRANSACTIONS_PER_SYNC.lock());
        self.counter("snapshot_error_count", stats.server.failed_backups.get());
        self.times("dbinittime", Summary::of(stats.server.load_time().as_micros() as u64, 1));
        self.amounts("startup_txns_loaded", Summary::of(stats.totals.loaded_transactions, 1));
    }

    fn add_elections(&mut self, stats: &StatsSnapshot) {
        let StatsSnapshot { consensus, totals, .. } = stats;
        // Each leadership came after one election, and a server without a leader is in one more.
        self.counter("looking_count", consensus.totals.leaderships + u64::from(consensus.leader.is_none()));
        self.times("election_time", consensus.totals.times_between_leaderships);
        self.times("unavailable_time", consensus.totals.times_between_leaderships);
        self.times("leader_unavailable_time", totals.times_before_leading);
        self.times("follower_sync_time", totals.follower_sync_times);
        self.times("observer_sync_time", totals.observer_sync_times);
        self.counter("diff_count", totals.diffs.count);
        self.counter("snap_count", totals.snaps.count);
        self.amounts("inflight_diff_count", totals.diffs);
        self.amounts("inflight_snap_count", totals.snaps);
    }

    fn add_broadcast(&mut self, stats: &StatsSnapshot) {
        let totals = &stats.totals;
        self.counter("proposal_count", totals.proposals);
        self.counter("commit_count", stats.consensus.totals.commits);
        self.counter("learner_proposal_received_count", totals.proposals_received);
        self.counter("learner_commit_received_count", totals.commits_received);
        self.counter("revalidate_count", totals.revalidations);
        self.latencies("proposal_latency", &totals.age_when_received);
        self.latencies("proposal_ack_creation_latency", &totals.age_when_stored);
        self.latencies("quorum_ack_latency", &totals.age_when_committed);
        self.latencies("commit_propagation_latency", &totals.age_when_commit_received);
        self.latencies("propagation_latency", &totals.age_when_applied);
    }

    /// Tools tell the roles apart by which of these series are there.
    fn add_role(&mut self, stats: &StatsSnapshot) {
        let StatsSnapshot { consensus, totals, .. } = stats;
        if let Some(peer_state) = stats.mode().peer_state() {
            self.text("peer_state", peer_state);
            self.gauge("quorum_size", consensus.membership.voters().count());
        }
        if stats.mode() == Mode::Observer
            && let Some(leader) = consensus.leader
        {
            self.gauge("observer_master_id", leader.0);
        }
        if !stats.is_leader() {
            return;
        }
        let followers = || consensus.lags.iter().filter(|lag| !lag.observer);
        let voting = followers().filter(|lag| consensus.membership.is_voter(lag.id)).count();
        self.gauge("learners", totals.learners);
        self.gauge("synced_followers", voting);
        self.gauge("synced_non_voting_followers", followers().count() - voting);
        self.gauge("synced_observers", stats.observers().count());
        self.gauge("pending_syncs", totals.pending_syncs);
        self.gauge("leader_uptime", millis(clock::uptime().saturating_sub(consensus.leader_changed_at)));
        let sizes = BufferSizes::of(totals.proposal_sizes);
        self.gauge("last_proposal_size", sizes.last);
        self.gauge("min_proposal_size", sizes.min);
        self.gauge("max_proposal_size", sizes.max);
    }

    fn text(&mut self, name: &'static str, text: &'static str) {
        self.0.push((name, Reading::Text(text)));
    }

    fn gauge(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.push((name, Reading::Gauge(value.into())));
    }

    fn counter(&mut self, name: &'static str, count: u64) {
        self.0.push((name, Reading::Counter(count)));
    }

    fn amounts(&mut self, name: &'static str, amounts: Summary) {
        self.0.push((name, Reading::Amounts(amounts)));
    }

    fn times(&mut self, name: &'static str, all: Summary) {
        self.0.push((name, Reading::Times { all, recent_median: None }));
    }

    fn latencies(&mut self, name: &'static str, latencies: &Distribution) {
        self.0.push((name, Reading::Latencies(Box::new(*latencies))));
    }

    /// The fields of `mntr` and `/commands/monitor`, where a summary is several fields.
    pub fn into_fields(self) -> Vec<(String, Value)> {
        const MICROS_PER_MILLI: f64 = 1e3;
        let mut fields = Vec::new();
        for (name, reading) in self.0 {
            match reading {
                Reading::Text(text) => fields.push((name.into(), text.into())),
                Reading::Gauge(value) => fields.push((name.into(), value)),
                Reading::Counter(count) => fields.push((name.into(), count.into())),
                Reading::GaugeByNamespace(values) => fields.extend(namespace_fields(name, values)),
                Reading::CounterByNamespace(counts) => fields.extend(namespace_fields(name, counts)),
                Reading::Amounts(all) => fields.extend(summary_fields(name, all, 1.0)),
                Reading::Times { all, .. } => fields.extend(summary_fields(name, all, MICROS_PER_MILLI)),
                Reading::Latencies(all) => {
                    fields.extend(summary_fields(name, all.summary(), MICROS_PER_MILLI));
                    for (prefix, fraction) in PERCENTILES {
                        let value = whole(all.quantile(fraction).unwrap_or(0), MICROS_PER_MILLI);
                        fields.push((format!("{prefix}_{name}"), value));
                    }
                }
            }
        }
        fields
    }
}

/// Telegraf fails a whole scrape over one name with other characters than these, so each of those becomes an underscore.
fn namespace_fields(name: &str, values: Vec<(String, impl Into<Value>)>) -> impl Iterator<Item = (String, Value)> {
    let is_unsafe = |character: char| !character.is_ascii_alphanumeric() && !"_.-".contains(character);
    values
        .into_iter()
        .map(move |(namespace, value)| (format!("{}_{name}", namespace.replace(is_unsafe, "_")), value.into()))
}

/// Only the average has a fraction, as in Apache. Telegraf takes a field's type from its text, and InfluxDB refuses a
/// field whose type has changed.
fn summary_fields(name: &str, summary: Summary, unit: f64) -> [(String, Value); 5] {
    [
        (format!("avg_{name}"), to_four_places(summary.mean() / unit).into()),
        (format!("min_{name}"), whole(summary.min, unit)),
        (format!("max_{name}"), whole(summary.max, unit)),
        (format!("cnt_{name}"), summary.count.into()),
        (format!("sum_{name}"), whole(summary.sum, unit)),
    ]
}

fn whole(value: u64, unit: f64) -> Value {
    ((value as f64 / unit).round() as u64).into()
}

/// The lengths of one kind of message as Apache shows them: each is -1 until there has been a message.
pub struct BufferSizes {
    pub last: i64,
    pub min: i64,
    pub max: i64,
}

impl BufferSizes {
    pub fn of(Sizes { last, all }: Sizes) -> Self {
        let shown = |length: u64| if all.count == 0 { -1 } else { length as i64 };
        Self { last: shown(last), min: shown(all.min), max: shown(all.max) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_whole_milliseconds_except_for_the_average() {
        let mut latencies = Distribution::EMPTY;
        latencies.record(2_000, 98);
        latencies.record(50_400, 2);
        let mut series = Series::default();
        series.latencies("x", &latencies);
        series.amounts("y", Summary::EMPTY);
        let shown: Vec<_> = series.into_fields().iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            shown.join(" "),
            "avg_x=2.968 min_x=2 max_x=50 cnt_x=100 sum_x=297 p50_x=2 p95_x=2 p99_x=50 p999_x=50 \
             avg_y=0.0 min_y=0 max_y=0 cnt_y=0 sum_y=0"
        );
    }
}
