//! Decides which TLS certificates to believe and which to show, and reads who their holders are.
//!
//! The servers, the command line and the operator share this crate, so a certificate that works between servers also
//! works for the programs that call those servers.

mod certificate;
mod crypto;
#[cfg(test)]
mod fixtures;
mod identity;
pub mod pem;
mod verifier;

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;

pub use self::certificate::{Certificate, Usage, fingerprint};
pub use self::crypto::{UnusableKey, crypto_provider};
pub use self::identity::{Identities, Identity, UnusableIdentity};
pub use self::verifier::{ClientAuth, Distrust, Policy, Verifier};

/// The configuration of a caller that believes what a server with the same trust store would, and shows no certificate.
pub fn client_config(trusted: Vec<CertificateDer<'static>>, policy: Policy) -> Result<ClientConfig, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(crypto_provider(ring::DEFAULT_CIPHER_SUITES.to_vec()))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(trusted, policy)?))
        .with_no_client_auth();
    // A resumed session would skip the check of the certificate.
    config.resumption = Resumption::disabled();
    Ok(config)
}
