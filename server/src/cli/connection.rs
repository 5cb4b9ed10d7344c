//! A command's blocking connection to a client port, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustls::{ClientConnection, StreamOwned};
use zabra_wire::Address;

use super::tls::CallerTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Connection {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// Connects to the first of the host's addresses that accepts.
pub fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut last_error = io::Error::from(io::ErrorKind::NotFound);
    for candidate in (&*address.host, address.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

impl Connection {
    /// Connects, and runs the TLS handshake if there is one. `timeout` is the limit on each read.
    pub fn open(address: &Address, tls: Option<&CallerTls>, timeout: Duration) -> Result<Self> {
        let mut socket = connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        let Some(tls) = tls else { return Ok(Self::Plain(socket)) };
        let mut connection = ClientConnection::new(tls.config.clone(), tls.name_for(&address.host)?)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut socket).map_err(|cause| match tls_error_in(&cause) {
                Some(error) => anyhow!(tls.explain(&error, &address.host)),
                None => anyhow!("it did not finish the TLS handshake: this port may speak no TLS"),
            })?;
        }
        Ok(Self::Tls(StreamOwned::new(connection, socket).into()))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.sock,
        }
    }

    /// Returns once the socket has taken all the bytes.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

/// The failure of TLS that has caused an I/O error, if one has.
pub fn tls_error_in(error: &io::Error) -> Option<zabra_admin::Error> {
    error.get_ref()?.downcast_ref().map(zabra_admin::Error::of_tls)
}
