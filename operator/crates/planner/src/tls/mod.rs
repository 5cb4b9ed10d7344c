//! The certificate with which an ensemble's servers authenticate one another.
//!
//! The pods of a StatefulSet all mount the same Secret, so the servers share one certificate, which is valid for every
//! voter's host name.

mod credentials;
mod keyring;

pub use credentials::{Credentials, check_key_pair, fingerprints};
pub use keyring::{Keyring, Renewal, RenewalStage};
