//! Decides which TLS certificates to believe, and reads who their holders are.
//!
//! The servers, the command line and the operator share this crate, so a certificate that works between servers also
//! works for the programs that call those servers.

mod certificate;
mod verifier;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, SupportedCipherSuite};

pub use self::certificate::{Certificate, fingerprint};
pub use self::verifier::{ClientAuth, Policy, Verifier};

/// The cryptography of every TLS connection.
#[expect(deprecated, reason = "the provider with post-quantum key exchange would add megabytes of C to the server")]
pub fn crypto_provider(cipher_suites: Vec<SupportedCipherSuite>) -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() })
}

/// The configuration of a caller that believes what a server with the same trust store would, and shows no certificate.
pub fn client_config(trusted: Vec<CertificateDer<'static>>, policy: Policy) -> Result<ClientConfig, rustls::Error> {
    let provider = crypto_provider(ring::DEFAULT_CIPHER_SUITES.to_vec());
    let verifier = Verifier::new(trusted, policy, provider.signature_verification_algorithms)?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // A resumed session would skip the check of the certificate.
    config.resumption = Resumption::disabled();
    Ok(config)
}
