//! TLS, for clients and between servers. Certificates are read again when their files change.

mod certificate;
mod stores;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use tracing::{info, warn};
use zabra_admin::Certificates;

pub use self::certificate::Certificate;
use self::stores::Sealed;
pub use self::stores::{Format, Password, Store};
use self::trust::Trust;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct TlsSettings {
    /// Holds the server's certificate chain, and its key unless that has a file of its own.
    pub key_store: Store,
    pub private_key: Option<Store>,
    pub trust_store: Option<Store>,
    pub client_auth: ClientAuth,
    pub checks_hosts: bool,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub cipher_suites: Vec<SupportedCipherSuite>,
}

/// Whether callers are asked for a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

pub struct Tls {
    settings: TlsSettings,
    current: Mutex<Arc<Credentials>>,
}

/// What the files held at one time.
pub struct Credentials {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    pub certificates: Certificates,
    files: Files,
}

#[derive(PartialEq, Eq)]
struct Files {
    key_store: Sealed,
    private_key: Option<Sealed>,
    trust_store: Option<Sealed>,
}

impl Tls {
    pub fn load(settings: TlsSettings) -> Result<Self> {
        let current = Mutex::new(Arc::new(settings.credentials(settings.read()?)?));
        Ok(Self { settings, current })
    }

    pub fn current(&self) -> Arc<Credentials> {
        self.current.lock().clone()
    }

    pub fn checks_hosts(&self) -> bool {
        self.settings.checks_hosts
    }

    /// Files that cannot be used, such as a certificate whose key is yet to be replaced, change nothing.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut last_complaint = String::new();
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let this = self.clone();
            let outcome = tokio::task::spawn_blocking(move || this.reload()).await.unwrap_or(Ok(()));
            let complaint = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !complaint.is_empty() && complaint != last_complaint {
                warn!("keeping the certificates that are in use: {complaint}");
            }
            last_complaint = complaint;
        }
    }

    fn reload(&self) -> Result<()> {
        let files = self.settings.read()?;
        if files != self.current().files {
            let credentials = self.settings.credentials(files)?;
            info!(store = %self.settings.key_store.path.display(), "new connections use the changed certificates");
            *self.current.lock() = Arc::new(credentials);
        }
        Ok(())
    }
}

impl TlsSettings {
    fn read(&self) -> Result<Files> {
        let read = |store: &Option<Store>| store.as_ref().map(Store::read).transpose();
        Ok(Files {
            key_store: self.key_store.read()?,
            private_key: read(&self.private_key)?,
            trust_store: read(&self.trust_store)?,
        })
    }

    #[expect(deprecated, reason = "the provider with post-quantum key exchange would add megabytes of C to the server")]
    fn credentials(&self, files: Files) -> Result<Credentials> {
        let provider =
            Arc::new(CryptoProvider { cipher_suites: self.cipher_suites.clone(), ..ring::default_provider() });
        let chain = self.key_store.chain(&files.key_store)?;
        let (key_store, key_bytes) =
            self.private_key.as_ref().zip(files.private_key.as_ref()).unwrap_or((&self.key_store, &files.key_store));
        let key = provider
            .key_provider
            .load_private_key(key_store.private_key(key_bytes)?)
            .with_context(|| key_store.name())?;
        let own = Certificate::parse(&chain[0]).with_context(|| self.key_store.name())?;
        ensure!(
            key.public_key().is_none_or(|public| *public == *own.public_key),
            "{}: the key is not that of the first certificate",
            key_store.name()
        );
        let trusted = match self.trust_store.as_ref().zip(files.trust_store.as_ref()) {
            Some((store, bytes)) => store.trusted(bytes)?,
            None => Vec::new(),
        };
        let certificates = Certificates {
            own: certificate::fingerprint(&chain[0]),
            trusted: trusted.iter().map(certificate::fingerprint).collect(),
        };
        let trust = Trust::new(trusted, self, provider.signature_verification_algorithms);
        let trust = Arc::new(trust.with_context(|| self.trust_store.as_ref().map(Store::name).unwrap_or_default())?);
        let identity = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)?
            .with_client_cert_verifier(trust.clone())
            .with_cert_resolver(identity.clone());
        // Connections are long, so resuming one saves little, and it would skip the check of its certificate.
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(trust)
            .with_client_cert_resolver(identity);
        client.resumption = rustls::client::Resumption::disabled();
        Ok(Credentials { server: server.into(), client: client.into(), certificates, files })
    }
}
