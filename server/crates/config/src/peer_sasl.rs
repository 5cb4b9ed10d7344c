//! Apache's `quorum.auth.*` keys: SASL between servers.
//!
//! An ensemble turns SASL on with three rolling restarts. Each sets one more of `enableSasl`, `learnerRequireSasl` and
//! `serverRequireSasl`, in that order.

use anyhow::{Context, Result};
use zabra_replica::SaslUsers;

use crate::JaasFile;
use crate::jaas::{self, Options};
use crate::properties::{Properties, read_text};

const ENABLED: &str = "quorum.auth.enableSasl";
const LOGS_IN: &str = "quorum.auth.learnerRequireSasl";
const REQUIRED: &str = "quorum.auth.serverRequireSasl";
const LEARNER_SECTION: &str = "quorum.auth.learner.saslLoginContext";
const SERVER_SECTION: &str = "quorum.auth.server.saslLoginContext";

/// SASL between servers, with DIGEST-MD5. It holds passwords, so it has no `Debug`.
#[derive(Clone)]
pub struct PeerSasl {
    /// Who may log in to this server.
    pub users: SaslUsers,
    /// Whether a caller that does not log in is refused.
    pub is_required: bool,
    /// How this server logs in to the servers that it dials. Without this, it dials as if there were no SASL.
    pub login: Option<PeerLogin>,
}

#[derive(Clone)]
pub struct PeerLogin {
    pub user: String,
    pub password: String,
}

pub fn read(properties: &mut Properties, jaas_file: Option<&JaasFile>, is_standalone: bool) -> Option<PeerSasl> {
    let is_enabled = properties.is_on(ENABLED);
    let logs_in = properties.is_on(LOGS_IN);
    let is_required = properties.is_on(REQUIRED);
    let learner_section = properties.text(LEARNER_SECTION).unwrap_or("QuorumLearner".into());
    let server_section = properties.text(SERVER_SECTION).unwrap_or("QuorumServer".into());
    if logs_in && !is_enabled {
        properties.refuse(LOGS_IN, format!("needs {ENABLED}=true"));
    }
    if is_required && !logs_in {
        properties.refuse(REQUIRED, format!("needs {LOGS_IN}=true"));
    }
    if !is_enabled || is_standalone {
        return None;
    }
    let Some(file) = jaas_file else {
        properties.refuse(ENABLED, "needs a JAAS file, and java.security.auth.login.config names none");
        return None;
    };
    if !is_required {
        properties.warn(ENABLED, format!("keeps no caller out until {REQUIRED}=true"));
    }
    let login = if logs_in { properties.value_or_refuse(LOGS_IN, read_login(file, &learner_section)) } else { None };
    let users = properties.value_or_refuse(ENABLED, read_users(file, &server_section))?;
    if login.as_ref().is_some_and(|login| users.0.get(&login.user).is_some_and(|known| *known != login.password)) {
        let cause = format!("{learner_section} gives its user another password than {server_section} does");
        properties.warn(LOGS_IN, format!("{cause}, so servers that share this file cannot log in to each other"));
    }
    Some(PeerSasl { users, is_required, login })
}

fn read_users(file: &JaasFile, section: &str) -> Result<SaslUsers> {
    let users = Some(jaas::users_among(&read_section(file, section)?)).filter(|users| !users.0.is_empty());
    users.with_context(|| format!("{}: the section {section} has no option user_NAME", file.path.display()))
}

fn read_login(file: &JaasFile, section: &str) -> Result<PeerLogin> {
    let mut options = read_section(file, section)?;
    let mut take = |name: &str| {
        options.remove(name).with_context(|| format!("{}: the section {section} has no {name}", file.path.display()))
    };
    Ok(PeerLogin { user: take("username")?, password: take("password")? })
}

fn read_section(file: &JaasFile, section: &str) -> Result<Options> {
    let path = file.path.display();
    let options = jaas::options(&read_text(&file.path)?, section);
    options.with_context(|| format!("{path}: {section}"))?.with_context(|| format!("{path} has no section {section}"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Severity;

    const JAAS: &str = r#"QuorumServer { a.DigestLoginModule required user_zk="hunter2"; };
        QuorumLearner { a.DigestLoginModule required username="zk" password="hunter2"; };
        Kerberos { a.Krb5LoginModule required; };"#;
    const ALL_ON: &str =
        "quorum.auth.enableSasl=true\nquorum.auth.learnerRequireSasl=true\nquorum.auth.serverRequireSasl=true";

    /// Returns the settings, and the refusals as one text.
    fn read_lines(lines: &str) -> (Option<PeerSasl>, String) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, JAAS).unwrap();
        let text = format!("java.security.auth.login.config={}\n{lines}", file.path().display());
        let mut properties = Properties::parse(Path::new("zoo.cfg"), &text).unwrap();
        let jaas_file = JaasFile::named_in(&mut properties);
        let sasl = read(&mut properties, jaas_file.as_ref(), false);
        (sasl, properties.findings.messages(Severity::Refusal).collect())
    }

    #[test]
    fn each_key_turns_on_one_more_step() {
        let after_steps = |count| {
            let (sasl, refusals) = read_lines(&ALL_ON.lines().take(count).collect::<Vec<_>>().join("\n"));
            assert_eq!(refusals, "");
            sasl.map(|sasl| (sasl.login.is_some(), sasl.is_required))
        };
        assert_eq!(
            [0, 1, 2, 3].map(after_steps),
            [None, Some((false, false)), Some((true, false)), Some((true, true))]
        );
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        for (change, cause) in [
            ("quorum.auth.enableSasl=false", "learnerRequireSasl: needs quorum.auth.enableSasl=true"),
            ("quorum.auth.learnerRequireSasl=false", "serverRequireSasl: needs quorum.auth.learnerRequireSasl=true"),
            ("java.security.auth.login.config=", "needs a JAAS file"),
            ("quorum.auth.server.saslLoginContext=Other", "has no section Other"),
            ("quorum.auth.server.saslLoginContext=QuorumLearner", "has no option user_NAME"),
            ("quorum.auth.learner.saslLoginContext=QuorumServer", "has no username"),
            ("quorum.auth.learner.saslLoginContext=Kerberos", "does not support Kerberos"),
        ] {
            let (_, refusals) = read_lines(&format!("{ALL_ON}\n{change}"));
            assert!(refusals.contains(cause) && !refusals.contains("hunter2"), "{change}: {refusals}");
        }
    }
}
