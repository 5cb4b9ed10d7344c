//! The Secret that stores a [`Keyring`]. Pods mount the three keys of cert-manager's layout, and no other.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::owned_metadata;
use crate::cluster::Cluster;
use crate::tls::{Credentials, Keyring, Renewal};

pub const CHAIN: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const TRUSTED: &str = "ca.crt";
const ISSUER: &str = "issuer.crt";
const ISSUED: &str = "issued";
const NEXT: &str = "next-";
const FORMER_ISSUER: &str = "former-issuer.crt";
/// Keeps the Secret out of Velero's backups. A restored pod then cannot start, and join its original, before the
/// operator has issued a certificate for it. Nothing else stops an image that does not check its namespace.
const EXCLUSION_LABEL: &str = "velero.io/exclude-from-backup";

pub fn build(cluster: &Cluster, keyring: &Keyring) -> Secret {
    let data = entries(keyring).into_iter().filter_map(|(key, value)| Some((key, value?)));
    let mut metadata = owned_metadata(cluster, &cluster.names.peer_secret());
    metadata.labels.get_or_insert_default().insert(EXCLUSION_LABEL.into(), "true".into());
    Secret { metadata, data: Some(data.collect()), ..Default::default() }
}

/// A person who has set the label to `false` keeps that choice.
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

/// Errors end up in conditions, so they name keys and never values.
pub fn parse(secret: &Secret) -> Result<Keyring> {
    let credentials = |prefix: &str| {
        let field = |key| text(secret, &format!("{prefix}{key}"));
        let issued = field(ISSUED).ok().and_then(|time| time.parse().ok());
        anyhow::Ok(Credentials { chain: field(CHAIN)?, key: field(KEY)?.into(), authorities: field(ISSUER)?, issued })
    };
    let announced = credentials(NEXT).map(Renewal::Announced);
    let renewal = announced.or_else(|_| text(secret, FORMER_ISSUER).map(Renewal::Retiring)).ok();
    Ok(Keyring { current: credentials("")?, renewal })
}

pub fn trusts_as_written(secret: &Secret, keyring: &Keyring) -> bool {
    text(secret, TRUSTED).is_ok_and(|trusted| trusted == keyring.trusted())
}

/// Reads a user's Secret.
pub fn parse_offer(secret: &Secret) -> Result<Credentials> {
    let field = |key| text(secret, key);
    Ok(Credentials { chain: field(CHAIN)?, key: field(KEY)?.into(), authorities: field(TRUSTED)?, issued: None })
}

pub fn text(secret: &Secret, key: &str) -> Result<String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key)).filter(|bytes| !bytes.0.is_empty());
    bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into()).with_context(|| format!("it has no {key}"))
}

/// Every key, with no value for those that this stage lacks.
pub fn entries(keyring: &Keyring) -> BTreeMap<String, Option<ByteString>> {
    let (next, former) = match &keyring.renewal {
        Some(Renewal::Announced(next)) => (Some(next), None),
        Some(Renewal::Retiring(former)) => (None, Some(former.clone())),
        None => (None, None),
    };
    let mut entries = vec![(TRUSTED.to_owned(), Some(keyring.trusted())), (FORMER_ISSUER.to_owned(), former)];
    for (prefix, credentials) in [("", Some(&keyring.current)), (NEXT, next)] {
        let fields = [
            (CHAIN, credentials.map(|it| it.chain.clone())),
            (KEY, credentials.map(|it| it.key.expose_secret().to_owned())),
            (ISSUER, credentials.map(|it| it.authorities.clone())),
            (ISSUED, credentials.and_then(|it| it.issued).map(|time| time.to_string())),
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
