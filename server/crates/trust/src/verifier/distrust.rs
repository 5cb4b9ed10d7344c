//! The reasons for which a certificate is not believed.

use std::fmt;
use std::sync::Arc;

use rustls::{CertificateError, OtherError};

/// The message calls the certificate "it". It quotes nothing, and holds no time.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("it is damaged")]
    Damaged,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    NotValidYet,
    #[error("it has an issuer that has expired, or is not valid yet")]
    IssuerOutOfDate,
    #[error("it is not in the trust store, and has no chain to an authority there")]
    UnknownIssuer,
    #[error("it does not allow this use: its extended key usage, or an issuer's, lacks {0}")]
    WrongUsage(&'static str),
    #[error("it is an authority's, and its key usage lacks digitalSignature")]
    OnlyForIssuing,
    #[error("it has a signature with SHA-1 or MD5 in its chain, which is unsafe")]
    WeakHash,
    #[error("it has an RSA key of fewer than 2048 bits in its chain, which is unsafe")]
    ShortRsaKey,
    #[error("it has an RSA-PSS signature in its chain whose salt is not as long as its hash, which Zabra cannot check")]
    UnusualPssSalt,
    #[error("it has a critical extension in its chain that Zabra does not know")]
    UnknownCriticalExtension,
    #[error("it is not allowed by the constraints of an issuer")]
    Constrained,
}

/// rustls prints an error that is not its own with `Debug`, and that text ends up in the log.
impl fmt::Debug for Distrust {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl From<Distrust> for rustls::Error {
    fn from(cause: Distrust) -> Self {
        Self::InvalidCertificate(match cause {
            Distrust::Damaged => CertificateError::BadEncoding,
            Distrust::Expired => CertificateError::Expired,
            Distrust::NotValidYet => CertificateError::NotValidYet,
            Distrust::UnknownIssuer => CertificateError::UnknownIssuer,
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }
}
