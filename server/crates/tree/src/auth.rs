//! The authentication schemes, as ACLs see them: which identities an ACL may name, and which clients each of those
//! covers.
//!
//! How a client proves an identity is the server's business, and not the tree's.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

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

/// What zoo.cfg may choose about ACLs. As in Apache, a read goes by the rules of the client's server, and a write by
/// those of the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AclRules {
    /// `skipACL`: every client passes every ACL. ACLs are still validated and stored.
    pub skips_checks: bool,
    /// `letAnySaslUserDoX`: an entry for this `sasl` id covers every client that has logged in through SASL.
    pub any_sasl_user: Option<String>,
    /// `DigestAuthenticationProvider.enabled=false`: no client can prove a digest, and no new ACL may name one.
    pub refuses_digests: bool,
}

/// A client as an ACL sees it.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// What the client has proved.
    pub identities: &'a [Identity],
    pub rules: &'a AclRules,
}

impl Caller<'_> {
    /// A client that has proved nothing, under the default rules.
    pub const ANONYMOUS: Caller<'static> = Caller {
        identities: &[],
        rules: &AclRules { skips_checks: false, any_sasl_user: None, refuses_digests: false },
    };

    pub(crate) fn passes_every_acl(self) -> bool {
        self.rules.skips_checks || self.identities.iter().any(is_super_user)
    }

    /// Whether an ACL entry for `named` applies to this client.
    pub(crate) fn is_covered_by(self, named: &Identity) -> bool {
        if *named == Identity::ANYONE {
            return true;
        }
        if named.scheme == SASL && self.rules.any_sasl_user.as_deref() == Some(&named.id) {
            return self.identities.iter().any(|held| held.scheme == SASL);
        }
        self.identities.iter().any(|held| covers(named, held))
    }
}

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
pub(crate) fn is_valid(named: &Identity, rules: &AclRules) -> bool {
    match &*named.scheme {
        DIGEST => !rules.refuses_digests && named.id.trim_end_matches(':').split(':').count() == 2,
        IP => network(&named.id).is_some(),
        SASL => is_principal(&named.id),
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

/// A `sasl` id that has a realm must be a Kerberos principal: `name@REALM` or `name/host@REALM`.
fn is_principal(id: &str) -> bool {
    match id.split_once('@') {
        Some((name, realm)) => name.matches('/').count() <= 1 && !realm.contains(['/', '@']),
        None => true,
    }
}

/// An address, or an address and the number of its bits that count.
fn network(text: &str) -> Option<IpNet> {
    match text.split_once('/') {
        Some((address, bits)) => IpNet::new(ip_address(address)?, bits.parse().ok()?).ok(),
        None => ip_address(text).map(IpNet::from),
    }
}

/// Apache reads `010.0.0.1` as 10.0.0.1, and so an ACL that came from Apache may hold that form.
fn ip_address(text: &str) -> Option<IpAddr> {
    if text.contains(':') {
        return text.parse().ok();
    }
    let mut parts = text.split('.');
    let mut octets = [0; 4];
    for octet in &mut octets {
        *octet = parts.next()?.parse().ok()?;
    }
    parts.next().is_none().then_some(Ipv4Addr::from(octets).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ip_entry_covers_its_network() {
        let held = Identity::new(IP, "10.1.2.3");
        for (named, expected) in
            [("10.1.2.3", true), ("010.001.2.3", true), ("10.1.9.9/16", true), ("10.2.0.0/16", false), ("::/0", false)]
        {
            assert_eq!(covers(&Identity::new(IP, named), &held), expected, "{named}");
        }
    }

    #[test]
    fn an_acl_may_name_what_apache_lets_it_name() {
        let may_name = |scheme, id| is_valid(&Identity::new(scheme, id), &AclRules::default());
        for id in ["app", "", "a/b/c", "app@REALM", "app/host@REALM"] {
            assert!(may_name(SASL, id), "{id}");
        }
        for id in ["a/b/c@REALM", "app@ONE@TWO", "app@REALM/host"] {
            assert!(!may_name(SASL, id), "{id}");
        }
        for id in ["10.0.0", "10.0.0.1.2", "10.0.0.256", "10.0.0.1/33", "10.0.0.1/", "localhost"] {
            assert!(!may_name(IP, id), "{id}");
        }
    }

    #[test]
    fn the_entry_for_any_sasl_user_covers_those_who_logged_in_and_nobody_else() {
        let rules = &AclRules { any_sasl_user: Some("anyone".into()), ..AclRules::default() };
        let is_covered = |scheme, named| {
            Caller { identities: &[Identity::new(scheme, "app")], rules }.is_covered_by(&Identity::new(SASL, named))
        };
        assert!(is_covered(SASL, "anyone"));
        assert!(!is_covered(SASL, "other"));
        assert!(!is_covered(DIGEST, "anyone"));
    }
}
