//! `epoll` reports only changes, so each socket's readiness is remembered until it is used up.

use std::io;

use mio::event::Event;

use super::stream::Stream;

#[derive(Default)]
pub struct Readiness {
    pub readable: bool,
    pub writable: bool,
    hung_up: bool,
}

impl Readiness {
    pub fn of(stream: &Stream) -> Self {
        Self { readable: stream.has_tls(), ..Self::default() }
    }

    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable() || event.is_error();
    }

    /// Zero means nothing for now. The end of the stream is an error.
    pub fn read(&mut self, stream: &mut Stream, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::take(&mut self.readable) {
            return Ok(0);
        }
        match stream.read(buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                // A short read has emptied the socket, which saves the call that would say so.
                self.readable = count == buffer.len() || self.hung_up || stream.has_tls();
                Ok(count)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                self.readable = true;
                Ok(0)
            }
            Err(error) => Err(error),
        }
    }
}
