//! Whether this machine has the addresses that the server would listen on, and can resolve the members' names.
//!
//! No port is tried, because Apache still holds them, and no other server is called.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};
use zabra_config::{Config, Finding, Findings, Severity};
use zabra_wire::Address;

/// A port that the server would open.
struct Listener {
    /// The key that gives the address.
    key: String,
    address: Address,
    /// How bad it is if the port cannot be opened.
    severity: Severity,
}

pub fn examine(config: &Config, findings: &mut Findings) {
    let zab = &config.replica.zab;
    let listeners = listeners(config);
    let others: Vec<_> = zab.seed.members.iter().filter(|(id, _)| **id != zab.id).collect();
    let own_hosts = listeners.iter().map(|listener| &*listener.address.host);
    let resolved = resolve_all(own_hosts.chain(others.iter().map(|(_, member)| &*member.quorum.host)).collect());
    let mut report = |severity, key: &str, cause: String| {
        let message = config.error_in_file(anyhow!("{key}: {cause}")).to_string();
        findings.add(Finding { severity, message });
    };

    let mut faulty_hosts = BTreeSet::new();
    let mut taken: Vec<(SocketAddr, &str)> = Vec::new();
    for Listener { key, address, severity } in &listeners {
        let host = &*address.host;
        let usable = match resolved.get(host) {
            None => Err(format!("{host} does not resolve, so the server cannot listen on it")),
            Some(&socket) => match try_address(socket) {
                Ok(()) => Ok(SocketAddr::new(socket.ip(), address.port)),
                Err(cause) => Err(format!("this machine cannot listen on {host}: {cause}")),
            },
        };
        match usable {
            Ok(socket) => {
                if let Some((_, other)) = taken.iter().find(|(other, _)| collide(socket, *other)) {
                    // Even a port that the server could do without is opened, and then takes the other's place.
                    report(Severity::Refusal, key, format!("port {} is also that of {other}", address.port));
                }
                taken.push((socket, key));
            }
            Err(cause) if faulty_hosts.insert(host) => report(*severity, key, cause),
            Err(_) => {}
        }
    }
    for (id, member) in others {
        let host = &*member.quorum.host;
        if !resolved.contains_key(host) && faulty_hosts.insert(host) {
            // While this server is being swapped, the ensemble may need every other voter.
            let is_needed = !member.observer && member.more_addresses.is_empty();
            let severity = if is_needed { Severity::Refusal } else { Severity::Warning };
            report(severity, &format!("server.{id}"), format!("{host} does not resolve"));
        }
    }
}

/// The ports that the server needs come first.
fn listeners(config: &Config) -> Vec<Listener> {
    let own_line = format!("server.{}", config.replica.zab.id);
    let peers = &config.peer_addresses;
    // The server starts without some of several addresses, and opens them when it can.
    let for_peers = if peers.quorum.len() > 1 { Severity::Warning } else { Severity::Refusal };
    let for_admin = if config.admin.is_required { Severity::Refusal } else { Severity::Warning };
    let candidates = [
        (&*own_line, &peers.quorum[..], for_peers),
        (&*own_line, &peers.election[..], for_peers),
        ("clientPort", config.client_ports.plain.as_slice(), Severity::Refusal),
        ("secureClientPort", config.client_ports.secure.as_slice(), Severity::Refusal),
        ("metricsProvider.httpPort", config.admin.metrics_address.as_slice(), Severity::Refusal),
        ("admin.serverPort", config.admin.address.as_slice(), for_admin),
    ];
    let mut listeners = Vec::new();
    for (key, addresses, severity) in candidates {
        for address in addresses {
            listeners.push(Listener { key: key.into(), address: address.clone(), severity });
        }
    }
    listeners
}

/// Returns the hosts that resolve, each with the address that the server would choose and port 0.
///
/// A lookup that fails can take many seconds, so all are made at once.
fn resolve_all(hosts: BTreeSet<&str>) -> BTreeMap<&str, SocketAddr> {
    let resolve = |host: &str| (host, 0).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    std::thread::scope(|scope| {
        let lookups: Vec<_> = hosts.into_iter().map(|host| scope.spawn(move || Some((host, resolve(host)?)))).collect();
        lookups.into_iter().filter_map(|lookup| lookup.join().ok().flatten()).collect()
    })
}

/// Binds a socket to any free port of the address, and never listens on it.
fn try_address(address: SocketAddr) -> io::Result<()> {
    // For a wildcard, the server takes whichever versions of IP the machine has.
    if address.ip().is_unspecified() {
        return Ok(());
    }
    Socket::new(Domain::for_address(address), Type::STREAM, None)?.bind(&address.into())
}

fn collide(one: SocketAddr, other: SocketAddr) -> bool {
    let overlap = one.ip() == other.ip() || [one.ip(), other.ip()].iter().any(IpAddr::is_unspecified);
    one.port() != 0 && one.port() == other.port() && overlap
}
