//! The parts of the spec that say who gets in.

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peers {
    /// A certificate to use in place of one that the operator issues. The Secret holds tls.crt, tls.key and ca.crt.
    /// The certificate needs server auth and client auth, and the names NAME-0.NAMESPACE.svc to NAME-8.NAMESPACE.svc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<NamedSecret>,
}

#[derive(JsonSchema, Clone, Debug, Default, Serialize, Deserialize)]
#[schemars(extend("x-kubernetes-validations" = [rules::authentication_is_possible()]))]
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
}

#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientTls {
    /// A Secret with tls.crt and tls.key, and with ca.crt if clients show certificates. Renewing it needs no restart.
    #[schemars(schema_with = "rules::secret_name")]
    pub secret_name: String,
    /// Whether clients show a certificate from an authority in ca.crt. Its subject is their id in the x509 scheme.
    #[serde(default)]
    pub client_certificates: ClientCertificates,
    /// Keeps port 2181 open too, as while clients move to TLS.
    #[serde(default)]
    pub allow_plaintext: bool,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ClientCertificates {
    #[default]
    None,
    Optional,
    Required,
}

#[derive(JsonSchema, Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedSecret {
    /// A Secret in this namespace.
    #[schemars(schema_with = "rules::secret_name")]
    pub secret_name: String,
}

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
    pub fn may_show_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_certificates != ClientCertificates::None)
    }

    /// The ways in which a client can prove who it is.
    pub fn schemes(&self) -> Vec<&'static str> {
        let offered = [self.sasl.as_ref().map(|_| "sasl"), self.may_show_certificates().then_some("x509")];
        offered.into_iter().flatten().collect()
    }
}
