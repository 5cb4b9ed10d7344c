//! Who a client is: authentication schemes, and the password that reopens a session.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use sha1::{Digest, Sha1};
use zabra_wire::client::PASSWORD_LENGTH;
use zabra_wire::{Identity, SessionId};

pub(crate) const DIGEST: &str = "digest";
const IP: &str = "ip";

/// Passes every ACL.
pub const SUPER_USER: Identity = Identity { scheme: Cow::Borrowed("super"), id: Cow::Borrowed("") };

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
    identity.scheme != IP && *identity != SUPER_USER
}

/// Whether an ACL may name this identity.
pub(crate) fn is_valid(named: &Identity) -> bool {
    match &*named.scheme {
        DIGEST => named.id.trim_end_matches(':').split(':').count() == 2,
        IP => network(&named.id).is_some(),
        _ => *named == Identity::ANYONE,
    }
}

/// Whether a client that has `held` is someone that `named` means.
pub(crate) fn covers(named: &Identity, held: &Identity) -> bool {
    match &*named.scheme {
        scheme if scheme != held.scheme => false,
        IP => network(&named.id).zip(held.id.parse::<IpAddr>().ok()).is_some_and(|(net, ip)| net.contains(&ip)),
        _ => named.id == held.id,
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Apache's session password: the first bytes of a `java.util.Random` seeded by the id.
///
/// It is no secret, but a session can move between the two kinds of server only if both compute it.
pub fn session_password(session: SessionId) -> [u8; PASSWORD_LENGTH] {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    const APACHE_SALT: u64 = 0xB341_5C00;
    let mut state = session.0 ^ APACHE_SALT ^ MULTIPLIER;
    let mut password = [0; PASSWORD_LENGTH];
    for word in password.chunks_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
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
