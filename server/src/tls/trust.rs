//! Whether to believe the other side's certificate.
//!
//! Chains are webpki's to check. Java also believes two kinds that the web does not, and ensembles use both: a
//! certificate that is itself in the trust store, and one of version 1, which `openssl x509 -req` long made by default.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::certificate::{Certificate, decode};
use super::{ClientAuth, TlsSettings};

#[derive(Debug)]
pub(super) struct Trust {
    trusted: Vec<CertificateDer<'static>>,
    /// Those of them that may sign others.
    authorities: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    client_auth: ClientAuth,
    checks_hosts: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        settings: &TlsSettings,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, Error> {
        let (mut authorities, mut roots) = (Vec::new(), RootCertStore::empty());
        for der in &trusted {
            let parsed = decode(der)?;
            if parsed.is_ca() || (parsed.version() == X509Version::V1 && parsed.issuer() == parsed.subject()) {
                roots.add(der.clone())?;
                authorities.push(der.clone());
            }
        }
        Ok(Self {
            trusted,
            authorities,
            roots,
            client_auth: settings.client_auth,
            checks_hosts: settings.checks_hosts,
            algorithms,
        })
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        let parsed = decode(leaf)?;
        let (validity, seconds) = (parsed.validity(), now.as_secs() as i64);
        if seconds < validity.not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        }
        if seconds > validity.not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        if self.trusted.contains(leaf) || (parsed.version() == X509Version::V1 && self.has_signed(&parsed)) {
            return Ok(());
        }
        let chain = EndEntityCert::try_from(leaf).and_then(|leaf| {
            leaf.verify_for_usage(self.algorithms.all, &self.roots.roots, intermediates, now, usage, None, None)
                .map(drop)
        });
        chain.map_err(|cause| match cause {
            webpki::Error::UnknownIssuer | webpki::Error::UnsupportedCertVersion => {
                CertificateError::UnknownIssuer.into()
            }
            other => CertificateError::Other(rustls::OtherError(std::sync::Arc::new(other))).into(),
        })
    }

    /// Name constraints are not checked here, so an authority that has any does not count.
    fn has_signed(&self, leaf: &X509Certificate<'_>) -> bool {
        self.authorities.iter().flat_map(decode).any(|authority| {
            authority.subject().as_raw() == leaf.issuer().as_raw()
                && matches!(authority.name_constraints(), Ok(None))
                && leaf.verify_signature(Some(authority.public_key())).is_ok()
        })
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(leaf)?.public_key;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid = of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }
}

/// What the two traits have in common.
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
            verify_tls13_signature_with_raw_key(
                message,
                &Certificate::parse(leaf)?.public_key,
                signed,
                &self.algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn offer_client_auth(&self) -> bool {
        self.client_auth != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Need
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
        self.verify(leaf, intermediates, now, KeyUsage::client_auth()).map(|()| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, now, KeyUsage::server_auth())?;
        if self.checks_hosts && !Certificate::parse(leaf)?.is_valid_for(&host.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
