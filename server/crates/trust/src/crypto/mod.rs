//! The cryptography of every TLS connection: that of ring, and beside it what Java can do and ring cannot.

mod key_exchange;
mod keys;
mod signatures;

use std::sync::Arc;

use rustls::SupportedCipherSuite;
use rustls::crypto::{CryptoProvider, ring};

pub use self::keys::UnusableKey;
pub(crate) use self::keys::{load_private_key, suit_to_certificate};
pub(crate) use self::signatures::{ALGORITHMS, PSS_KEY_SCHEMES, has_signed};

#[expect(deprecated, reason = "the provider with post-quantum key exchange would add megabytes of C to the server")]
pub fn crypto_provider(cipher_suites: Vec<SupportedCipherSuite>) -> Arc<CryptoProvider> {
    let mut provider = CryptoProvider {
        cipher_suites,
        signature_verification_algorithms: *ALGORITHMS,
        key_provider: &keys::Loader,
        ..ring::default_provider()
    };
    provider.kx_groups.push(&key_exchange::P521);
    Arc::new(provider)
}
