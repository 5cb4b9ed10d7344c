//! Listening, and the limits on who may connect.

use std::collections::hash_map::Entry;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, lookup_host};
use tracing::warn;
use zabra_zab::{Address, Port};

use super::{CoreMessage, ShardMessage};
use crate::config::Config;
use crate::mailbox::Mailbox;

const BACKLOG: i32 = 4096;
/// File descriptors that clients may not take: running out of them for the log would end the server.
const RESERVED_FILES: u64 = 1280;

/// A wildcard takes both IPv4 and IPv6. A name that does not resolve yet is waited for.
pub async fn bind(address: &Address) -> Result<TcpListener> {
    let resolved = loop {
        match lookup_host((&*address.host, address.port)).await.map(|found| found.min_by_key(SocketAddr::is_ipv6)) {
            Ok(Some(resolved)) => break resolved,
            _ => warn!("waiting for {} to resolve, in order to listen on it", address.host),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let on = |ip: IpAddr| listen(SocketAddr::new(ip, address.port));
    let listener = match resolved.ip().is_unspecified() {
        true => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())),
        false => listen(resolved),
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub fn into_mio(stream: tokio::net::TcpStream) -> io::Result<mio::net::TcpStream> {
    stream.set_nodelay(true)?;
    stream.into_std().map(mio::net::TcpStream::from_std)
}

async fn accept(listener: &TcpListener) -> (mio::net::TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                if let Ok(stream) = into_mio(stream) {
                    return (stream, from.ip().to_canonical());
                }
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub async fn accept_peers(listener: TcpListener, port: Port, core: Mailbox<CoreMessage>) {
    loop {
        core.send(CoreMessage::Accepted(port, accept(&listener).await.0));
    }
}

pub async fn accept_clients(listener: TcpListener, config: Arc<Config>, shards: Vec<Mailbox<ShardMessage>>) {
    let or_unlimited = |limit| if limit == 0 { usize::MAX } else { limit };
    let per_address = or_unlimited(config.max_connections_per_address);
    let total = or_unlimited(config.max_connections).min(room_for_clients());
    let census = Arc::<Mutex<Census>>::default();
    let mut quiet_until = Duration::ZERO;
    for shard in shards.iter().cycle() {
        let (stream, address) = accept(&listener).await;
        match Permit::take(&census, address, per_address, total) {
            Ok(permit) => shard.send(ShardMessage::Accepted(stream, permit)),
            Err(limit) if crate::clock::uptime() >= quiet_until => {
                warn!(client = %address, "refusing connections: {limit} is reached");
                quiet_until = crate::clock::uptime() + Duration::from_secs(10);
            }
            Err(_) => {}
        }
    }
}

/// Raises the limit on open files as far as it goes.
fn room_for_clients() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| (files - RESERVED_FILES.min(files / 2)) as usize)
}

#[derive(Default)]
struct Census {
    by_address: HashMap<IpAddr, usize>,
    total: usize,
}

/// Counts one connection for as long as it is held.
pub struct Permit {
    pub address: IpAddr,
    census: Arc<Mutex<Census>>,
}

impl Permit {
    fn take(
        census: &Arc<Mutex<Census>>,
        address: IpAddr,
        per_address: usize,
        total: usize,
    ) -> Result<Self, &'static str> {
        let mut counts = census.lock();
        if counts.total >= total {
            return Err("maxCnxns, or the limit on open files,");
        }
        if counts.by_address.get(&address).is_some_and(|count| *count >= per_address) {
            return Err("maxClientCnxns");
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Self { address, census: census.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.census.lock();
        counts.total -= 1;
        if let Entry::Occupied(mut count) = counts.by_address.entry(self.address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
