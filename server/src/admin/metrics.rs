//! `/metrics`, in Prometheus's text format.
//!
//! The page is written by hand, because the names must be Apache's, while the libraries rename counters and have no
//! summaries.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use rustix::time::{ClockId, clock_gettime};
use zabra_admin::{Role, Usage, UsageState};
use zabra_replica::{Histogram, Refusal, SharedState, Summary};

use super::handle::ServerHandle;
use super::series::{Reading, Series};
use super::stats::{self, ShardQuery, StatsSnapshot};
use super::status::status_of;
use crate::process::{audit_log, clock, memory};
use crate::runtime::turned_away;

/// The quantiles of Apache's Prometheus provider.
const QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];

/// Answers in every role, because the metrics matter most when there is no quorum.
pub async fn scrape(State(server): State<Arc<ServerHandle>>) -> impl IntoResponse {
    let mut page = stats::report(&server, ShardQuery::None, apache_metrics).await.unwrap_or_default();
    add_zabra_metrics(&mut page, &server);
    add_connection_refusals(&mut page);
    if let Some(running) = server.running() {
        add_request_metrics(&mut page, &running.shared);
    }
    if let Some(audit_log) = audit_log::get() {
        page.counter("zabra_lost_audit_lines_total", audit_log.lost_lines.get());
    }
    add_process_metrics(&mut page);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

fn apache_metrics(stats: &StatsSnapshot) -> Page {
    let mut page = Page::default();
    for (name, reading) in Series::of(stats).0 {
        match reading {
            Reading::Text(_) => {}
            Reading::Gauge(value) => page.gauge(name, value),
            Reading::Counter(count) => page.counter(name, count),
            Reading::GaugeByNamespace(values) => page.labelled_gauge(name, "key", values),
            Reading::CounterByNamespace(counts) => page.labelled_counter(name, "key", counts),
            Reading::Amounts(all) => page.summary(name, all.count, all.sum, []),
            Reading::Times { all, recent_median } => {
                page.times(name, all, recent_median.map(|median| (0.5, median.as_micros() as u64)));
            }
            Reading::Latencies(all) => {
                let quantiles = QUANTILES.into_iter().filter_map(|fraction| Some((fraction, all.quantile(fraction)?)));
                page.times(name, all.summary(), quantiles);
            }
        }
    }
    page
}

fn add_zabra_metrics(page: &mut Page, server: &ServerHandle) {
    let status = status_of(server);
    page.labelled_gauge("zabra_build_info", "version", [(&status.version, 1)]);
    let roles = Role::ALL.map(|role| (format!("{role:?}").to_lowercase(), u8::from(role == status.role)));
    page.labelled_gauge("zabra_role", "role", roles);
    page.gauge("zabra_ready", u8::from(server.is_ready()));
    page.gauge("zabra_has_leader", u8::from(status.leader.is_some()));
    page.gauge("zabra_epoch", status.epoch);
    page.gauge("zabra_voters", status.voters.len());
    let lags = status.learners.iter().map(|learner| (learner.id, learner.lag));
    page.labelled_gauge("zabra_learner_lag_transactions", "learner", lags);
    page.gauge("zabra_disk_size_bytes", status.disk_total_bytes);
    page.gauge("zabra_disk_free_bytes", status.disk_free_bytes);

    let by_resource = |value_of: fn(Usage) -> u64| {
        let usages = [("memory", status.memory), ("volume", status.volume)];
        usages.into_iter().filter_map(move |(resource, usage)| Some((resource, value_of(usage?))))
    };
    page.labelled_gauge("zabra_tree_bytes", "resource", by_resource(|usage| usage.tree_bytes));
    page.labelled_gauge("zabra_tree_limit_bytes", "resource", by_resource(|usage| usage.limit_bytes));
    page.labelled_gauge("zabra_full", "resource", by_resource(|usage| u64::from(usage.state == UsageState::Full)));
}

/// Every cause is listed from the start, because Prometheus sees no increase in a series that begins above zero.
fn add_connection_refusals(page: &mut Page) {
    let by_limit =
        [("address_limit", turned_away::BY_ADDRESS_LIMIT.get()), ("total_limit", turned_away::BY_TOTAL_LIMIT.get())];
    page.labelled_counter("zabra_refused_connections_total", "cause", by_limit);
    let by_port = [("client", turned_away::CLIENT_HANDSHAKES.get()), ("peer", turned_away::PEER_HANDSHAKES.get())];
    page.labelled_counter("zabra_failed_tls_handshakes_total", "port", by_port);
}

fn add_request_metrics(page: &mut Page, shared: &SharedState) {
    let latencies = shared.latencies();
    page.histograms("zabra_request_duration_seconds", "kind", [("read", latencies.reads), ("write", latencies.writes)]);

    let count_of = |refusal| shared.refusals.count_of(refusal);
    let causes = [
        ("acl", Refusal::Acl),
        ("quota", Refusal::Quota),
        ("full", Refusal::Full),
        ("too_large", Refusal::TooLarge),
        ("unauthenticated", Refusal::Unauthenticated),
        ("read_only", Refusal::ReadOnly),
    ];
    page.labelled_counter("zabra_refused_requests_total", "cause", causes.map(|(name, cause)| (name, count_of(cause))));
    page.counter("zabra_failed_logins_total", count_of(Refusal::Login));
    page.counter("zabra_throttled_requests_total", count_of(Refusal::Throttled));
    page.counter("zabra_evicted_connections_total", count_of(Refusal::Evicted));
}

fn add_process_metrics(page: &mut Page) {
    let cpu_time = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    page.counter("process_cpu_seconds_total", cpu_time.as_secs_f64());
    page.gauge("process_start_time_seconds", clock::unix_ms_at(Duration::ZERO) / 1000);
    page.gauge("process_resident_memory_bytes", memory::resident());
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn counter(&mut self, name: &str, value: impl Display) {
        self.line(format_args!("# TYPE {name} counter\n{name} {value}"));
    }

    fn gauge(&mut self, name: &str, value: impl Display) {
        self.line(format_args!("# TYPE {name} gauge\n{name} {value}"));
    }

    fn labelled_counter(&mut self, name: &str, label: &str, samples: impl IntoIterator<Item = (impl Display, u64)>) {
        self.line(format_args!("# TYPE {name} counter"));
        self.labelled_samples(name, label, samples);
    }

    fn labelled_gauge(
        &mut self,
        name: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.line(format_args!("# TYPE {name} gauge"));
        self.labelled_samples(name, label, samples);
    }

    /// Each sample is the label's value, and the series' value.
    fn labelled_samples(
        &mut self,
        name: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        for (label_value, value) in samples {
            let label_value = label_value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            self.line(format_args!("{name}{{{label}=\"{label_value}\"}} {value}"));
        }
    }

    /// The times are in seconds, as is usual in Prometheus.
    fn histograms<'a>(&mut self, name: &str, label: &str, histograms: impl IntoIterator<Item = (&'a str, Histogram)>) {
        self.line(format_args!("# TYPE {name} histogram"));
        for (label_value, histogram) in histograms {
            let label = format!("{label}=\"{label_value}\"");
            for (bound, count) in histogram.cumulative() {
                self.line(format_args!("{name}_bucket{{{label},le=\"{}\"}} {count}", bound.as_secs_f64()));
            }
            self.line(format_args!("{name}_bucket{{{label},le=\"+Inf\"}} {}", histogram.count()));
            self.line(format_args!("{name}_count{{{label}}} {}", histogram.count()));
            self.line(format_args!("{name}_sum{{{label}}} {}", histogram.sum().as_secs_f64()));
        }
    }

    /// The times are given in microseconds, and shown in milliseconds, as Apache's are.
    fn times(&mut self, name: &str, all: Summary, quantiles: impl IntoIterator<Item = (f64, u64)>) {
        let in_ms = |micros: u64| micros as f64 / 1e3;
        let quantiles = quantiles.into_iter().map(|(fraction, micros)| (fraction, in_ms(micros)));
        self.summary(name, all.count, in_ms(all.sum), quantiles);
    }

    fn summary(&mut self, name: &str, count: u64, sum: impl Display, quantiles: impl IntoIterator<Item = (f64, f64)>) {
        self.line(format_args!("# TYPE {name} summary"));
        self.labelled_samples(name, "quantile", quantiles);
        self.line(format_args!("{name}_count {count}"));
        self.line(format_args!("{name}_sum {sum}"));
    }

    fn line(&mut self, text: impl Display) {
        writeln!(self.0, "{text}").expect("a String takes every write");
    }
}
