//! The authentication schemes, as ACLs see them: which identities an ACL may name, and which clients each of those
//! covers.
//!
//! How a client proves an identity is the server's business, and not the tree's.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use zabra_wire::Identity;

/// The id is `user:hash`, where the hash covers the user and the password.
pub const DIGEST: &str = "digest";
/// The id is a client's address, or in an ACL also a network.
pub const IP: &str = "ip";
/// The id is the user that a SASL exchange has proved.
pub const SASL: &str = "sasl";
/// The id is the subject of a trusted certificate.
pub const X509: &str = "x509";

/// Passes every ACL.
pub const SUPER_USER: Identity = Identity { scheme: Cow::Borrowed("super"), id: Cow::Borrowed("") };

/// Only the scheme counts, because Apache gives a super user who came by certificate that certificate's subject as the
/// id.
pub fn is_super_user(identity: &Identity) -> bool {
    identity.scheme == SUPER_USER.scheme
}

/// Whether an ACL entry of the scheme `auth` expands to this identity. An address proves too little.
pub(crate) fn is_proof(identity: &Identity) -> bool {
    identity.scheme != IP && !is_super_user(identity)
}

/// Whether an ACL may name this identity.
pub(crate) fn is_valid(named: &Identity) -> bool {
    match &*named.scheme {
        DIGEST => named.id.trim_end_matches(':').split(':').count() == 2,
        IP => network(&named.id).is_some(),
        SASL => !named.id.is_empty(),
        X509 => named.id.contains('='),
        _ => *named == Identity::ANYONE,
    }
}

/// Whether an ACL entry for `named` applies to a client that has proved `held`.
pub fn covers(named: &Identity, held: &Identity) -> bool {
    match &*named.scheme {
        scheme if scheme != held.scheme => false,
        IP => network(&named.id).zip(held.id.parse::<IpAddr>().ok()).is_some_and(|(net, ip)| net.contains(&ip)),
        SASL if held.id == "super" => true,
        _ => named.id == held.id,
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ip_entry_covers_its_network() {
        let held = Identity::new(IP, "10.1.2.3");
        for (named, expected) in [("10.1.2.3", true), ("10.1.9.9/16", true), ("10.2.0.0/16", false), ("::/0", false)] {
            assert_eq!(covers(&Identity::new(IP, named), &held), expected, "{named}");
        }
    }
}
