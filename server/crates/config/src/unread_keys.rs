//! The keys that no other module has read.
//!
//! Most of Apache's keys only tune the JVM, and ignoring them is harmless. A key that changes safety or security is
//! different: a server that ignored it would give less than its owner believes, so the server refuses to start.
//! Between the two lie the keys whose loss someone would notice, and those get a warning.

use crate::apache_keys;
use crate::properties::Properties;

/// Each row has the start of a key, the values that ask for nothing, and the feature that any other value asks for.
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("oraclePath", &[], "an oracle for quorums"),
    ("electionAlg", &["3", "03", "+3"], "another election algorithm"),
    ("ssl.authProvider", &["x509"], "another scheme for certificates"),
];

/// Each row has a key, the values that ask for what Zabra does anyway, and what Zabra does with any other value.
const NOTICEABLE: &[(&str, &[&str], &str)] = &[
    ("leaderServes", &["yes", "true"], "the leader serves clients too"),
    ("forceSync", &["yes", "true"], "every write is synced to disk, which is safer and can be slower"),
    ("observerMasterPort", &["0"], "only the leader feeds observers, so remove this key from Apache's observers"),
    (
        "emulate353TTLNodes",
        &["false"],
        "only later forms of TTL nodes expire. `zabra check` finds those of Apache 3.5.3",
    ),
    ("admin.commandURL", &["/commands"], "the commands are below /commands"),
    ("admin.snapshot.enabled", &["true"], "whoever has the admin token can take a backup"),
    ("admin.restore.enabled", &["true"], "whoever has the admin token can restore a backup to an empty server"),
    ("connection_throttle_tokens", &["0"], "only maxClientCnxns and maxCnxns limit connections"),
    ("throttled_op_wait_time", &["0"], "a request waits its turn, and never fails for having waited"),
    ("metricsProvider.ssl.keyStore.location", &[], "the port for metrics has no TLS"),
    ("sasl.serverconfig", &[], NO_SASL),
    ("SASLAuthenticationProvider.superPassword", &[], NO_SASL),
];
const NO_SASL: &str = "SASL is off without java.security.auth.login.config";
const TLS_SWITCHES: [&str; 4] = ["sslQuorum", "portUnification", "secureClientPort", "admin.forceHttps"];

/// Takes all the keys that are left. Refuses an unknown key of Zabra's, or a key that asks for an unsupported feature.
/// Returns the keys that are ignored, and records a finding for each.
pub fn refuse_or_ignore(properties: &mut Properties) -> Vec<String> {
    // After a refusal of TLS, its other keys may be left for no fault of their own.
    let is_tls_refused = properties.refused_keys().any(|key| is_for_tls(key) || TLS_SWITCHES.contains(&key));
    let mut ignored = Vec::new();
    for (key, value) in properties.take_rest() {
        let value = value.to_lowercase();
        if let Some(feature) = unsupported_feature(&key, &value) {
            properties.refuse(&key, format!("Zabra does not support {feature}, and to ignore that would be unsafe"));
        } else if is_tls_refused && is_for_tls(&key) {
            continue;
        } else if key.starts_with("zabra.") {
            properties.refuse(&key, "there is no such key");
        } else {
            explain_ignoring(properties, &key, &value);
            ignored.push(key);
        }
    }
    ignored
}

fn is_for_tls(key: &str) -> bool {
    key.trim_start_matches("zabra.").starts_with("ssl.")
}

fn unsupported_feature(key: &str, value: &str) -> Option<&'static str> {
    if value.is_empty() {
        return None;
    }
    for (prefix, harmless_values, feature) in UNSUPPORTED {
        if key.starts_with(prefix) && apache_keys::source_of(key).is_some() && !harmless_values.contains(&value) {
            return Some(feature);
        }
    }
    None
}

fn explain_ignoring(properties: &mut Properties, key: &str, value: &str) {
    if let Some(outcome) = noticeable_outcome(key, value) {
        properties.warn(key, format!("is ignored: {outcome}"));
    } else if apache_keys::source_of(key).is_some() {
        properties.note(key, "is ignored, because Zabra has no use for it");
    } else if let Some(meant) = apache_keys::probably_meant(key) {
        // The refusal of a missing key has named its double already.
        if !(properties.is_refused(&meant) && meant.eq_ignore_ascii_case(key)) {
            properties.warn(key, format!("is ignored, in Apache too. Is it a slip for {meant}?"));
        }
    } else {
        properties.note(key, "is ignored, because there is no such key");
    }
}

fn noticeable_outcome(key: &str, value: &str) -> Option<&'static str> {
    if value.is_empty() {
        return None;
    }
    match key {
        // A key store is left unread only while its TLS is off.
        "ssl.keyStore.location" => Some("clients get no TLS without secureClientPort, as in Apache"),
        "ssl.quorum.keyStore.location" => Some("servers use no TLS between them without sslQuorum=true, as in Apache"),
        _ => {
            let (_, harmless_values, outcome) = NOTICEABLE.iter().find(|(noticeable, ..)| *noticeable == key)?;
            (!harmless_values.contains(&value)).then_some(*outcome)
        }
    }
}
