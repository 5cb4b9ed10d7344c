//! How a command speaks TLS: whom it believes, and which certificate it shows.
//!
//! The flags decide if they are given. Without them a command uses TLS only where zoo.cfg shows that it must, and takes
//! what it needs from the server's own stores.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use zabra_config::{Findings, Password, StoreFile, StoreFormat};
use zabra_trust::{ClientAuth, Identities, Policy, client_config};

use super::exit::Exit;
use crate::tls::{RawStore, Tls};

#[derive(Args)]
pub struct TlsArgs {
    /// Speak TLS, and believe the authorities or certificates in this PEM file
    #[arg(long, env = "ZABRA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the host that is called]
    #[arg(long, env = "ZABRA_TLS_NAME", value_name = "NAME", value_parser = parse_name)]
    tls_name: Option<ServerName<'static>>,
    /// Show the certificate chain in this PEM file
    #[arg(long, env = "ZABRA_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key [default: the file of --tls-cert]
    #[arg(long, env = "ZABRA_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

/// All that a command needs to begin a handshake.
#[derive(Clone)]
pub struct CallerTls {
    pub config: Arc<ClientConfig>,
    /// Stands in for the host that is called.
    name: Option<ServerName<'static>>,
}

impl TlsArgs {
    /// Whether any flag asks for TLS. A command must then never go on without it.
    pub fn are_given(&self) -> bool {
        self.tls_ca.is_some() || self.tls_name.is_some() || self.tls_cert.is_some() || self.tls_key.is_some()
    }

    /// For a server that the user has named. Returns `None` if no flag asks for TLS.
    pub fn for_named_server(&self) -> Result<Option<CallerTls>> {
        match &self.tls_ca {
            Some(path) => self.finish(believing_file(path)?).map(Some),
            None if self.are_given() => Err(Exit::Usage.because("--tls-ca must say whom to believe")),
            None => Ok(None),
        }
    }

    /// For the client port of the server whose stores these are. Only `--tls-cert` gives the session an identity.
    pub fn for_own_client_port(&self, stores: &Tls) -> Result<CallerTls> {
        self.unless_overridden(self.believing_only(stores)?)
    }

    /// For the HTTP port of the server whose stores these are. If that port asks for a certificate, the server's own
    /// will do, since the other servers must accept it too.
    pub fn for_own_admin_port(&self, stores: &Tls) -> Result<CallerTls> {
        let mut config = self.believing_only(stores)?;
        config.client_auth_cert_resolver = stores.current().client.client_auth_cert_resolver.clone();
        self.unless_overridden(config)
    }

    /// For the HTTP ports of the other members, which are called as the server itself calls those members.
    pub fn for_other_members(&self, stores: &Tls) -> Result<CallerTls> {
        self.unless_overridden(ClientConfig::clone(&stores.current().client))
    }

    /// A server is called on loopback, which its certificate seldom names. So the very certificate in its key store is
    /// expected instead, and that needs no authority.
    fn believing_only(&self, stores: &Tls) -> Result<ClientConfig> {
        let policy = Policy { client_auth: ClientAuth::None, verifies_hostnames: self.tls_name.is_some() };
        Ok(client_config(stores.current().own_certificates.clone(), policy)?)
    }

    /// `--tls-ca` takes the place of all that `from_stores` believes and shows.
    fn unless_overridden(&self, from_stores: ClientConfig) -> Result<CallerTls> {
        match &self.tls_ca {
            Some(path) => self.finish(believing_file(path)?),
            None => self.finish(from_stores),
        }
    }

    fn finish(&self, mut config: ClientConfig) -> Result<CallerTls> {
        if let Some(path) = &self.tls_cert {
            let key_file = self.tls_key.as_deref().map(|path| read_pem("--tls-key", path));
            let mut findings = Findings::default();
            let identities = read_pem("--tls-cert", path).identities(key_file.as_ref(), &mut findings);
            findings.log_or_fail()?;
            config.client_auth_cert_resolver = Arc::new(Identities(identities.unwrap_or_default()));
        } else if self.tls_key.is_some() {
            return Err(Exit::Usage.because("--tls-key needs --tls-cert"));
        }
        Ok(CallerTls { config: config.into(), name: self.tls_name.clone() })
    }
}

impl CallerTls {
    /// The name that the certificate of the server at `host` must have.
    pub fn name_for(&self, host: &str) -> Result<ServerName<'static>> {
        match &self.name {
            Some(name) => Ok(name.clone()),
            None => parse_name(host),
        }
    }

    /// Adds to a failed call's error the flags that may mend it.
    pub fn explain(&self, error: &zabra_admin::Error, host: &str) -> String {
        match error {
            zabra_admin::Error::Untrusted(_) => {
                let name = self.name.as_ref().map_or(host.into(), ServerName::to_str);
                format!("{error}. --tls-ca gives the authorities, and --tls-name a name other than {name}")
            }
            _ => error.to_string(),
        }
    }
}

fn believing_file(path: &Path) -> Result<ClientConfig> {
    let file = read_pem("--tls-ca", path);
    let policy = Policy { client_auth: ClientAuth::None, verifies_hostnames: true };
    client_config(file.trusted_certificates()?, policy).with_context(|| file.to_string())
}

fn parse_name(name: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned())
        .ok()
        .with_context(|| format!("{name:?} is neither a DNS name nor an IP address"))
}

fn read_pem(flag: &str, path: &Path) -> RawStore {
    let password = Password::Given(String::new());
    RawStore::read(&StoreFile { key: flag.into(), path: path.into(), format: StoreFormat::Pem, password })
}
