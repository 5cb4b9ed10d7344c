//! What the operator tells Prometheus.

use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::act::Outcome;
use crate::api::{CONDITIONS, ZookeeperClusterStatus};
use crate::names::Names;
use crate::plan::Step;

pub struct Metrics {
    registry: Registry,
    pub leading: Gauge,
    passes: Histogram,
    failed_passes: Counter,
    steps: Family<[(&'static str, &'static str); 2], Counter>,
    conditions: Family<[(&'static str, String); 3], Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("zabra_operator"),
            leading: Gauge::default(),
            passes: Histogram::new(exponential_buckets(0.01, 2.0, 12)),
            failed_passes: Counter::default(),
            steps: Family::default(),
            conditions: Family::default(),
        };
        it.registry.register("leading", "Whether this operator is the active one", it.leading.clone());
        it.registry.register("pass_seconds", "The time of a pass over one cluster", it.passes.clone());
        it.registry.register("failed_passes", "Passes that could not read or report", it.failed_passes.clone());
        it.registry.register("steps", "Steps attempted", it.steps.clone());
        it.registry.register("condition", "Whether a cluster's condition is true", it.conditions.clone());
        it
    }

    pub fn count_pass(&self, took: Duration, has_failed: bool) {
        self.passes.observe(took.as_secs_f64());
        self.failed_passes.inc_by(has_failed.into());
    }

    pub fn count_step(&self, step: &Step, outcome: &Outcome) {
        let outcome = match outcome {
            Outcome::Done => "done",
            Outcome::Overtaken => "overtaken",
            Outcome::Postponed(_) => "postponed",
            Outcome::Failed(_) => "failed",
        };
        self.steps.get_or_create(&[("step", step.name()), ("outcome", outcome)]).inc();
    }

    pub fn show(&self, names: &Names, status: &ZookeeperClusterStatus) {
        for condition in &status.conditions {
            self.conditions.get_or_create(&labels(names, &condition.type_)).set((condition.status == "True").into());
        }
    }

    pub fn forget(&self, names: &Names) {
        for condition in CONDITIONS {
            self.conditions.remove(&labels(names, condition));
        }
    }

    pub fn to_text(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("a String takes any write");
        page
    }
}

fn labels(names: &Names, condition: &str) -> [(&'static str, String); 3] {
    [("namespace", names.namespace.clone()), ("name", names.cluster.clone()), ("condition", condition.into())]
}
