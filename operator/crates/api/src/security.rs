//! The parts of the spec that say who may connect, and how they authenticate.

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation;

/// `spec.peers`: how the servers authenticate one another.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peers {
    /// A certificate to use in place of one that the operator issues. The Secret holds tls.crt, tls.key and ca.crt.
    /// The certificate needs server auth and client auth, and the names NAME-0.NAMESPACE.svc to NAME-8.NAMESPACE.svc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<NamedSecret>,
}

/// `spec.clients`: TLS and authentication for clients.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[schemars(extend("x-kubernetes-validations" = [validation::authentication_is_possible()]))]
#[serde(default, rename_all = "camelCase")]
pub struct Clients {
    /// Serves clients over TLS, on port 2281.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
    /// Offers SASL DIGEST-MD5. The Secret's key jaas.conf holds a JAAS file with a Server section.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sasl: Option<NamedSecret>,
    /// Closes the session of a client that has proved who it is neither by SASL nor by a certificate.
    pub require_authentication: bool,
    /// Leaves the client addresses out of /zookeeper/config, so that clients such as Curator keep the addresses that
    /// they were given. The operator does so by itself for TLS and for Services that it exposes. Set this if clients
    /// come through a Service, a gateway or a tunnel of your own.
    pub hide_addresses: bool,
}

/// `spec.clients.tls`: the TLS client port.
#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientTls {
    /// A Secret with tls.crt and tls.key, and with ca.crt if clients show certificates. Renewing it needs no restart.
    #[schemars(schema_with = "validation::secret_name")]
    pub secret_name: String,
    /// A Secret whose ca.crt is used in place of that in secretName, as when a public authority issues the servers'
    /// certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_authority: Option<NamedSecret>,
    /// Whether clients show a certificate from an authority in ca.crt. Its subject is their id in the x509 scheme.
    #[serde(default)]
    pub client_certificates: ClientCertificates,
    /// Keeps port 2181 open too, as while clients move to TLS.
    #[serde(default)]
    pub allow_plaintext: bool,
}

/// Whether a client is asked for a certificate.
#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ClientCertificates {
    #[default]
    None,
    Optional,
    Required,
}

/// A reference to a Secret that the user provides.
#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedSecret {
    /// A Secret in this namespace.
    #[schemars(schema_with = "validation::secret_name")]
    pub secret_name: String,
}

/// `spec.networkPolicy`: who may connect, besides the peers and the operator.
#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ingress {
    /// Who may reach the client ports. By default, every pod of this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Vec<NetworkPolicyPeer>>,
    /// Who besides the operator may reach port 8080, which has the metrics.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub monitoring: Vec<NetworkPolicyPeer>,
}

impl Clients {
    /// Whether the servers ask clients for a certificate.
    pub fn may_show_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_certificates != ClientCertificates::None)
    }

    /// The authentication schemes that clients may use, as zoo.cfg names them.
    pub fn schemes(&self) -> Vec<&'static str> {
        let mut schemes = Vec::new();
        if self.sasl.is_some() {
            schemes.push("sasl");
        }
        if self.may_show_certificates() {
            schemes.push("x509");
        }
        schemes
    }
}
