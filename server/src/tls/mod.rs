//! TLS, for clients, between servers and on the HTTP port. Certificates are read again when their files change.

mod credentials;
mod stores;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tracing::info;
use zabra_config::TlsSettings;
pub use zabra_trust::Certificate;

pub use self::credentials::load_identity;
use self::credentials::{Credentials, StoreFiles};
pub use self::stores::RawStore;
use crate::process::reload;

/// The TLS of one group of zoo.cfg's keys: either the clients' or the servers'.
pub struct Tls {
    settings: TlsSettings,
    current: Mutex<Arc<Credentials>>,
}

impl Tls {
    /// Opens the stores. An error starts with the key of zoo.cfg that is at fault.
    pub fn load(settings: &TlsSettings) -> Result<Arc<Self>> {
        let credentials = Credentials::new(settings, StoreFiles::read(settings)?)?;
        Ok(Arc::new(Self { settings: settings.clone(), current: Mutex::new(Arc::new(credentials)) }))
    }

    /// The credentials for a new connection.
    pub fn current(&self) -> Arc<Credentials> {
        self.current.lock().clone()
    }

    pub fn verifies_hostnames(&self) -> bool {
        self.settings.verifies_hostnames
    }

    /// Watches the stores for as long as the server runs. Files that cannot be used change nothing.
    pub async fn reload_on_change(self: Arc<Self>) {
        reload::periodically("certificates", move || self.reload()).await;
    }

    fn reload(&self) -> Result<()> {
        let files = StoreFiles::read(&self.settings)?;
        if !self.current().are_from(&files) {
            let credentials = Credentials::new(&self.settings, files)?;
            info!(store = %self.settings.key_store.path.display(), "new connections use the changed certificates");
            *self.current.lock() = Arc::new(credentials);
        }
        Ok(())
    }
}
