//! Who a client is: the schemes that prove it, and that ACLs name it by.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use sha1::{Digest, Sha1};
use zabra_wire::Identity;

pub const DIGEST: &str = "digest";
const IP: &str = "ip";
pub const SASL: &str = "sasl";
pub const X509: &str = "x509";

/// Passes every ACL.
pub const SUPER_USER: Identity = Identity { scheme: Cow::Borrowed("super"), id: Cow::Borrowed("") };

/// Apache gives the id of a super user who came by certificate that certificate's subject.
pub fn is_super_user(identity: &Identity) -> bool {
    identity.scheme == SUPER_USER.scheme
}

/// The identity that every connection has.
pub fn of_address(address: IpAddr) -> Identity {
    Identity::new(IP, address.to_canonical().to_string())
}

/// The identity that an `addauth` proves, or `None` for an unknown scheme.
pub fn authenticate(scheme: &str, credential: &[u8], address: IpAddr) -> Option<Identity> {
    match scheme {
        DIGEST => {
            let text = String::from_utf8_lossy(credential);
            let user = text.split_once(':').map_or(&*text, |(user, _)| user);
            Some(Identity::new(DIGEST, format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(credential)))))
        }
        IP => Some(of_address(address)),
        _ => None,
    }
}

/// What whoAmI shows of an identity, which is never the hash of a password.
pub fn user_name(identity: &Identity) -> &str {
    match identity.id.split_once(':') {
        Some((user, _)) if identity.scheme == DIGEST => user,
        _ => &identity.id,
    }
}

/// Whether the `auth` scheme stands for this identity. An address proves too little.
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

/// Whether a client that has `held` is someone that `named` means.
pub(crate) fn covers(named: &Identity, held: &Identity) -> bool {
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
    fn a_digest_is_the_user_and_a_hash_of_the_credential() {
        let identity = authenticate("digest", b"super:test", [127, 0, 0, 1].into()).unwrap();
        assert_eq!(identity.id, "super:D/InIHSb7yEEbrWz8b9l71RjZJU=");
    }

    #[test]
    fn an_ip_entry_covers_its_network() {
        let held = of_address("::ffff:10.1.2.3".parse().unwrap());
        for (named, expected) in [("10.1.2.3", true), ("10.1.9.9/16", true), ("10.2.0.0/16", false), ("::/0", false)] {
            assert_eq!(covers(&Identity::new(IP, named), &held), expected, "{named}");
        }
    }
}
