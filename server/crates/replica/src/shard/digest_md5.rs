//! SASL DIGEST-MD5 (RFC 2831), for authentication only, as ZooKeeper uses it.

use std::collections::BTreeMap;

use constant_time_eq::constant_time_eq;
use md5::{Digest, Md5};

use crate::SaslUsers;

const REALM: &str = "zk-sasl-md5";
const MAX_RESPONSE: usize = 4096;

pub(super) fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
}

/// The user that `response` proves, and the token that proves the server in turn.
pub(super) fn verify(response: &[u8], nonce: &str, users: &SaslUsers) -> Option<(String, String)> {
    let fields = parse(str::from_utf8(response).ok().filter(|text| text.len() <= MAX_RESPONSE)?)?;
    let field = |name: &str| fields.get(name).map(String::as_str);
    if (field("nonce")?, field("nc")?, field("qop").unwrap_or("auth")) != (nonce, "00000001", "auth") {
        return None;
    }
    let (user, cnonce, uri, offered) = (field("username")?, field("cnonce")?, field("digest-uri")?, field("response")?);
    let parts = [user, field("realm").unwrap_or_default(), users.0.get(user)?];
    // The RFC asks for Latin-1 where that is possible. Java obeys, and other clients send UTF-8.
    [parts.map(latin1_if_possible), parts.map(Vec::from)].into_iter().find_map(|parts| {
        let proof = |method| proof(&parts, [nonce, cnonce], field("authzid"), method, uri);
        constant_time_eq(proof("AUTHENTICATE").as_bytes(), offered.as_bytes())
            .then(|| (user.into(), format!("rspauth={}", proof(""))))
    })
}

/// The client's side: its response to `challenge`, and the token that it then expects of the server.
pub fn respond(challenge: &[u8], user: &str, password: &str, cnonce: &str) -> Option<(String, String)> {
    let fields = parse(str::from_utf8(challenge).ok()?)?;
    let (nonce, uri) = (fields.get("nonce")?, format!("zookeeper/{REALM}"));
    let parts = [user, REALM, password].map(latin1_if_possible);
    let proof = |method| proof(&parts, [nonce, cnonce], None, method, &uri);
    let quoted = [("username", user), ("realm", REALM), ("nonce", nonce), ("cnonce", cnonce), ("digest-uri", &uri)]
        .map(|(name, value)| format!(r#"{name}="{}""#, value.replace('\\', r"\\").replace('"', r#"\""#)));
    let response =
        format!("charset=utf-8,{},nc=00000001,qop=auth,response={}", quoted.join(","), proof("AUTHENTICATE"));
    Some((response, format!("rspauth={}", proof(""))))
}

/// `parts` are the user, the realm and the password.
fn proof(parts: &[Vec<u8>; 3], [nonce, cnonce]: [&str; 2], authzid: Option<&str>, method: &str, uri: &str) -> String {
    let mut session_key = Md5::new_with_prefix(Md5::digest(parts.join(&b':')));
    session_key.update(format!(":{nonce}:{cnonce}"));
    session_key.update(authzid.map(|id| format!(":{id}")).unwrap_or_default());
    let session_key = hex::encode(session_key.finalize());
    md5_hex(format!("{session_key}:{nonce}:00000001:{cnonce}:auth:{}", md5_hex(format!("{method}:{uri}"))))
}

fn md5_hex(text: String) -> String {
    hex::encode(Md5::digest(text))
}

fn latin1_if_possible(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// `name=value` or `name="value"`, with commas between.
fn parse(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let mut value = String::new();
        if let Some(quoted) = rest.trim_start().strip_prefix('"') {
            let mut chars = quoted.chars();
            while let Some(next) = Some(chars.next()?).filter(|next| *next != '"') {
                value.push(if next == '\\' { chars.next()? } else { next });
            }
            text = chars.as_str();
        } else {
            let plain;
            (plain, text) = rest.split_once(',').unwrap_or((rest, ""));
            value.push_str(plain.trim());
        }
        if fields.insert(name.trim_matches([',', ' ', '\t']).to_lowercase(), value).is_some() {
            return None;
        }
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the RFC's example.
    const RESPONSE: &str = r#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001, cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;

    fn verified(response: &str, nonce: &str, password: &str) -> Option<(String, String)> {
        verify(response.as_bytes(), nonce, &SaslUsers([("chris".into(), password.into())].into()))
    }

    #[test]
    fn only_the_right_password_for_this_nonce_passes() {
        let proof = "rspauth=ea40f60335c427b5527b84dbabcdfffd";
        assert_eq!(verified(RESPONSE, "OA6MG9tEQGm2hh", "secret"), Some(("chris".into(), proof.into())));
        assert_eq!(verified(RESPONSE, "OA6MG9tEQGm2hh", "other"), None);
        assert_eq!(verified(RESPONSE, "a later nonce", "secret"), None);
        assert_eq!(verified(&format!("{RESPONSE},username=root"), "OA6MG9tEQGm2hh", "secret"), None);
    }

    #[test]
    fn a_response_that_is_cut_short_does_not_pass() {
        for end in 0..RESPONSE.len() - ",qop=auth".len() {
            assert_eq!(verified(&RESPONSE[..end], "OA6MG9tEQGm2hh", "secret"), None);
        }
    }
}
