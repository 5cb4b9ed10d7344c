//! Many connections on one `epoll`.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use zabra_wire::client::{ConnectRequest, ConnectResponse, ReplyHeader};
use zabra_wire::{Encode, OpCode, Put, Reader, SessionId, Zxid, put_frame, split_frame};

const TIMEOUT: Duration = Duration::from_secs(40);
/// More at once would overflow Apache's listen queue.
const HANDSHAKES_AT_ONCE: usize = 40;

pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    pub output: Vec<u8>,
}

pub struct Sessions {
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
    heard_at: Instant,
    pub connections: Vec<Connection>,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, input: Vec::new(), output: Vec::new() }
    }

    pub fn flush(&mut self) -> Result<()> {
        while !self.output.is_empty() {
            match self.stream.write(&self.output) {
                Ok(count) => drop(self.output.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Offers each frame that has arrived, with the output.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        mut take: impl FnMut(&[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let count = match self.stream.read(buffer) {
                Ok(0) => bail!("the other side hung up"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                count => count?,
            };
            self.input.extend_from_slice(&buffer[..count]);
            let mut rest = &self.input[..];
            while let Some((frame, after)) = split_frame(rest, usize::MAX)? {
                take(frame, &mut self.output)?;
                rest = after;
            }
            self.input.drain(..self.input.len() - rest.len());
            if count < buffer.len() {
                return Ok(());
            }
        }
    }
}

impl Sessions {
    pub fn open(servers: &[String], count: usize) -> Result<Self> {
        let (events, buffer) = (Events::with_capacity(1024), vec![0; 256 << 10]);
        let mut sessions =
            Self { poll: Poll::new()?, events, buffer, heard_at: Instant::now(), connections: Vec::new() };
        let mut unanswered = 0;
        for (index, server) in (0..count).zip(servers.iter().cycle()) {
            sessions.connect(server).with_context(|| format!("cannot connect to {server}"))?;
            unanswered += 1;
            while unanswered >= if index + 1 == count { 1 } else { HANDSHAKES_AT_ONCE } {
                sessions.exchange(TIMEOUT, |_, frame, _| {
                    unanswered -= 1;
                    ensure!(Reader::new(frame).get::<ConnectResponse>()?.timeout_ms > 0, "a session was refused");
                    Ok(())
                })?;
            }
        }
        Ok(sessions)
    }

    fn connect(&mut self, server: &str) -> Result<()> {
        let mut stream = std::net::TcpStream::connect(server)?;
        let timeout_ms = TIMEOUT.as_millis() as i32;
        let hello = ConnectRequest {
            last_zxid_seen: Zxid::ZERO,
            timeout_ms,
            session: SessionId::NONE,
            password: &[0; 16],
            read_only: Some(false),
        };
        let mut frame = Vec::new();
        put_frame(&mut frame, |out| hello.encode(out));
        stream.set_nodelay(true).and_then(|()| stream.write_all(&frame)).and_then(|()| stream.set_nonblocking(true))?;
        let mut stream = TcpStream::from_std(stream);
        self.poll.registry().register(
            &mut stream,
            Token(self.connections.len()),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        self.connections.push(Connection::new(stream));
        Ok(())
    }

    /// Waits once, offers each frame with its connection's number and output, and sends what that adds.
    pub fn exchange(
        &mut self,
        wait: Duration,
        mut take: impl FnMut(usize, &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.exchange_timed(wait, |index, frame, out, _| take(index, frame, out))
    }

    /// Also gives the time, which is read once for each connection.
    pub fn exchange_timed(
        &mut self,
        wait: Duration,
        mut take: impl FnMut(usize, &[u8], &mut Vec<u8>, Instant) -> Result<()>,
    ) -> Result<()> {
        self.poll.poll(&mut self.events, Some(wait))?;
        for event in &self.events {
            let (Token(index), mut now) = (event.token(), None);
            let connection = &mut self.connections[index];
            if event.is_readable() {
                connection.receive(&mut self.buffer, |frame, out| {
                    take(index, frame, out, *now.get_or_insert_with(Instant::now))
                })?;
            }
            self.heard_at = now.unwrap_or(self.heard_at);
            connection.flush()?;
        }
        ensure!(!self.events.is_empty() || self.heard_at.elapsed() < TIMEOUT, "no answer for {TIMEOUT:?}");
        Ok(())
    }

    /// Sends one request on each connection, and waits for all the replies.
    pub fn ask_all(&mut self, put_request: impl Fn(&mut Vec<u8>)) -> Result<Vec<ReplyHeader>> {
        for connection in &mut self.connections {
            put_request(&mut connection.output);
            connection.flush()?;
        }
        let mut replies = Vec::new();
        while replies.len() < self.connections.len() {
            self.exchange(TIMEOUT, |_, frame, _| {
                replies.push(Reader::new(frame).get()?);
                Ok(())
            })?;
        }
        Ok(replies)
    }

    /// Ends the sessions, so that their expiry does not disturb a later run. The servers hang up meanwhile.
    pub fn close(mut self) {
        for connection in &mut self.connections {
            put_frame(&mut connection.output, |out| out.put(i32::MAX).put(OpCode::CLOSE_SESSION).len());
            let _ = connection.flush();
        }
        for connection in self.connections {
            let mut stream = std::net::TcpStream::from(connection.stream);
            let _ = stream
                .set_nonblocking(false)
                .and_then(|()| stream.set_read_timeout(Some(TIMEOUT)))
                .and_then(|()| stream.read(&mut [0; 64]));
        }
    }
}
