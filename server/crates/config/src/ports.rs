//! Where a server listens for clients and for other servers.

use std::net::IpAddr;
use std::num::NonZeroUsize;

use zabra_wire::{Address, Member};

use crate::properties::Properties;
use crate::tls::{self, ClientTls};

/// The wildcard address.
pub const ANY_HOST: &str = "0.0.0.0";

/// The ports for clients, of which at least one is set.
pub struct ClientPorts {
    /// `clientPort`, or the client address in the server's own `server.N` line.
    pub plain: Option<Address>,
    /// `secureClientPort`.
    pub secure: Option<Address>,
    /// Set if there is a secure port, or if the plain port accepts TLS too.
    pub tls: Option<ClientTls>,
}

/// How many client connections a server takes. `None` means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    /// `maxClientCnxns`.
    pub per_address: Option<NonZeroUsize>,
    /// `maxCnxns`.
    pub total: Option<NonZeroUsize>,
}

/// The two ports on which a server listens for other servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerAddresses {
    pub quorum: Address,
    pub election: Address,
}

/// `own` is the server's own `server.N` line.
pub fn read_client_ports(properties: &mut Properties, own: Option<&Member>) -> ClientPorts {
    let mut plain = read_plain_address(properties, own);
    let host = properties.host("secureClientPortAddress").unwrap_or(ANY_HOST.into());
    let secure = properties.number("secureClientPort", 1, u16::MAX).map(|port| Address { host, port });
    let is_unified = properties.is_on("client.portUnification");
    let allows_plaintext = properties.flag("zabra.plaintextClients").unwrap_or(true);
    if plain.is_none() && secure.is_none() {
        let missing = properties.describe_missing("clientPort");
        let elsewhere = "no server.N line, here or in a dynamicConfigFile, gives this server a client port";
        properties.refuse("clientPort", format!("{missing}; and {elsewhere}"));
    }
    if !allows_plaintext {
        if secure.is_none() || is_unified {
            let cause = "false needs secureClientPort, and no client.portUnification";
            properties.refuse("zabra.plaintextClients", cause);
        }
        plain = plain.map(on_loopback);
    }
    let tls = if secure.is_some() || is_unified {
        tls::read_for_clients(properties).map(|settings| ClientTls { settings, on_plain_port: is_unified })
    } else {
        None
    };
    ClientPorts { plain, secure, tls }
}

/// Moves a port to loopback, where only programs beside the server reach it.
///
/// Checking each caller's address instead would prove nothing, because a service mesh's proxy calls the pod's address
/// from a loopback address.
fn on_loopback(address: Address) -> Address {
    match address.host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => address,
        _ => Address { host: "127.0.0.1".into(), port: address.port },
    }
}

/// The plain port can be given by its own keys, in the server's `server.N` line, or in both if they agree.
fn read_plain_address(properties: &mut Properties, own: Option<&Member>) -> Option<Address> {
    let host = properties.host("clientPortAddress");
    let port = properties.number("clientPort", 1, u16::MAX);
    let Some(listed) = own.and_then(|own| own.client.clone()) else {
        return port.map(|port| Address { host: host.unwrap_or(ANY_HOST.into()), port });
    };
    if let Some(port) = port
        && port != listed.port
    {
        let cause =
            format!("{port} differs from the {} in the server.N line that this server's myid names", listed.port);
        properties.refuse("clientPort", cause);
    }
    Some(Address { host: host.unwrap_or(listed.host), port: listed.port })
}

pub fn read_connection_limits(properties: &mut Properties) -> ConnectionLimits {
    let per_address = properties.number("maxClientCnxns", i32::MIN, i32::MAX).unwrap_or(60).max(0);
    let total = properties.number("maxCnxns", 0, i32::MAX as usize).unwrap_or(0);
    ConnectionLimits { per_address: NonZeroUsize::new(per_address as usize), total: NonZeroUsize::new(total) }
}

pub fn read_peer_addresses(properties: &mut Properties, zab: &zabra_zab::Settings) -> Option<PeerAddresses> {
    let on_all_interfaces = properties.is_on("quorumListenOnAllIPs");
    if zab.standalone {
        return None;
    }
    let wildcard = |quorum, election| PeerAddresses {
        quorum: Address { host: ANY_HOST.into(), port: quorum },
        election: Address { host: ANY_HOST.into(), port: election },
    };
    match zab.seed.members.get(&zab.id) {
        Some(own) if on_all_interfaces => Some(wildcard(own.quorum.port, own.election_port)),
        Some(own) => Some(PeerAddresses { quorum: own.quorum.clone(), election: own.election() }),
        None if zab.observer => None,
        // A server that waits to be added, and has no line yet, takes the customary ports.
        None => Some(wildcard(2888, 3888)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_closed_to_clients_keeps_only_a_loopback_address() {
        let listens_on = |host: &str| on_loopback(Address { host: host.into(), port: 2181 }).to_string();
        assert_eq!(["0.0.0.0", "::", "10.0.0.7", "zk1"].map(listens_on), ["127.0.0.1:2181"; 4]);
        assert_eq!(["127.0.0.2", "::1"].map(listens_on), ["127.0.0.2:2181", "[::1]:2181"]);
    }
}
