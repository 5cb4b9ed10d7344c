//! The Secrets that a server's pod mounts.

use super::peer_secret::{CHAIN, KEY, TRUSTED};
use super::secret::ADMIN_TOKEN;
use crate::cluster::Cluster;

pub const ADMIN: &str = "admin-token";
pub const PEER_TLS: &str = "peer-tls";
pub const CLIENT_TLS: &str = "client-tls";
pub const SASL: &str = "sasl";
pub const JAAS_FILE: &str = "jaas.conf";

pub struct Mount {
    pub volume: &'static str,
    pub secret: String,
    /// Each becomes a file of the same name.
    pub keys: &'static [&'static str],
}

pub fn directory(volume: &str) -> String {
    format!("/etc/zabra-{volume}")
}

pub fn all(cluster: &Cluster) -> impl Iterator<Item = Mount> {
    let token = Mount { volume: ADMIN, secret: cluster.names.secret(), keys: &[ADMIN_TOKEN] };
    let peers = Mount { volume: PEER_TLS, secret: cluster.names.peer_secret(), keys: &[CHAIN, KEY, TRUSTED] };
    [token, peers].into_iter().chain(of_the_user(cluster))
}

pub fn of_the_user(cluster: &Cluster) -> impl Iterator<Item = Mount> {
    let clients = &cluster.spec.clients;
    let keys: &[_] = if clients.may_show_certificates() { &[CHAIN, KEY, TRUSTED] } else { &[CHAIN, KEY] };
    let tls = clients.tls.as_ref().map(|it| Mount { volume: CLIENT_TLS, secret: it.secret_name.clone(), keys });
    let sasl =
        clients.sasl.as_ref().map(|it| Mount { volume: SASL, secret: it.secret_name.clone(), keys: &[JAAS_FILE] });
    tls.into_iter().chain(sasl)
}
