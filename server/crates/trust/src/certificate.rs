//! The parts of an X.509 certificate that say who its holder is.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use sha2::{Digest, Sha256};
use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate, X509Name};

/// What a certificate claims. Whether to believe the claim is decided in [`crate::Verifier`].
pub struct Certificate {
    /// The distinguished name, written as Java writes it, because that is the form that `x509` ACLs hold.
    pub subject: String,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
    /// DNS names, which may start with a wildcard, and IP addresses.
    hosts: Vec<String>,
}

/// The SHA-256 of a certificate, in hexadecimal.
pub fn fingerprint(der: &CertificateDer<'_>) -> String {
    hex::encode(Sha256::digest(der))
}

pub fn decode<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, rustls::Error> {
    let (_rest, certificate) = X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    Ok(certificate)
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, rustls::Error> {
        let parsed = decode(der)?;
        let hosts = match parsed.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)? {
            Some(names) => names.value.general_names.iter().filter_map(host_of).collect(),
            // The commands in Apache's guide make certificates that have only a common name.
            None => parsed.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(Into::into).collect(),
        };
        let public_key = parsed.public_key().raw.to_vec().into();
        Ok(Self { subject: format_name(parsed.subject()), public_key, hosts })
    }

    /// `host` is a DNS name or an IP address.
    pub fn is_valid_for(&self, host: &str) -> bool {
        self.hosts.iter().any(|name| matches_host(name, host))
    }
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        _ => None,
    }
}

/// A wildcard stands for exactly one label, and never for part of an IP address.
fn matches_host(name: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return name.parse() == Ok(address);
    }
    let name = name.trim_end_matches('.');
    let host = host.trim_end_matches('.');
    match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    }
}

/// Writes a distinguished name as RFC 2253 does, which lists its parts from the last to the first.
fn format_name(name: &X509Name<'_>) -> String {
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
