//! The keys for the HTTP port, the metrics port, the four-letter words and the audit log.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use zabra_replica::{Features, Settings};
use zabra_wire::Address;

use crate::ports::ANY_HOST;
use crate::properties::{Properties, read_text};
use crate::tls::{self, AdminTls, PeerTls};

/// How people and tools may look at a server and control it.
pub struct AdminSettings {
    /// The HTTP port, unless `admin.enableServer` is false.
    pub address: Option<Address>,
    /// Whether the start fails if the HTTP port is taken. Otherwise the server runs without HTTP.
    pub is_required: bool,
    /// `None` if the HTTP port speaks only plain HTTP, or is off.
    pub tls: Option<AdminTls>,
    /// Where Apache's Prometheus provider would listen.
    pub metrics_address: Option<Address>,
    /// `zabra.adminTokenFile`.
    pub token_file: Option<PathBuf>,
    /// `audit.enable`.
    pub keeps_audit_log: bool,
    allowed_words: AllowedWords,
}

/// `4lw.commands.whitelist`.
enum AllowedWords {
    All,
    Only(Vec<String>),
}

impl AdminSettings {
    /// The admin token. The file is read on each call, so that the token can be replaced without a restart.
    pub fn token(&self) -> Option<String> {
        read_token(self.token_file.as_ref()?).ok()
    }

    /// Whether anyone may use this four-letter word.
    pub fn allows(&self, word: &str) -> bool {
        match &self.allowed_words {
            AllowedWords::All => true,
            AllowedWords::Only(words) => words.iter().any(|allowed| allowed == word),
        }
    }
}

pub fn read(properties: &mut Properties, replica: &Settings, peer_tls: Option<&PeerTls>) -> AdminSettings {
    let host = properties.host("admin.serverAddress").unwrap_or(ANY_HOST.into());
    let port = properties.number("admin.serverPort", 0, u16::MAX);
    let token_file = properties.text("zabra.adminTokenFile").map(PathBuf::from);
    if let Some(path) = &token_file {
        properties.value_or_refuse("zabra.adminTokenFile", read_token(path));
    }
    let is_enabled = properties.flag("admin.enableServer").unwrap_or(true);
    AdminSettings {
        address: is_enabled.then_some(Address { host, port: port.unwrap_or(8080) }),
        // A member's vote is worth more than its HTTP port, as in Apache, unless an operator manages it through that port.
        is_required: port.is_some() && (replica.zab.standalone || replica.zab.is_managed),
        tls: if is_enabled { tls::read_for_admin(properties, peer_tls) } else { None },
        metrics_address: read_metrics_address(properties),
        token_file,
        keeps_audit_log: read_audit(properties),
        allowed_words: read_allowed_words(properties, &replica.features),
    }
}

/// Another class would send the events somewhere else, where its owner would wait for them in vain.
fn read_audit(properties: &mut Properties) -> bool {
    const APACHES_CLASS: &str = "org.apache.zookeeper.audit.Slf4jAuditLogger";
    let is_enabled = properties.is_on("audit.enable");
    // As in Apache, the class means nothing while the audit log is off.
    if properties.text("audit.impl.class").is_some_and(|class| is_enabled && class != APACHES_CLASS) {
        properties.refuse("audit.impl.class", "Zabra loads no Java class. It writes the audit log to standard error");
    }
    is_enabled
}

fn read_allowed_words(properties: &mut Properties, features: &Features) -> AllowedWords {
    let listed = properties.text("4lw.commands.whitelist").unwrap_or("ruok,mntr,isro".into());
    let mut words: Vec<String> = listed.split(',').map(|word| word.trim().to_owned()).collect();
    if words.iter().any(|word| word == "*") {
        return AllowedWords::All;
    }
    // As in Apache, `srvr` is always allowed.
    words.push("srvr".into());
    if features.read_only {
        // Read-only clients ask `isro` to find a server that can write.
        words.push("isro".into());
    }
    AllowedWords::Only(words)
}

fn read_metrics_address(properties: &mut Properties) -> Option<Address> {
    let provider = properties.text("metricsProvider.className").unwrap_or_default();
    if !provider.ends_with(".PrometheusMetricsProvider") {
        if !provider.is_empty() && !provider.starts_with("org.apache.zookeeper.metrics.impl.") {
            properties.warn("metricsProvider.className", "Zabra runs no Java. Its metrics are in mntr and /metrics");
        }
        return None;
    }
    let host = properties.host("metricsProvider.httpHost").unwrap_or(ANY_HOST.into());
    let port = properties.number("metricsProvider.httpPort", 0, u16::MAX).unwrap_or(7000);
    Some(Address { host, port })
}

fn read_token(path: &Path) -> Result<String> {
    let token = read_text(path)?.trim().to_owned();
    ensure!(!token.is_empty(), "the file is empty");
    Ok(token)
}
