//! Decides whether to believe the other side's certificate.
//!
//! A certificate is believed if one of these holds:
//!
//! 1. It is itself in the trust store. As in Java, its dates and usages then do not matter: whoever put it there
//!    trusts that very key, and withdraws the trust by taking it out.
//! 2. webpki finds a chain from it to an authority in the trust store.
//! 3. Its chain is of a kind that webpki will not look at, and [`plain_chain`] finds that it leads to such an authority.
//!
//! The verifiers of rustls have only the second rule. Java has all three, and real ensembles rely on each, so this
//! module supplies a verifier of its own. For the same reason the handshake's signature is checked against the bare
//! public key: webpki cannot parse a certificate of version 1.

mod common_name;
mod distrust;
mod plain_chain;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::oid_registry::OID_PKCS1_RSASSAPSS;
use x509_parser::prelude::{X509Certificate, X509Version};

pub use self::distrust::Distrust;
use crate::certificate::{Certificate, Usage, check_dates, check_key_length, decode};
use crate::crypto::{ALGORITHMS, PSS_KEY_SCHEMES};

/// Java refuses a handshake message of more than 32 KiB, so a long list of issuers is not sent at all.
const MAX_ISSUER_LIST_BYTES: usize = 24 << 10;

/// Whether the side that dials is asked for a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

/// What is asked of the other side, beyond a trusted certificate.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub client_auth: ClientAuth,
    /// A server that this one dials must have a certificate for the host that was dialled.
    pub verifies_hostnames: bool,
}

/// Checks the certificates of both callers and dialled servers against one trust store.
#[derive(Clone, Debug)]
pub struct Verifier {
    /// Every certificate in the trust store.
    trusted: Vec<CertificateDer<'static>>,
    /// The trusted certificates that may sign others.
    authorities: Vec<CertificateDer<'static>>,
    /// The same authorities, in the form that webpki takes.
    anchors: Vec<TrustAnchor<'static>>,
    /// Tells a caller that has several certificates which one to show. An empty list accepts any issuer.
    accepted_issuers: Vec<DistinguishedName>,
    policy: Policy,
}

impl Verifier {
    /// Fails if a trusted certificate is damaged.
    pub fn new(trusted: Vec<CertificateDer<'static>>, policy: Policy) -> Result<Self, Error> {
        let mut authorities = Vec::new();
        let mut anchors = Vec::new();
        let mut issuers = BTreeSet::new();
        for der in &trusted {
            let parsed = decode(der)?;
            issuers.insert(parsed.issuer().as_raw().to_vec());
            if is_authority(&parsed) {
                issuers.insert(parsed.subject().as_raw().to_vec());
                authorities.push(der.clone());
                anchors.push(webpki::anchor_from_trusted_cert(der).map_err(|_| Distrust::Damaged)?.to_owned());
            }
        }
        if issuers.iter().map(Vec::len).sum::<usize>() > MAX_ISSUER_LIST_BYTES {
            issuers.clear();
        }
        let accepted_issuers = issuers.into_iter().map(DistinguishedName::from).collect();
        Ok(Self { trusted, authorities, anchors, accepted_issuers, policy })
    }

    /// The same trust, with another demand on callers.
    pub fn with_client_auth(&self, client_auth: ClientAuth) -> Self {
        Self { policy: Policy { client_auth, ..self.policy }, ..self.clone() }
    }

    /// Whether any trusted certificate may sign others.
    pub fn has_authority(&self) -> bool {
        !self.authorities.is_empty()
    }

    /// Applies the three rules at the top of this file.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: Usage,
    ) -> Result<(), Distrust> {
        use webpki::Error::*;

        let parsed = decode(leaf)?;
        check_key_length(&parsed)?;
        if self.trusted.contains(leaf) {
            return Ok(());
        }
        check_dates(parsed.validity(), now)?;
        match self.verify_by_webpki(leaf, &parsed, intermediates, now, usage) {
            Ok(()) => Ok(()),
            Err(
                UnsupportedCertVersion
                | CaUsedAsEndEntity
                | RequiredEkuNotFoundContext(_)
                | UnsupportedCriticalExtension
                | UnsupportedSignatureAlgorithmContext(_)
                | UnsupportedSignatureAlgorithmForPublicKeyContext(_)
                // The third rule refuses a wrong signature too, but can tell whether a short key is the cause.
                | InvalidSignatureForPublicKey,
            ) => plain_chain::verify(&parsed, intermediates, &self.authorities, now, usage),
            Err(CertExpired { .. } | CertNotValidYet { .. }) => Err(Distrust::IssuerOutOfDate),
            Err(NameConstraintViolation | PathLenConstraintViolated) => Err(Distrust::Constrained),
            Err(UnknownIssuer | EndEntityUsedAsCa) => Err(Distrust::UnknownIssuer),
            Err(_) => Err(Distrust::Damaged),
        }
    }

    fn verify_by_webpki(
        &self,
        leaf: &CertificateDer<'_>,
        parsed: &X509Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: Usage,
    ) -> Result<(), webpki::Error> {
        let usage = match usage {
            Usage::Server => KeyUsage::server_auth(),
            Usage::Client => KeyUsage::client_auth(),
        };
        let leaf = EndEntityCert::try_from(leaf)?;
        let path = leaf.verify_for_usage(ALGORITHMS.all, &self.anchors, intermediates, now, usage, None, None)?;
        let mut issuers: Vec<_> = path.intermediate_certificates().map(|issuer| issuer.der()).collect();
        let authorities = self.anchors.iter().zip(&self.authorities);
        issuers.extend(authorities.filter(|(anchor, _)| *anchor == path.anchor()).map(|(_, der)| der.clone()));
        let allows_common_name = |der| decode(der).is_ok_and(|issuer| common_name::is_allowed_by(&issuer, parsed));
        if issuers.iter().all(allows_common_name) { Ok(()) } else { Err(webpki::Error::NameConstraintViolation) }
    }

    /// Checks that the other side of a TLS 1.2 handshake holds the private key of `leaf`.
    fn verify_tls12(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public_key = SubjectPublicKeyInfoDer::from(decode(leaf)?.tbs_certificate.subject_pki.raw);
        let public_key = RawPublicKeyEntity::try_from(&public_key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
        let of_scheme = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        for algorithm in of_scheme.flat_map(|(_, algorithms)| *algorithms) {
            if public_key.verify_signature(*algorithm, message, signed.signature()).is_ok() {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    /// Checks that the other side of a TLS 1.3 handshake holds the private key of `leaf`.
    fn verify_tls13(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public_key = decode(leaf)?.tbs_certificate.subject_pki;
        if public_key.algorithm.algorithm == OID_PKCS1_RSASSAPSS
            && let Some(pss) = PSS_KEY_SCHEMES.iter().find(|pss| pss.scheme == signed.scheme)
        {
            let outcome =
                pss.algorithm.verify_signature(&public_key.subject_public_key.data, message, signed.signature());
            outcome.map_err(|_| CertificateError::BadSignature)?;
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature_with_raw_key(message, &public_key.raw.into(), signed, &ALGORITHMS)
    }
}

/// Whether a trusted certificate may sign others. Without this check, the holder of any trusted certificate could make
/// certificates for any name. Version 1 has no way to say that it is an authority, so there self-signed is enough.
fn is_authority(certificate: &X509Certificate<'_>) -> bool {
    certificate.is_ca() || (certificate.version() == X509Version::V1 && certificate.issuer() == certificate.subject())
}

/// The methods that the two verifier traits of rustls have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, leaf, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls13(message, leaf, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            let mut schemes = ALGORITHMS.supported_schemes();
            schemes.extend(PSS_KEY_SCHEMES.iter().map(|pss| pss.scheme));
            schemes
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn offer_client_auth(&self) -> bool {
        self.policy.client_auth != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.policy.client_auth == ClientAuth::Need
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.accepted_issuers
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, intermediates, now, Usage::Client)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, now, Usage::Server)?;
        if self.policy.verifies_hostnames && !Certificate::parse(leaf)?.is_valid_for(&host.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
