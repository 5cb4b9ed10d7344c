//! Where a server listens.

use anyhow::Result;
use zabra_zab::{Address, Member};

use super::properties::Properties;
use super::{ANY_HOST, tls};
use crate::net::Transport;

#[derive(Clone)]
pub struct ClientPort {
    pub address: Address,
    pub transport: Transport,
    pub only_loopback: bool,
}

impl ClientPort {
    /// As Apache reports it.
    pub fn number(port: &Option<Self>) -> i32 {
        port.as_ref().map_or(-1, |port| port.address.port.into())
    }
}

pub fn read_host(properties: &mut Properties, key: &str) -> Option<String> {
    properties.text(key).map(|host| host.trim_matches(['[', ']']).into())
}

/// The plain port, and the one for TLS.
pub fn read_client_ports(
    properties: &mut Properties,
    me: Option<&Member>,
) -> Result<(Option<ClientPort>, Option<ClientPort>)> {
    let plain = read_client_address(properties, me)?;
    let host = read_host(properties, "secureClientPortAddress").unwrap_or(ANY_HOST.into());
    let secure = properties.number("secureClientPort", 1, u16::MAX)?.map(|port| Address { host, port });
    let is_unified = properties.flag("client.portUnification")?.unwrap_or(false);
    let only_loopback = properties.flag("zabra.plaintextClients")? == Some(false);
    if plain.is_none() && secure.is_none() {
        return Err(properties.missing("clientPort"));
    }
    if only_loopback && (secure.is_none() || is_unified) {
        return Err(
            properties.error("zabra.plaintextClients", "false needs secureClientPort, and no client.portUnification")
        );
    }
    let tls = (secure.is_some() || is_unified).then(|| tls::read_for_clients(properties)).transpose()?;
    let transport = tls.clone().filter(|_| is_unified).map_or(Transport::Plain, Transport::Either);
    Ok((
        plain.map(|address| ClientPort { address, transport, only_loopback }),
        secure.zip(tls).map(|(address, tls)| ClientPort {
            address,
            transport: Transport::Tls(tls),
            only_loopback: false,
        }),
    ))
}

fn read_client_address(properties: &mut Properties, me: Option<&Member>) -> Result<Option<Address>> {
    let (host, port) = (read_host(properties, "clientPortAddress"), properties.number("clientPort", 1, u16::MAX)?);
    match (me.and_then(|me| me.client.clone()), port) {
        (Some(listed), Some(port)) if listed.port != port => Err(properties
            .error("clientPort", format!("{port} differs from the {} in this server's server.N line", listed.port))),
        (Some(listed), _) => Ok(Some(Address { host: host.unwrap_or(listed.host), port: listed.port })),
        (None, port) => Ok(port.map(|port| Address { host: host.unwrap_or(ANY_HOST.into()), port })),
    }
}

pub fn read_peer_addresses(
    properties: &mut Properties,
    me: Option<&Member>,
    observer: bool,
) -> Result<Option<(Address, Address)>> {
    let anywhere = |port| Address { host: ANY_HOST.into(), port };
    Ok(match (me, properties.flag("quorumListenOnAllIPs")?.unwrap_or(false)) {
        (Some(me), false) => Some((me.quorum.clone(), me.election())),
        (Some(me), true) => Some((anywhere(me.quorum.port), anywhere(me.election_port))),
        (None, _) if observer => None,
        // A server that waits to be added, and has no line yet, takes the customary ports.
        (None, _) => Some((anywhere(2888), anywhere(3888))),
    })
}

pub fn read_metrics_address(properties: &mut Properties) -> Result<Option<Address>> {
    let provider = properties.text("metricsProvider.className");
    if !provider.is_some_and(|class| class.ends_with(".PrometheusMetricsProvider")) {
        return Ok(None);
    }
    let host = read_host(properties, "metricsProvider.httpHost").unwrap_or(ANY_HOST.into());
    Ok(Some(Address { host, port: properties.number("metricsProvider.httpPort", 0, u16::MAX)?.unwrap_or(7000) }))
}
