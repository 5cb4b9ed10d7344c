//! The password that resumes a session.
//!
//! Apache computes it from the session's id, which any ephemeral node shows. A secret one is drawn by the server that
//! opens the session, and the others learn only its hash.

use constant_time_eq::constant_time_eq;
use sha2::{Digest, Sha256};
use zabra_wire::SessionId;
use zabra_wire::client::PASSWORD_LENGTH;
use zabra_wire::txn::PasswordHash;

use crate::Tree;

pub type Password = [u8; PASSWORD_LENGTH];

/// Random bytes that never leave one process. They let code without I/O draw what nobody can guess.
#[derive(Clone)]
pub struct Entropy(pub [u8; 32]);

impl Entropy {
    pub fn draw(&self, purpose: &str, serial: u64) -> [u8; 16] {
        first_half(Sha256::new_with_prefix(self.0).chain_update(serial.to_be_bytes()).chain_update(purpose))
    }

    pub fn password(&self, session: SessionId) -> Password {
        self.draw("password", session.0)
    }
}

impl std::fmt::Debug for Entropy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Entropy")
    }
}

fn first_half(hasher: Sha256) -> [u8; 16] {
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash[index])
}

pub fn hash(password: &[u8]) -> PasswordHash {
    PasswordHash(first_half(Sha256::new_with_prefix(password)))
}

/// Apache's password: the first bytes of a `java.util.Random` seeded by the id.
pub fn by_formula(session: SessionId) -> Password {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    const APACHE_SALT: u64 = 0xB341_5C00;
    let mut state = session.0 ^ APACHE_SALT ^ MULTIPLIER;
    let mut password = [0; PASSWORD_LENGTH];
    for word in password.chunks_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
}

impl Tree {
    pub fn has_secret_password(&self, session: SessionId) -> bool {
        self.password_hashes.contains_key(&session)
    }

    /// Whether any session, open or not, has had a secret password.
    pub fn has_had_secret_passwords(&self) -> bool {
        self.has_had_secret_passwords
    }

    pub fn begin_secret_passwords(&mut self) {
        self.has_had_secret_passwords = true;
    }

    /// `None` if the session is not open.
    pub fn is_password(&self, session: SessionId, offered: &[u8]) -> Option<bool> {
        self.sessions.contains_key(&session).then(|| match self.password_hashes.get(&session) {
            Some(expected) => constant_time_eq(&expected.0, &hash(offered).0),
            None => offered == by_formula(session),
        })
    }
}
