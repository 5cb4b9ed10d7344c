//! Opening ports, and accepting connections on them.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::warn;
use zabra_wire::Address;

/// On each port, the most TLS handshakes of servers, or HTTP connections, that are under way at once.
const MAX_UNAUTHENTICATED: usize = 256;
const BACKLOG: i32 = 4096;
const RESOLVE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Opens a port. A wildcard address takes both IPv4 and IPv6, or only IPv4 on a machine without IPv6.
pub async fn bind(address: &Address) -> Result<TcpListener> {
    bind_resolved(address, wait_until_resolved(address).await)
}

/// Opens those of a server's addresses that this machine has, which must be at least one.
///
/// Several addresses are on several networks, so that any one of them may be down. A taken port is another matter: it
/// shows that a second server runs here.
pub async fn bind_any(addresses: &[Address]) -> Result<Vec<TcpListener>> {
    if let [only] = addresses {
        return Ok(vec![bind(only).await?]);
    }
    let mut listeners = Vec::new();
    let mut last_error = None;
    for address in addresses {
        match resolve(address).await.and_then(|resolved| bind_resolved(address, resolved)) {
            Ok(listener) => listeners.push(listener),
            Err(error) if is_taken(&error) => return Err(error),
            Err(error) => last_error = Some(error),
        }
    }
    match last_error {
        Some(error) if listeners.is_empty() => Err(error),
        _ => Ok(listeners),
    }
}

fn is_taken(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::AddrInUse)
}

/// `address` only names the port in errors.
pub fn bind_resolved(address: &Address, resolved: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = bound_socket(resolved)?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// Fails as [`bind`] would, but leaves the port closed, so that no caller gets through meanwhile.
pub async fn check_port_is_free(address: &Address) -> Result<()> {
    let resolved = wait_until_resolved(address).await;
    bound_socket(resolved).with_context(|| format!("cannot listen on {address}"))?;
    Ok(())
}

/// The address to listen on. IPv4 is preferred.
pub async fn resolve(address: &Address) -> Result<SocketAddr> {
    let candidates = lookup_host((&*address.host, address.port)).await.into_iter().flatten();
    candidates
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(|| format!("cannot listen on {address}: the name does not resolve"))
}

/// A pod's own name may not resolve until a moment after the pod has started.
async fn wait_until_resolved(address: &Address) -> SocketAddr {
    loop {
        if let Ok(resolved) = resolve(address).await {
            return resolved;
        }
        warn!("waiting for {} to resolve, in order to listen on it", address.host);
        sleep(RESOLVE_RETRY_INTERVAL).await;
    }
}

fn bound_socket(address: SocketAddr) -> io::Result<Socket> {
    if address.ip().is_unspecified() {
        socket_on((Ipv6Addr::UNSPECIFIED, address.port()).into())
            .or_else(|_| socket_on((Ipv4Addr::UNSPECIFIED, address.port()).into()))
    } else {
        socket_on(address)
    }
}

fn socket_on(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Returns the next connection and its caller's address. An error, such as a lack of file descriptors, is waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            // An IPv4 caller of a wildcard port has an IPv6 form of its address, which ACLs and limits do not expect.
            Ok((socket, from)) => return (socket, from.ip().to_canonical()),
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_INTERVAL).await;
            }
        }
    }
}

/// Runs `work`, and meanwhile closes each new connection at once, so that no caller waits for the work to end.
pub async fn hang_up_on_all_during<T>(listeners: &[&TcpListener], work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if listeners.is_empty() {
        return work.await;
    }
    loop {
        tokio::select! {
            biased;
            outcome = &mut work => return outcome,
            _ = select_all(listeners.iter().map(|listener| Box::pin(accept(listener)))) => {}
        }
    }
}

/// The tasks that serve callers who have not proved who they are.
///
/// Their number is bounded. At the bound the oldest task is aborted, and the newest is not refused, because otherwise
/// a few silent connections could keep every honest caller out.
#[derive(Default)]
pub struct UnauthenticatedTasks(VecDeque<JoinHandle<()>>);

impl UnauthenticatedTasks {
    pub async fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|task| !task.is_finished());
        if self.0.len() >= MAX_UNAUTHENTICATED
            && let Some(oldest) = self.0.pop_front()
        {
            oldest.abort();
            // The task's socket is closed only once the task has ended.
            let _ = oldest.await;
        }
        self.0.push_back(tokio::spawn(task));
    }
}
