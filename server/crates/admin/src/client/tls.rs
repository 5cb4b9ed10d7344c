//! Whom a client expects at the other end of a TLS connection.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use zabra_trust::{ClientAuth, Policy, client_config, pem};

/// The authorities that a [`Client`](super::Client) trusts, and the name that the server's certificate must have.
#[derive(Clone, Debug)]
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

/// Why there can be no [`Tls`].
#[derive(Debug, thiserror::Error)]
pub enum InvalidTls {
    #[error("the trusted authorities cannot be used: {0}")]
    Authorities(String),
    #[error("{0:?} is neither a DNS name nor an IP address")]
    Name(String),
}

impl Tls {
    /// Believes the certificates that a server with `authorities_pem` as its trust store would, if they are valid for
    /// `name`. The name need not be that of the address that is dialled.
    pub fn new(authorities_pem: &[u8], name: &str) -> Result<Self, InvalidTls> {
        let config = trusting(authorities_pem).map_err(|cause| InvalidTls::Authorities(cause.to_string()))?;
        Self::with_config(Arc::new(config), name)
    }

    /// For a caller that needs more than [`Self::new`] offers, such as a client certificate.
    pub fn with_config(config: Arc<ClientConfig>, name: &str) -> Result<Self, InvalidTls> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| InvalidTls::Name(name.into()))?;
        Ok(Self { config, name })
    }

    /// Returns a connector that runs a handshake on each connection of `tcp`, and that makes no connection without one.
    pub(super) fn over(&self, mut tcp: HttpConnector) -> HttpsConnector<HttpConnector> {
        tcp.enforce_http(false);
        let is_https_only = true;
        let name = Arc::new(FixedServerNameResolver::new(self.name.clone()));
        HttpsConnector::new(tcp, self.config.clone(), is_https_only, name)
    }
}

fn trusting(authorities_pem: &[u8]) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let trusted = pem::certificates(&String::from_utf8_lossy(authorities_pem))?;
    if trusted.is_empty() {
        return Err("there is no certificate in PEM".into());
    }
    Ok(client_config(trusted, Policy { client_auth: ClientAuth::None, verifies_hostnames: true })?)
}
