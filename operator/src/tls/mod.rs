//! The certificate with which an ensemble's servers know one another.
//!
//! They share one, which is valid for every voter's host, because the pods of a StatefulSet all mount the same Secret.

mod credentials;
mod keyring;

pub use credentials::{Credentials, fingerprints};
pub use keyring::{Keyring, Renewal};
