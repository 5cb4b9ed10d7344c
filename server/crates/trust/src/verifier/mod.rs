//! Decides whether to believe the other side's certificate.
//!
//! A certificate is believed if it is within its dates, and one of these holds:
//!
//! 1. It is itself in the trust store.
//! 2. It has version 1, which `openssl x509 -req` long made by default, and an authority in the trust store signed it.
//! 3. webpki finds a chain from it to an authority in the trust store.
//!
//! The verifiers of rustls have only the third rule. Java has all three, and real ensembles rely on each, so this
//! module supplies a verifier of its own. For the same reason the handshake's signature is checked against the bare
//! public key: webpki cannot parse a certificate of version 1.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::{X509Certificate, X509Version};

use crate::certificate::{Certificate, decode};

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
#[derive(Debug)]
pub struct Verifier {
    /// Every certificate in the trust store.
    trusted: Vec<CertificateDer<'static>>,
    /// The trusted certificates that may sign others.
    authorities: Vec<CertificateDer<'static>>,
    /// The same authorities, in the form that webpki takes.
    roots: RootCertStore,
    policy: Policy,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        policy: Policy,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, Error> {
        let mut authorities = Vec::new();
        let mut roots = RootCertStore::empty();
        for der in &trusted {
            if is_authority(&decode(der)?) {
                roots.add(der.clone())?;
                authorities.push(der.clone());
            }
        }
        Ok(Self { trusted, authorities, roots, policy, algorithms })
    }

    /// Applies the three rules at the top of this file.
    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        let parsed = decode(leaf)?;
        check_dates(&parsed, now)?;
        if self.trusted.contains(leaf) {
            return Ok(());
        }
        if parsed.version() == X509Version::V1 && self.is_signed_by_an_authority(&parsed) {
            return Ok(());
        }
        self.verify_chain(leaf, intermediates, now, usage).map_err(|cause| match cause {
            // A certificate of version 1 gets this far only if no trusted authority has signed it.
            webpki::Error::UnknownIssuer | webpki::Error::UnsupportedCertVersion => {
                CertificateError::UnknownIssuer.into()
            }
            // A self-signed authority gets this far only if it is not in the trust store.
            webpki::Error::CaUsedAsEndEntity if parsed.issuer() == parsed.subject() => {
                CertificateError::UnknownIssuer.into()
            }
            other => CertificateError::Other(OtherError(Arc::new(other))).into(),
        })
    }

    fn verify_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), webpki::Error> {
        let leaf = EndEntityCert::try_from(leaf)?;
        leaf.verify_for_usage(self.algorithms.all, &self.roots.roots, intermediates, now, usage, None, None)?;
        Ok(())
    }

    /// This function does not enforce name constraints, so an authority that has any does not count. Otherwise such an
    /// authority could escape its constraints by signing a certificate of version 1.
    fn is_signed_by_an_authority(&self, leaf: &X509Certificate<'_>) -> bool {
        self.authorities.iter().flat_map(decode).any(|authority| {
            authority.subject().as_raw() == leaf.issuer().as_raw()
                && matches!(authority.name_constraints(), Ok(None))
                && leaf.verify_signature(Some(authority.public_key())).is_ok()
        })
    }

    /// Checks that the other side of a TLS 1.2 handshake holds the private key of `leaf`.
    fn verify_tls12(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public_key = Certificate::parse(leaf)?.public_key;
        let public_key = RawPublicKeyEntity::try_from(&public_key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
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
        let public_key = Certificate::parse(leaf)?.public_key;
        verify_tls13_signature_with_raw_key(message, &public_key, signed, &self.algorithms)
    }
}

/// Whether a trusted certificate may sign others. Without this check, the holder of any trusted certificate could make
/// certificates for any name. Version 1 has no way to say that it is an authority, so there self-signed is enough.
fn is_authority(certificate: &X509Certificate<'_>) -> bool {
    certificate.is_ca() || (certificate.version() == X509Version::V1 && certificate.issuer() == certificate.subject())
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = now.as_secs() as i64;
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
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
            self.algorithms.supported_schemes()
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
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, intermediates, now, KeyUsage::client_auth())?;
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
        self.verify(leaf, intermediates, now, KeyUsage::server_auth())?;
        if self.policy.verifies_hostnames && !Certificate::parse(leaf)?.is_valid_for(&host.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
