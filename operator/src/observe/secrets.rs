//! Reads the peers' keyring, and the Secrets that the spec names.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};

use crate::cluster::Cluster;
use crate::resources::{Kind, mounts, orphan, peer_secret};
use crate::tls::{Credentials, Keyring};

const ABSENT: &str = "it does not exist";

/// Each fault is a sentence that names its Secret.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub keyring: StoredKeyring,
    /// The keyring's Secret, if it has lost its owner.
    pub orphan: Option<ObjectMeta>,
    /// The keyring's Secret is not yet marked to be left out of backups.
    pub lacks_exclusion: bool,
    /// The peers' certificate that the spec names, or its fault.
    pub offer: Option<Result<Credentials, String>>,
    /// Why a new pod could not mount what the spec names for clients.
    pub unmountable: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub enum StoredKeyring {
    #[default]
    Missing,
    /// Another's Secret has its name.
    Foreign,
    Damaged(String),
    /// Only the authorities that pods mount are wrong, and they follow from the rest.
    Altered {
        keyring: Box<Keyring>,
        version: String,
    },
    Present {
        keyring: Box<Keyring>,
        version: String,
    },
}

impl Secrets {
    pub fn keyring(&self) -> Option<&Keyring> {
        match &self.keyring {
            StoredKeyring::Present { keyring, .. } | StoredKeyring::Altered { keyring, .. } => Some(keyring),
            _ => None,
        }
    }

    /// Whether a new pod could start with the peers' Secret as it is.
    pub fn has_sound_keyring(&self) -> bool {
        matches!(self.keyring, StoredKeyring::Present { .. })
    }
}

impl StoredKeyring {
    pub fn of(secret: &Secret, now: Timestamp) -> Self {
        let version = secret.resource_version().unwrap_or_default();
        let parsed = peer_secret::parse(secret).and_then(|it| it.current.check_integrity(now).map(|()| Box::new(it)));
        match parsed {
            Ok(keyring) if peer_secret::trusts_as_written(secret, &keyring) => Self::Present { keyring, version },
            Ok(keyring) => Self::Altered { keyring, version },
            Err(why) => Self::Damaged(format!(
                "{}. Restore it. Or delete it to get a new one, but until the servers have loaded that, in about a \
                 minute, an election may stall",
                fault(&secret.name_any(), why)
            )),
        }
    }
}

fn fault(name: &str, why: anyhow::Error) -> String {
    format!("Secret {name} cannot be used: {why}")
}

pub async fn read(client: &Client, cluster: &Cluster, now: Timestamp) -> Result<Secrets> {
    let api = Api::<Secret>::namespaced(client.clone(), &cluster.names.namespace);
    let stored = api.get_opt(&cluster.names.peer_secret()).await?;
    let lacks_exclusion = stored.as_ref().is_some_and(peer_secret::lacks_exclusion);
    let (keyring, orphan) = match stored {
        None => (StoredKeyring::Missing, None),
        Some(secret) if cluster.owns(&secret.metadata) => (StoredKeyring::of(&secret, now), None),
        Some(secret) if orphan::is_ours(cluster, Kind::Secret, &secret.metadata) => {
            (StoredKeyring::of(&secret, now), Some(secret.metadata))
        }
        Some(_) => (StoredKeyring::Foreign, None),
    };
    let mut secrets = Secrets { keyring, orphan, lacks_exclusion, ..Secrets::default() };

    if let Some(name) = cluster.spec.peers.tls.as_ref().map(|tls| &tls.secret_name) {
        let offer = api.get_opt(name).await?.context(ABSENT).and_then(|secret| peer_secret::parse_offer(&secret));
        let checked = offer.and_then(|offer| offer.check(&cluster.names.all_voter_hosts(), now).map(|()| offer));
        secrets.offer = Some(checked.map_err(|why| fault(name, why)));
    }
    for mount in mounts::of_the_user(cluster).collect::<Vec<_>>() {
        let has_keys = |secret| mount.keys.iter().try_for_each(|key| peer_secret::text(&secret, key).map(drop));
        let checked = api.get_opt(&mount.secret).await?.context(ABSENT).and_then(has_keys);
        secrets.unmountable.extend(checked.err().map(|why| fault(&mount.secret, why)));
    }
    Ok(secrets)
}
