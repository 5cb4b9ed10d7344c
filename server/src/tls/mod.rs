//! TLS, for clients, between servers and on the HTTP port. Certificates are read again when their files change.

mod credentials;
mod review;
mod stores;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tracing::info;
use zabra_config::{Findings, TlsSettings};
pub use zabra_trust::Certificate;

use self::credentials::{Credentials, StoreFiles};
pub use self::stores::RawStore;
use crate::process::reload;

/// Who is shown a key store's certificates.
pub enum Audience {
    /// Programs whose trust stores are unknown.
    Clients,
    /// The other servers. `own_host` is the host in this server's `server.N` line, if it has one.
    Peers { own_host: Option<String> },
}

/// The TLS of one group of zoo.cfg's keys: either the clients' or the servers'.
pub struct Tls {
    settings: TlsSettings,
    audience: Audience,
    current: Mutex<Arc<Credentials>>,
}

impl Tls {
    /// Opens the stores. Each finding starts with the key of zoo.cfg that is at fault. Returns `None` after a refusal.
    pub fn load(settings: &TlsSettings, audience: Audience, findings: &mut Findings) -> Option<Arc<Self>> {
        let credentials = Credentials::new(settings, &audience, StoreFiles::read(settings), findings)?;
        Some(Arc::new(Self { settings: settings.clone(), audience, current: Mutex::new(Arc::new(credentials)) }))
    }

    /// The credentials for a new connection.
    pub fn current(&self) -> Arc<Credentials> {
        self.current.lock().clone()
    }

    pub fn settings(&self) -> &TlsSettings {
        &self.settings
    }

    /// Whether a caller's certificate must name the address that it calls from. A server's is compared with that
    /// server's listed host instead.
    pub fn verifies_addresses(&self) -> bool {
        self.settings.verifies_callers && matches!(self.audience, Audience::Clients)
    }

    /// Watches the stores for as long as the server runs. Files that cannot be used change nothing.
    pub async fn reload_on_change(self: Arc<Self>) {
        reload::periodically("certificates", move || self.reload()).await;
    }

    fn reload(&self) -> Result<()> {
        let files = StoreFiles::read(&self.settings);
        if self.current().are_from(&files) {
            return Ok(());
        }
        let mut findings = Findings::default();
        let credentials = Credentials::new(&self.settings, &self.audience, files, &mut findings);
        findings.log_or_fail()?;
        if let Some(credentials) = credentials {
            info!(store = %self.settings.key_store.path.display(), "new connections use the changed certificates");
            *self.current.lock() = Arc::new(credentials);
        }
        Ok(())
    }
}
