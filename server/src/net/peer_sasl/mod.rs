//! SASL between servers, as Apache speaks it.
//!
//! The side that dials logs in, after the TLS handshake if there is one. On the quorum port the login comes before all
//! else. On the election port it comes after the [`Opening`], and before the first notification.
//!
//! Where a login is required, a stream reaches the writer only after the login has succeeded. The opening is held back
//! until then too, since even an opening makes a server drop a link and dial an address.
//!
//! Only [`check_digest`] and [`prove_by_digest`] know the mechanism.

mod conversation;
mod packet;

use std::io;
use std::time::Duration;

use constant_time_eq::constant_time_eq;
use tokio::time::timeout;
use zabra_config::{PeerLogin, PeerSasl};
use zabra_replica::SaslUsers;
use zabra_wire::ServerId;
use zabra_wire::election::Opening;
use zabra_zab::Port;

use self::conversation::Conversation;
use self::packet::{MAGIC, Packet, Status};
use super::stream::Stream;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a login that need not come is waited for, from a caller that otherwise says nothing after its opening.
const OPTIONAL_LOGIN_WAIT: Duration = Duration::from_millis(100);

/// Lets a caller log in. `own_id` is this server's.
pub async fn admit(stream: Stream, port: Port, sasl: &PeerSasl, own_id: ServerId) -> io::Result<Stream> {
    let mut conversation = Conversation::new(stream)?;
    let exchange = async {
        let (opening, opening_bytes) = match port {
            Port::Election => conversation.take::<Opening>().await.map(|(opening, bytes)| (Some(opening), bytes))?,
            Port::Quorum => (None, Vec::new()),
        };
        // A caller with a lower id only asks to be dialled, and a callback only listens. If such a caller's login comes
        // too late, the first is dialled all the same. The second sends its login together with its opening.
        let may_stay_silent = opening.is_some_and(|it| it.caller < own_id || it.caller == Opening::CALLBACK);
        let begins_login = if may_stay_silent && !sasl.is_required {
            matches!(timeout(OPTIONAL_LOGIN_WAIT, conversation.peek::<i64>()).await, Ok(Ok(MAGIC)))
        } else {
            conversation.peek::<i64>().await? == MAGIC
        };
        if begins_login {
            check_digest(&mut conversation, &sasl.users).await?;
        } else if sasl.is_required {
            return Err(denied("it does not log in by SASL, and quorum.auth.serverRequireSasl is true"));
        }
        Ok(opening_bytes)
    };
    let opening_bytes = timeout(LOGIN_TIMEOUT, exchange).await??;
    Ok(conversation.finish(opening_bytes))
}

/// Logs in to a server that this one has dialled. `opening` is sent first, and is empty on the quorum port.
pub async fn log_in(stream: Stream, opening: &[u8], login: &PeerLogin) -> io::Result<Stream> {
    let mut conversation = Conversation::new(stream)?;
    let exchange = async {
        conversation.send(&[opening, &Packet::bytes(Status::InProgress, b"")].concat()).await?;
        prove_by_digest(&mut conversation, login).await
    };
    timeout(LOGIN_TIMEOUT, exchange).await??;
    Ok(conversation.finish(Vec::new()))
}

/// A failure ends the connection even where no login is required, since the caller hangs up on a failure anyway.
async fn check_digest(conversation: &mut Conversation, users: &SaslUsers) -> io::Result<()> {
    receive(conversation, Status::InProgress).await?;
    let nonce = new_nonce();
    conversation.send(&Packet::bytes(Status::InProgress, SaslUsers::challenge_for_peer(&nonce).as_bytes())).await?;
    let response = receive(conversation, Status::InProgress).await?;
    let Some(proof) = users.verify_peer(&nonce, &response) else {
        conversation.send(&Packet::bytes(Status::Error, b"")).await?;
        return Err(denied("its SASL user or password is wrong"));
    };
    conversation.send(&Packet::bytes(Status::Success, &proof)).await
}

async fn prove_by_digest(conversation: &mut Conversation, login: &PeerLogin) -> io::Result<()> {
    let challenge = receive(conversation, Status::InProgress).await?;
    let (response, expected_proof) = SaslUsers::respond_to_peer(&challenge, &login.user, &login.password, &new_nonce())
        .ok_or_else(|| denied("its challenge is not one of DIGEST-MD5"))?;
    conversation.send(&Packet::bytes(Status::InProgress, response.as_bytes())).await?;
    let proof = receive(conversation, Status::Success).await?;
    if !constant_time_eq(&proof, expected_proof.as_bytes()) {
        return Err(denied("it does not know this server's password"));
    }
    Ok(())
}

/// Returns the token of the next packet, which must have the status `expected`.
async fn receive(conversation: &mut Conversation, expected: Status) -> io::Result<Vec<u8>> {
    let (packet, _bytes) = conversation.take::<Packet>().await?;
    match packet.status {
        status if status == expected => Ok(packet.token),
        Status::Error => Err(denied("it refuses this server's user or password")),
        Status::InProgress | Status::Success => Err(denied("it does not follow the steps of DIGEST-MD5")),
    }
}

fn new_nonce() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

fn denied(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}
