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
    match &secrets.keyring {
        StoredKeyring::Damaged(why) => faults.push(why.clone()),
        StoredKeyring::Altered { .. } => faults.push("The ca.crt of the peers' Secret is missing or altered".into()),
        StoredKeyring::Missing | StoredKeyring::Foreign | StoredKeyring::Present { .. } => {}
    }
    (!faults.is_empty()).then(|| Finding::fault("SecretUnusable", faults.join("; ")))
}

/// This holds whoever the issuer is, and whatever keeps the operator from renewing.
pub fn ageing(observed: &Observed) -> Option<Finding> {
    let current = &observed.secrets.keyring()?.current;
    let (reason, what) = if current.is_expiring(observed.now) {
        ("CertificateExpiring", "must be renewed")
    } else if current.is_overdue(observed.now) {
        ("RenewalOverdue", "should have been renewed a month ago")
    } else {
        return None;
    };
    let message = format!("The peer certificate {what}: no election can succeed after {:.0}", current.expires()?);
    Some(Finding::fault(reason, message))
}

/// A routine renewal leaves a cluster Ready. One that the spec has asked for does not, nor one that is late.
pub fn renewing(observed: &Observed) -> Option<Finding> {
    let has_other_source = observed.secrets.keyring()?.current.issued.is_some() == observed.secrets.offer.is_some();
    let progress = || Some(of(observed)?.renewal?.trim_end_matches('.').to_owned());
    (has_other_source || ageing(observed).is_some()).then(progress)?.map(|it| Finding::passing("Renewing", it))
}
