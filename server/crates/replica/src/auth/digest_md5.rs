//! The SASL mechanism DIGEST-MD5 (RFC 2831), for authentication only, as ZooKeeper uses it.
//!
//! 1. The client sends an empty token, and the server answers with a challenge that holds a nonce.
//! 2. The client responds with a hash over its password, that nonce and a nonce of its own.
//! 3. The server checks the hash, and answers with a second hash, which shows that it knows the password too.
//!
//! Servers log in to each other in the same way. The one that dials is then the client.

use std::collections::BTreeMap;

use constant_time_eq::constant_time_eq;
use md5::{Digest, Md5};

use super::sasl::{Mechanism, SaslStep};
use super::{Access, SaslUsers};

/// What a login is for. Both names go into the hashes.
struct Service {
    realm: &'static str,
    uri: &'static str,
}

const CLIENTS: Service = Service { realm: "zk-sasl-md5", uri: "zookeeper/zk-sasl-md5" };
const PEERS: Service = Service { realm: "zk-quorum-sasl-md5", uri: "zookeeper-quorum/zk-quorum-sasl-md5" };
const MAX_RESPONSE: usize = 4096;
/// The client's count of its uses of a nonce. Only a first use is accepted.
const NONCE_COUNT: &str = "00000001";

/// The server's side of the exchange.
pub(super) struct DigestMd5 {
    nonce: String,
}

impl DigestMd5 {
    pub fn new(nonce: String) -> Self {
        Self { nonce }
    }

    fn challenge(&self, service: &Service) -> String {
        format!(r#"realm="{}",nonce="{}",qop="auth",charset=utf-8,algorithm=md5-sess"#, service.realm, self.nonce)
    }

    /// `None` unless the response proves a user.
    fn verify(&self, response: &[u8], users: &SaslUsers) -> Option<SaslStep> {
        if response.len() > MAX_RESPONSE {
            return None;
        }
        let fields = parse(str::from_utf8(response).ok()?)?;
        let field = |name: &str| fields.get(name).map(String::as_str);
        if field("nonce")? != self.nonce || field("nc")? != NONCE_COUNT || field("qop").unwrap_or("auth") != "auth" {
            return None;
        }
        let user = field("username")?;
        let secret = [user, field("realm").unwrap_or_default(), users.0.get(user)?];
        // The RFC asks for Latin-1 where that is possible. Java obeys, and other clients send UTF-8.
        for secret in [secret.map(latin1_if_possible), secret.map(Vec::from)] {
            let exchange = Exchange {
                secret,
                nonce: &self.nonce,
                cnonce: field("cnonce")?,
                authzid: field("authzid"),
                uri: field("digest-uri")?,
            };
            if constant_time_eq(exchange.client_proof().as_bytes(), field("response")?.as_bytes()) {
                return Some(SaslStep::Authenticated { user: user.into(), token: exchange.server_token().into() });
            }
        }
        None
    }
}

impl Mechanism for DigestMd5 {
    fn step(&mut self, token: &[u8], access: &Access) -> SaslStep {
        if token.is_empty() {
            return SaslStep::Challenge(self.challenge(&CLIENTS).into());
        }
        // Whoever answers a server's dial could otherwise pass its response on, and log in as a client.
        if is_for_peers(token) {
            return SaslStep::Failed;
        }
        access.sasl_users.current().and_then(|users| self.verify(token, &users)).unwrap_or(SaslStep::Failed)
    }
}

/// The three steps of a login between servers.
impl SaslUsers {
    pub fn challenge_for_peer(nonce: &str) -> String {
        DigestMd5::new(nonce.into()).challenge(&PEERS)
    }

    /// Like [`respond`], for a server that has dialled another.
    pub fn respond_to_peer(challenge: &[u8], user: &str, password: &str, cnonce: &str) -> Option<(String, String)> {
        respond_for(&PEERS, challenge, user, password, cnonce)
    }

    /// Returns the last token, if `response` proves one of these users.
    pub fn verify_peer(&self, nonce: &str, response: &[u8]) -> Option<Vec<u8>> {
        // Without this check, whoever poses as a client port could pass on a client's response, and be let in as a
        // server if that client shares a user with the servers.
        if !is_for_peers(response) {
            return None;
        }
        match DigestMd5::new(nonce.into()).verify(response, self)? {
            SaslStep::Authenticated { token, .. } => Some(token),
            _ => None,
        }
    }
}

fn is_for_peers(response: &[u8]) -> bool {
    let text = str::from_utf8(response).ok().filter(|text| text.len() <= MAX_RESPONSE);
    text.and_then(parse)
        .is_some_and(|fields| fields.get("digest-uri").is_some_and(|uri| uri.eq_ignore_ascii_case(PEERS.uri)))
}

/// The client's side of DIGEST-MD5. Returns the response to `challenge`, and the token that the server must answer
/// with.
pub fn respond(challenge: &[u8], user: &str, password: &str, cnonce: &str) -> Option<(String, String)> {
    respond_for(&CLIENTS, challenge, user, password, cnonce)
}

fn respond_for(
    service: &Service,
    challenge: &[u8],
    user: &str,
    password: &str,
    cnonce: &str,
) -> Option<(String, String)> {
    let Service { realm, uri } = *service;
    let fields = parse(str::from_utf8(challenge).ok()?)?;
    let nonce = fields.get("nonce")?;
    let secret = [user, realm, password].map(latin1_if_possible);
    let exchange = Exchange { secret, nonce, cnonce, authzid: None, uri };
    let quoted = [("username", user), ("realm", realm), ("nonce", nonce), ("cnonce", cnonce), ("digest-uri", uri)]
        .map(|(name, value)| format!(r#"{name}="{}""#, value.replace('\\', r"\\").replace('"', r#"\""#)))
        .join(",");
    let response = format!("charset=utf-8,{quoted},nc={NONCE_COUNT},qop=auth,response={}", exchange.client_proof());
    Some((response, exchange.server_token()))
}

/// What both sides compute their hashes from.
struct Exchange<'a> {
    /// The user, the realm and the password.
    secret: [Vec<u8>; 3],
    nonce: &'a str,
    /// The client's nonce.
    cnonce: &'a str,
    authzid: Option<&'a str>,
    uri: &'a str,
}

impl Exchange<'_> {
    fn client_proof(&self) -> String {
        self.hash("AUTHENTICATE")
    }

    fn server_token(&self) -> String {
        format!("rspauth={}", self.hash(""))
    }

    /// The response value of the RFC's section 2.1.2.1.
    fn hash(&self, method: &str) -> String {
        let Self { nonce, cnonce, uri, .. } = self;
        let mut session_key = Md5::new_with_prefix(Md5::digest(self.secret.join(&b':')));
        session_key.update(format!(":{nonce}:{cnonce}"));
        if let Some(id) = self.authzid {
            session_key.update(format!(":{id}"));
        }
        let session_key = hex::encode(session_key.finalize());
        md5_hex(format!("{session_key}:{nonce}:{NONCE_COUNT}:{cnonce}:auth:{}", md5_hex(format!("{method}:{uri}"))))
    }
}

fn md5_hex(text: String) -> String {
    hex::encode(Md5::digest(text))
}

fn latin1_if_possible(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// Reads a comma-separated list of `name=value` or `name="value"`. A repeated name makes the list invalid.
fn parse(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (value, rest) = split_value(rest)?;
        text = rest;
        if fields.insert(name.trim_matches([',', ' ', '\t']).to_lowercase(), value).is_some() {
            return None;
        }
    }
    Some(fields)
}

/// The value that `text` begins with, and the text after it. `None` if a quote is not closed.
fn split_value(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.trim_start().strip_prefix('"') else {
        let (plain, rest) = text.split_once(',').unwrap_or((text, ""));
        return Some((plain.trim().into(), rest));
    };
    let mut value = String::new();
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\\' => value.push(chars.next()?),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the RFC's example.
    const RESPONSE: &str = r#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001, cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;

    fn verified(response: &str, nonce: &str, password: &str) -> Option<SaslStep> {
        DigestMd5::new(nonce.into()).verify(response.as_bytes(), &SaslUsers([("chris".into(), password.into())].into()))
    }

    #[test]
    fn only_the_right_password_for_this_nonce_passes() {
        let token = "rspauth=ea40f60335c427b5527b84dbabcdfffd".into();
        let success = SaslStep::Authenticated { user: "chris".into(), token };
        assert_eq!(verified(RESPONSE, "OA6MG9tEQGm2hh", "secret"), Some(success));
        assert_eq!(verified(RESPONSE, "OA6MG9tEQGm2hh", "other"), None);
        assert_eq!(verified(RESPONSE, "a later nonce", "secret"), None);
        assert_eq!(verified(&format!("{RESPONSE},username=root"), "OA6MG9tEQGm2hh", "secret"), None);
    }

    #[test]
    fn a_response_for_the_client_port_does_not_log_a_server_in() {
        let users = SaslUsers([("zk".into(), "secret".into())].into());
        let challenge = SaslUsers::challenge_for_peer("nonce");
        let (as_peer, proof) = SaslUsers::respond_to_peer(challenge.as_bytes(), "zk", "secret", "other").unwrap();
        let (as_client, _) = respond(challenge.as_bytes(), "zk", "secret", "other").unwrap();
        assert_eq!(users.verify_peer("nonce", as_peer.as_bytes()), Some(proof.into()));
        assert_eq!(users.verify_peer("nonce", as_client.as_bytes()), None);
    }

    #[test]
    fn a_response_that_is_cut_short_does_not_pass() {
        for end in 0..RESPONSE.len() - ",qop=auth".len() {
            assert_eq!(verified(&RESPONSE[..end], "OA6MG9tEQGm2hh", "secret"), None);
        }
    }
}
