//! From the bytes of a private key to something that signs handshakes.

use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::elliptic_curve::sec1::ToSec1Point;
use pkcs8::{AssociatedOid, EncodePrivateKey, ObjectIdentifier, PrivateKeyInfoRef};
use rustls::crypto::KeyProvider;
use rustls::crypto::ring::sign::{any_ecdsa_type, any_eddsa_type, any_supported_type};
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use x509_parser::oid_registry::OID_PKCS1_RSASSAPSS;
use x509_parser::prelude::X509Certificate;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::signatures::{PSS_KEY_SCHEMES, PssKeyScheme};

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const RSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const EC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const ED448: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.113");
const DSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10040.4.1");

/// Why a private key cannot sign. The message quotes nothing from the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnusableKey {
    #[error("the key is damaged")]
    Damaged,
    #[error("the key is RSA, and must have 2048, 3072 or 4096 bits and an exponent of at least 65537")]
    UnsupportedRsa,
    #[error("the key is damaged, or is on another curve than P-256, P-384 and P-521")]
    UnsupportedCurve,
    #[error("the key is {0}, and must be RSA, ECDSA or Ed25519")]
    UnsupportedAlgorithm(&'static str),
}

#[derive(Debug)]
pub(super) struct Loader;

impl KeyProvider for Loader {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        load_private_key(key.secret_der()).map_err(|cause| Error::General(cause.to_string()))
    }
}

/// Takes PKCS#8, PKCS#1 or SEC1. The bytes tell which, because Apache ignores what a PEM file calls them.
pub(crate) fn load_private_key(der: &[u8]) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    let Ok(key) = PrivateKeyInfoRef::try_from(der) else {
        return match PrivateKeyDer::try_from(der) {
            Ok(PrivateKeyDer::Pkcs1(_)) => load_rsa(der),
            Ok(PrivateKeyDer::Sec1(_)) => load_p256(der).or_else(|_| load_p384(der)).or_else(|_| load_p521(der)),
            _ => Err(UnusableKey::Damaged),
        };
    };
    let inner = key.private_key.as_bytes();
    match key.algorithm.oid {
        RSA | RSA_PSS => load_rsa(inner),
        EC => match key.algorithm.parameters_oid() {
            Ok(p256::NistP256::OID) => load_p256(inner),
            Ok(p384::NistP384::OID) => load_p384(inner),
            Ok(p521::NistP521::OID) => load_p521(inner),
            _ => Err(UnusableKey::UnsupportedCurve),
        },
        ED25519 => any_eddsa_type(&der.into()).map_err(|_| UnusableKey::Damaged),
        ED448 => Err(UnusableKey::UnsupportedAlgorithm("Ed448")),
        DSA => Err(UnusableKey::UnsupportedAlgorithm("DSA")),
        _ => Err(UnusableKey::UnsupportedAlgorithm("of an unknown kind")),
    }
}

fn load_rsa(pkcs1: &[u8]) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    any_supported_type(&PrivateKeyDer::Pkcs1(pkcs1.into())).map_err(|_| UnusableKey::UnsupportedRsa)
}

fn load_p256(sec1: &[u8]) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    hand_to_ring(p256::SecretKey::from_sec1_der(sec1).map_err(|_| UnusableKey::UnsupportedCurve)?)
}

fn load_p384(sec1: &[u8]) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    hand_to_ring(p384::SecretKey::from_sec1_der(sec1).map_err(|_| UnusableKey::UnsupportedCurve)?)
}

fn load_p521(sec1: &[u8]) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    let key = p521::SecretKey::from_sec1_der(sec1).map_err(|_| UnusableKey::UnsupportedCurve)?;
    Ok(Arc::new(P521Key(key.into())))
}

/// ring needs a key's public point, which keytool leaves out. Encoding the key anew puts the point in.
fn hand_to_ring(key: impl EncodePrivateKey) -> Result<Arc<dyn SigningKey>, UnusableKey> {
    let complete = key.to_pkcs8_der().map_err(|_| UnusableKey::Damaged)?;
    any_ecdsa_type(&PrivateKeyDer::Pkcs8(complete.as_bytes().into())).map_err(|_| UnusableKey::Damaged)
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        if offered.contains(&self.scheme()) { Some(Box::new(self.clone())) } else { None }
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().as_affine().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::Signature =
            self.0.try_sign(message).map_err(|_| Error::General("signing failed".into()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}

/// Makes `key` sign as its certificate demands. A certificate may allow an RSA key only PSS, and only one hash.
pub(crate) fn suit_to_certificate(key: Arc<dyn SigningKey>, certificate: &X509Certificate<'_>) -> Arc<dyn SigningKey> {
    let algorithm = &certificate.public_key().algorithm;
    if algorithm.algorithm != OID_PKCS1_RSASSAPSS {
        return key;
    }
    let limits = algorithm.parameters.as_ref().and_then(|parameters| RsaSsaPssParams::try_from(parameters).ok());
    let is_allowed = |hash| limits.as_ref().is_none_or(|limits| limits.hash_algorithm_oid() == hash);
    Arc::new(PssKey { key, schemes: PSS_KEY_SCHEMES.iter().filter(|scheme| is_allowed(&scheme.hash)).collect() })
}

#[derive(Debug)]
struct PssKey {
    key: Arc<dyn SigningKey>,
    schemes: Vec<&'static PssKeyScheme>,
}

#[derive(Debug)]
struct PssSigner {
    signer: Box<dyn Signer>,
    scheme: SignatureScheme,
}

impl SigningKey for PssKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let chosen = self.schemes.iter().find(|candidate| offered.contains(&candidate.scheme))?;
        Some(Box::new(PssSigner { signer: self.key.choose_scheme(&[chosen.ordinary_scheme])?, scheme: chosen.scheme }))
    }

    /// No suite of TLS 1.2 in rustls takes such a key, and every suite of TLS 1.3 takes any.
    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Anonymous
    }
}

impl Signer for PssSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.signer.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}
