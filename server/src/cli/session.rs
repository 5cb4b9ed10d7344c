//! A ZooKeeper client for one command: one session, on one connection.
//!
//! Unlike a library for applications, this client never reconnects. A command that loses its connection says so and
//! ends, so `zabra watch` cannot silently miss an event, and a script learns that a write may not have been made.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail, ensure};
use zabra_replica::respond_to_sasl;
use zabra_wire::client::{ConnectRequest, ConnectResponse, EVENT_XID, PASSWORD_LENGTH, ReplyHeader};
use zabra_wire::{Address, ErrorCode, OpCode, Put, Reader, SessionId, Zxid, put_frame};

use super::connection::{Connection, tls_error_in};
use super::exit::Exit;
use super::tls::CallerTls;

/// The session timeout to ask for. The server may grant another.
const SESSION_TIMEOUT: Duration = Duration::from_secs(15);
/// The first byte of a TLS alert. The reply to a handshake is short, so its length begins with a zero.
const TLS_ALERT_RECORD: u8 = 0x15;
/// A server without a quorum hangs up without saying why. So may a port that speaks something else.
const NO_SESSION: &str = "it gave no session: it has no quorum, wants TLS or a certificate, or this is no client port";
const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;
/// About this many bytes of requests are sent before their replies are read. They must fit in the socket's buffer, or
/// this client could block in a write while the server waits for it to read.
const WINDOW_BYTES: usize = 8 << 10;
/// The longest request that a server takes, unless `jute.maxbuffer` says otherwise.
const DEFAULT_MAX_REQUEST: usize = 0xf_ffff;

/// The body of a reply, or the server's refusal. A lost connection is not a reply, but an error around it.
pub type Reply = Result<Vec<u8>, ErrorCode>;

/// A watch event.
pub struct Event {
    /// Apache leaves the zxid out before 3.9.
    pub zxid: Option<Zxid>,
    pub kind: i32,
    pub path: String,
}

/// Dropping a session closes it on the server.
pub struct Session {
    stream: BufReader<Connection>,
    address: Address,
    /// The session timeout that the server has granted, which is also the limit on each read and write.
    timeout: Duration,
    last_sent_at: Instant,
    last_xid: i32,
    /// The events that have arrived between replies.
    events: VecDeque<Event>,
    is_broken: bool,
}

impl Session {
    /// Opens a session on the first of `servers` that grants one.
    pub fn open(servers: &[Address], tls: Option<&CallerTls>) -> Result<Self> {
        let mut failures = Vec::new();
        for address in servers {
            match Self::open_at(address, tls) {
                Ok(session) => return Ok(session),
                Err(cause) => failures.push(format!("{address}: {cause}")),
            }
        }
        Err(Exit::Unavailable.because(failures.join("; ")))
    }

    fn open_at(address: &Address, tls: Option<&CallerTls>) -> Result<Self> {
        let mut stream = BufReader::new(Connection::open(address, tls, SESSION_TIMEOUT)?);
        let timeout_ms = ask_for_session(&mut stream)?;
        let timeout = Duration::from_millis(timeout_ms as u64);
        stream.get_ref().socket().set_read_timeout(Some(timeout))?;
        stream.get_ref().socket().set_write_timeout(Some(timeout))?;
        Ok(Self {
            stream,
            address: address.clone(),
            timeout,
            last_sent_at: Instant::now(),
            last_xid: 0,
            events: VecDeque::new(),
            is_broken: false,
        })
    }

    /// Authenticates by the digest scheme.
    pub fn add_digest(&mut self, user_and_password: &str) -> Result<()> {
        let mut frame = Vec::new();
        put_request(&mut frame, AUTH_XID, OpCode::AUTH, |out| out.put(0_i32).put("digest").put(user_and_password));
        self.send(&frame)?;
        self.reply_to(AUTH_XID)?.map_err(|code| refusal(code, "--auth"))?;
        Ok(())
    }

    /// Authenticates by SASL's DIGEST-MD5, in which the server also proves that it knows the password.
    pub fn add_sasl(&mut self, user: &str, password: &str) -> Result<()> {
        let challenge = self.exchange_sasl_token("")?;
        let client_nonce = format!("{:032x}", rand::random::<u128>());
        let (response, expected_proof) = respond_to_sasl(&challenge, user, password, &client_nonce)
            .ok_or_else(|| Exit::Denied.because("--sasl: the server offers no DIGEST-MD5"))?;
        if self.exchange_sasl_token(&response)? != expected_proof.as_bytes() {
            return Err(refusal(ErrorCode::AUTH_FAILED, "--sasl"));
        }
        Ok(())
    }

    fn exchange_sasl_token(&mut self, token: &str) -> Result<Vec<u8>> {
        let body = self.request(OpCode::SASL, |out| out.put(token))?.map_err(|code| refusal(code, "--sasl"))?;
        Ok(Reader::new(&body).get::<&[u8]>()?.to_vec())
    }

    /// Sends a read whose body is a path and a flag, and sets no watch.
    pub fn read(&mut self, op: OpCode, path: &str) -> Result<Reply> {
        self.request(op, |out| out.put(path).put(false))
    }

    /// Sends one request, and waits for its reply.
    pub fn request(&mut self, op: OpCode, put_body: impl Fn(&mut Vec<u8>) -> &mut Vec<u8>) -> Result<Reply> {
        let mut replies = self.pipeline(op, &[()], |out, ()| put_body(out))?;
        Ok(replies.remove(0))
    }

    /// Sends one request for each item, many at a time, and returns the replies in the same order.
    pub fn pipeline<T>(
        &mut self,
        op: OpCode,
        items: &[T],
        put_body: impl for<'a> Fn(&'a mut Vec<u8>, &T) -> &'a mut Vec<u8>,
    ) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        while replies.len() < items.len() {
            let first_xid = self.last_xid + 1;
            let mut frames = Vec::new();
            for item in &items[replies.len()..] {
                self.last_xid += 1;
                put_request(&mut frames, self.last_xid, op, |out| put_body(out, item));
                if frames.len() >= WINDOW_BYTES {
                    break;
                }
            }
            let window = self.exchange(&frames, first_xid).map_err(|cause| explain_loss(cause, op, frames.len()))?;
            replies.extend(window);
        }
        Ok(replies)
    }

    /// Sends the requests from `first_xid` to the latest, and reads their replies.
    fn exchange(&mut self, frames: &[u8], first_xid: i32) -> Result<Vec<Reply>> {
        self.send(frames)?;
        (first_xid..=self.last_xid).map(|xid| self.reply_to(xid)).collect()
    }

    /// Waits for a watch event, and keeps the session alive meanwhile.
    pub fn next_event(&mut self) -> Result<Event> {
        let ping_interval = self.timeout / 4;
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            }
            let has_input = self.wait_for_input(ping_interval)?;
            if has_input {
                self.receive()?;
            }
            // Events do not keep a session alive, so a busy watch must ping too.
            if !has_input || self.last_sent_at.elapsed() > ping_interval {
                self.ping()?;
            }
        }
    }

    /// Returns whether bytes, or the end of the stream, have arrived within `limit`. It consumes nothing.
    fn wait_for_input(&mut self, limit: Duration) -> io::Result<bool> {
        self.stream.get_ref().socket().set_read_timeout(Some(limit))?;
        let has_input = self.stream.fill_buf().is_ok();
        self.stream.get_ref().socket().set_read_timeout(Some(self.timeout))?;
        Ok(has_input)
    }

    fn ping(&mut self) -> Result<()> {
        let mut frame = Vec::new();
        put_request(&mut frame, PING_XID, OpCode::PING, |out| out);
        self.send(&frame)?;
        self.reply_to(PING_XID).map(drop)
    }

    fn send(&mut self, frames: &[u8]) -> Result<()> {
        self.last_sent_at = Instant::now();
        self.stream.get_mut().send(frames).map_err(|cause| self.mark_broken(cause))
    }

    /// Waits for the next reply, which must be to `xid`, because a server answers in order.
    fn reply_to(&mut self, xid: i32) -> Result<Reply> {
        loop {
            if let Some((header, body)) = self.receive()? {
                ensure!(header.xid == xid, "{} answered out of turn", self.address);
                return Ok(if header.error == ErrorCode::OK { Ok(body) } else { Err(header.error) });
            }
        }
    }

    /// Reads one frame. A reply is returned with its body. An event is queued, and the result is then `None`.
    fn receive(&mut self) -> Result<Option<(ReplyHeader, Vec<u8>)>> {
        let frame = read_frame(&mut self.stream).map_err(|cause| self.mark_broken(cause))?;
        let mut reader = Reader::new(&frame);
        let header: ReplyHeader = reader.get()?;
        if header.xid != EVENT_XID {
            return Ok(Some((header, reader.rest().to_vec())));
        }
        let kind: i32 = reader.get()?;
        let _session_state: i32 = reader.get()?;
        let path = String::from_utf8_lossy(reader.get()?).into_owned();
        let zxid = if header.zxid == Zxid::NONE { None } else { Some(header.zxid) };
        self.events.push_back(Event { zxid, kind, path });
        Ok(None)
    }

    fn mark_broken(&mut self, cause: io::Error) -> Error {
        self.is_broken = true;
        Exit::Unavailable.because(match cause.kind() {
            io::ErrorKind::UnexpectedEof => format!("{} hung up", self.address),
            io::ErrorKind::WouldBlock => format!("{} has not answered for {:?}", self.address, self.timeout),
            _ => format!("{}: {cause}", self.address),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_broken {
            let _ = self.request(OpCode::CLOSE_SESSION, |out| out);
        }
    }
}

/// Asks for a new session, and returns the timeout in milliseconds that the server has granted.
fn ask_for_session(stream: &mut BufReader<Connection>) -> Result<i32> {
    let request = ConnectRequest {
        last_zxid_seen: Zxid::ZERO,
        timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
        session: SessionId::NONE,
        password: &[0; PASSWORD_LENGTH],
        read_only: Some(false),
    };
    let mut frame = Vec::new();
    put_frame(&mut frame, |out| {
        out.put(request);
    });
    // If the server has hung up already, the read finds what it had to say.
    let _ = stream.get_mut().send(&frame);
    match stream.fill_buf() {
        Ok([TLS_ALERT_RECORD, ..]) => bail!("this port speaks only TLS, which --tls-ca turns on"),
        Ok(_) => {}
        // In TLS 1.3 the server judges a client's certificate after the client has finished the handshake.
        Err(cause) => return Err(tls_error_in(&cause).map_or_else(|| anyhow!(NO_SESSION), Error::from)),
    }
    let Ok(response) = read_frame(stream) else { bail!(NO_SESSION) };
    match Reader::new(&response).get::<ConnectResponse>() {
        Ok(ConnectResponse { timeout_ms, .. }) if timeout_ms > 0 => Ok(timeout_ms),
        _ => bail!(NO_SESSION),
    }
}

fn put_request(frames: &mut Vec<u8>, xid: i32, op: OpCode, put_body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
    put_frame(frames, |out| {
        put_body(out.put(xid).put(op));
    });
}

/// The buffer grows with the bytes that arrive, so a wrong length cannot take all memory.
fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    let mut frame = Vec::new();
    stream.take(length.into()).read_to_end(&mut frame)?;
    if frame.len() == length as usize { Ok(frame) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Says what a lost connection means for a write. A server hangs up without a word on a request that is too long.
fn explain_loss(cause: Error, op: OpCode, bytes_sent: usize) -> Error {
    if !op.is_write() {
        cause
    } else if bytes_sent > DEFAULT_MAX_REQUEST {
        cause.context("the data may be over the server's jute.maxbuffer")
    } else {
        cause.context("the write may or may not have been made")
    }
}

/// The error for a server's refusal. `subject` is the path or the flag that was refused.
pub fn refusal(code: ErrorCode, subject: &str) -> Error {
    let (exit, reason) = match code {
        ErrorCode::NO_NODE => (Exit::NoNode, "no such node"),
        ErrorCode::NO_AUTH => (Exit::Denied, "its ACL does not allow this"),
        ErrorCode::AUTH_FAILED => (Exit::Denied, "the server refuses this credential"),
        ErrorCode::AUTH_REQUIRED => (Exit::Denied, "the server requires a valid --sasl or --auth"),
        ErrorCode::NODE_EXISTS => (Exit::Conflict, "the node exists"),
        ErrorCode::NOT_EMPTY => (Exit::Conflict, "the node has children"),
        ErrorCode::BAD_VERSION => (Exit::Conflict, "the node has another version"),
        ErrorCode::NO_CHILDREN_FOR_EPHEMERALS => (Exit::Conflict, "an ephemeral node can have no children"),
        ErrorCode::QUOTA_EXCEEDED => {
            (Exit::Conflict, "a quota does not allow this, or a server is full, as `zabra status` would show")
        }
        ErrorCode::BAD_ARGUMENTS => (Exit::Usage, "the server does not allow this for that path"),
        ErrorCode::INVALID_ACL => (Exit::Usage, "the server does not take that ACL"),
        ErrorCode::SESSION_EXPIRED | ErrorCode::SESSION_MOVED => (Exit::Unavailable, "the session has ended"),
        ErrorCode(other) => return Exit::Failed.because(format!("{subject}: the server answers with error {other}")),
    };
    exit.because(format!("{subject}: {reason}"))
}
