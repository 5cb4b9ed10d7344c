//! The parts of an X.509 certificate that say who its holder is, and when and for what the holder may use it.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use sha2::{Digest, Sha256};
use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, Validity, X509Certificate, X509Name};
use x509_parser::public_key::PublicKey;

use crate::Distrust;

const MIN_RSA_BYTES: usize = 2048 / 8;

/// The side of a handshake that shows a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// The side that was dialled.
    Server,
    /// The side that dials, even if it is a server.
    Client,
}

impl Usage {
    /// What openssl and keytool call this extended key usage.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "serverAuth",
            Self::Client => "clientAuth",
        }
    }
}

/// What a certificate claims. Whether to believe the claim is decided in [`crate::Verifier`].
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The distinguished name, written as Java writes it, because that is the form that `x509` ACLs hold.
    pub subject: String,
    /// DNS names, which may hold a wildcard, and IP addresses.
    pub hosts: Vec<String>,
    validity: Validity,
    usages: Vec<Usage>,
}

/// The SHA-256 of a certificate, in hexadecimal.
pub fn fingerprint(der: &CertificateDer<'_>) -> String {
    hex::encode(Sha256::digest(der))
}

pub fn decode<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Distrust> {
    let (_rest, certificate) = X509Certificate::from_der(der).map_err(|_| Distrust::Damaged)?;
    Ok(certificate)
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, rustls::Error> {
        let parsed = decode(der)?;
        let mut hosts = hosts_from_alternative_names(&parsed).ok_or(CertificateError::BadEncoding)?;
        hosts.extend(hosts_from_common_names(&parsed));
        let usages = [Usage::Server, Usage::Client].into_iter().filter(|usage| allows(&parsed, *usage)).collect();
        Ok(Self { subject: format_name(parsed.subject()), hosts, validity: parsed.validity().clone(), usages })
    }

    /// `host` is a DNS name or an IP address.
    pub fn is_valid_for(&self, host: &str) -> bool {
        self.hosts.iter().any(|name| matches_host(name, host))
    }

    pub fn allows(&self, usage: Usage) -> bool {
        self.usages.contains(&usage)
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Distrust> {
        check_dates(&self.validity, now)
    }

    /// The two dates, for a message.
    pub fn dates(&self) -> String {
        format!("from {} until {}", self.validity.not_before, self.validity.not_after)
    }
}

pub fn check_dates(validity: &Validity, now: UnixTime) -> Result<(), Distrust> {
    let now = now.as_secs() as i64;
    if now < validity.not_before.timestamp() {
        return Err(Distrust::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(Distrust::Expired);
    }
    Ok(())
}

/// A certificate without an extended key usage allows every usage.
pub fn allows(certificate: &X509Certificate<'_>, usage: Usage) -> bool {
    match (certificate.extended_key_usage(), usage) {
        (Ok(None), _) => true,
        (Ok(Some(allowed)), Usage::Server) => allowed.value.any || allowed.value.server_auth,
        (Ok(Some(allowed)), Usage::Client) => allowed.value.any || allowed.value.client_auth,
        (Err(_), _) => false,
    }
}

/// ring refuses every signature by a short key. This check only gives that refusal its name.
pub fn check_key_length(certificate: &X509Certificate<'_>) -> Result<(), Distrust> {
    match certificate.public_key().parsed() {
        Ok(PublicKey::RSA(key)) if key.modulus.len() < MIN_RSA_BYTES => Err(Distrust::ShortRsaKey),
        _ => Ok(()),
    }
}

/// `None` if the extension is damaged.
fn hosts_from_alternative_names(certificate: &X509Certificate<'_>) -> Option<Vec<String>> {
    let names = certificate.subject_alternative_name().ok()?;
    Some(names.iter().flat_map(|names| &names.value.general_names).filter_map(host_of).collect())
}

/// The common names count only if no alternative name is a host. The commands in Apache's guide make such certificates.
pub(crate) fn hosts_from_common_names(certificate: &X509Certificate<'_>) -> Vec<String> {
    if hosts_from_alternative_names(certificate).is_some_and(|hosts| !hosts.is_empty()) {
        return Vec::new();
    }
    certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(Into::into).collect()
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        _ => None,
    }
}

/// As in Apache, a wildcard stands for one label or for a part of one, and never for part of an IP address.
fn matches_host(name: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return name.parse() == Ok(address);
    }
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let Some((before, after)) = name.split_once('*') else { return name == host };
    host.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).is_some_and(|part| !part.contains('.'))
}

/// Writes a distinguished name as RFC 2253 does, which lists its parts from the last to the first.
pub fn format_name(name: &X509Name<'_>) -> String {
    let mut parts = Vec::new();
    for part in name.iter_rdn() {
        let attributes: Vec<_> = part.iter().map(format_attribute).collect();
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    parts.join(",")
}

/// An attribute that has no keyword in RFC 2253, or whose value is not text, is written as its DER in hexadecimal.
fn format_attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let oid = attribute.attr_type().to_id_string();
    let keyword = match &*oid {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    if let Some(keyword) = keyword
        && let Ok(text) = attribute.as_str()
    {
        return format!("{keyword}={}", escape(text));
    }
    let der = attribute.attr_value().to_der_vec().unwrap_or_default();
    format!("{}=#{}", keyword.unwrap_or(&oid), hex::encode(der))
}

/// Escapes the separators, so that a value cannot pose as another attribute, and the spaces at either end.
fn escape(text: &str) -> String {
    let leading_spaces = text.len() - text.trim_start_matches(' ').len();
    let between_outer_spaces = leading_spaces..text.trim_end_matches(' ').len();
    let mut escaped = String::new();
    for (index, next) in text.char_indices() {
        if r#",=+<>#;"\"#.contains(next) || !between_outer_spaces.contains(&index) {
            escaped.push('\\');
        }
        escaped.push(next);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_and_never_for_an_address() {
        for (name, host, expected) in [
            ("ZK1.example.org", "zk1.example.org.", true),
            ("*.example.org", "zk1.example.org", true),
            ("*.example.org", "a.zk1.example.org", false),
            ("*.example.org", "example.org", false),
            ("zk-*.example.org", "zk-1.example.org", true),
            ("zk-*.example.org", "db-1.example.org", false),
            ("zk-*.example.org", "zk-1.a.example.org", false),
            ("*.0.0.1", "127.0.0.1", false),
            ("::1", "0:0:0:0:0:0:0:1", true),
        ] {
            assert_eq!(matches_host(name, host), expected, "{name} for {host}");
        }
    }

    #[test]
    fn text_in_a_subject_cannot_pose_as_another_part() {
        assert_eq!(escape(" a,O=b c "), r"\ a\,O\=b c\ ");
    }
}
