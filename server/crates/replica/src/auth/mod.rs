//! Authentication: how a client proves who it is, and which session it may resume.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`credentials`] | The identities that one connection has proved, by its address, a certificate, addAuth or SASL |
//! | [`digest`] | The identities of the `digest` scheme |
//! | [`sasl`] | The SASL exchange, and the trait that a mechanism implements |
//! | [`digest_md5`] | The DIGEST-MD5 mechanism |
//! | [`password`] | The passwords that resume sessions |
//!
//! What an identity may do is a question for ACLs, which [`zabra_tree::auth`] answers.

mod credentials;
mod digest;
mod digest_md5;
mod entropy;
pub(crate) mod password;
mod sasl;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use zabra_tree::auth::AclRules;
use zabra_wire::Identity;

pub(crate) use self::credentials::{AddAuthReply, Credentials, user_name};
pub use self::digest::DigestHash;
pub use self::digest_md5::respond as respond_to_sasl;
pub use self::entropy::Entropy;
pub(crate) use self::sasl::SaslReply;

/// Who may connect, and with what rights.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The identities that pass every ACL.
    pub super_users: Vec<Identity>,
    pub acl_rules: Arc<AclRules>,
    pub digest_hash: DigestHash,
    /// The names that a client may ask for with the scheme `ensemble`. An empty list answers to every name, and `None`
    /// leaves the scheme off.
    pub ensemble_names: Option<Vec<String>>,
    pub sasl_users: SharedSaslUsers,
    /// Whether a client whose SASL exchange fails stays connected, without that identity.
    pub keeps_sasl_failures: bool,
    /// Unless this is empty, a client must prove an identity of one of these schemes before it asks for anything else.
    pub required_schemes: Vec<String>,
    pub session_passwords: SessionPasswords,
}

/// Each SASL user's password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SaslUsers(pub BTreeMap<String, String>);

/// Keeps the passwords out of logs.
impl fmt::Debug for SaslUsers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

/// The SASL users that are in force. All clones share them, so a replacement holds for the next login on every shard.
#[derive(Clone, Debug, Default)]
pub struct SharedSaslUsers(Arc<Mutex<Option<Arc<SaslUsers>>>>);

impl SharedSaslUsers {
    /// `None` while SASL is off.
    pub fn current(&self) -> Option<Arc<SaslUsers>> {
        self.0.lock().clone()
    }

    /// A connection that has logged in keeps its identity.
    pub fn replace(&self, users: SaslUsers) {
        *self.0.lock() = Some(Arc::new(users));
    }
}

/// Which kind of password a leader gives new sessions. A session can move to an Apache server only if its password
/// follows Apache's formula.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionPasswords {
    Formula,
    Secret,
    /// Secret in an ensemble that has had secret passwords before, or that is new and has no Apache member.
    #[default]
    SecretIfOurs,
    /// For a directory that Apache made: secret only in an ensemble that has had secret passwords before.
    AsBefore,
}

impl Access {
    /// Whether a client with these identities meets `required_schemes`.
    pub(crate) fn admits(&self, held: &[Identity]) -> bool {
        self.required_schemes.is_empty() || held.iter().any(|identity| self.requires(&identity.scheme))
    }

    fn requires(&self, scheme: &str) -> bool {
        self.required_schemes.iter().any(|required| required == scheme)
    }
}

/// Bytes that only this process can compute. The same purpose and serial number always give the same bytes.
fn derive_secret(entropy: &Entropy, purpose: &str, serial: u64) -> [u8; 16] {
    first_half(Sha256::new_with_prefix(entropy.0).chain_update(serial.to_be_bytes()).chain_update(purpose))
}

fn first_half(hasher: Sha256) -> [u8; 16] {
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash[index])
}
