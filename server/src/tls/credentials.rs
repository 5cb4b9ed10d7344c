//! From the contents of the stores to the configurations that rustls takes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use zabra_admin::Certificates;
use zabra_config::TlsSettings;
use zabra_trust::{Certificate, ClientAuth, Policy, Verifier, crypto_provider, fingerprint};

use super::stores::RawStore;

/// The stores of one group of keys, as their files were at one moment.
#[derive(PartialEq, Eq)]
pub struct StoreFiles {
    key_store: RawStore,
    private_key: Option<RawStore>,
    trust_store: Option<RawStore>,
}

impl StoreFiles {
    pub fn read(settings: &TlsSettings) -> Result<Self> {
        Ok(Self {
            key_store: RawStore::read(&settings.key_store)?,
            private_key: settings.private_key.as_ref().map(RawStore::read).transpose()?,
            trust_store: settings.trust_store.as_ref().map(RawStore::read).transpose()?,
        })
    }
}

/// All that a handshake needs, in both directions.
pub struct Credentials {
    /// For connections that this server accepts.
    pub server: Arc<ServerConfig>,
    /// Like `server`, but asks no caller for a certificate.
    pub server_for_anyone: Arc<ServerConfig>,
    /// For connections that this server dials.
    pub client: Arc<ClientConfig>,
    /// The certificate that this server shows.
    pub certificate: CertificateDer<'static>,
    /// What `/status` reports, so that the operator can tell when a renewal has arrived.
    pub fingerprints: Certificates,
    files: StoreFiles,
}

impl Credentials {
    pub(super) fn new(settings: &TlsSettings, files: StoreFiles) -> Result<Self> {
        let versions = settings.protocols.select(&[&TLS13, &TLS12], java_name_of_version)?;
        let provider = crypto_provider(settings.cipher_suites.select(ring::DEFAULT_CIPHER_SUITES, java_name_of_suite)?);
        let identity = load_identity(&files.key_store, files.private_key.as_ref(), &provider)?;
        let certificate = identity.cert[0].clone();
        let trusted = match &files.trust_store {
            Some(store) => store.trusted_certificates()?,
            None => Vec::new(),
        };
        let fingerprints =
            Certificates { own: fingerprint(&certificate), trusted: trusted.iter().map(fingerprint).collect() };
        let verifier = Arc::new(verifier(trusted, settings, &files, &provider)?);
        let identity = Arc::new(SingleCertAndKey::from(identity));

        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let mut server =
            builder.clone().with_client_cert_verifier(verifier.clone()).with_cert_resolver(identity.clone());
        let mut server_for_anyone = builder.with_no_client_auth().with_cert_resolver(identity.clone());
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(identity);
        // Connections are long, so resuming a TLS session would save little. It would also skip the check of the
        // certificate, which may have expired or left the trust store since.
        for config in [&mut server, &mut server_for_anyone] {
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        client.resumption = Resumption::disabled();
        Ok(Self {
            server: server.into(),
            server_for_anyone: server_for_anyone.into(),
            client: client.into(),
            certificate,
            fingerprints,
            files,
        })
    }

    pub(super) fn are_from(&self, files: &StoreFiles) -> bool {
        self.files == *files
    }
}

/// Returns a chain and its key, if the two belong together. Without `key_file`, the key is in `key_store`.
pub fn load_identity(
    key_store: &RawStore,
    key_file: Option<&RawStore>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey> {
    let chain = key_store.certificate_chain()?;
    let key_file = key_file.unwrap_or(key_store);
    let key = provider.key_provider.load_private_key(key_file.private_key()?).with_context(|| key_file.to_string())?;
    let own = Certificate::parse(&chain[0]).with_context(|| key_store.to_string())?;
    ensure!(
        key.public_key().is_none_or(|public_key| *public_key == *own.public_key),
        "{key_file}: the key is not that of the first certificate"
    );
    Ok(CertifiedKey::new(chain, key))
}

fn verifier(
    trusted: Vec<CertificateDer<'static>>,
    settings: &TlsSettings,
    files: &StoreFiles,
    provider: &CryptoProvider,
) -> Result<Verifier> {
    let client_auth = match settings.client_auth {
        zabra_config::ClientAuth::None => ClientAuth::None,
        zabra_config::ClientAuth::Want => ClientAuth::Want,
        zabra_config::ClientAuth::Need => ClientAuth::Need,
    };
    let policy = Policy { client_auth, verifies_hostnames: settings.verifies_hostnames };
    Verifier::new(trusted, policy, provider.signature_verification_algorithms)
        .with_context(|| files.trust_store.as_ref().map(RawStore::to_string).unwrap_or_default())
}

fn java_name_of_version(version: &&SupportedProtocolVersion) -> String {
    format!("{:?}", version.version).replace('_', ".")
}

fn java_name_of_suite(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protocols_and_suites_have_the_names_that_java_gives_them() {
        assert_eq!([&TLS13, &TLS12].each_ref().map(java_name_of_version), ["TLSv1.3", "TLSv1.2"]);
        let suites: Vec<_> = ring::DEFAULT_CIPHER_SUITES.iter().map(java_name_of_suite).collect();
        for name in ["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"] {
            assert!(suites.contains(&name.to_owned()), "{name} is not among {suites:?}");
        }
    }
}
