//! A socket that is plain or has TLS. Its handshake runs on tokio, and all after it on an `epoll` thread.

use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use rustls::Connection;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::tls::{Certificate, Tls};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// No message of ZooKeeper's begins with this.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// What a port speaks.
#[derive(Clone)]
pub enum Transport {
    Plain,
    Tls(Arc<Tls>),
    /// Apache's port unification, for moving from one to the other.
    Either(Arc<Tls>),
}

pub struct Stream {
    pub socket: TcpStream,
    tls: Option<Box<Connection>>,
    /// Bytes that TLS has taken and the socket has not. They count as written only once it has.
    in_transit: usize,
}

impl Transport {
    pub fn tls(&self) -> Option<&Arc<Tls>> {
        match self {
            Self::Plain => None,
            Self::Tls(tls) | Self::Either(tls) => Some(tls),
        }
    }

    pub async fn accept(&self, socket: tokio::net::TcpStream) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls() else { return Stream::new(socket, None) };
        let handshake = async {
            let mut first = [0];
            if matches!(self, Self::Either(_))
                && socket.peek(&mut first).await.map(|_| first != [TLS_HANDSHAKE_RECORD])?
            {
                return Stream::new(socket, None);
            }
            let (socket, connection) =
                TlsAcceptor::from(tls.current().server.clone()).accept(socket).await?.into_inner();
            Stream::new(socket, Some(connection.into()))
        };
        timeout(HANDSHAKE_TIME, handshake).await?
    }
}

impl Stream {
    pub async fn connect(socket: tokio::net::TcpStream, host: &str, tls: Option<&Tls>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let Some(tls) = tls else { return Self::new(socket, None) };
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let handshake = TlsConnector::from(tls.current().client.clone()).connect(host, socket);
        let (socket, connection) = timeout(HANDSHAKE_TIME, handshake).await??.into_inner();
        Self::new(socket, Some(connection.into()))
    }

    fn new(socket: tokio::net::TcpStream, tls: Option<Connection>) -> io::Result<Self> {
        Ok(Self { socket: TcpStream::from_std(socket.into_std()?), tls: tls.map(Box::new), in_transit: 0 })
    }

    /// Keeps TLS and the kernel from each holding a copy of much that a client is slow to take. A container's memory
    /// limit counts both.
    pub fn buffer_little(&mut self) -> io::Result<()> {
        self.tls.iter_mut().for_each(|tls| tls.set_buffer_limit(Some(16 << 10)));
        SockRef::from(&self.socket).set_tcp_notsent_lowat(32 << 10)
    }

    /// Such a stream may hold bytes that `epoll` does not know of.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The other side's, which the handshake has checked.
    pub fn certificate(&self) -> Option<Certificate> {
        Certificate::parse(self.tls.as_ref()?.peer_certificates()?.first()?).ok()
    }

    /// As [`Read::read`].
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Records that carry no data must not keep the thread here.
        const MAX_READS: usize = 256;
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = 0;
        for _ in 0..MAX_READS {
            let count = match tls.reader().read(&mut buffer[filled..]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => match tls.read_tls(&mut self.socket) {
                    Ok(_) => {
                        tls.process_new_packets().map_err(io::Error::other)?;
                        continue;
                    }
                    Err(error) => Err(error),
                },
                other => other,
            };
            match count {
                Ok(count @ 1..) => filled += count,
                end if filled == 0 => return end,
                _ => break,
            }
            if filled == buffer.len() {
                break;
            }
        }
        if filled == 0 { Err(io::ErrorKind::Interrupted.into()) } else { Ok(filled) }
    }

    /// As [`Write::write_vectored`]. After `WouldBlock`, the next call must begin with the same bytes.
    pub fn write(&mut self, bytes: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            // A plain `send` skips the file layer that `writev` goes through.
            return if let [only] = bytes { self.socket.write(only) } else { self.socket.write_vectored(bytes) };
        };
        if self.in_transit == 0 {
            self.in_transit = tls.writer().write_vectored(bytes)?;
        }
        while tls.wants_write() {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(std::mem::take(&mut self.in_transit).min(bytes.iter().map(|slice| slice.len()).sum()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = tls.write_tls(&mut self.socket);
        }
    }
}
