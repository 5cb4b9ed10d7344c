//! The addresses that the status gives to clients.

use std::net::Ipv6Addr;

use zabra_api::names::{Group, Port};
use zabra_api::{Cluster, ORDINAL_PLACEHOLDER, Outside, ServiceType};

use super::cause::Cause;
use crate::desired;
use crate::object::OwnedObject;
use crate::observed::Observed;
use crate::text::listed;

/// `status.connectionString`.
pub fn inside(cluster: &Cluster, observed: &Observed, voters: u16) -> String {
    let domain = cluster.spec.cluster_domain.as_ref().map(|domain| format!(".{domain}")).unwrap_or_default();
    let port = client_port(cluster, observed).number;
    let addresses = (0..voters).map(|ordinal| format!("{}{domain}:{port}", cluster.names.voter_host(ordinal)));
    addresses.collect::<Vec<_>>().join(",")
}

/// `status.outsideConnectionString`, once every voter has an address.
pub fn outside(cluster: &Cluster, observed: &Observed, voters: u16) -> Option<String> {
    let wanted = cluster.spec.outside.as_ref()?;
    let addresses = (0..voters).map(|ordinal| outside_address(cluster, wanted, observed, ordinal));
    Some(addresses.collect::<Option<Vec<_>>>()?.join(","))
}

/// Reports the voters' load balancers that have no address.
pub fn awaiting_load_balancers(cluster: &Cluster, observed: &Observed, voters: u16) -> Option<Cause> {
    cluster.spec.outside.as_ref().filter(|wanted| wanted.service.kind == ServiceType::LoadBalancer)?;
    let lacking = (0..voters).filter(|&ordinal| load_balancer(cluster, observed, ordinal).is_none());
    let services: Vec<_> = lacking.map(|ordinal| cluster.names.outside_service(ordinal)).collect();
    if services.is_empty() {
        return None;
    }
    Some(Cause::progress("AwaitingAddress", format!("No load balancer has taken up {}", listed(&services, ", "))))
}

/// A port that every voter has. In the middle of a roll from one port to the other there is none, and the spec's port
/// is named.
fn client_port(cluster: &Cluster, observed: &Observed) -> Port {
    let is_common = |port: &Port| observed.group(Group::Voters).all(|voter| voter.client_ports.contains(port));
    desired::published_ports(cluster, observed).into_iter().find(is_common).unwrap_or(cluster.client_ports()[0])
}

fn outside_address(cluster: &Cluster, wanted: &Outside, observed: &Observed, ordinal: u16) -> Option<String> {
    let port = client_port(cluster, observed);
    let (found_host, number) = if wanted.service.kind == ServiceType::LoadBalancer {
        (load_balancer(cluster, observed, ordinal), port.number.into())
    } else {
        (node_address(observed, ordinal), node_port(cluster, observed, ordinal, port)?)
    };
    let host = match &wanted.host {
        Some(host) => host.replace(ORDINAL_PLACEHOLDER, &ordinal.to_string()),
        None => found_host?.into(),
    };
    Some(if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]:{number}") } else { format!("{host}:{number}") })
}

fn load_balancer<'a>(cluster: &Cluster, observed: &'a Observed, ordinal: u16) -> Option<&'a str> {
    let service = observed.objects.get(&OwnedObject::OutsideService { ordinal }.key(&cluster.names))?;
    let ingress = &service.data["status"]["loadBalancer"]["ingress"][0];
    ingress["hostname"].as_str().or(ingress["ip"].as_str())
}

fn node_port(cluster: &Cluster, observed: &Observed, ordinal: u16, port: Port) -> Option<u64> {
    let service = observed.objects.get(&OwnedObject::OutsideService { ordinal }.key(&cluster.names))?;
    service.data["spec"]["ports"].as_array()?.iter().find(|published| published["name"] == port.name)?["nodePort"]
        .as_u64()
}

/// The voter's own node. While the voter has none, another member's node keeps the whole string from disappearing.
fn node_address(observed: &Observed, ordinal: u16) -> Option<&str> {
    let own = observed.servers.get(&Group::Voters.myid(ordinal));
    own.into_iter().chain(observed.servers.values()).find_map(|server| server.node_address.as_deref())
}
