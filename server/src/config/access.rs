//! The keys that say who gets in: super users, SASL, and required authentication.

use anyhow::Result;
use zabra_replica::{Access, SaslUsers, SessionPasswords};
use zabra_tree::auth::{DIGEST, SASL, X509};
use zabra_wire::Identity;

use super::jaas;
use super::properties::{Properties, read_text};

const JAAS_FILE: &str = "java.security.auth.login.config";
/// The providers whose schemes are always on here.
const PROVIDERS: [&str; 4] = ["Digest", "IP", "SASL", "X509"];

pub fn read(properties: &mut Properties) -> Result<Access> {
    for (key, class) in properties.take_all(|key| key.starts_with("authProvider.")) {
        let is_it = |name| class == format!("org.apache.zookeeper.server.auth.{name}AuthenticationProvider");
        if !class.is_empty() && !PROVIDERS.into_iter().any(is_it) {
            return Err(properties.error(&key, "Zabra has only the digest, ip, sasl and x509 schemes"));
        }
    }
    let sasl_users = read_sasl_users(properties)?;
    let required_schemes = read_required_schemes(properties)?;
    if sasl_users.is_none() && required_schemes == [SASL] {
        return Err(properties.error(JAAS_FILE, "names no users, and SASL is required"));
    }
    let by_sasl = properties.take_all(|key| key.starts_with("superUser")).into_iter().map(|(_, id)| (SASL, Some(id)));
    let others = [(DIGEST, "DigestAuthenticationProvider.superDigest"), (X509, "X509AuthenticationProvider.superUser")];
    let super_users = by_sasl.chain(others.map(|(scheme, key)| (scheme, properties.text(key))));
    Ok(Access {
        super_users: super_users.filter_map(|(scheme, id)| Some(Identity::new(scheme, id?))).collect(),
        sasl_users,
        keeps_sasl_failures: properties.flag("allowSaslFailedClients")?.unwrap_or(false),
        required_schemes,
        session_passwords: match properties.flag("zabra.secretSessionPasswords")? {
            None => SessionPasswords::SecretIfOurs,
            Some(true) => SessionPasswords::Secret,
            Some(false) => SessionPasswords::Formula,
        },
    })
}

fn read_sasl_users(properties: &mut Properties) -> Result<Option<SaslUsers>> {
    let Some(path) = properties.text(JAAS_FILE) else { return Ok(None) };
    let section = properties.text("sasl.serverconfig").unwrap_or("Server".into());
    // A second `=` tells Java to use no other file.
    let path = path.trim_start_matches('=');
    let users = read_text(path.as_ref())
        .and_then(|text| jaas::users(&text, &section).map_err(|cause| cause.context(path.to_owned())));
    let mut users = users.map_err(|cause| properties.error(JAAS_FILE, format!("{cause:#}")))?;
    if let (Some(users), Some(password)) = (&mut users, properties.text("SASLAuthenticationProvider.superPassword")) {
        users.0.insert("super".into(), password);
    }
    Ok(users)
}

fn read_required_schemes(properties: &mut Properties) -> Result<Vec<String>> {
    const KEY: &str = "enforce.auth.schemes";
    let (is_enforced, listed) = (properties.flag("enforce.auth.enabled")?, properties.text(KEY));
    if let Some(scheme) = properties.text("requireClientAuthScheme") {
        tracing::warn!("requireClientAuthScheme={scheme:?} requires nothing, in Apache too: enforce.auth.enabled does");
    }
    if properties.flag("sessionRequireClientSASLAuth")? == Some(true) {
        return Ok(vec![SASL.into()]);
    }
    if is_enforced != Some(true) {
        return Ok(Vec::new());
    }
    let listed = listed.ok_or_else(|| properties.missing(KEY))?;
    let known = |scheme: &str| match scheme.trim() {
        scheme @ (DIGEST | SASL | X509 | "ip") => Ok(scheme.to_owned()),
        other => Err(properties.error(KEY, format!("{other:?} is not digest, ip, sasl or x509"))),
    };
    listed.split(',').map(known).collect()
}
