//! What the servers show and whom they trust, through the three stages of a renewal.

use std::collections::BTreeSet;

use zabra_admin::Status;

use super::{Credentials, fingerprints};

#[derive(Clone, Debug)]
pub struct Keyring {
    pub current: Credentials,
    pub renewal: Option<Renewal>,
}

/// Servers load each stage at their own pace, and those at two successive stages accept one another.
#[derive(Clone, Debug)]
pub enum Renewal {
    /// These are trusted, and not yet shown.
    Announced(Credentials),
    /// The former certificate's authorities are still trusted.
    Retiring(String),
}

impl Keyring {
    pub fn settled(current: Credentials) -> Self {
        Self { current, renewal: None }
    }

    pub fn announcing(&self, next: Credentials) -> Self {
        Self { current: self.current.clone(), renewal: Some(Renewal::Announced(next)) }
    }

    /// The next stage of the renewal.
    pub fn advanced(&self) -> Self {
        match &self.renewal {
            Some(Renewal::Announced(next)) => {
                Self { current: next.clone(), renewal: Some(Renewal::Retiring(self.current.authorities.clone())) }
            }
            Some(Renewal::Retiring(_)) | None => Self::settled(self.current.clone()),
        }
    }

    /// In PEM.
    pub fn trusted(&self) -> String {
        match &self.renewal {
            Some(Renewal::Announced(Credentials { authorities: others, .. }) | Renewal::Retiring(others)) => {
                format!("{}\n{others}", self.current.authorities.trim_end())
            }
            None => self.current.authorities.clone(),
        }
    }

    /// Tells whether a server has loaded exactly this stage.
    pub fn is_loaded_by(&self) -> impl Fn(&Status) -> bool + use<> {
        let (own, trusted) = (self.current.fingerprint(), fingerprints(&self.trusted()).collect::<BTreeSet<_>>());
        move |report| {
            let loaded = report.peer_certificates.as_ref();
            loaded.is_some_and(|it| it.own == own && it.trusted.iter().cloned().collect::<BTreeSet<_>>() == trusted)
        }
    }
}
