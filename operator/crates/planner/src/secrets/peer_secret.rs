//! The Secret that stores a [`Keyring`]. Pods mount the three keys of cert-manager's layout, and no other.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use zabra_api::Cluster;

use crate::object::{common_metadata, owned_metadata};
use crate::tls::{Credentials, Keyring, Renewal};

pub const CHAIN: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const TRUSTED: &str = "ca.crt";
/// The authorities of the current certificate alone. [`TRUSTED`] also has those of a renewal.
const ISSUER: &str = "issuer.crt";
const ISSUED: &str = "issued";
/// The prefix of the keys that hold an announced certificate.
const NEXT: &str = "next-";
const FORMER_ISSUER: &str = "former-issuer.crt";
/// Keeps the Secret out of Velero's backups.
///
/// A pod that is restored into another namespace then cannot start until the operator has issued it a new certificate.
/// With the original's certificate the pod could join the original ensemble, if its image does not check its namespace.
const EXCLUSION_LABEL: &str = "velero.io/exclude-from-backup";

/// The Secret to create for a cluster that has none.
pub fn build(cluster: &Cluster, keyring: &Keyring) -> Secret {
    let data = entries(keyring).into_iter().filter_map(|(key, value)| Some((key, value?)));
    let mut metadata = owned_metadata(cluster, &cluster.names.peer_secret());
    metadata.labels.get_or_insert_default().insert(EXCLUSION_LABEL.into(), "true".into());
    common_metadata::add_to(&mut metadata, cluster);
    Secret { metadata, data: Some(data.collect()), ..Default::default() }
}

/// Whether the Secret has yet to be kept out of backups. A person who has set the label to `false` keeps that choice.
pub fn lacks_exclusion(secret: &Secret) -> bool {
    !secret.labels().contains_key(EXCLUSION_LABEL)
}

/// A merge patch that keeps the Secret out of backups, and fails unless it is still at `version`.
pub fn exclusion_patch(version: &str) -> Value {
    json!({"metadata": {"resourceVersion": version, "labels": {EXCLUSION_LABEL: "true"}}})
}

/// A merge patch that replaces the keyring, and fails unless the Secret is still at `version`.
pub fn patch(keyring: &Keyring, version: &str) -> Value {
    json!({"metadata": {"resourceVersion": version}, "data": entries(keyring)})
}

/// Reads the operator's Secret. Errors end up in conditions, so they name keys and never values.
pub fn parse(secret: &Secret) -> Result<Keyring> {
    let credentials = |prefix: &str| {
        let field = |key| text(secret, &format!("{prefix}{key}"));
        let issued = optional_text(secret, &format!("{prefix}{ISSUED}")).and_then(|time| time.parse().ok());
        anyhow::Ok(Credentials { chain: field(CHAIN)?, key: field(KEY)?.into(), authorities: field(ISSUER)?, issued })
    };
    let is_announced = optional_text(secret, &format!("{NEXT}{CHAIN}")).is_some();
    let renewal = if is_announced && let Ok(next) = credentials(NEXT) {
        Some(Renewal::Announced(next))
    } else {
        optional_text(secret, FORMER_ISSUER).map(Renewal::Retiring)
    };
    Ok(Keyring { current: credentials("")?, renewal })
}

/// Whether the `ca.crt` that pods mount agrees with the rest of the keyring.
pub fn trusts_as_written(secret: &Secret, keyring: &Keyring) -> bool {
    text(secret, TRUSTED).is_ok_and(|trusted| trusted == keyring.trusted())
}

/// Reads the Secret that `spec.peers.tls` names.
pub fn parse_user_certificate(secret: &Secret) -> Result<Credentials> {
    let field = |key| text(secret, key);
    Ok(Credentials { chain: field(CHAIN)?, key: field(KEY)?.into(), authorities: field(TRUSTED)?, issued: None })
}

/// The value of a key of any Secret. An empty value counts as missing.
pub fn text(secret: &Secret, key: &str) -> Result<String> {
    optional_text(secret, key).with_context(|| format!("it has no {key}"))
}

/// For a key that is normally absent. An error would cost a backtrace in every pass, if `RUST_BACKTRACE` is set.
fn optional_text(secret: &Secret, key: &str) -> Option<String> {
    let bytes = secret.data.as_ref()?.get(key).filter(|bytes| !bytes.0.is_empty())?;
    Some(String::from_utf8_lossy(&bytes.0).into())
}

/// Every key that the Secret can have. A key that this stage lacks has no value, so that a merge patch removes it.
pub fn entries(keyring: &Keyring) -> BTreeMap<String, Option<ByteString>> {
    let mut next = None;
    let mut former = None;
    match &keyring.renewal {
        Some(Renewal::Announced(credentials)) => next = Some(credentials),
        Some(Renewal::Retiring(authorities)) => former = Some(authorities.clone()),
        None => {}
    }
    let mut entries = vec![(TRUSTED.to_owned(), Some(keyring.trusted())), (FORMER_ISSUER.to_owned(), former)];
    for (prefix, credentials) in [("", Some(&keyring.current)), (NEXT, next)] {
        let fields = [
            (CHAIN, credentials.map(|credentials| credentials.chain.clone())),
            (KEY, credentials.map(|credentials| credentials.key.expose_secret().to_owned())),
            (ISSUER, credentials.map(|credentials| credentials.authorities.clone())),
            (ISSUED, credentials.and_then(|credentials| credentials.issued).map(|time| time.to_string())),
        ];
        entries.extend(fields.map(|(key, value)| (format!("{prefix}{key}"), value)));
    }
    entries.into_iter().map(|(key, value)| (key, value.map(|text| ByteString(text.into())))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, credentials};

    #[test]
    fn every_stage_is_read_as_it_was_written() {
        let settled = Keyring::settled(credentials());
        let announced = settled.announcing(Credentials { issued: None, ..credentials() });
        for keyring in [settled, announced.advanced(), announced] {
            let read = parse(&build(&cluster(json!({})), &keyring)).unwrap();
            assert_eq!(format!("{read:?}"), format!("{keyring:?}"));
            assert_eq!(entries(&read), entries(&keyring));
            assert!(!format!("{read:?}").contains("PRIVATE KEY"));
        }
    }
}
