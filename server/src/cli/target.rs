//! The flags that say which server a command is for.
//!
//! The server's own zoo.cfg has its ports, token and directories, so inside a pod no flag is needed.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use zabra_config::Config;
use zabra_wire::Address;

use super::admin_port::AdminPort;
use super::exit::Exit;
use super::own_port::OwnPort;
use super::session::Session;
use crate::zoo_cfg;

const ZOO_CFG_IN_A_POD: &str = "/etc/zabra/zoo.cfg";
const LOOPBACK: &str = "127.0.0.1";

#[derive(Args)]
pub struct ConfigArgs {
    /// The server's zoo.cfg, for its ports, token and directories [default: /etc/zabra/zoo.cfg, if that exists]
    #[arg(long, short, env = "ZABRA_CONFIG", value_name = "ZOO_CFG")]
    config: Option<PathBuf>,
    #[arg(long, env = "ZABRA_ORDINAL", hide = true)]
    ordinal: Option<u32>,
}

impl ConfigArgs {
    /// Without a file, this is the configuration of a plain `zabra serve`.
    pub fn load(&self) -> Result<Config> {
        let in_a_pod = Path::new(ZOO_CFG_IN_A_POD);
        let path = match &self.config {
            Some(path) => Some(path.as_path()),
            None if in_a_pod.exists() => Some(in_a_pod),
            None => None,
        };
        Ok(zoo_cfg::load(path, self.ordinal)?.config)
    }
}

#[derive(Args)]
pub struct AdminArgs {
    #[command(flatten)]
    pub local: ConfigArgs,
    /// The HTTP port of another server. It is sent only the token in --token-file, never the token in zoo.cfg
    #[arg(long, env = "ZABRA_ADMIN", value_name = "HOST:PORT")]
    admin: Option<Address>,
    /// A file that holds the admin token
    #[arg(long, env = "ZABRA_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl AdminArgs {
    pub fn port(&self) -> Result<AdminPort> {
        let given_token = self.token_file.as_deref().map(read_token).transpose()?;
        if let Some(address) = &self.admin {
            return Ok(AdminPort::at(address.clone(), given_token));
        }
        let config = self.local.load()?;
        let Some(listening) = &config.admin.address else {
            return Err(Exit::Usage.because("zoo.cfg turns the HTTP port off"));
        };
        let address = address_to_call(listening, LOOPBACK);
        let token = given_token.or_else(|| config.admin.token());
        AdminPort::own(OwnPort::new(&address, config)?, token)
    }
}

fn read_token(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().to_owned())
}

#[derive(Args)]
pub struct SessionArgs {
    #[command(flatten)]
    local: ConfigArgs,
    /// Client ports to try in turn, of Zabra or Apache servers [default: the port in zoo.cfg]
    #[arg(long, short, env = "ZABRA_SERVER", value_name = "HOST:PORT,...", value_delimiter = ',')]
    server: Vec<Address>,
    /// Authenticate by the digest scheme
    #[arg(long, env = "ZABRA_AUTH", hide_env_values = true, value_name = "USER:PASSWORD")]
    auth: Option<String>,
    /// Authenticate by SASL. If the password is left out, it comes from the JAAS file that zoo.cfg names
    #[arg(long, env = "ZABRA_SASL", hide_env_values = true, value_name = "USER[:PASSWORD]")]
    sasl: Option<String>,
}

impl SessionArgs {
    /// The `user:password` of `--auth`.
    pub fn digest_credential(&self) -> Option<&str> {
        self.auth.as_deref()
    }

    /// The zoo.cfg of the server that the session is with, unless `--server` names that server.
    pub fn own_config(&self) -> Result<Option<Config>> {
        if self.server.is_empty() { self.local.load().map(Some) } else { Ok(None) }
    }

    /// Opens a session, and authenticates it.
    pub fn open(&self) -> Result<Session> {
        // This is checked here and not by clap, whose error would print the value, which may be a password.
        if self.auth.as_ref().is_some_and(|auth| !auth.contains(':')) {
            return Err(Exit::Usage.because("--auth takes USER:PASSWORD"));
        }
        // With --server, zoo.cfg is not read, so its passwords never go to another server.
        let config = if self.server.is_empty() { Some(self.local.load()?) } else { None };
        let sasl = self.sasl.as_deref().map(|given| SaslLogin::parse(given, config.as_ref())).transpose()?;
        let mut session = match &config {
            Some(config) => {
                let plain = config.client_ports.plain.as_ref();
                let listening = plain.context("these commands speak no TLS, and zoo.cfg has no clientPort")?;
                Session::open(&[address_to_call(listening, LOOPBACK)])?
            }
            None => Session::open(&self.server)?,
        };
        if let Some(SaslLogin { user, password }) = sasl {
            session.add_sasl(user, &password)?;
        }
        if let Some(auth) = &self.auth {
            session.add_digest(auth)?;
        }
        Ok(session)
    }
}

struct SaslLogin<'a> {
    user: &'a str,
    password: String,
}

impl<'a> SaslLogin<'a> {
    fn parse(given: &'a str, config: Option<&Config>) -> Result<Self> {
        if let Some((user, password)) = given.split_once(':') {
            return Ok(Self { user, password: password.into() });
        }
        let users = config.and_then(|config| config.replica.access.sasl_users.current());
        match users.and_then(|users| users.0.get(given).cloned()) {
            Some(password) => Ok(Self { user: given, password }),
            None => Err(Exit::Usage.because("--sasl takes USER:PASSWORD, or a user of zoo.cfg's own server")),
        }
    }
}

/// Where to call a port that a server on `host` is listening on. A wildcard address cannot be called.
pub fn address_to_call(listening: &Address, host: &str) -> Address {
    match listening.host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Address { host: host.into(), port: listening.port },
        _ => listening.clone(),
    }
}
