//! Apache's `ssl.*` and `ssl.quorum.*` keys. They name files and make choices; the server opens the files.

use std::path::PathBuf;

use crate::Findings;
use crate::properties::Properties;

/// TLS for clients.
pub struct ClientTls {
    pub settings: TlsSettings,
    /// `client.portUnification`: the plain port accepts TLS too.
    pub on_plain_port: bool,
}

/// TLS between servers.
pub struct PeerTls {
    pub settings: TlsSettings,
    pub mode: PeerTlsMode,
}

/// TLS on the HTTP port. As in Apache, it uses the stores of `ssl.quorum.*`.
pub struct AdminTls {
    pub settings: TlsSettings,
    /// False with `admin.forceHttps`.
    pub accepts_plain_too: bool,
    /// `admin.needClientAuth`. It asks nothing of a caller without TLS.
    pub needs_client_certificate: bool,
}

/// How far an ensemble has moved to TLS. Rolling through the modes in this order needs no outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerTlsMode {
    /// `portUnification` alone: the server accepts both, and dials without TLS.
    Accepted,
    /// `portUnification` and `sslQuorum`: the server accepts both, and dials with TLS.
    Preferred,
    /// `sslQuorum` alone: the server speaks only TLS.
    Required,
}

/// One group of keys: either `ssl.*` or `ssl.quorum.*`.
#[derive(Clone)]
pub struct TlsSettings {
    /// Holds the server's certificate chain, and its private key unless that has a file of its own.
    pub key_store: StoreFile,
    /// A PEM file with only the private key, as a Kubernetes Secret has it.
    pub private_key: Option<StoreFile>,
    /// `None` only where no certificate is ever checked.
    pub trust_store: Option<StoreFile>,
    pub client_auth: ClientAuth,
    /// `hostnameVerification`: another server's certificate must name that server's host.
    pub verifies_hostnames: bool,
    /// `clientHostnameVerification`: so must the certificate of a server that calls. A client's must name its address.
    pub verifies_callers: bool,
    /// `enabledProtocols`.
    pub protocols: AllowList,
    /// `ciphersuites`.
    pub cipher_suites: AllowList,
}

/// Whether the side that dials is asked for a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

/// A key store or a trust store.
#[derive(Clone)]
pub struct StoreFile {
    /// The key of zoo.cfg that names the file, for errors.
    pub key: String,
    pub path: PathBuf,
    pub format: StoreFormat,
    pub password: Password,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreFormat {
    Pem,
    Pkcs12,
    Jks,
}

/// Where a store's password is. A store without a password has an empty `Given`.
#[derive(Clone)]
pub enum Password {
    Given(String),
    InFile(PathBuf),
}

/// The names of protocols or cipher suites that a key allows. A key that is not set allows all.
#[derive(Clone, Debug)]
pub struct AllowList {
    pub key: String,
    names: Option<Vec<String>>,
}

impl AllowList {
    fn read(properties: &mut Properties, key: String) -> Self {
        let names = properties.text(&key).map(|list| list.split(',').map(|name| name.trim().to_owned()).collect());
        Self { key, names }
    }

    /// Returns the allowed items of `supported`, in their order there. Refuses a list that allows none.
    pub fn select<T: Copy>(
        &self,
        supported: &[T],
        name_of: impl Fn(&T) -> String,
        findings: &mut Findings,
    ) -> Option<Vec<T>> {
        let Some(names) = &self.names else { return Some(supported.to_vec()) };
        let supported_names: Vec<String> = supported.iter().map(&name_of).collect();
        let allowed: Vec<T> = supported.iter().copied().filter(|item| names.contains(&name_of(item))).collect();
        if allowed.is_empty() {
            findings.refuse(format!("{}: lists none of {}", self.key, supported_names.join(", ")));
            return None;
        }
        let left_out: Vec<_> =
            names.iter().filter(|name| !name.is_empty() && !supported_names.contains(name)).collect();
        if !left_out.is_empty() {
            findings.warn(format!("{}: Zabra does not offer {left_out:?}, and uses the rest of the list", self.key));
        }
        Some(allowed)
    }
}

/// Whose connections a group of keys is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Clients,
    Peers,
}

impl Group {
    fn key(self, name: &str) -> String {
        match self {
            Self::Clients => format!("ssl.{name}"),
            Self::Peers => format!("ssl.quorum.{name}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TrustStore {
    Required,
    Optional,
}

pub fn read_for_peers(properties: &mut Properties) -> Option<PeerTls> {
    let dials_with_tls = properties.is_on("sslQuorum");
    let accepts_both = properties.is_on("portUnification");
    let mode = if dials_with_tls && accepts_both {
        PeerTlsMode::Preferred
    } else if dials_with_tls {
        PeerTlsMode::Required
    } else if accepts_both {
        PeerTlsMode::Accepted
    } else {
        return None;
    };
    let client_auth = read_client_auth(properties, Group::Peers);
    if client_auth != ClientAuth::Need {
        let cause = "a caller needs no certificate, so unless SASL is required between servers, any host that reaches \
                     the quorum port and the election port can pose as a member";
        properties.warn("ssl.quorum.clientAuth", cause);
    }
    // Whatever is asked of callers, a server that this one dials must show a certificate.
    Some(PeerTls { settings: read(properties, Group::Peers, client_auth, TrustStore::Required)?, mode })
}

pub fn read_for_admin(properties: &mut Properties, peers: Option<&PeerTls>) -> Option<AdminTls> {
    let is_forced = read_switch(properties, "admin.forceHttps").unwrap_or(false);
    // The operator cannot set this key, because it does not know an image's version, and the first release refuses the
    // key. So a server that has TLS towards other servers offers it here unasked.
    let has_ssl_quorum = peers.is_some_and(|peers| peers.mode != PeerTlsMode::Accepted);
    let is_unified = read_switch(properties, "admin.portUnification").unwrap_or(has_ssl_quorum);
    if !is_forced && !is_unified {
        return None;
    }
    let needs_client_certificate = read_switch(properties, "admin.needClientAuth").unwrap_or(false);
    let settings = match peers {
        Some(peers) => peers.settings.clone(),
        None if needs_client_certificate => read(properties, Group::Peers, ClientAuth::Need, TrustStore::Required)?,
        None => read(properties, Group::Peers, ClientAuth::None, TrustStore::Optional)?,
    };
    Some(AdminTls { settings, accepts_plain_too: !is_forced, needs_client_certificate })
}

/// Like [`Properties::flag`], but also takes `no`, which Apache reads as false.
fn read_switch(properties: &mut Properties, key: &str) -> Option<bool> {
    match properties.lowercase_text(key).as_deref() {
        None => None,
        Some("true") => Some(true),
        Some("false" | "no") => Some(false),
        Some(other) => {
            properties.refuse(key, format!("{other:?} is not true or false"));
            None
        }
    }
}

pub fn read_for_clients(properties: &mut Properties) -> Option<TlsSettings> {
    let client_auth = read_client_auth(properties, Group::Clients);
    let trust_store = if client_auth == ClientAuth::None { TrustStore::Optional } else { TrustStore::Required };
    let settings = read(properties, Group::Clients, client_auth, trust_store)?;
    if settings.verifies_callers && properties.is_on("ssl.allowReverseDnsLookup") {
        let cause = "Zabra never uses reverse DNS, so a client's certificate must name that client's IP address";
        properties.warn("ssl.allowReverseDnsLookup", cause);
    }
    Some(settings)
}

/// Returns `None` after a refusal that leaves no key store to open.
fn read(
    properties: &mut Properties,
    group: Group,
    client_auth: ClientAuth,
    trust_store: TrustStore,
) -> Option<TlsSettings> {
    refuse_unsupported_keys(properties, group);
    let key_store = read_store(properties, &group.key("keyStore"), true);
    let trust_store = read_store(properties, &group.key("trustStore"), trust_store == TrustStore::Required);
    let key_store = key_store?;
    let key = format!("zabra.{}", group.key("privateKey.location"));
    let private_key = properties.text(&key).map(|path| StoreFile {
        key,
        path: path.into(),
        format: StoreFormat::Pem,
        password: key_store.password.clone(),
    });
    let verifies_hostnames = properties.flag(&group.key("hostnameVerification")).unwrap_or(true);
    let verifies_callers = properties.flag(&group.key("clientHostnameVerification")).unwrap_or(group == Group::Peers);
    Some(TlsSettings {
        key_store,
        private_key,
        trust_store,
        client_auth,
        verifies_hostnames,
        verifies_callers: verifies_hostnames && verifies_callers,
        protocols: read_protocols(properties, group),
        cipher_suites: AllowList::read(properties, group.key("ciphersuites")),
    })
}

fn refuse_unsupported_keys(properties: &mut Properties, group: Group) {
    for key in [group.key("crl"), group.key("ocsp")] {
        if properties.is_on(&key) {
            properties.refuse(&key, "Zabra does not support revocation");
        }
    }
    let key = group.key("context.supplier.class");
    if properties.text(&key).is_some() {
        properties.refuse(&key, "Zabra runs no Java");
    }
}

/// Without `enabledProtocols`, `protocol` is the newest version that Apache offers, and towards clients also the oldest.
fn read_protocols(properties: &mut Properties, group: Group) -> AllowList {
    let enabled = AllowList::read(properties, group.key("enabledProtocols"));
    let key = group.key("protocol");
    match properties.text(&key).filter(|_| enabled.names.is_none()).as_deref() {
        Some("TLSv1.3") if group == Group::Clients => return AllowList { key, names: Some(vec!["TLSv1.3".into()]) },
        Some(old @ ("SSLv3" | "TLSv1" | "TLSv1.1")) => {
            properties.refuse(&key, format!("{old} is unsafe, and Zabra speaks only TLSv1.2 and TLSv1.3"));
        }
        _ => {}
    }
    enabled
}

fn read_client_auth(properties: &mut Properties, group: Group) -> ClientAuth {
    let key = group.key("clientAuth");
    match properties.lowercase_text(&key).as_deref() {
        None | Some("need") => ClientAuth::Need,
        Some("want") => ClientAuth::Want,
        Some("none") => ClientAuth::None,
        Some(other) => {
            properties.refuse(&key, format!("{other:?} is not none, want or need"));
            ClientAuth::Need
        }
    }
}

/// Reads the keys that start with `store`, such as `ssl.keyStore`. Returns `None` if they name no file.
fn read_store(properties: &mut Properties, store: &str, is_required: bool) -> Option<StoreFile> {
    let key = format!("{store}.location");
    let path = PathBuf::from(if is_required { properties.required_text(&key) } else { properties.text(&key) }?);
    let type_key = format!("{store}.type");
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let format = match properties.lowercase_text(&type_key).unwrap_or(extension.to_lowercase()).as_str() {
        "pem" | "crt" => StoreFormat::Pem,
        "pkcs12" | "p12" | "pfx" => StoreFormat::Pkcs12,
        "jks" => StoreFormat::Jks,
        "bcfks" => {
            properties.refuse(&type_key, "Zabra does not read BCFKS: convert the store to PKCS12");
            return None;
        }
        _ => {
            properties.refuse(&type_key, "must be PEM, PKCS12 or JKS, unless the file's name ends that way");
            return None;
        }
    };
    let given_password = properties.text(&format!("{store}.password")).unwrap_or_default();
    let password = match properties.text(&format!("{store}.passwordPath")) {
        Some(file) => Password::InFile(file.into()),
        None => Password::Given(given_password),
    };
    Some(StoreFile { key, path, format, password })
}
