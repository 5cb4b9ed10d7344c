//! A non-blocking socket for an `epoll` loop, with or without TLS, whose handshake is over.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::AsFd;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::Connection;

use crate::tls::Certificate;

/// How often one call may ask TLS for more. Records that carry no data must not keep a thread busy for ever.
const MAX_TLS_READS: usize = 256;

pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<Connection>>,
    /// The bytes that TLS has encrypted, and that the socket has not yet taken in full. They count as written only once
    /// the socket has taken them, so the caller's queue shows all that is unsent.
    held_by_tls: usize,
    /// What a login between servers has read, and has left to the link. [`Self::read`] does not return these bytes.
    pub(super) unread: Box<[u8]>,
}

impl Stream {
    /// Takes the socket away from tokio.
    pub(super) fn new(socket: tokio::net::TcpStream, tls: Option<Connection>) -> io::Result<Self> {
        Ok(Self {
            socket: TcpStream::from_std(socket.into_std()?),
            tls: tls.map(Box::new),
            held_by_tls: 0,
            unread: Box::default(),
        })
    }

    /// A second handle on the socket, through which a task on tokio can wait until the socket is ready.
    pub(super) fn handle_for_tokio(&self) -> io::Result<tokio::net::TcpStream> {
        tokio::net::TcpStream::from_std(self.socket.as_fd().try_clone_to_owned()?.into())
    }

    /// Asks `epoll` to report, under `token`, each time that the socket becomes readable or writable.
    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Keeps TLS and the kernel from each holding a large copy of what a slow client has not read. A container's memory
    /// limit counts both copies.
    pub fn limit_send_buffers(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.set_buffer_limit(Some(16 << 10));
        }
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&self.socket).set_tcp_notsent_lowat(32 << 10)?;
        Ok(())
    }

    /// A stream with TLS may hold decrypted bytes that `epoll` does not know of.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The other side's port, or zero if the connection has already ended.
    pub fn peer_port(&self) -> u16 {
        self.socket.peer_addr().map_or(0, |peer| peer.port())
    }

    /// The other side's certificate, which the handshake has verified.
    pub fn peer_certificate(&self) -> Option<Certificate> {
        Certificate::parse(self.tls.as_ref()?.peer_certificates()?.first()?).ok()
    }

    /// Behaves as [`Read::read`].
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = 0;
        for _ in 0..MAX_TLS_READS {
            let outcome = match tls.reader().read(&mut buffer[filled..]) {
                // TLS has no decrypted bytes left, so it needs more records from the socket.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => match tls.read_tls(&mut self.socket) {
                    Ok(_) => {
                        tls.process_new_packets().map_err(io::Error::other)?;
                        continue;
                    }
                    Err(error) => Err(error),
                },
                outcome => outcome,
            };
            match outcome {
                Ok(count @ 1..) => filled += count,
                end_or_error if filled == 0 => return end_or_error,
                // The bytes so far are returned first. The next call meets the end or the error again.
                _ => break,
            }
            if filled == buffer.len() {
                break;
            }
        }
        if filled == 0 { Err(io::ErrorKind::Interrupted.into()) } else { Ok(filled) }
    }

    /// Behaves as [`Write::write_vectored`], except that after `WouldBlock` the next call must begin with the same
    /// bytes, because TLS may already have encrypted them.
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return match slices {
                // A plain `send` skips the kernel's file layer, which `writev` goes through.
                [only] => self.socket.write(only),
                _ => self.socket.write_vectored(slices),
            };
        };
        if self.held_by_tls == 0 {
            self.held_by_tls = tls.writer().write_vectored(slices)?;
        }
        while tls.wants_write() {
            tls.write_tls(&mut self.socket)?;
        }
        let offered = slices.iter().map(|slice| slice.len()).sum();
        Ok(std::mem::take(&mut self.held_by_tls).min(offered))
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
