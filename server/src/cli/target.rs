//! The flags that say which server a command is for.
//!
//! The server's own zoo.cfg has its ports, token and directories, so inside a pod no flag is needed.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use zabra_config::Config;
use zabra_wire::Address;

use super::admin_port::{AdminPort, AdminTls};
use super::exit::Exit;
use super::own_port::OwnPort;
use super::session::Session;
use super::tls::TlsArgs;
use crate::zoo_cfg::{self, Loaded};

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
        Ok(self.load_with_stores()?.config)
    }

    pub(super) fn load_with_stores(&self) -> Result<Loaded> {
        let in_a_pod = Path::new(ZOO_CFG_IN_A_POD);
        let path = match &self.config {
            Some(path) => Some(path.as_path()),
            None if in_a_pod.exists() => Some(in_a_pod),
            None => None,
        };
        zoo_cfg::load_quietly(path, self.ordinal)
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
    #[command(flatten)]
    tls: TlsArgs,
}

impl AdminArgs {
    pub fn port(&self) -> Result<AdminPort> {
        let given_token = self.token_file.as_deref().map(read_token).transpose()?;
        if let Some(address) = &self.admin {
            let tls = self.tls.for_named_server()?;
            return AdminPort::at(address.clone(), given_token, AdminTls { own: tls.clone(), others: tls });
        }
        let loaded = self.local.load_with_stores()?;
        let tls = self.tls_for(&loaded)?;
        let config = loaded.config;
        let Some(listening) = &config.admin.address else {
            return Err(Exit::Usage.because("zoo.cfg turns the HTTP port off"));
        };
        let address = address_to_call(listening, LOOPBACK);
        let token = given_token.or_else(|| config.admin.token());
        AdminPort::own(OwnPort::new(&address, config)?, token, tls)
    }

    /// The server of a zoo.cfg runs on this machine, so calls to it need TLS only if its port takes nothing else. Calls
    /// to the other members cross a network, so the token goes there over TLS if the port offers it at all.
    pub(super) fn tls_for(&self, Loaded { config, transports }: &Loaded) -> Result<AdminTls> {
        let Some(stores) = transports.admin_port.tls() else {
            if self.tls.are_given() {
                return Err(Exit::Usage.because("zoo.cfg gives the HTTP port no TLS"));
            }
            return Ok(AdminTls::default());
        };
        let is_forced = config.admin.tls.as_ref().is_some_and(|tls| !tls.accepts_plain_too);
        let own = if is_forced || self.tls.are_given() { Some(self.tls.for_own_admin_port(stores)?) } else { None };
        Ok(AdminTls { own, others: Some(self.tls.for_other_members(stores)?) })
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
    #[command(flatten)]
    tls: TlsArgs,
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
        let loaded = if self.server.is_empty() { Some(self.local.load_with_stores()?) } else { None };
        let config = loaded.as_ref().map(|loaded| &loaded.config);
        let sasl = self.sasl.as_deref().map(|given| SaslLogin::parse(given, config)).transpose()?;
        let mut session = match &loaded {
            Some(loaded) => self.open_on_own_server(loaded)?,
            None => Session::open(&self.server, self.tls.for_named_server()?.as_ref())?,
        };
        if let Some(SaslLogin { user, password }) = sasl {
            session.add_sasl(user, &password)?;
        }
        if let Some(auth) = &self.auth {
            session.add_digest(auth)?;
        }
        Ok(session)
    }

    /// Uses the plain port if there is one, unless a flag asks for TLS.
    fn open_on_own_server(&self, Loaded { config, transports }: &Loaded) -> Result<Session> {
        let ports = &config.client_ports;
        if let Some(plain) = &ports.plain
            && !self.tls.are_given()
        {
            return Session::open(&[address_to_call(plain, LOOPBACK)], None);
        }
        // Without a secure port, there are stores only if the plain port takes TLS too.
        let listening = ports.secure.as_ref().or(ports.plain.as_ref());
        let Some((listening, stores)) = listening.zip(transports.secure_client_port.tls()) else {
            return Err(Exit::Usage.because("zoo.cfg gives clients no TLS"));
        };
        Session::open(&[address_to_call(listening, LOOPBACK)], Some(&self.tls.for_own_client_port(stores)?))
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
