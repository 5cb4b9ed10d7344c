//! The keys that say which clients get in: super users, SASL, and required authentication.

use std::path::PathBuf;

use anyhow::{Context, Result};
use zabra_replica::{Access, SaslUsers, SessionPasswords, SharedSaslUsers};
use zabra_tree::auth::{DIGEST, SASL, X509};
use zabra_wire::Identity;

use crate::jaas;
use crate::properties::{Properties, read_text};

const JAAS_FILE_KEY: &str = "java.security.auth.login.config";
/// Apache's authentication providers whose schemes are always on in Zabra.
const BUILT_IN_PROVIDERS: [&str; 4] = ["Digest", "IP", "SASL", "X509"];

/// Where the SASL users come from. It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub struct JaasFile {
    pub path: PathBuf,
    /// `sasl.serverconfig`.
    pub section: String,
    /// The password of the user `super`, which zoo.cfg gives.
    super_password: Option<String>,
}

impl JaasFile {
    /// Returns `None` if zoo.cfg names no such file.
    pub(crate) fn named_in(properties: &mut Properties) -> Option<Self> {
        let path = properties.text(JAAS_FILE_KEY)?;
        Some(Self {
            // A second `=` after the key tells Java to use no other file.
            path: path.trim_start_matches('=').into(),
            section: properties.text("sasl.serverconfig").unwrap_or("Server".into()),
            super_password: properties.text("SASLAuthenticationProvider.superPassword"),
        })
    }

    /// Reads the file as it is now. Returns `None` if the file lacks the section.
    pub fn read_users(&self) -> Result<Option<SaslUsers>> {
        let text = read_text(&self.path)?;
        let mut users = jaas::users(&text, &self.section).with_context(|| self.path.display().to_string())?;
        if let Some(users) = &mut users
            && let Some(password) = &self.super_password
        {
            users.0.insert("super".into(), password.clone());
        }
        Ok(users)
    }
}

pub fn read(properties: &mut Properties, jaas_file: Option<&JaasFile>) -> Access {
    check_providers(properties);
    let sasl_users = SharedSaslUsers::default();
    if let Some(file) = jaas_file
        && let Some(users) = properties.value_or_refuse(JAAS_FILE_KEY, file.read_users()).flatten()
    {
        sasl_users.replace(users);
    }
    let required_schemes = read_required_schemes(properties);
    if sasl_users.current().is_none() && required_schemes == [SASL] {
        properties.refuse(JAAS_FILE_KEY, "names no users, and SASL is required");
    }
    Access {
        super_users: read_super_users(properties),
        sasl_users,
        keeps_sasl_failures: properties.is_on("allowSaslFailedClients"),
        required_schemes,
        session_passwords: match properties.flag("zabra.secretSessionPasswords") {
            None => SessionPasswords::SecretIfOurs,
            Some(true) => SessionPasswords::Secret,
            Some(false) => SessionPasswords::Formula,
        },
    }
}

/// Refuses a provider that is a Java class of the user's own.
fn check_providers(properties: &mut Properties) {
    for (key, class) in properties.take_all(|key| key.starts_with("authProvider.")) {
        let is_built_in = BUILT_IN_PROVIDERS
            .iter()
            .any(|name| class == format!("org.apache.zookeeper.server.auth.{name}AuthenticationProvider"));
        if !class.is_empty() && !is_built_in {
            properties.refuse(&key, "Zabra has only the digest, ip, sasl and x509 schemes");
        }
    }
}

fn read_super_users(properties: &mut Properties) -> Vec<Identity> {
    let mut super_users = Vec::new();
    for id in properties.take_all(|key| key.starts_with("superUser")).into_values() {
        super_users.push(Identity::new(SASL, id));
    }
    if let Some(id) = properties.text("DigestAuthenticationProvider.superDigest") {
        super_users.push(Identity::new(DIGEST, id));
    }
    if let Some(id) = properties.text("X509AuthenticationProvider.superUser") {
        super_users.push(Identity::new(X509, id));
    }
    super_users
}

/// Returns the schemes of which a client must use at least one. An empty list requires nothing.
fn read_required_schemes(properties: &mut Properties) -> Vec<String> {
    const KEY: &str = "enforce.auth.schemes";
    let is_enforced = properties.is_on("enforce.auth.enabled");
    let listed = properties.text(KEY);
    if properties.text("requireClientAuthScheme").is_some() {
        properties.warn("requireClientAuthScheme", "requires nothing, in Apache too: enforce.auth.enabled does");
    }
    if properties.is_on("sessionRequireClientSASLAuth") {
        return vec![SASL.into()];
    }
    if !is_enforced {
        return Vec::new();
    }
    let Some(listed) = listed else {
        properties.refuse_missing(KEY);
        return Vec::new();
    };
    let schemes: Vec<String> = listed.split(',').map(|scheme| scheme.trim().to_owned()).collect();
    for scheme in &schemes {
        if !matches!(scheme.as_str(), DIGEST | SASL | X509 | "ip") {
            properties.refuse(KEY, format!("{scheme:?} is not digest, ip, sasl or x509"));
        }
    }
    schemes
}
