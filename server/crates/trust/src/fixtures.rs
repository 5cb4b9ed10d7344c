//! Certificates that are made for each test.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256, SigningKey};
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::X509Version;

use crate::certificate::decode;

/// A certificate with its private key.
pub struct Holder {
    pub params: CertificateParams,
    pub key: KeyPair,
    pub der: CertificateDer<'static>,
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

/// A certificate without extensions, whose common name is `name`.
pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn authority_named(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Holder {
    pub fn self_signed(params: CertificateParams) -> Self {
        let key = new_key();
        let der = params.self_signed(&key).unwrap().into();
        Self { params, key, der }
    }

    pub fn issue(&self, params: CertificateParams) -> Self {
        let key = new_key();
        let der = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap().into();
        Self { params, key, der }
    }

    pub fn issue_version_1(&self, name: &str) -> Self {
        let mut issued = self.issue(named(name));
        issued.der = as_version_1(&issued.der, &self.key);
        issued
    }
}

/// rcgen makes only version 3. A certificate without extensions becomes version 1 by losing its version field.
pub fn as_version_1(der: &CertificateDer<'_>, issuers_key: &KeyPair) -> CertificateDer<'static> {
    const VERSION_3: &[u8] = b"\xa0\x03\x02\x01\x02";
    const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
    const SEQUENCE: u8 = 0x30;
    const BIT_STRING: u8 = 0x03;
    let encode = |tag: u8, contents: &[u8]| match contents.len() {
        length @ ..0x80 => [&[tag, length as u8], contents].concat(),
        length @ ..0x100 => [&[tag, 0x81, length as u8], contents].concat(),
        length => [&[tag, 0x82, (length >> 8) as u8, length as u8], contents].concat(),
    };
    let parsed = decode(der).unwrap();
    let fields = parsed.tbs_certificate.as_ref();
    let version_at = fields.windows(VERSION_3.len()).position(|bytes| bytes == VERSION_3).unwrap();
    let signed_part = encode(SEQUENCE, &fields[version_at + VERSION_3.len()..]);
    let signature = encode(BIT_STRING, &[&[0], &issuers_key.sign(&signed_part).unwrap()[..]].concat());
    let der = CertificateDer::from(encode(SEQUENCE, &[&signed_part, ECDSA_WITH_SHA256, &signature].concat()));
    assert_eq!(decode(&der).unwrap().version(), X509Version::V1);
    der
}
