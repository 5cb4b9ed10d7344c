//! The ensemble's record: the facts that must last as long as its volumes do.

use std::collections::BTreeMap;

use secrecy::SecretString;

/// The volume id of each founder, by myid.
pub type Founders = BTreeMap<u16, String>;

#[derive(Clone, Debug)]
pub struct Record {
    /// Stamped on every volume. Letters, digits and hyphens only, since it goes into zoo.cfg.
    pub ensemble_id: String,
    pub voters: u16,
    /// The operator's default when the ensemble was created, so that upgrading the operator changes no server.
    pub default_image: String,
    pub admin_token: SecretString,
    /// Written once. No other volume is ever told to found the ensemble.
    pub founders: Option<Founders>,
}

impl Record {
    pub fn generate(voters: u16, default_image: &str) -> Self {
        Self {
            ensemble_id: hex::encode(rand::random::<[u8; 16]>()),
            voters,
            default_image: default_image.to_owned(),
            admin_token: hex::encode(rand::random::<[u8; 32]>()).into(),
            founders: None,
        }
    }

    pub fn is_founder(&self, myid: u16, volume_id: &str) -> bool {
        self.founders.as_ref().and_then(|founders| founders.get(&myid)).is_some_and(|recorded| recorded == volume_id)
    }
}

pub fn majority(voters: u16) -> usize {
    usize::from(voters) / 2 + 1
}
