//! Making sure that the HTTP port in zoo.cfg is held by that file's own server.
//!
//! A server runs without its default port if that port is taken, and a stopped server holds no port. So another program
//! may be listening there, and a command would send that program the admin token, or a whole backup. Asking the
//! listener who it is proves nothing, because it can repeat anything that the real server has ever said in public. So
//! the kernel is asked instead, through `/proc`.

#[cfg(target_os = "linux")]
mod holder;

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Result;
use zabra_config::Config;
use zabra_wire::Address;

use super::exit::Exit;

/// Whether the calls that follow a check carry the admin token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    WithToken,
    WithoutToken,
}

/// The HTTP port that a zoo.cfg names, on this machine.
pub struct OwnPort {
    socket: SocketAddr,
    config: Config,
}

impl OwnPort {
    /// Resolves the host once, as the server does, so that the address that is checked is the address that is called.
    pub fn new(address: &Address, config: Config) -> Result<Self> {
        let resolved = (&*address.host, address.port).to_socket_addrs();
        let socket = resolved.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        let socket = socket.ok_or_else(|| Exit::Unavailable.because(format!("{} does not resolve", address.host)))?;
        Ok(Self { socket, config })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn address(&self) -> Address {
        Address { host: self.socket.ip().to_string(), port: self.socket.port() }
    }

    /// Without `/proc` nothing can be checked, so the user must vouch for the port.
    #[cfg(not(target_os = "linux"))]
    pub fn check(&self, _: Secrecy, _: impl Fn() -> Result<zabra_admin::Status>) -> Result<()> {
        Err(Exit::Usage.because("only Linux tells who holds the HTTP port: name it with --admin"))
    }
}
