//! Sending and receiving whole messages on a [`Stream`], while that stream is still on tokio.

use std::io::{self, ErrorKind, IoSlice};

use tokio::io::Interest;
use tokio::net::TcpStream;
use zabra_wire::{Decode, DecodeError, Reader};

use crate::net::Stream;

/// The limit on an address or a token. It also bounds what is held for a caller that has proved nothing.
const MAX_FIELD: usize = 4096;

pub(super) struct Conversation {
    stream: Stream,
    /// Only tells when `stream` is ready.
    socket: TcpStream,
    /// What has been received, and is not yet taken.
    input: Vec<u8>,
}

impl Conversation {
    pub fn new(stream: Stream) -> io::Result<Self> {
        Ok(Self { socket: stream.handle_for_tokio()?, stream, input: Vec::new() })
    }

    /// Gives the stream back. Its next reader gets `first`, and then all that has not been taken.
    pub fn finish(self, first: Vec<u8>) -> Stream {
        let mut stream = self.stream;
        stream.unread = [first, self.input].concat().into();
        stream
    }

    /// Waits for a `T`, and leaves it to be taken. Cancelling the wait loses no bytes.
    pub async fn peek<T: for<'a> Decode<'a>>(&mut self) -> io::Result<T> {
        Ok(self.wait_for().await?.0)
    }

    /// Waits for a `T`, and returns it with its bytes.
    pub async fn take<T: for<'a> Decode<'a>>(&mut self) -> io::Result<(T, Vec<u8>)> {
        let (value, length) = self.wait_for().await?;
        Ok((value, self.input.drain(..length).collect()))
    }

    async fn wait_for<T: for<'a> Decode<'a>>(&mut self) -> io::Result<(T, usize)> {
        loop {
            let mut reader = Reader::with_limit(&self.input, MAX_FIELD);
            match reader.get() {
                Ok(value) => return Ok((value, self.input.len() - reader.rest().len())),
                Err(DecodeError::Truncated) => self.receive_more().await?,
                Err(cause) => return Err(io::Error::new(ErrorKind::InvalidData, cause)),
            }
        }
    }

    async fn receive_more(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1024];
        // The first read comes before any wait, because TLS may hold bytes that `epoll` does not know of.
        let outcome = match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.socket.async_io(Interest::READABLE, || self.stream.read(&mut buffer)).await
            }
            outcome => outcome,
        };
        match outcome {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.input.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => tokio::task::yield_now().await,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = self.socket.async_io(Interest::WRITABLE, || self.stream.write(&[IoSlice::new(bytes)])).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }
}
