//! The peers' keyring, and the Secrets that the spec names.

use kube::core::ObjectMeta;

use crate::object::common_metadata::Relabelling;
use crate::tls::{Credentials, Keyring};

/// Every Secret but the record. Each fault is a sentence that names its Secret.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub keyring: StoredKeyring,
    /// The metadata of the keyring's Secret, if that Secret has lost its owner.
    pub orphaned_keyring: Option<ObjectMeta>,
    /// Whether the keyring's Secret has yet to be marked to be left out of backups.
    pub lacks_exclusion: bool,
    pub keyring_relabelling: Option<Relabelling>,
    /// The certificate that `spec.peers.tls` names, or the fault that makes it unusable.
    pub user_certificate: Option<Result<Credentials, String>>,
    /// The faults that would keep a new pod from mounting or using the Secrets that `spec.clients` names.
    pub unmountable: Vec<String>,
}

/// What was found under the name of the peers' Secret. Each `version` is the Secret's resourceVersion.
#[derive(Clone, Debug, Default)]
pub enum StoredKeyring {
    /// There is no Secret.
    #[default]
    Missing,
    /// The Secret does not belong to the cluster.
    Foreign,
    /// The Secret cannot be repaired from its own contents.
    Damaged(String),
    /// Only the `ca.crt` that pods mount is wrong, and it can be written again from the other keys.
    Altered { keyring: Box<Keyring>, version: String },
    /// The Secret is as the operator wrote it.
    Present { keyring: Box<Keyring>, version: String },
}

impl Secrets {
    /// The keyring, if it could be read.
    pub fn keyring(&self) -> Option<&Keyring> {
        match &self.keyring {
            StoredKeyring::Present { keyring, .. } | StoredKeyring::Altered { keyring, .. } => Some(keyring),
            StoredKeyring::Missing | StoredKeyring::Foreign | StoredKeyring::Damaged(_) => None,
        }
    }

    /// Whether a new pod could start with the peers' Secret as it is.
    pub fn has_intact_keyring(&self) -> bool {
        matches!(self.keyring, StoredKeyring::Present { .. })
    }
}
