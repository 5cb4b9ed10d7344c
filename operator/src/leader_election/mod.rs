//! Lets one operator work while the others stand by.
//!
//! A Lease does not fence its former holder, so two operators may both work for a moment. That is harmless, because
//! every step is conditional on what its pass observed.
//!
//! As in Kubernetes' own components, a Lease has expired once this operator has seen it unchanged for its duration. The
//! times in the Lease are not read, so the nodes' clocks need not agree.

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A holder that cannot renew the Lease for this long stops, shortly before a standby may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(12);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Short enough for a call that hangs to be tried again before the deadline.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs `work` once this operator holds the Lease. Fails if the Lease is lost, and releases the Lease on `stop`.
pub async fn lead(
    client: Client,
    lease: &str,
    identity: &str,
    work: impl Future<Output = ()>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut candidate = Candidate { api: Api::default_namespaced(client), lease, identity, rival: None };
    let leading = async {
        info!(lease, "waiting for the Lease");
        candidate.acquire().await;
        info!(lease, "holding the Lease");
        tokio::select! {
            () = work => Ok(()),
            cause = candidate.hold() => Err(cause.context(format!("lost Lease {lease}"))),
        }
    };
    tokio::select! {
        result = leading => result?,
        () = stop => {}
    }
    if let Err(error) = within_timeout(candidate.release()).await {
        warn!(lease, error = format!("{error:#}"), "cannot release the Lease, so it is left to expire");
    }
    Ok(())
}

struct Candidate<'a> {
    api: Api<Lease>,
    lease: &'a str,
    identity: &'a str,
    /// The last renewal by another operator that this one has seen.
    rival: Option<Renewal>,
}

struct Renewal {
    holder: String,
    /// The Lease's resourceVersion.
    version: Option<String>,
    first_seen: Instant,
}

enum Holder {
    ThisOperator,
    Other(String),
}

impl Candidate<'_> {
    async fn acquire(&mut self) {
        while !matches!(self.attempt().await, Some(Holder::ThisOperator)) {
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Lease until it is lost, and returns the cause.
    async fn hold(&mut self) -> anyhow::Error {
        loop {
            let renewal = async {
                sleep(RENEW_EVERY).await;
                loop {
                    match self.attempt().await {
                        Some(holder) => return holder,
                        None => sleep(RETRY_EVERY).await,
                    }
                }
            };
            match timeout(RENEW_DEADLINE, renewal).await {
                Ok(Holder::ThisOperator) => {}
                Ok(Holder::Other(holder)) => return anyhow!("{holder} holds it"),
                Err(_) => return anyhow!("it could not be renewed for {RENEW_DEADLINE:?}"),
            }
        }
    }

    /// `None` if the holder could not be found out.
    async fn attempt(&mut self) -> Option<Holder> {
        let result = within_timeout(self.take_if_free()).await;
        result.inspect_err(|error| warn!(self.lease, error = format!("{error:#}"), "cannot use the Lease")).ok()
    }

    async fn take_if_free(&mut self) -> kube::Result<Holder> {
        let found = self.api.get_opt(self.lease).await?;
        // A deleted Lease tells nothing new. Its holder is probably still at work, and about to create it again.
        if let Some(found) = &found {
            self.note_holder(found);
        }
        if let Some(rival) = self.rival.as_ref().filter(|rival| rival.first_seen.elapsed() < LEASE_DURATION) {
            return Ok(Holder::Other(rival.holder.clone()));
        }

        let now = MicroTime(Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity, "leaseDurationSeconds": LEASE_DURATION.as_secs(), "renewTime": now,
        });
        if found.as_ref().and_then(holder_of) != Some(self.identity) {
            spec["acquireTime"] = json!(now);
        }
        match found {
            Some(found) => self.update(&found, spec).await?,
            None => self.create(spec).await?,
        }
        self.rival = None;
        Ok(Holder::ThisOperator)
    }

    fn note_holder(&mut self, found: &Lease) {
        let version = found.resource_version();
        match holder_of(found).filter(|holder| *holder != self.identity) {
            None => self.rival = None,
            Some(_) if self.rival.as_ref().is_some_and(|rival| rival.version == version) => {}
            Some(holder) => self.rival = Some(Renewal { holder: holder.into(), version, first_seen: Instant::now() }),
        }
    }

    async fn release(&self) -> kube::Result<()> {
        match self.api.get_opt(self.lease).await? {
            Some(found) if holder_of(&found) == Some(self.identity) => {
                self.update(&found, json!({"holderIdentity": null, "acquireTime": null, "renewTime": null})).await
            }
            _ => Ok(()),
        }
    }

    async fn create(&self, spec: Value) -> kube::Result<()> {
        let lease = serde_json::from_value(json!({"metadata": {"name": self.lease}, "spec": spec}));
        self.api.create(&PostParams::default(), &lease.map_err(kube::Error::SerdeError)?).await?;
        Ok(())
    }

    /// The write is conditional on the resourceVersion, so only one of two operators that find the Lease free gets it.
    async fn update(&self, found: &Lease, spec: Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": found.resource_version()}, "spec": spec});
        self.api.patch(self.lease, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

async fn within_timeout<T>(calls: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(timeout(ATTEMPT_TIMEOUT, calls).await.context("the API server did not answer")??)
}
