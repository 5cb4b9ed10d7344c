//! Whether an HTTP port has TLS, and the handshake on its connections. Unlike the others, they stay on tokio.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::transport::starts_with_tls;
use crate::tls::Tls;

/// A caller may be silent before its handshake for as long as it may before a request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection that is ready for HTTP, with or without TLS.
pub trait HttpStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> HttpStream for T {}

/// What an HTTP port speaks.
#[derive(Clone, Default)]
pub enum HttpTransport {
    #[default]
    Plain,
    Tls {
        tls: Arc<Tls>,
        accepts_plain_too: bool,
        needs_client_certificate: bool,
    },
}

impl HttpTransport {
    pub fn tls(&self) -> Option<&Arc<Tls>> {
        match self {
            Self::Plain => None,
            Self::Tls { tls, .. } => Some(tls),
        }
    }

    /// Runs the handshake, if any, on a connection that this server has accepted.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn HttpStream>> {
        let Self::Tls { tls, accepts_plain_too, needs_client_certificate } = self else { return Ok(Box::new(socket)) };
        let handshake = async {
            if *accepts_plain_too && !starts_with_tls(&socket).await? {
                return Ok(Box::new(socket) as Box<dyn HttpStream>);
            }
            socket.set_nodelay(true)?;
            let credentials = tls.current();
            let config = if *needs_client_certificate {
                &credentials.server_for_certified
            } else {
                &credentials.server_for_anyone
            };
            Ok(Box::new(TlsAcceptor::from(config.clone()).accept(socket).await?))
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }
}
