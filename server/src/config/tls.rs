//! Apache's `ssl.*` and `ssl.quorum.*` keys.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::ring::DEFAULT_CIPHER_SUITES;
use rustls::version::{TLS12, TLS13};

use super::properties::Properties;
use crate::net::Transport;
use crate::tls::{ClientAuth, Format, Password, Store, Tls, TlsSettings};

pub struct PeerTls {
    pub accepted: Transport,
    pub dialled: Option<Arc<Tls>>,
}

pub fn read_for_peers(properties: &mut Properties) -> Result<PeerTls> {
    let dials_with_tls = properties.flag("sslQuorum")?.unwrap_or(false);
    let is_unified = properties.flag("portUnification")?.unwrap_or(false);
    if !dials_with_tls && !is_unified {
        return Ok(PeerTls { accepted: Transport::Plain, dialled: None });
    }
    let tls = read(properties, "ssl.quorum.", true)?;
    let accepted = if is_unified { Transport::Either(tls.clone()) } else { Transport::Tls(tls.clone()) };
    Ok(PeerTls { accepted, dialled: dials_with_tls.then_some(tls) })
}

pub fn read_for_clients(properties: &mut Properties) -> Result<Arc<Tls>> {
    if properties.flag("ssl.clientHostnameVerification")? == Some(true) {
        return Err(properties.error(
            "ssl.clientHostnameVerification",
            "Zabra does not check a client's address against its certificate",
        ));
    }
    read(properties, "ssl.", false)
}

fn read(properties: &mut Properties, prefix: &str, is_for_peers: bool) -> Result<Arc<Tls>> {
    let key = |name: &str| format!("{prefix}{name}");
    for name in ["crl", "ocsp"].map(key) {
        if properties.flag(&name)? == Some(true) {
            return Err(properties.error(&name, "Zabra does not support revocation"));
        }
    }
    if properties.text(&key("context.supplier.class")).is_some() {
        return Err(properties.error(&key("context.supplier.class"), "Zabra runs no Java"));
    }
    let client_auth = match properties.text(&key("clientAuth")).map(|text| text.to_lowercase()).as_deref() {
        None | Some("need") => ClientAuth::Need,
        Some(_) if is_for_peers => {
            return Err(properties.error(&key("clientAuth"), "servers always need each other's certificates"));
        }
        Some("want") => ClientAuth::Want,
        Some("none") => ClientAuth::None,
        Some(other) => return Err(properties.error(&key("clientAuth"), format!("{other:?} is not none, want or need"))),
    };
    let key_store =
        read_store(properties, &key("keyStore"))?.ok_or_else(|| properties.missing(&key("keyStore.location")))?;
    let trust_store = read_store(properties, &key("trustStore"))?;
    if trust_store.is_none() && client_auth != ClientAuth::None {
        return Err(properties.missing(&key("trustStore.location")));
    }
    let own_file = format!("zabra.{prefix}privateKey.location");
    let private_key = properties.text(&own_file).map(|path| Store {
        key: own_file,
        path: path.into(),
        format: Format::Pem,
        password: key_store.password.clone(),
    });
    let settings = TlsSettings {
        key_store,
        private_key,
        trust_store,
        client_auth,
        checks_hosts: properties.flag(&key("hostnameVerification"))?.unwrap_or(true),
        versions: choose(
            properties,
            &key("enabledProtocols"),
            [("TLSv1.3".into(), &TLS13), ("TLSv1.2".into(), &TLS12)],
        )?,
        cipher_suites: choose(
            properties,
            &key("ciphersuites"),
            DEFAULT_CIPHER_SUITES
                .iter()
                .map(|suite| (format!("{:?}", suite.suite()).replace("TLS13_", "TLS_"), *suite)),
        )?,
    };
    Tls::load(settings).map(Arc::new).map_err(|cause| properties.blame(cause))
}

/// Those of `offered` that the key lists, or all of them.
fn choose<T>(properties: &mut Properties, key: &str, offered: impl IntoIterator<Item = (String, T)>) -> Result<Vec<T>> {
    let listed = properties.text(key);
    let is_listed = |name: &str| listed.as_ref().is_none_or(|list| list.split(',').any(|item| item.trim() == name));
    let (chosen, others): (Vec<_>, Vec<_>) = offered.into_iter().partition(|(name, _)| is_listed(name));
    if chosen.is_empty() {
        let names: Vec<_> = others.into_iter().map(|(name, _)| name).collect();
        return Err(properties.error(key, format!("lists none of {}", names.join(", "))));
    }
    Ok(chosen.into_iter().map(|(_, value)| value).collect())
}

fn read_store(properties: &mut Properties, name: &str) -> Result<Option<Store>> {
    let [key, type_key, password_key, file_key] =
        ["location", "type", "password", "passwordPath"].map(|field| format!("{name}.{field}"));
    let Some(path) = properties.text(&key).map(PathBuf::from) else { return Ok(None) };
    let kind = properties.text(&type_key).or_else(|| Some(path.extension()?.to_str()?.into()));
    let format = match kind.unwrap_or_default().to_lowercase().as_str() {
        "pem" | "crt" => Format::Pem,
        "pkcs12" | "p12" | "pfx" => Format::Pkcs12,
        "jks" => Format::Jks,
        _ => {
            return Err(properties.error(&type_key, "must be PEM, PKCS12 or JKS, unless the file's name ends that way"));
        }
    };
    let given = properties.text(&password_key).unwrap_or_default();
    let password = properties.text(&file_key).map_or(Password::Given(given), |file| Password::InFile(file.into()));
    Ok(Some(Store { key, path, format, password }))
}
