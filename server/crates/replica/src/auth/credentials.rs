//! The identities that one connection has proved.

use std::net::IpAddr;
use std::sync::Arc;

use tracing::debug;
use zabra_tree::auth::{AclRules, Caller, DIGEST, IP, SASL, SUPER_USER, X509};
use zabra_wire::{ErrorCode, Identity};

use super::Access;
use super::sasl::{self, Mechanism, SaslReply, SaslStep};
use crate::{ConnectionId, Settings};

/// The limit on a connection's identities together. Every write carries them all to the leader.
const MAX_IDENTITY_BYTES: usize = 16 << 10;

/// The scheme with which a client says which ensemble it means to reach. It proves no identity.
const ENSEMBLE: &str = "ensemble";

/// What to send to the client after an addAuth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddAuthReply {
    Accept,
    /// The connection is closed after "auth failed", which ends the client's session too.
    Refuse,
    /// The connection is closed without a reply, so that the client tries another server.
    HangUp,
}

/// Identities are only ever added. They belong to the connection, so a client that reconnects must prove them again.
pub(crate) struct Credentials {
    address: IpAddr,
    /// Shared with the writes in flight, each of which keeps the identities that it was sent with.
    identities: Arc<[Identity]>,
    acl_rules: Arc<AclRules>,
    /// The state of the SASL exchange, from the client's first token on.
    sasl: Option<Box<dyn Mechanism>>,
}

impl Credentials {
    /// Every connection starts with its address as an identity.
    pub fn new(address: IpAddr, access: &Access) -> Self {
        Self {
            address,
            identities: [address_identity(address)].into(),
            acl_rules: access.acl_rules.clone(),
            sasl: None,
        }
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    #[inline]
    pub fn identities(&self) -> &Arc<[Identity]> {
        &self.identities
    }

    #[inline]
    pub fn caller(&self) -> Caller<'_> {
        Caller { identities: &self.identities, rules: &self.acl_rules }
    }

    /// The client has shown a trusted certificate with this subject.
    pub fn add_certificate(&mut self, subject: String, access: &Access) {
        self.add(Identity::new(X509, subject), access);
    }

    /// Handles an addAuth.
    ///
    /// The server knows no digest users, so every digest credential is accepted. A wrong password merely yields an
    /// identity that no ACL names.
    pub fn add_auth(&mut self, scheme: &str, credential: &[u8], access: &Access) -> AddAuthReply {
        let is_accepted = match scheme {
            DIGEST => !self.acl_rules.refuses_digests && self.add(access.digest_hash.identity_of(credential), access),
            IP => self.add(address_identity(self.address), access),
            X509 => self.identities.iter().any(|held| held.scheme == X509),
            ENSEMBLE => return self.check_ensemble_name(credential, access),
            _ => false,
        };
        if is_accepted { AddAuthReply::Accept } else { AddAuthReply::Refuse }
    }

    /// A client that names another ensemble has a stale address. Its other addresses may still be right.
    fn check_ensemble_name(&self, wanted: &[u8], access: &Access) -> AddAuthReply {
        let Some(names) = &access.ensemble_names else { return AddAuthReply::Refuse };
        if wanted.is_empty() || names.is_empty() || names.iter().any(|name| name.as_bytes() == wanted) {
            return AddAuthReply::Accept;
        }
        debug!(client = %self.address, "hanging up on a client that asks for another ensemble");
        AddAuthReply::HangUp
    }

    /// Handles the client's next SASL token.
    pub fn sasl(&mut self, token: &[u8], connection: ConnectionId, settings: &Settings) -> SaslReply {
        let access = &settings.access;
        if let Some(token) = self.sasl_step(token, connection, settings) {
            return SaslReply::Token(token);
        }
        debug!(client = %self.address, "a SASL exchange failed");
        if access.requires(SASL) {
            SaslReply::Refuse(ErrorCode::AUTH_REQUIRED)
        } else if access.sasl_users.current().is_some() && !access.keeps_sasl_failures {
            SaslReply::Refuse(ErrorCode::AUTH_FAILED)
        } else {
            SaslReply::NoToken
        }
    }

    /// The server's next token, or `None` if the exchange has failed.
    fn sasl_step(&mut self, token: &[u8], connection: ConnectionId, settings: &Settings) -> Option<Vec<u8>> {
        if self.sasl.is_none() {
            self.sasl = sasl::begin(connection, settings);
        }
        match self.sasl.as_mut()?.step(token, &settings.access) {
            SaslStep::Challenge(token) => Some(token),
            SaslStep::Authenticated { user, token } => {
                let is_added = self.add(Identity::new(SASL, user), &settings.access);
                is_added.then_some(token)
            }
            SaslStep::Failed => None,
        }
    }

    /// Adds an identity, and [`SUPER_USER`] too if the identity is a super user's. Returns false, and adds nothing, if
    /// that would pass the limit.
    fn add(&mut self, proved: Identity, access: &Access) -> bool {
        const OVERHEAD: usize = 16;
        let is_super_user = access.super_users.contains(&proved);
        let mut identities = self.identities.to_vec();
        if !identities.contains(&proved) {
            identities.push(proved);
        }
        if is_super_user && !identities.contains(&SUPER_USER) {
            identities.push(SUPER_USER);
        }
        if identities.iter().map(|identity| identity.id.len() + OVERHEAD).sum::<usize>() > MAX_IDENTITY_BYTES {
            return false;
        }
        self.identities = identities.into();
        true
    }
}

fn address_identity(address: IpAddr) -> Identity {
    Identity::new(IP, address.to_canonical().to_string())
}

/// What whoAmI shows of an identity, which never includes the hash of a password.
pub(crate) fn user_name(identity: &Identity) -> &str {
    match identity.id.split_once(':') {
        Some((user, _)) if identity.scheme == DIGEST => user,
        _ => &identity.id,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_auth(scheme: &str, credential: &str, access: &Access) -> AddAuthReply {
        Credentials::new([127, 0, 0, 1].into(), access).add_auth(scheme, credential.as_bytes(), access)
    }

    #[test]
    fn a_client_that_names_another_ensemble_is_sent_on() {
        let named = Access { ensemble_names: Some(vec!["blue".into(), "green".into()]), ..Access::default() };
        assert_eq!(add_auth(ENSEMBLE, "green", &named), AddAuthReply::Accept);
        assert_eq!(add_auth(ENSEMBLE, "", &named), AddAuthReply::Accept);
        assert_eq!(add_auth(ENSEMBLE, "red", &named), AddAuthReply::HangUp);
        let nameless = Access { ensemble_names: Some(Vec::new()), ..Access::default() };
        assert_eq!(add_auth(ENSEMBLE, "red", &nameless), AddAuthReply::Accept);
        assert_eq!(add_auth(ENSEMBLE, "green", &Access::default()), AddAuthReply::Refuse);
    }

    #[test]
    fn an_ipv4_client_of_an_ipv6_socket_has_its_ipv4_address() {
        assert_eq!(address_identity("::ffff:10.1.2.3".parse().unwrap()).id, "10.1.2.3");
    }
}
