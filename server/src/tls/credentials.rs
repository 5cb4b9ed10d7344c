//! From the contents of the stores to the configurations that rustls takes.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use zabra_admin::Certificates;
use zabra_config::{Findings, TlsSettings};
use zabra_trust::{ClientAuth, Identities, Policy, Usage, Verifier, crypto_provider, fingerprint};

use super::Audience;
use super::review::Review;
use super::stores::RawStore;

/// The stores of one group of keys, as their files were at one moment.
#[derive(PartialEq, Eq)]
pub struct StoreFiles {
    key_store: RawStore,
    private_key: Option<RawStore>,
    trust_store: Option<RawStore>,
}

impl StoreFiles {
    pub fn read(settings: &TlsSettings) -> Self {
        Self {
            key_store: RawStore::read(&settings.key_store),
            private_key: settings.private_key.as_ref().map(RawStore::read),
            trust_store: settings.trust_store.as_ref().map(RawStore::read),
        }
    }
}

/// All that a handshake needs, in both directions.
pub struct Credentials {
    /// For connections that this server accepts. It asks callers for what `clientAuth` says.
    pub server: Arc<ServerConfig>,
    /// Like `server`, but asks no caller for a certificate.
    pub server_for_anyone: Arc<ServerConfig>,
    /// Like `server`, but needs a certificate from every caller.
    pub server_for_certified: Arc<ServerConfig>,
    /// For connections that this server dials.
    pub client: Arc<ClientConfig>,
    /// The certificates that this server may show.
    pub own_certificates: Vec<CertificateDer<'static>>,
    /// What `/status` reports, so that the operator can tell when a renewal has arrived.
    pub fingerprints: Certificates,
    files: StoreFiles,
}

/// What a trust store holds.
struct Trust {
    verifier: Verifier,
    fingerprints: Vec<String>,
}

impl Credentials {
    /// Records all that is wrong with the stores and the settings. Returns `None` if any of that is a refusal.
    pub(super) fn new(
        settings: &TlsSettings,
        audience: &Audience,
        files: StoreFiles,
        findings: &mut Findings,
    ) -> Option<Self> {
        let identities = files.key_store.identities(files.private_key.as_ref(), findings).map(Identities);
        let trust = findings.value_or_refuse(open_trust_store(settings, files.trust_store.as_ref()));
        let suites = select_suites(settings, findings);
        if let (Some(identities), Some(Trust { verifier, .. })) = (&identities, &trust) {
            let suites = suites.as_deref().unwrap_or(ring::DEFAULT_CIPHER_SUITES);
            Review { settings, identities, verifier, suites, findings }.run(audience, UnixTime::now());
        }
        findings.value_or_refuse(Self::assemble(identities?, trust?, suites?, files))
    }

    fn assemble(
        identities: Identities,
        trust: Trust,
        suites: Vec<SupportedCipherSuite>,
        files: StoreFiles,
    ) -> Result<Self> {
        let own_certificates = identities.0.iter().map(|identity| identity.chain()[0].clone()).collect();
        let preferred = identities.preferred(Usage::Server).context("there is no key")?;
        let fingerprints = Certificates { own: fingerprint(&preferred.chain()[0]), trusted: trust.fingerprints };
        let identities = Arc::new(identities);
        let mut versions = vec![&TLS13, &TLS12];
        versions.retain(|version| suites.iter().any(|suite| suite.version() == *version));
        let provider = crypto_provider(suites);

        // Connections are long, so resuming a TLS session would save little. It would also skip the check of the
        // certificate, which may have expired or left the trust store since.
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let server_with = |verifier: Verifier| {
            let mut server =
                builder.clone().with_client_cert_verifier(Arc::new(verifier)).with_cert_resolver(identities.clone());
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        };
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust.verifier.clone()))
            .with_client_cert_resolver(identities.clone());
        client.resumption = Resumption::disabled();
        Ok(Self {
            server_for_anyone: server_with(trust.verifier.with_client_auth(ClientAuth::None)),
            server_for_certified: server_with(trust.verifier.with_client_auth(ClientAuth::Need)),
            server: server_with(trust.verifier),
            client: client.into(),
            own_certificates,
            fingerprints,
            files,
        })
    }

    pub(super) fn are_from(&self, files: &StoreFiles) -> bool {
        self.files == *files
    }
}

fn open_trust_store(settings: &TlsSettings, store: Option<&RawStore>) -> Result<Trust> {
    let client_auth = match settings.client_auth {
        zabra_config::ClientAuth::None => ClientAuth::None,
        zabra_config::ClientAuth::Want => ClientAuth::Want,
        zabra_config::ClientAuth::Need => ClientAuth::Need,
    };
    let policy = Policy { client_auth, verifies_hostnames: settings.verifies_hostnames };
    let Some(store) = store else {
        return Ok(Trust { verifier: Verifier::new(Vec::new(), policy)?, fingerprints: Vec::new() });
    };
    let trusted = store.trusted_certificates()?;
    let fingerprints = trusted.iter().map(fingerprint).collect();
    let verifier =
        Verifier::new(trusted, policy).ok().with_context(|| format!("{store} holds a damaged certificate"))?;
    Ok(Trust { verifier, fingerprints })
}

/// Returns the suites that both lists allow. A suite belongs to one protocol, so the suites also decide the protocols.
fn select_suites(settings: &TlsSettings, findings: &mut Findings) -> Option<Vec<SupportedCipherSuite>> {
    let TlsSettings { protocols, cipher_suites, .. } = settings;
    let versions = protocols.select(&[&TLS13, &TLS12], java_name_of_version, findings);
    let mut suites = cipher_suites.select(ring::DEFAULT_CIPHER_SUITES, java_name_of_suite, findings)?;
    let versions = versions?;
    suites.retain(|suite| versions.contains(&suite.version()));
    if suites.is_empty() {
        findings.refuse(format!("{}: lists no suite of a protocol that {} allows", cipher_suites.key, protocols.key));
        return None;
    }
    Some(suites)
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
