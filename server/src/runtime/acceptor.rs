//! Accepting connections, and passing each to the thread that will own it: a shard for a client, and the writer for
//! another server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use zabra_config::{ClientAuth, ConnectionLimits};
use zabra_replica::Certified;
use zabra_zab::Port;

use super::admitted::{self, TlsHandshake};
use super::mailbox::Mailbox;
use super::messages::{ShardMessage, WriterMessage};
use super::turned_away;
use crate::net::{self, ConnectionCounts, PeerTransport, Permit, Stream, Transport, UnauthenticatedTasks};
use crate::process::RateLimitedLog;

/// Accepts clients on every client port, up to the limits, and deals them out to the shards in turn.
pub struct ClientAcceptor {
    connections: ConnectionCounts,
    shards: Vec<Mailbox<ShardMessage>>,
    /// The number of connections dealt out so far.
    dealt: AtomicUsize,
    /// A runtime for TLS handshakes alone, so that probes and other servers never wait behind thousands of them.
    handshakes: Handle,
    log: RateLimitedLog,
}

impl ClientAcceptor {
    pub fn new(limits: ConnectionLimits, shards: Vec<Mailbox<ShardMessage>>, handshakes: Handle) -> Self {
        Self {
            connections: ConnectionCounts::new(limits),
            shards,
            dealt: AtomicUsize::new(0),
            handshakes,
            log: RateLimitedLog::default(),
        }
    }

    /// Accepts clients on one port, for as long as the server runs.
    pub async fn run(self: Arc<Self>, listener: TcpListener, transport: Transport) {
        let runtime = if transport.tls().is_some() { self.handshakes.clone() } else { Handle::current() };
        loop {
            let (socket, from) = net::accept(&listener).await;
            match self.connections.admit(from) {
                Ok(permit) => {
                    // The socket leaves this runtime here, and joins the runtime of its handshake.
                    runtime.spawn(self.clone().pass_to_a_shard(socket.into_std(), transport.clone(), permit));
                }
                Err(limit) => {
                    turned_away::note_limit_reached(limit);
                    self.log.warn(format_args!("refusing connections from {from}: {limit}"));
                }
            }
        }
    }

    async fn pass_to_a_shard(
        self: Arc<Self>,
        socket: io::Result<std::net::TcpStream>,
        transport: Transport,
        permit: Permit,
    ) {
        let _counted = transport.tls().map(|_| TlsHandshake::begin());
        let handshake = async { transport.accept(TcpStream::from_std(socket?)?).await };
        match handshake.await {
            Ok(stream) => {
                if !stream.has_tls() {
                    admitted::note_plain(permit.address());
                }
                let shard = self.dealt.fetch_add(1, Ordering::Relaxed) % self.shards.len();
                self.shards[shard].send(ShardMessage::Accepted(stream, permit));
            }
            Err(error) => {
                turned_away::CLIENT_HANDSHAKES.note_failed_handshake(&error);
                self.log.warn(format_args!("no TLS with client {}: {error}", permit.address()));
            }
        }
    }
}

/// Accepts other servers on the quorum port or the election port, for as long as the server runs.
pub async fn accept_peers(listener: TcpListener, port: Port, transport: PeerTransport, writer: Mailbox<WriterMessage>) {
    let log = Arc::new(RateLimitedLog::default());
    let mut handshakes = UnauthenticatedTasks::default();
    loop {
        let (socket, from) = net::accept(&listener).await;
        let transport = transport.clone();
        let writer = writer.clone();
        let log = log.clone();
        let handshake = async move {
            let admitted = match transport.carrier.accept(socket).await {
                Ok(stream) => transport.admit(stream, port).await,
                Err(error) => {
                    turned_away::PEER_HANDSHAKES.note_failed_handshake(&error);
                    Err(error)
                }
            };
            match admitted {
                Ok(stream) => {
                    let certified = host_check(&stream, &transport);
                    writer.send(WriterMessage::Accepted { port, stream, certified });
                }
                Err(error) => log.warn(format_args!("refusing {from} as a server: {error}")),
            }
        };
        handshakes.spawn(handshake).await;
    }
}

/// Returns a test of whether the caller's certificate is valid for a host, if zoo.cfg asks for that check.
///
/// The handshake cannot make the check, because the caller says which member it is only afterwards.
fn host_check(stream: &Stream, transport: &PeerTransport) -> Option<Certified> {
    let settings = transport.tls()?.settings();
    if !stream.has_tls() || !settings.verifies_callers {
        return None;
    }
    let certificate = stream.peer_certificate();
    // As in Apache, `want` and `none` let a caller without a certificate be any member.
    if certificate.is_none() && settings.client_auth != ClientAuth::Need {
        return None;
    }
    Some(Box::new(move |host| certificate.as_ref().is_some_and(|certificate| certificate.is_valid_for(host))))
}
