//! A resource's spec, checked and with its defaults filled in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use crate::api::{MAX_OBSERVERS, MAX_TIMEOUT, MAX_VOTERS, TICK_RANGE, ZookeeperCluster, ZookeeperClusterSpec, config};
use crate::names::{CLIENT_PORT, Names, Port, TLS_CLIENT_PORT};
use crate::quantity;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub names: Names,
    pub uid: String,
    pub generation: u64,
    /// What the spec asks for. The record says how many voters there are.
    pub wanted_voters: u16,
    pub observers: u16,
    pub timing: Timing,
    pub volume_bytes: u64,
    pub spec: ZookeeperClusterSpec,
}

impl Cluster {
    /// Checks the numbers again, because the object may have been admitted under another version of the CRD.
    pub fn parse(resource: &DynamicObject) -> Result<Self> {
        let spec = resource.data.get("spec").map(ZookeeperClusterSpec::deserialize).transpose()?.unwrap_or_default();
        ensure!((1..=MAX_VOTERS).contains(&spec.replicas), "replicas must be from 1 to {MAX_VOTERS}");
        ensure!(spec.observers.replicas <= MAX_OBSERVERS, "observers.replicas must be at most {MAX_OBSERVERS}");
        config::check(&spec.config)?;
        ensure!(
            !spec.clients.require_authentication || !spec.clients.schemes().is_empty(),
            "clients.requireAuthentication needs clients.sasl or clients.tls.clientCertificates"
        );
        Ok(Self {
            names: Names { cluster: resource.name_any(), namespace: resource.namespace().context("no namespace")? },
            uid: resource.uid().context("no UID")?,
            generation: resource.metadata.generation.unwrap_or_default().try_into()?,
            wanted_voters: spec.replicas,
            observers: spec.observers.replicas,
            timing: Timing::of(&spec)?,
            volume_bytes: quantity::bytes(&spec.storage.size).context("storage.size must be a size, such as 10Gi")?,
            spec,
        })
    }

    /// Never empty.
    pub fn client_ports(&self) -> Vec<Port> {
        match &self.spec.clients.tls {
            None => vec![CLIENT_PORT],
            Some(tls) if tls.allow_plaintext => vec![CLIENT_PORT, TLS_CLIENT_PORT],
            Some(_) => vec![TLS_CLIENT_PORT],
        }
    }

    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: ZookeeperCluster::api_version(&()).into(),
            kind: ZookeeperCluster::kind(&()).into(),
            name: self.names.cluster.clone(),
            uid: self.uid.clone(),
            controller: None,
            block_owner_deletion: Some(true),
        }
    }

    pub fn owns(&self, object: &ObjectMeta) -> bool {
        controller_uid(object) == Some(&self.uid)
    }
}

pub fn controller_uid(object: &ObjectMeta) -> Option<&String> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)).map(|owner| &owner.uid)
}

/// In whole milliseconds, as zoo.cfg takes them and servers report them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub tick_ms: u64,
    pub min_session_ms: u64,
    pub max_session_ms: u64,
}

impl Timing {
    fn of(spec: &ZookeeperClusterSpec) -> Result<Self> {
        let tick = unsigned(spec.tick_time)?;
        ensure!(TICK_RANGE.contains(&tick), "tickTime must be from {:?} to {:?}", TICK_RANGE.start(), TICK_RANGE.end());
        let min = spec.session_timeout.min.map(unsigned).transpose()?;
        let max = spec.session_timeout.max.map(unsigned).transpose()?;
        // A bound that was left out gives way to the one that was set.
        let max = max.unwrap_or((20 * tick).max(min.unwrap_or_default()));
        let min = min.unwrap_or((2 * tick).min(max));
        ensure!(
            [tick, min, max, MAX_TIMEOUT].is_sorted(),
            "tickTime, sessionTimeout.min and sessionTimeout.max must rise in that order, up to {MAX_TIMEOUT:?}"
        );
        let millis = |duration: Duration| u64::try_from(duration.as_millis());
        Ok(Self { tick_ms: millis(tick)?, min_session_ms: millis(min)?, max_session_ms: millis(max)? })
    }

    pub fn session_bounds(self) -> (u64, u64) {
        (self.min_session_ms, self.max_session_ms)
    }
}

fn unsigned(duration: kube::core::Duration) -> Result<Duration> {
    ensure!(!duration.is_negative(), "{duration} is negative");
    Ok(duration.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::resource;

    fn timing(spec: Value) -> [u64; 3] {
        let timing = Cluster::parse(&resource(spec)).unwrap().timing;
        [timing.tick_ms, timing.min_session_ms, timing.max_session_ms]
    }

    #[test]
    fn session_bounds_default_to_2_and_20_ticks() {
        assert_eq!(timing(json!({})), [2000, 4000, 40_000]);
        assert_eq!(timing(json!({"tickTime": "0.3s"})), [300, 600, 6000]);
    }

    #[test]
    fn a_default_bound_gives_way_to_an_explicit_one() {
        assert_eq!(timing(json!({"sessionTimeout": {"min": "1m30s"}})), [2000, 90_000, 90_000]);
        assert_eq!(timing(json!({"sessionTimeout": {"max": "3s"}})), [2000, 3000, 3000]);
    }

    #[test]
    fn a_spec_that_slipped_past_the_schema_is_refused() {
        for spec in [
            json!({"replicas": 0}),
            json!({"replicas": 10}),
            json!({"replicas": "three"}),
            json!({"observers": {"replicas": 155}}),
            json!({"tickTime": "1ms"}),
            json!({"tickTime": "-2s"}),
            json!({"tickTime": "2s\nskipACL=yes"}),
            json!({"sessionTimeout": {"min": "1s"}}),
            json!({"sessionTimeout": {"min": "9s", "max": "8s"}}),
            json!({"sessionTimeout": {"max": "25h"}}),
            json!({"storage": {"size": "large"}}),
            json!({"config": {"snapCount": "9\nskipACL=yes"}}),
            json!({"config": {"snapCount": "9\rskipACL=yes"}}),
            json!({"config": {"snapCount": "9\n"}}),
            json!({"config": {"snapCount": "9\\"}}),
            json!({"config": {"a\ndataDir": "/tmp"}}),
            json!({"config": {"dataDir ": "/tmp"}}),
            json!({"config": {"zookeeper.dataDir": "/tmp"}}),
            json!({"config": {"server.4": "elsewhere:2888:3888"}}),
            json!({"config": {"ssl.keyStore.password": "hunter2"}}),
            json!({"config": {"sslQuorum": "false"}}),
            json!({"config": {"ssl.quorum.hostnameVerification": "false"}}),
            json!({"config": {"portUnification": "true"}}),
            json!({"config": {"zabra.plaintextClients": "true"}}),
            json!({"clients": {"requireAuthentication": true, "tls": {"secretName": "tls"}}}),
        ] {
            assert!(Cluster::parse(&resource(spec.clone())).is_err(), "{spec}");
        }
    }
}
