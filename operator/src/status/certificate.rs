//! What the status says of the peers' certificate, and of the Secrets that the spec names.

use super::findings::{Finding, listed};
use crate::api::PeerCertificateStatus;
use crate::observe::{Observed, StoredKeyring};
use crate::plan::{Stage, renewal};

pub fn of(observed: &Observed) -> Option<PeerCertificateStatus> {
    let keyring = observed.secrets.keyring()?;
    let renewal = renewal::next_stage(keyring, observed).map(|stage: Stage| {
        let laggards: Vec<_> = renewal::laggards(keyring, observed).map(|server| server.name().into()).collect();
        match &laggards[..] {
            [] => format!("About to {stage}."),
            _ => format!("Waiting to {stage}, until these have loaded the Secret: {}.", listed(&laggards, ", ")),
        }
    });
    let expires = keyring.current.expires().map(|time| format!("{time:.0}"));
    Some(PeerCertificateStatus { fingerprint: keyring.current.fingerprint(), expires, renewal })
}

pub fn faults(observed: &Observed) -> Option<Finding> {
    let secrets = &observed.secrets;
    let mut faults = secrets.unmountable.clone();
    faults.extend(secrets.offer.as_ref().and_then(|offer| offer.as_ref().err()).cloned());
    if let StoredKeyring::Damaged(why) = &secrets.keyring {
        faults.push(why.clone());
    }
    (!faults.is_empty()).then(|| Finding::fault("SecretUnusable", faults.join("; ")))
}

/// A routine renewal leaves a cluster Ready. One that the spec has asked for does not, nor one that is stuck.
pub fn renewing(observed: &Observed) -> Option<Finding> {
    let current = &observed.secrets.keyring()?.current;
    let progress = || Some(of(observed)?.renewal?.trim_end_matches('.').to_owned());
    if current.is_overdue(observed.now) {
        return Some(Finding::fault("RenewalOverdue", progress()?));
    }
    let has_other_source = current.issued.is_some() == observed.secrets.offer.is_some();
    has_other_source.then(progress)?.map(|progress| Finding::passing("Renewing", progress))
}
