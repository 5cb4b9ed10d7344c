//! The ports for clients and other servers: accepting on them, and moving them when a reconfig changes the server's own
//! `server.N` line. Connections that were accepted on an old port stay open.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::info;
use zabra_config::{Config, PeerAddresses};
use zabra_replica::Consensus;
use zabra_wire::{Address, Member};
use zabra_zab::Port;

use crate::admin::ServerHandle;
use crate::net;
use crate::process::RateLimitedLog;
use crate::runtime::{self, ClientAcceptor};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Who calls a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Peers(Port),
    PlainClients,
    SecureClients,
}

impl fmt::Display for Purpose {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Peers(Port::Quorum) => "learners",
            Self::Peers(Port::Election) => "votes",
            Self::PlainClients => "clients",
            Self::SecureClients => "TLS clients",
        })
    }
}

/// The addresses that should be open.
struct Wanted {
    /// The server's own line, as far as the addresses have followed it.
    line: Option<Member>,
    peers: PeerAddresses,
    plain_clients: Option<Address>,
}

impl Wanted {
    fn at_start(config: &Config) -> Self {
        let zab = &config.replica.zab;
        Self {
            line: zab.seed.members.get(&zab.id).cloned(),
            peers: config.peer_addresses.clone(),
            plain_clients: config.client_ports.plain.clone(),
        }
    }

    /// A client address that stays as it was, or is left out, moves nothing: `clientPortAddress` may have narrowed it.
    fn follow(&mut self, line: Member, config: &Config) {
        let old_client = self.line.as_ref().and_then(|old| old.client.as_ref());
        if let Some(client) = line.client.as_ref().filter(|client| Some(*client) != old_client) {
            self.plain_clients = config.client_ports.plain_moved_to(client);
        }
        self.peers = self.peers.moved_to(&line);
        self.line = Some(line);
    }

    fn addresses<'a>(&'a self, config: &'a Config) -> Vec<(&'a Address, Purpose)> {
        let groups = [
            (&self.peers.quorum[..], Purpose::Peers(Port::Quorum)),
            (&self.peers.election[..], Purpose::Peers(Port::Election)),
            (self.plain_clients.as_slice(), Purpose::PlainClients),
            (config.client_ports.secure.as_slice(), Purpose::SecureClients),
        ];
        groups
            .into_iter()
            .flat_map(|(addresses, purpose)| addresses.iter().map(move |address| (address, purpose)))
            .collect()
    }
}

struct OpenPort {
    purpose: Purpose,
    accepting: JoinHandle<()>,
}

pub struct Listeners {
    server: Arc<ServerHandle>,
    clients: Arc<ClientAcceptor>,
    open: BTreeMap<SocketAddr, OpenPort>,
    log: RateLimitedLog,
}

impl Listeners {
    pub fn new(server: Arc<ServerHandle>, clients: Arc<ClientAcceptor>) -> Self {
        Self { server, clients, open: BTreeMap::new(), log: RateLimitedLog::default() }
    }

    /// Begins to accept connections on a port.
    pub fn accept_on(&mut self, listener: TcpListener, purpose: Purpose) -> Result<SocketAddr> {
        let ServerHandle { transports, writer, .. } = &*self.server;
        let address = listener.local_addr()?;
        let accepting = match purpose {
            Purpose::Peers(port) => {
                tokio::spawn(runtime::accept_peers(listener, port, transports.peer_ports.clone(), writer.clone()))
            }
            Purpose::PlainClients => {
                tokio::spawn(self.clients.clone().run(listener, transports.plain_client_port.clone()))
            }
            Purpose::SecureClients => {
                tokio::spawn(self.clients.clone().run(listener, transports.secure_client_port.clone()))
            }
        };
        if purpose == Purpose::PlainClients {
            self.server.set_client_address(address);
        }
        info!("listening for {purpose} on {address}");
        self.open.insert(address, OpenPort { purpose, accepting });
        Ok(address)
    }

    /// Follows the membership for as long as the server runs. It acts on the writer's report of a reconfig at once,
    /// because Apache's followers dial a leader's new port as soon as the reconfig has committed.
    ///
    /// A port that cannot be opened is logged and tried again. The server must not stop over it, because the reconfig
    /// is committed, and the same mistake in every member's line would stop them all.
    pub async fn follow_membership(mut self, mut reports: watch::Receiver<Option<Consensus>>) {
        let server = self.server.clone();
        let config = &server.config;
        let zab = &config.replica.zab;
        // The operator's servers listen where zoo.cfg says, whatever the membership advertises.
        let may_move = zab.reconfig && !zab.is_managed;
        let mut wanted = Wanted::at_start(config);
        // A server with several addresses may have started without some of them.
        let mut next_try = (self.open.len() < wanted.addresses(config).len()).then(Instant::now);
        while (may_move || next_try.is_some()) && reports.changed().await.is_ok() {
            // A server that has been removed has no line. It stays where it is, so that it can be added again.
            if may_move
                && let Some(line) = server.consensus().and_then(|mut now| now.membership.members.remove(&zab.id))
                && wanted.line.as_ref() != Some(&line)
            {
                wanted.follow(line, config);
                next_try = Some(Instant::now());
            }
            if next_try.is_some_and(|due| due <= Instant::now()) {
                let is_complete = self.move_to(&wanted.addresses(config)).await;
                next_try = (!is_complete).then(|| Instant::now() + RETRY_INTERVAL);
            }
        }
    }

    /// Returns whether every wanted address is open.
    ///
    /// An old port closes first, since two of a member's ports may have swapped. An old host with the same port closes
    /// last, and only if all went well. So a line with a host that is not this machine's, such as a load balancer's, does
    /// not make the server deaf.
    async fn move_to(&mut self, wanted: &[(&Address, Purpose)]) -> bool {
        let keeps_port = |open: SocketAddr, purpose| wanted.iter().any(|(to, of)| has_port(to, open) && *of == purpose);
        self.close_unless(keeps_port).await;
        let mut in_use = Vec::new();
        for (address, purpose) in wanted {
            match self.open(address, *purpose).await {
                Ok(open) => in_use.push(open),
                Err(error) => self.log.warn(format_args!("{error:#}. Trying again")),
            }
        }
        let is_complete = in_use.len() == wanted.len();
        if is_complete {
            self.close_unless(|open, _| in_use.contains(&open)).await;
        }
        is_complete
    }

    /// Opens an address, unless an open port covers it already. Returns the port that does.
    async fn open(&mut self, address: &Address, purpose: Purpose) -> Result<SocketAddr> {
        let resolved = net::resolve(address).await?;
        let covers =
            |open: &SocketAddr| has_port(address, *open) && (open.ip().is_unspecified() || open.ip() == resolved.ip());
        if let Some((open, _)) = self.open.iter().find(|(open, port)| covers(open) && port.purpose == purpose) {
            return Ok(*open);
        }
        if resolved.ip().is_unspecified() {
            // The kernel gives out no wildcard beside a single address on the same port.
            self.close_unless(|open, of| open.port() != resolved.port() || of != purpose).await;
        }
        self.accept_on(net::bind_resolved(address, resolved)?, purpose)
    }

    async fn close_unless(&mut self, stays: impl Fn(SocketAddr, Purpose) -> bool) {
        let closing: Vec<_> = self.open.extract_if(.., |address, port| !stays(*address, port.purpose)).collect();
        for (address, OpenPort { purpose, accepting }) in closing {
            accepting.abort();
            // The socket is closed only once its task has ended.
            let _ = accepting.await;
            info!("no longer listening for {purpose} on {address}");
        }
    }
}

/// Port 0 asks for any port.
fn has_port(wanted: &Address, open: SocketAddr) -> bool {
    wanted.port == open.port() || wanted.port == 0
}
