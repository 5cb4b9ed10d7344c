//! The keys that say which clients get in: super users, SASL, and required authentication.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use zabra_replica::{Access, DigestHash, SaslUsers, SessionPasswords, SharedSaslUsers};
use zabra_tree::auth::{AclRules, DIGEST, SASL, X509};
use zabra_wire::Identity;

use crate::jaas;
use crate::properties::{Properties, read_text};

const JAAS_FILE_KEY: &str = "java.security.auth.login.config";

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
            path: path_of(path.trim_start_matches('=')),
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

/// Java takes a `file:` URL as well as a path: `file:jaas.conf`, `file:/etc/jaas.conf` or `file:///etc/jaas.conf`.
fn path_of(location: &str) -> PathBuf {
    let Some(url) = location.strip_prefix("file:") else { return location.into() };
    let path = url.strip_prefix("//localhost").or(url.strip_prefix("//")).unwrap_or(url);
    percent_decode_str(path).decode_utf8_lossy().into_owned().into()
}

pub fn read(properties: &mut Properties, jaas_file: Option<&JaasFile>) -> Access {
    let providers = Providers::read(properties);
    let sasl_users = SharedSaslUsers::default();
    if let Some(file) = jaas_file
        && let Some(users) = properties.value_or_refuse(JAAS_FILE_KEY, file.read_users()).flatten()
    {
        sasl_users.replace(users);
    }
    let required_schemes = read_required_schemes(properties);
    if sasl_users.current().is_none() && required_schemes == [SASL] {
        properties.warn(JAAS_FILE_KEY, "names no users, and SASL is required, so every client is turned away");
    } else if jaas_file.is_none() && providers.has_sasl {
        properties.warn(JAAS_FILE_KEY, "is not set, so SASL is off. If Apache is given it with -D, copy it here");
    }
    providers.judge_own_classes(properties, &required_schemes);
    Access {
        super_users: read_super_users(properties),
        acl_rules: Arc::new(read_acl_rules(properties)),
        digest_hash: read_digest_hash(properties),
        ensemble_names: providers.has_ensemble.then(|| read_ensemble_names(properties)),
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

/// The `authProvider.N` lines. Of Apache's own schemes, all but `ensemble` are on even without a line.
#[derive(Default)]
struct Providers {
    has_ensemble: bool,
    has_sasl: bool,
    /// The keys that name any other Java class.
    of_own_classes: Vec<String>,
}

impl Providers {
    fn read(properties: &mut Properties) -> Self {
        let mut providers = Self::default();
        for (key, class) in properties.take_all(|key| key.starts_with("authProvider.")) {
            let name = class.strip_prefix("org.apache.zookeeper.server.auth.");
            match name.and_then(|name| name.strip_suffix("AuthenticationProvider")) {
                Some("Digest" | "IP" | "X509") => {}
                Some("Ensemble") => providers.has_ensemble = true,
                Some("SASL") => providers.has_sasl = true,
                _ if class.is_empty() => {}
                _ => providers.of_own_classes.push(key),
            }
        }
        providers
    }

    /// Apache starts without a class that it cannot load, and so does Zabra. A login with a scheme of the class's own then
    /// fails, and an ACL entry of that scheme covers nobody. But Apache may have the class, which may also stand in for a
    /// built-in scheme, so a swap waits until the line has been removed.
    ///
    /// Required authentication is the exception. The class may replace the required scheme by a stricter one, such as a
    /// `digest` that knows its users, and without it every client would pass.
    fn judge_own_classes(&self, properties: &mut Properties, required_schemes: &[String]) {
        for key in &self.of_own_classes {
            if required_schemes.is_empty() {
                let cause = "Zabra runs no Java, so it has only the built-in schemes, and not this class's";
                properties.block_swap(key, cause);
            } else {
                properties.refuse(key, "Zabra runs no Java, and this class may be what decides who is authenticated");
            }
        }
    }
}

fn read_ensemble_names(properties: &mut Properties) -> Vec<String> {
    let Some(listed) = properties.text("ensembleAuthName") else { return Vec::new() };
    listed.split(',').map(|name| name.trim().to_owned()).collect()
}

fn read_acl_rules(properties: &mut Properties) -> AclRules {
    AclRules {
        skips_checks: read_skip_acl(properties),
        any_sasl_user: properties.text("letAnySaslUserDoX"),
        refuses_digests: properties.flag("DigestAuthenticationProvider.enabled") == Some(false),
    }
}

/// Apache skips ACLs for the exact value `yes`, and for no other. A swap must not open what Apache kept closed.
fn read_skip_acl(properties: &mut Properties) -> bool {
    const KEY: &str = "skipACL";
    let Some(value) = properties.text(KEY) else { return false };
    if value == "yes" {
        properties.warn(KEY, "ACLs are off, so every client may read and change every node, and the membership");
    } else if !matches!(value.to_lowercase().as_str(), "no" | "false") {
        properties.warn(KEY, format!("{value:?} leaves ACLs on, in Apache too: only \"yes\" switches them off"));
    }
    value == "yes"
}

fn read_digest_hash(properties: &mut Properties) -> DigestHash {
    const KEY: &str = "DigestAuthenticationProvider.digestAlg";
    let Some(name) = properties.text(KEY) else { return DigestHash::default() };
    DigestHash::named(&name).unwrap_or_else(|| {
        properties.refuse(KEY, format!("{name:?} is none of {}", DigestHash::ALL.map(|hash| hash.name).join(", ")));
        DigestHash::default()
    })
}

fn read_super_users(properties: &mut Properties) -> Vec<Identity> {
    let mut super_users = Vec::new();
    for id in properties.take_all(|key| key == "superUser" || key.starts_with("superUser.")).into_values() {
        if !id.is_empty() {
            super_users.push(Identity::new(SASL, id));
        }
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
    let schemes: Vec<String> = listed.trim_end_matches(',').split(',').map(|scheme| scheme.trim().to_owned()).collect();
    for scheme in &schemes {
        if !matches!(scheme.as_str(), DIGEST | SASL | X509 | "ip") {
            properties.refuse(KEY, format!("{scheme:?} is not digest, ip, sasl or x509"));
        }
    }
    schemes
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Severity;

    /// The result, and the number of warnings.
    fn read_lines(lines: &str) -> (Access, usize) {
        let mut properties = Properties::parse(Path::new("zoo.cfg"), lines).unwrap();
        let access = read(&mut properties, None);
        properties.findings.first_refusal().unwrap();
        (access, properties.findings.messages(Severity::Warning).count())
    }

    #[test]
    fn only_the_value_that_apache_takes_switches_acls_off() {
        for (value, is_off, expected_warnings) in
            [("yes", true, 1), ("true", false, 1), ("Yes", false, 1), ("no", false, 0)]
        {
            let (access, warnings) = read_lines(&format!("skipACL={value}"));
            assert_eq!((access.acl_rules.skips_checks, warnings), (is_off, expected_warnings), "{value}");
        }
    }

    #[test]
    fn the_ensembles_names_count_only_with_their_provider() {
        let provider = "authProvider.1=org.apache.zookeeper.server.auth.EnsembleAuthenticationProvider\n";
        let names = |lines: &str| read_lines(lines).0.ensemble_names;
        assert_eq!(names("ensembleAuthName=a, b"), None);
        assert_eq!(names(&format!("{provider}ensembleAuthName=a, b")), Some(vec!["a".into(), "b".into()]));
    }

    #[test]
    fn a_java_class_is_left_out_unless_it_may_decide_who_gets_in() {
        let mut properties = Properties::parse(Path::new("zoo.cfg"), "authProvider.1=org.example.Ldap").unwrap();
        read(&mut properties, None);
        assert_eq!([Severity::Blocker, Severity::Refusal].map(|of| properties.findings.count(of)), [1, 0]);
        let lines = "authProvider.1=org.example.Ldap\nenforce.auth.enabled=true\nenforce.auth.schemes=digest,";
        let mut properties = Properties::parse(Path::new("zoo.cfg"), lines).unwrap();
        read(&mut properties, None);
        let refusals = Vec::from_iter(properties.findings.messages(Severity::Refusal));
        assert!(matches!(refusals[..], [only] if only.contains("authProvider.1")), "{refusals:?}");
    }

    #[test]
    fn required_sasl_without_users_starts_and_turns_everyone_away() {
        let (access, warnings) = read_lines("sessionRequireClientSASLAuth=true");
        assert_eq!((access.required_schemes, warnings), (vec![SASL.into()], 1));
    }

    #[test]
    fn a_key_that_only_begins_like_the_super_users_makes_nobody_one() {
        let (access, _) = read_lines("superUser=a\nsuperUser.2=b\nsuperUserOld=c");
        assert_eq!(access.super_users, [Identity::new(SASL, "a"), Identity::new(SASL, "b")]);
    }

    #[test]
    fn the_jaas_file_may_be_named_by_a_url() {
        for location in ["/a b/jaas.conf", "file:/a b/jaas.conf", "file:///a%20b/jaas.conf"] {
            assert_eq!(path_of(location), Path::new("/a b/jaas.conf"));
        }
        assert_eq!(path_of("file:jaas.conf"), Path::new("jaas.conf"));
    }
}
