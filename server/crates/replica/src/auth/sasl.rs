//! SASL (RFC 4422) as ZooKeeper carries it.
//!
//! The client sends a token in a request, the server replies with a token, and they go on until the mechanism is
//! satisfied. Tokens are opaque bytes. The protocol has no field that names the mechanism, so the server's
//! configuration decides which one is used.

use zabra_wire::ErrorCode;

use super::digest_md5::DigestMd5;
use super::{Access, derive_secret};
use crate::{ConnectionId, Settings};

/// The server's side of one connection's exchange. The value holds whatever the mechanism must remember between tokens.
pub(super) trait Mechanism: Send {
    /// Takes the client's next token. A client may go on after a success or a failure, to authenticate again.
    fn step(&mut self, token: &[u8], access: &Access) -> SaslStep;
}

/// What a [`Mechanism`] makes of a token.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum SaslStep {
    /// The client must answer this token.
    Challenge(Vec<u8>),
    /// The client is `user`. The token is the server's last, and may prove the server to the client.
    Authenticated {
        user: String,
        token: Vec<u8>,
    },
    Failed,
}

/// What to send to the client.
pub(crate) enum SaslReply {
    Token(Vec<u8>),
    /// The exchange has failed, but the connection goes on. The reply is a success with a null token.
    NoToken,
    /// The exchange has failed. The connection is closed after a reply with this error.
    Refuse(ErrorCode),
}

/// Starts an exchange with the configured mechanism, unless SASL is off.
pub(super) fn begin(connection: ConnectionId, settings: &Settings) -> Option<Box<dyn Mechanism>> {
    settings.access.sasl_users.current()?;
    // No two connections share a nonce, so a recorded response is of no use on another connection.
    let nonce = hex::encode(derive_secret(&settings.entropy, "nonce", connection.0));
    Some(Box::new(DigestMd5::new(nonce)))
}
