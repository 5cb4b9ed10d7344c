//! The keys that no other module has read.
//!
//! Most of Apache's keys only tune the JVM, and ignoring them is harmless. A key that changes safety or security is
//! different: a server that ignored it would give less than its owner believes, so the server refuses to start.

use crate::properties::Properties;

const OFF: &[&str] = &["false", "no"];

/// Each row has the start of a key, the values that ask for nothing, and the feature that any other value asks for.
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("oraclePath", &[], "an oracle for quorums"),
    ("electionAlg", &["3"], "another election algorithm"),
    ("quorum.auth.enableSasl", OFF, "SASL between servers"),
    ("quorum.auth.learnerRequireSasl", OFF, "SASL between servers"),
    ("quorum.auth.serverRequireSasl", OFF, "SASL between servers"),
    ("ssl.authProvider", &["x509"], "another scheme for certificates"),
    ("emulate353TTLNodes", OFF, "the TTL nodes of Apache 3.5.3"),
    ("audit.enable", OFF, "an audit log"),
];

/// Takes all the keys that are left. Refuses an unknown key of Zabra's, or a key that asks for an unsupported feature.
/// Returns the keys that are ignored.
pub fn refuse_or_ignore(properties: &mut Properties) -> Vec<String> {
    let mut ignored = Vec::new();
    for (key, value) in properties.take_rest() {
        if key.starts_with("zabra.") {
            properties.refuse(&key, "there is no such key");
        } else if let Some(feature) = unsupported_feature(&key, &value.to_lowercase()) {
            properties.refuse(&key, format!("Zabra does not support {feature}"));
        } else {
            ignored.push(key);
        }
    }
    ignored
}

fn unsupported_feature(key: &str, value: &str) -> Option<&'static str> {
    if value.is_empty() {
        return None;
    }
    for (prefix, harmless_values, feature) in UNSUPPORTED {
        if key.starts_with(prefix) && !harmless_values.contains(&value) {
            return Some(feature);
        }
    }
    None
}
