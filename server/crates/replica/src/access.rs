//! Who may get in, and with what rights.

use std::collections::BTreeMap;
use std::fmt;

use zabra_wire::Identity;

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Those who pass every ACL.
    pub super_users: Vec<Identity>,
    /// `None` offers no SASL.
    pub sasl_users: Option<SaslUsers>,
    /// Whether a client whose SASL exchange fails goes on without that identity.
    pub keeps_sasl_failures: bool,
    /// If there are any, a client must hold an identity of one of them before it asks for anything else.
    pub required_schemes: Vec<String>,
    pub session_passwords: SessionPasswords,
}

/// Each user's password.
#[derive(Clone, Default)]
pub struct SaslUsers(pub BTreeMap<String, String>);

impl fmt::Debug for SaslUsers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

/// What kind of password a leader gives new sessions. Only Apache's formula lets one move to an Apache server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionPasswords {
    Formula,
    Secret,
    /// Secret in an ensemble that has had such, or that begins now and without Apache.
    #[default]
    SecretIfOurs,
    /// For a directory that Apache made: secret only in an ensemble that has had such.
    AsBefore,
}

impl Access {
    pub(crate) fn admits(&self, held: &[Identity]) -> bool {
        let counts = |identity: &Identity| self.required_schemes.iter().any(|scheme| *scheme == identity.scheme);
        self.required_schemes.is_empty() || held.iter().any(counts)
    }
}
