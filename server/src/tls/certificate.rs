//! Who a certificate says that its holder is.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use sha2::{Digest, Sha256};
use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate};

pub struct Certificate {
    /// As Java writes it, since that is what `x509` ACLs hold.
    pub subject: String,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
    hosts: Vec<String>,
}

pub fn fingerprint(der: &CertificateDer<'_>) -> String {
    hex::encode(Sha256::digest(der))
}

pub(super) fn decode<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, rustls::Error> {
    Ok(X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?.1)
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, rustls::Error> {
        let parsed = decode(der)?;
        let hosts = match parsed.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)? {
            Some(names) => names.value.general_names.iter().filter_map(host_of).collect(),
            // Apache's guide makes certificates that have only this.
            None => parsed.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(Into::into).collect(),
        };
        let parts = parsed.subject().iter_rdn().map(|part| part.iter().map(rfc_2253).collect::<Vec<_>>().join("+"));
        let mut parts: Vec<_> = parts.collect();
        parts.reverse();
        Ok(Self { subject: parts.join(","), public_key: parsed.public_key().raw.to_vec().into(), hosts })
    }

    pub fn is_valid_for(&self, host: &str) -> bool {
        self.hosts.iter().any(|name| names(name, host))
    }
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

fn names(name: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return name.parse() == Ok(address);
    }
    let (name, host) = (name.trim_end_matches('.'), host.trim_end_matches('.'));
    match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    }
}

fn rfc_2253(attribute: &AttributeTypeAndValue<'_>) -> String {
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
    match (keyword, attribute.as_str()) {
        (Some(keyword), Ok(text)) => format!("{keyword}={}", escape(text)),
        _ => format!(
            "{}=#{}",
            keyword.unwrap_or(&oid),
            hex::encode(attribute.attr_value().to_der_vec().unwrap_or_default())
        ),
    }
}

fn escape(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let mut escaped = String::new();
    for (index, next) in text.char_indices() {
        if r#",=+<>#;"\"#.contains(next) || !inner.contains(&index) {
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
            assert_eq!(names(name, host), expected, "{name} for {host}");
        }
    }

    #[test]
    fn text_in_a_subject_cannot_pose_as_another_part() {
        assert_eq!(escape(" a,O=b c "), r"\ a\,O\=b c\ ");
    }
}
