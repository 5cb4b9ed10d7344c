//! Whether a connection has TLS, and the handshake that turns a new socket into a [`Stream`].

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use zabra_config::{Config, Findings, PeerTlsMode};

use super::http_transport::HttpTransport;
use super::stream::Stream;
use crate::tls::Tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake. No message of ZooKeeper's or of HTTP begins with this byte.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// What one kind of connection speaks.
#[derive(Clone, Default)]
pub enum Transport {
    #[default]
    Plain,
    Tls(Arc<Tls>),
    /// Apache's port unification, for moving to TLS without an outage: the port accepts both.
    Either(Arc<Tls>),
}

/// The transport of each kind of connection that a server has.
#[derive(Clone, Default)]
pub struct Transports {
    pub plain_client_port: Transport,
    pub secure_client_port: Transport,
    /// The quorum port and the election port.
    pub peer_ports: Transport,
    /// The connections that this server opens to other servers.
    pub dialled_peers: Transport,
    pub admin_port: HttpTransport,
}

impl Transports {
    /// Opens the stores that `config` names. No server may run on the result if that adds a refusal to `findings`.
    pub fn load(config: &Config, findings: &mut Findings) -> Self {
        findings.value_or_refuse(Self::open(config).map_err(|cause| config.error_in_file(cause))).unwrap_or_default()
    }

    fn open(config: &Config) -> Result<Self> {
        let mut transports = Self::default();
        if let Some(for_clients) = &config.client_ports.tls {
            let tls = Tls::load(&for_clients.settings)?;
            if for_clients.on_plain_port {
                transports.plain_client_port = Transport::Either(tls.clone());
            }
            transports.secure_client_port = Transport::Tls(tls);
        }
        if let Some(for_peers) = &config.peer_tls {
            let tls = Tls::load(&for_peers.settings)?;
            transports.peer_ports = match for_peers.mode {
                PeerTlsMode::Accepted | PeerTlsMode::Preferred => Transport::Either(tls.clone()),
                PeerTlsMode::Required => Transport::Tls(tls.clone()),
            };
            transports.dialled_peers = match for_peers.mode {
                PeerTlsMode::Accepted => Transport::Plain,
                PeerTlsMode::Preferred | PeerTlsMode::Required => Transport::Tls(tls),
            };
        }
        if let Some(for_admin) = &config.admin.tls {
            // The stores are those of the servers. With one copy, the certificate in `/status` is that of this port too.
            let tls = match transports.peer_ports.tls() {
                Some(tls) => tls.clone(),
                None => Tls::load(&for_admin.settings)?,
            };
            transports.admin_port = HttpTransport::Tls {
                tls,
                accepts_plain_too: for_admin.accepts_plain_too,
                needs_client_certificate: for_admin.needs_client_certificate,
            };
        }
        Ok(transports)
    }

    /// The TLS of `ssl.*` and that of `ssl.quorum.*`, as far as they are on.
    pub fn all_tls(&self) -> impl Iterator<Item = &Arc<Tls>> {
        self.secure_client_port.tls().into_iter().chain(self.peer_ports.tls().or(self.admin_port.tls()))
    }
}

impl Transport {
    pub fn tls(&self) -> Option<&Arc<Tls>> {
        match self {
            Self::Plain => None,
            Self::Tls(tls) | Self::Either(tls) => Some(tls),
        }
    }

    /// Runs the handshake, if any, on a connection that this server has accepted.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls() else { return Stream::new(socket, None) };
        let handshake = async {
            if matches!(self, Self::Either(_)) && !starts_with_tls(&socket).await? {
                return Stream::new(socket, None);
            }
            let acceptor = TlsAcceptor::from(tls.current().server.clone());
            let (socket, connection) = acceptor.accept(socket).await?.into_inner();
            Stream::new(socket, Some(connection.into()))
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }

    /// Runs the handshake, if any, on a connection that this server has opened to `host`.
    pub(super) async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls() else { return Stream::new(socket, None) };
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let handshake = TlsConnector::from(tls.current().client.clone()).connect(host, socket);
        let (socket, connection) = timeout(HANDSHAKE_TIMEOUT, handshake).await??.into_inner();
        Stream::new(socket, Some(connection.into()))
    }
}

/// Waits for the caller's first byte, and leaves that byte in the socket.
pub(super) async fn starts_with_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(first == [TLS_HANDSHAKE_RECORD])
}
