//! The fate of the keys that nothing has read.

use anyhow::Result;
use tracing::info;

use super::properties::Properties;

const OFF: &[&str] = &["false", "no"];

/// Keys that change safety or security in a way that we do not honour: a prefix, its harmless values, and what it asks for.
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("group.", &[], "weighted quorums"),
    ("weight.", &[], "weighted quorums"),
    ("oraclePath", &[], "an oracle for quorums"),
    ("electionAlg", &["3"], "another election algorithm"),
    ("multiAddress.enabled", OFF, "several addresses for one server"),
    ("admin.portUnification", OFF, "TLS on the HTTP port"),
    ("admin.forceHttps", OFF, "TLS on the HTTP port"),
    ("quorum.auth.enableSasl", OFF, "SASL between servers"),
    ("quorum.auth.learnerRequireSasl", OFF, "SASL between servers"),
    ("quorum.auth.serverRequireSasl", OFF, "SASL between servers"),
    ("ssl.authProvider", &["x509"], "another scheme for certificates"),
    ("DigestAuthenticationProvider.enabled", &["true"], "switching off the digest scheme"),
    ("DigestAuthenticationProvider.digestAlg", &["sha1", "sha-1"], "another hash for the digest scheme"),
    ("skipACL", OFF, "switching off ACLs"),
    ("emulate353TTLNodes", OFF, "the TTL nodes of Apache 3.5.3"),
    ("audit.enable", OFF, "an audit log"),
];

pub fn settle(properties: &mut Properties) -> Result<()> {
    for (key, value) in properties.take_all(|_| true) {
        if key.starts_with("zabra.") {
            return Err(properties.error(&key, "there is no such key"));
        }
        let refused = REFUSED
            .iter()
            .find(|(prefix, harmless, _)| key.starts_with(prefix) && !harmless.contains(&&*value.to_lowercase()));
        match refused {
            Some((_, _, feature)) if !value.is_empty() => {
                return Err(properties.error(&key, format!("Zabra does not support {feature}")));
            }
            _ => info!("ignoring the key {key:?}, which has no meaning to Zabra"),
        }
    }
    Ok(())
}
