//! Applies an issuer's name constraints to a common name that stands in for a host.
//!
//! webpki applies them only to subject alternative names. A certificate without a host among those is matched by its
//! common name, so a constrained issuer could otherwise make a certificate for any member.

use std::net::IpAddr;

use x509_parser::prelude::{GeneralName, GeneralSubtree, X509Certificate};

use crate::certificate::hosts_from_common_names;

pub(super) fn is_allowed_by(issuer: &X509Certificate<'_>, leaf: &X509Certificate<'_>) -> bool {
    let constraints = match issuer.name_constraints() {
        Ok(Some(extension)) => extension.value,
        Ok(None) => return true,
        Err(_) => return false,
    };
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    hosts_from_common_names(leaf).iter().all(|name| {
        if name.parse::<IpAddr>().is_ok() {
            return !permitted.iter().chain(excluded).any(|subtree| matches!(subtree.base, GeneralName::IPAddress(_)));
        }
        // A name such as "Billing App" matches no host.
        if name.contains(' ') {
            return true;
        }
        let is_permitted =
            domains(permitted).next().is_none() || domains(permitted).any(|domain| lies_in(name, domain));
        // A wildcard may stand for an excluded name.
        is_permitted && !domains(excluded).any(|domain| lies_in(name, domain) || name.contains('*'))
    })
}

fn domains<'a>(subtrees: &'a [GeneralSubtree<'_>]) -> impl Iterator<Item = &'a str> {
    subtrees.iter().filter_map(|subtree| match subtree.base {
        GeneralName::DNSName(domain) => Some(domain),
        _ => None,
    })
}

/// `example.org` holds itself and the names below it, and `.example.org` only the names below.
fn lies_in(name: &str, domain: &str) -> bool {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let Some(front) = name.strip_suffix(&domain.to_ascii_lowercase()) else { return false };
    front.is_empty() || front.ends_with('.') || domain.is_empty() || domain.starts_with('.')
}
