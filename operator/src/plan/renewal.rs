//! Replaces the peers' certificate with no restart: trust the new one, show it, then stop trusting the old one.
//!
//! A user's certificate takes the same steps, so that it can change its authority too.

use std::fmt;

use anyhow::{Context as _, Result, anyhow};

use super::Step;
use crate::cluster::Cluster;
use crate::observe::{Observed, Server, StoredKeyring};
use crate::tls::{Credentials, Keyring, Renewal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    TrustNew,
    UseNew,
    DropOld,
    /// Not a part of a renewal: the same keyring is written again.
    Mend,
}

pub fn step(observed: &Observed) -> Option<Step> {
    match &observed.secrets.keyring {
        StoredKeyring::Missing => {
            observed.secrets.offer.as_ref().is_none_or(Result::is_ok).then_some(Step::CreateKeyring)
        }
        StoredKeyring::Present { version, .. } if observed.secrets.lacks_exclusion => {
            Some(Step::ExcludeKeyring { version: version.clone() })
        }
        StoredKeyring::Present { keyring, version } => {
            let stage = next_stage(keyring, observed).filter(|_| laggards(keyring, observed).next().is_none())?;
            Some(Step::Renew { stage, version: version.clone() })
        }
        StoredKeyring::Altered { version, .. } => Some(Step::Renew { stage: Stage::Mend, version: version.clone() }),
        StoredKeyring::Foreign | StoredKeyring::Damaged(_) => None,
    }
}

pub fn next_stage(keyring: &Keyring, observed: &Observed) -> Option<Stage> {
    let is_superseded = |credentials: &Credentials| match &observed.secrets.offer {
        Some(offer) => offer.as_ref().is_ok_and(|offer| !offer.is_same_as(credentials)),
        None => credentials.is_due(observed.now),
    };
    match &keyring.renewal {
        None => is_superseded(&keyring.current).then_some(Stage::TrustNew),
        Some(Renewal::Announced(next)) if is_superseded(next) => Some(Stage::TrustNew),
        Some(Renewal::Announced(_)) => Some(Stage::UseNew),
        Some(Renewal::Retiring(_)) => Some(Stage::DropOld),
    }
}

/// The servers that may still be at an earlier stage. One that has long been down is not among them: it loads the
/// latest when it returns, and the others' certificate must not expire meanwhile.
pub fn laggards<'a>(keyring: &Keyring, observed: &'a Observed) -> impl Iterator<Item = &'a Server> + use<'a> {
    let is_loaded = keyring.is_loaded_by();
    observed.servers.values().filter(move |server| server.report().map_or(!server.is_overdue, |it| !is_loaded(it)))
}

/// The laggards that are running.
pub fn yet_to_load(observed: &Observed) -> Vec<&Server> {
    let laggards = observed.secrets.keyring().into_iter().flat_map(|keyring| laggards(keyring, observed));
    laggards.filter(|server| server.report().is_some()).collect()
}

/// The user's certificate, or else a new one. Keys are made only when a step is taken, so that no plan holds one.
pub fn wanted_credentials(cluster: &Cluster, observed: &Observed) -> Result<Credentials> {
    match &observed.secrets.offer {
        Some(offer) => offer.clone().map_err(|fault| anyhow!(fault)),
        None => Credentials::issue(&cluster.names.all_voter_hosts(), observed.now),
    }
}

impl Stage {
    pub fn applied_to(self, cluster: &Cluster, observed: &Observed) -> Result<Keyring> {
        let keyring = observed.secrets.keyring().context("there is no keyring")?;
        Ok(match self {
            Self::TrustNew => keyring.announcing(wanted_credentials(cluster, observed)?),
            Self::UseNew | Self::DropOld => keyring.advanced(),
            Self::Mend => keyring.clone(),
        })
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TrustNew => "have the servers trust a new peer certificate",
            Self::UseNew => "have the servers show the new peer certificate",
            Self::DropOld => "have the servers stop trusting the old peer certificate",
            Self::Mend => "write the peers' ca.crt again",
        })
    }
}
