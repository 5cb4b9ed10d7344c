//! Decides which TLS certificates to believe, and reads who their holders are.
//!
//! The servers, the command line and the operator share this crate, so a certificate that works between servers also
//! works for the programs that call those servers.

mod certificate;
mod verifier;

use std::sync::Arc;

use rustls::SupportedCipherSuite;
use rustls::crypto::{CryptoProvider, ring};

pub use self::certificate::{Certificate, fingerprint};
pub use self::verifier::{ClientAuth, Policy, Verifier};

/// The cryptography of every TLS connection.
#[expect(deprecated, reason = "the provider with post-quantum key exchange would add megabytes of C to the server")]
pub fn crypto_provider(cipher_suites: Vec<SupportedCipherSuite>) -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() })
}
