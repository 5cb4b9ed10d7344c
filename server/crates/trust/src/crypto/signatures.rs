//! The signatures that can be checked, on certificates and in handshakes.

use std::sync::LazyLock;

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use rustls::SignatureScheme;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id};
use sha2::{Digest, Sha256, Sha384, Sha512};
use webpki::ring::{
    RSA_PSS_2048_8192_SHA256_LEGACY_KEY, RSA_PSS_2048_8192_SHA384_LEGACY_KEY, RSA_PSS_2048_8192_SHA512_LEGACY_KEY,
};
use x509_parser::asn1_rs::Oid;
use x509_parser::oid_registry::{
    OID_NIST_HASH_SHA256, OID_NIST_HASH_SHA384, OID_NIST_HASH_SHA512, OID_SIG_ECDSA_WITH_SHA256,
    OID_SIG_ECDSA_WITH_SHA384, OID_SIG_ECDSA_WITH_SHA512,
};
use x509_parser::prelude::X509Certificate;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The algorithms of ring, followed by the kinds of ECDSA that ring lacks.
#[expect(deprecated, reason = "only the provider's list of algorithms is used")]
pub(crate) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let of_ring = rustls::crypto::ring::default_provider().signature_verification_algorithms;
    let mut all = of_ring.all.to_vec();
    all.extend(OTHER_ECDSA.iter().map(|algorithm| algorithm as Algorithm));

    // In TLS 1.2 a scheme names only the hash, so it stands for every curve. TLS 1.3 uses a scheme's first algorithm.
    let mut mapping = Vec::new();
    for (scheme, algorithms) in of_ring.mapping.iter().chain([&(SignatureScheme::ECDSA_NISTP521_SHA512, &[][..])]) {
        let others = OTHER_ECDSA.iter().filter(|other| other.hash.scheme() == *scheme).map(|other| other as Algorithm);
        let algorithms: Vec<_> = algorithms.iter().copied().chain(others).collect();
        mapping.push((*scheme, &*algorithms.leak()));
    }
    WebPkiSupportedAlgorithms { all: all.leak(), mapping: mapping.leak() }
});

/// A scheme of TLS 1.3 for an RSA key whose certificate allows only PSS. rustls has no names for these schemes.
#[derive(Debug)]
pub(crate) struct PssKeyScheme {
    pub scheme: SignatureScheme,
    /// The scheme that makes the same signature with an ordinary RSA key.
    pub ordinary_scheme: SignatureScheme,
    pub algorithm: Algorithm,
    pub hash: Oid<'static>,
}

pub(crate) static PSS_KEY_SCHEMES: [PssKeyScheme; 3] = [
    PssKeyScheme {
        scheme: SignatureScheme::Unknown(0x0809),
        ordinary_scheme: SignatureScheme::RSA_PSS_SHA256,
        algorithm: RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
        hash: OID_NIST_HASH_SHA256,
    },
    PssKeyScheme {
        scheme: SignatureScheme::Unknown(0x080a),
        ordinary_scheme: SignatureScheme::RSA_PSS_SHA384,
        algorithm: RSA_PSS_2048_8192_SHA384_LEGACY_KEY,
        hash: OID_NIST_HASH_SHA384,
    },
    PssKeyScheme {
        scheme: SignatureScheme::Unknown(0x080b),
        ordinary_scheme: SignatureScheme::RSA_PSS_SHA512,
        algorithm: RSA_PSS_2048_8192_SHA512_LEGACY_KEY,
        hash: OID_NIST_HASH_SHA512,
    },
];

/// Whether the key of `issuer` made the signature on `certificate`. Unlike webpki, this function takes every encoding
/// of the parameters of RSA-PSS. It also takes SHA-1, so its caller must look at the hash.
pub(crate) fn has_signed(issuer: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
    if certificate.verify_signature(Some(issuer.public_key())).is_ok() {
        return true;
    }
    let point = &issuer.public_key().subject_public_key.data;
    let signed_part = certificate.tbs_certificate.as_ref();
    // Each curve's points have a length of their own, so only the issuer's curve can read `point`.
    OTHER_ECDSA.iter().any(|algorithm| {
        algorithm.hash.oid() == certificate.signature_algorithm.algorithm
            && algorithm.verify_signature(point, signed_part, &certificate.signature_value.data).is_ok()
    })
}

static OTHER_ECDSA: [Ecdsa; 5] = [
    Ecdsa { curve: Curve::P521, hash: Hash::Sha512 },
    Ecdsa { curve: Curve::P521, hash: Hash::Sha384 },
    Ecdsa { curve: Curve::P521, hash: Hash::Sha256 },
    Ecdsa { curve: Curve::P384, hash: Hash::Sha512 },
    Ecdsa { curve: Curve::P256, hash: Hash::Sha512 },
];

#[derive(Debug)]
struct Ecdsa {
    curve: Curve,
    hash: Hash,
}

#[derive(Clone, Copy, Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Clone, Copy, Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    fn of(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha384 => Sha384::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        }
    }

    /// The name of ECDSA with this hash in a handshake.
    fn scheme(self) -> SignatureScheme {
        match self {
            Self::Sha256 => SignatureScheme::ECDSA_NISTP256_SHA256,
            Self::Sha384 => SignatureScheme::ECDSA_NISTP384_SHA384,
            Self::Sha512 => SignatureScheme::ECDSA_NISTP521_SHA512,
        }
    }

    /// The name of ECDSA with this hash in a certificate.
    fn oid(self) -> Oid<'static> {
        match self {
            Self::Sha256 => OID_SIG_ECDSA_WITH_SHA256,
            Self::Sha384 => OID_SIG_ECDSA_WITH_SHA384,
            Self::Sha512 => OID_SIG_ECDSA_WITH_SHA512,
        }
    }
}

impl Ecdsa {
    fn verify(&self, point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), p521::ecdsa::Error> {
        let hash = self.hash.of(message);
        match self.curve {
            Curve::P256 => p256::ecdsa::VerifyingKey::from_sec1_bytes(point)?
                .verify_prehash(&hash, &p256::ecdsa::Signature::from_der(signature)?),
            Curve::P384 => p384::ecdsa::VerifyingKey::from_sec1_bytes(point)?
                .verify_prehash(&hash, &p384::ecdsa::Signature::from_der(signature)?),
            Curve::P521 => p521::ecdsa::VerifyingKey::from_sec1_bytes(point)?
                .verify_prehash(&hash, &p521::ecdsa::Signature::from_der(signature)?),
        }
    }
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, point: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        self.verify(point, message, signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.curve {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.hash {
            Hash::Sha256 => alg_id::ECDSA_SHA256,
            Hash::Sha384 => alg_id::ECDSA_SHA384,
            Hash::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}
