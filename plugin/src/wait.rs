//! Waiting for the cluster, with progress on standard error.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use zabra::cli::{Exit, output};
use zabra_api::ConditionType;

use crate::cluster::{Cluster, Workloads};
use crate::transport::http::Reports;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct WaitArgs {
    /// How long to wait for the cluster, such as 90s or 1h. With 0 there is no limit
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if duration.is_negative() => Err("it must not be negative"),
        Ok(duration) if duration == Duration::ZERO => Ok(Duration::MAX),
        Ok(duration) => Ok(duration.into()),
        Err(_) => Err("give a number and a unit, such as 90s or 1h"),
    }
}

/// What one look at the cluster has found.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress<T> {
    Done(T),
    /// Says what is in the way, in whole sentences.
    Waiting(String),
}

impl WaitArgs {
    pub fn at_most(timeout: Duration) -> Self {
        Self { timeout }
    }

    /// Looks until the work is done, and prints what is in the way whenever that changes.
    pub async fn until<T>(&self, mut look: impl AsyncFnMut() -> Result<Progress<T>>) -> Result<T> {
        let mut latest = String::new();
        let polling = async {
            loop {
                let obstacle = match look().await {
                    Ok(Progress::Done(result)) => return Ok(result),
                    Ok(Progress::Waiting(obstacle)) => obstacle,
                    // The work goes on while the API server restarts, and so does the wait.
                    Err(error) if Exit::of(&error) == Exit::Unavailable => format!("Trying again: {error:#}."),
                    Err(error) => return Err(error),
                };
                if obstacle != latest {
                    output::note(output::printable(&obstacle));
                    latest = obstacle;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let outcome = tokio::time::timeout(self.timeout, polling).await;
        outcome.unwrap_or_else(|_| Err(anyhow!("gave up waiting after {:?}. {latest}", self.timeout)))
    }

    /// Waits until `unfinished` has nothing to say of the pods, every pod is ready, and the cluster is Ready.
    ///
    /// The condition alone proves nothing, because it stays true until the operator has noticed a change. So the pods
    /// must show that the work is done, and the resource is read after them. Returns that resource.
    pub async fn until_ready(
        &self,
        cluster: &Cluster,
        unfinished: impl AsyncFn(&Workloads) -> Result<Option<String>>,
    ) -> Result<Cluster> {
        self.until(async || {
            let workloads = cluster.workloads().await?;
            let work_left = unfinished(&workloads).await?;
            let now = cluster.read_again().await?;
            now.require_managed()?;
            let obstacles: Vec<_> =
                [work_left, unready_pods(&workloads), operators_word(&now)].into_iter().flatten().collect();
            Ok(if obstacles.is_empty() { Progress::Done(now) } else { Progress::Waiting(obstacles.join(" ")) })
        })
        .await
    }

    /// Like [`Self::until_ready`], where the work is done once every server says that it serves.
    pub async fn until_all_serve(&self, cluster: &Cluster) -> Result<Cluster> {
        let servers_left_out = async |workloads: &Workloads| {
            let reports = Reports::ask(cluster, &workloads.members).await?;
            let serving = reports.answered.values().filter(|report| report.role.is_serving()).count();
            let all = workloads.members.len();
            Ok((serving < all).then(|| format!("{serving} of {all} servers serve.")))
        };
        self.until_ready(cluster, servers_left_out).await
    }
}

fn unready_pods(workloads: &Workloads) -> Option<String> {
    let unready = workloads.members.iter().filter(|member| !member.is_ready());
    let states: Vec<_> = unready.map(|member| format!("{} is {}", member.name, member.state())).collect();
    if states.is_empty() { None } else { Some(format!("{}.", states.join(", "))) }
}

/// Why the operator does not call the cluster Ready.
fn operators_word(cluster: &Cluster) -> Option<String> {
    match cluster.status.condition(ConditionType::Ready) {
        Some(ready) if cluster.is_status_current() => {
            (ready.status != "True").then(|| format!("{}: {}", ready.reason, ready.message))
        }
        _ => Some("The operator has not seen the latest spec.".into()),
    }
}
