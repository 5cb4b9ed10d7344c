//! Reads and checks the peers' keyring, and the Secrets that the spec names.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use zabra_api::Cluster;

use super::reader::Reader;
use crate::object::{Kind, common_metadata, orphan};
use crate::observed::{Secrets, StoredKeyring};
use crate::secrets::mounts::{self, Mount};
use crate::secrets::peer_secret::{self, CHAIN, KEY};
use crate::tls::{Credentials, Keyring, check_key_pair};

const ABSENT: &str = "it does not exist";

pub async fn read(reader: &impl Reader, cluster: &Cluster, now: Timestamp) -> Result<Secrets> {
    let mut secrets = Secrets::default();
    if let Some(secret) = reader.secret(&cluster.names.peer_secret()).await? {
        let check = |credentials: &Credentials| reader.check_certificate(credentials, now);
        secrets.lacks_exclusion = peer_secret::lacks_exclusion(&secret);
        if cluster.owns(&secret.metadata) {
            secrets.keyring = stored_keyring(&secret, check);
            secrets.keyring_relabelling = common_metadata::relabelling(cluster, Kind::Secret, &secret.metadata);
        } else if orphan::is_ours(cluster, Kind::Secret, &secret.metadata) {
            secrets.keyring = stored_keyring(&secret, check);
            secrets.orphaned_keyring = Some(secret.metadata.clone());
        } else {
            secrets.keyring = StoredKeyring::Foreign;
        }
    }
    if let Some(tls) = &cluster.spec.peers.tls {
        let checked = checked_user_certificate(reader.secret(&tls.secret_name).await?, cluster, now);
        secrets.user_certificate = Some(checked.map_err(|why| fault(&tls.secret_name, why)));
    }
    for mount in mounts::of_the_user(cluster) {
        if let Err(why) = check_mountable(reader.secret(&mount.secret).await?, &mount) {
            secrets.unmountable.push(fault(&mount.secret, why));
        }
    }
    Ok(secrets)
}

/// Judges a peers' Secret that belongs to the cluster. `check` fails if its certificate is damaged.
pub fn stored_keyring(secret: &Secret, check: impl FnOnce(&Credentials) -> Result<()>) -> StoredKeyring {
    let version = secret.resource_version().unwrap_or_default();
    match checked_keyring(secret, check).map(Box::new) {
        Ok(keyring) if peer_secret::trusts_as_written(secret, &keyring) => StoredKeyring::Present { keyring, version },
        Ok(keyring) => StoredKeyring::Altered { keyring, version },
        Err(why) => StoredKeyring::Damaged(format!(
            "{}. Restore it. Or delete it to get a new one, but until the servers have loaded that, in about a \
             minute, an election may stall",
            fault(&secret.name_any(), why)
        )),
    }
}

fn checked_keyring(secret: &Secret, check: impl FnOnce(&Credentials) -> Result<()>) -> Result<Keyring> {
    let keyring = peer_secret::parse(secret)?;
    check(&keyring.current)?;
    Ok(keyring)
}

fn checked_user_certificate(secret: Option<Arc<Secret>>, cluster: &Cluster, now: Timestamp) -> Result<Credentials> {
    let secret = secret.context(ABSENT)?;
    let credentials = peer_secret::parse_user_certificate(&secret)?;
    credentials.check(&cluster.names.all_voter_hosts(), now)?;
    Ok(credentials)
}

fn check_mountable(secret: Option<Arc<Secret>>, mount: &Mount) -> Result<()> {
    let secret = secret.context(ABSENT)?;
    for key in mount.keys {
        peer_secret::text(&secret, key)?;
    }
    if mount.keys.contains(&KEY) {
        check_key_pair(&peer_secret::text(&secret, CHAIN)?, &peer_secret::text(&secret, KEY)?)?;
    }
    Ok(())
}

fn fault(name: &str, why: anyhow::Error) -> String {
    format!("Secret {name} cannot be used: {why}")
}
