//! How a connection proves who its client is.

use tracing::debug;
use zabra_tree::{auth, put_error_reply, put_reply};
use zabra_wire::client::Request;
use zabra_wire::{DecodeError, ErrorCode, Identity, Put, Reader, Zxid};

use super::answers::Turn;
use super::connection::Connection;
use super::{Shard, digest_md5};
use crate::{ConnectionId, Settings};

/// Every write carries the connection's identities to the leader.
const MAX_IDENTITY_BYTES: usize = 16 << 10;

impl Shard {
    /// The client has shown a trusted certificate with this subject.
    pub fn note_subject(&mut self, id: ConnectionId, subject: String) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.gain(Identity::new(auth::X509, subject), &self.commons.settings);
        }
    }
}

impl Connection {
    /// Whether there was room for it.
    fn gain(&mut self, proved: Identity, settings: &Settings) -> bool {
        let is_super = settings.access.super_users.contains(&proved);
        let mut identities = self.identities.to_vec();
        for identity in [proved].into_iter().chain(is_super.then_some(auth::SUPER_USER)) {
            if !identities.contains(&identity) {
                identities.push(identity);
            }
        }
        let fits = identities.iter().map(|identity| identity.id.len() + 16).sum::<usize>() <= MAX_IDENTITY_BYTES;
        if fits {
            self.identities = identities.into();
        }
        fits
    }

    pub(super) fn add_auth(&mut self, request: &Request<'_>, settings: &Settings) -> Result<Turn, DecodeError> {
        let body = &mut Reader::new(request.body);
        let (_kind, scheme, credential): (i32, &str, &[u8]) = (body.get()?, body.get()?, body.get()?);
        let succeeded = match auth::authenticate(scheme, credential, self.address) {
            Some(proved) => self.gain(proved, settings),
            None => scheme == auth::X509 && self.identities.iter().any(|held| held.scheme == auth::X509),
        };
        put_error_reply(
            &mut self.output.tail,
            request.xid,
            Zxid::ZERO,
            if succeeded { ErrorCode::OK } else { ErrorCode::AUTH_FAILED },
        );
        Ok(if succeeded { Turn::Answered } else { Turn::EndsConnection })
    }

    pub(super) fn sasl(&mut self, request: &Request<'_>, settings: &Settings) -> Result<Turn, DecodeError> {
        let access = &settings.access;
        let token = self.sasl_step(Reader::new(request.body).get()?, settings);
        if token.is_none() {
            debug!(client = %self.address, "a SASL exchange failed");
            let is_required = access.required_schemes.iter().any(|scheme| scheme == auth::SASL);
            if is_required || (access.sasl_users.is_some() && !access.keeps_sasl_failures) {
                let error = if is_required { ErrorCode::AUTH_REQUIRED } else { ErrorCode::AUTH_FAILED };
                put_error_reply(&mut self.output.tail, request.xid, Zxid::ZERO, error);
                return Ok(Turn::EndsConnection);
            }
        }
        put_reply(&mut self.output.tail, request.xid, Zxid::ZERO, |out| {
            out.put(token.as_ref().map(String::as_bytes));
            Ok(())
        });
        Ok(Turn::Answered)
    }

    fn sasl_step(&mut self, token: &[u8], settings: &Settings) -> Option<String> {
        let users = settings.access.sasl_users.as_ref()?;
        let nonce = hex::encode(settings.entropy.draw("nonce", self.id.0));
        if token.is_empty() {
            return Some(digest_md5::challenge(&nonce));
        }
        let (user, proof) = digest_md5::verify(token, &nonce, users)?;
        self.gain(Identity::new(auth::SASL, user), settings).then_some(proof)
    }
}
