//! The Secrets that a server's pod mounts.

use zabra_api::Cluster;

use super::peer_secret::{CHAIN, KEY, TRUSTED};
use super::record_secret::ADMIN_TOKEN;

// The names of the pod's volumes.
pub const ADMIN: &str = "admin-token";
pub const PEER_TLS: &str = "peer-tls";
pub const CLIENT_TLS: &str = "client-tls";
pub const CLIENT_AUTHORITY: &str = "client-authority";
pub const SASL: &str = "sasl";

/// The key of the user's SASL Secret.
pub const JAAS_FILE: &str = "jaas.conf";

/// A Secret as a volume of a pod.
pub struct Mount {
    pub volume: &'static str,
    pub secret: String,
    /// Each key becomes a file of the same name.
    pub keys: &'static [&'static str],
}

/// Where the container sees the volume.
pub fn directory(volume: &str) -> String {
    format!("/etc/zabra-{volume}")
}

/// Every Secret that a pod mounts: the operator's two, and then the user's.
pub fn all(cluster: &Cluster) -> Vec<Mount> {
    let mut mounts = vec![
        Mount { volume: ADMIN, secret: cluster.names.record_secret(), keys: &[ADMIN_TOKEN] },
        Mount { volume: PEER_TLS, secret: cluster.names.peer_secret(), keys: &[CHAIN, KEY, TRUSTED] },
    ];
    mounts.extend(of_the_user(cluster));
    mounts
}

/// The Secrets that `spec.clients` names.
pub fn of_the_user(cluster: &Cluster) -> Vec<Mount> {
    let clients = &cluster.spec.clients;
    let mut mounts = Vec::new();
    if let Some(tls) = &clients.tls {
        let trust = client_trust_volume(cluster);
        let keys: &[_] = if trust == Some(CLIENT_TLS) { &[CHAIN, KEY, TRUSTED] } else { &[CHAIN, KEY] };
        mounts.push(Mount { volume: CLIENT_TLS, secret: tls.secret_name.clone(), keys });
        if let (Some(CLIENT_AUTHORITY), Some(authority)) = (trust, &tls.client_authority) {
            mounts.push(Mount { volume: CLIENT_AUTHORITY, secret: authority.secret_name.clone(), keys: &[TRUSTED] });
        }
    }
    if let Some(sasl) = &clients.sasl {
        mounts.push(Mount { volume: SASL, secret: sasl.secret_name.clone(), keys: &[JAAS_FILE] });
    }
    mounts
}

/// The volume that holds the authorities of clients' certificates, if clients show any.
pub fn client_trust_volume(cluster: &Cluster) -> Option<&'static str> {
    let clients = &cluster.spec.clients;
    let tls = clients.tls.as_ref().filter(|_| clients.may_show_certificates())?;
    Some(if tls.client_authority.is_some() { CLIENT_AUTHORITY } else { CLIENT_TLS })
}
