//! Why an admin call failed.

use std::io;

use http_body_util::LengthLimitError;
use hyper::StatusCode;
use rustls::{AlertDescription, CertificateError};

/// Why an admin call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address or the token cannot be written in an HTTP request. Nothing was sent.
    #[error(transparent)]
    InvalidRequest(#[from] hyper::http::Error),
    /// The connection could not be made, or broke before the reply ended. The text is the root cause. The server may or
    /// may not have carried the call out.
    #[error("{0}")]
    Unreachable(String),
    /// The server's certificate is not the one that [`Tls`](super::Tls) expects. Nothing was sent.
    #[error("the server's certificate failed verification: {0}")]
    Untrusted(String),
    /// TLS has failed for another reason, as when the server speaks none or asks for a client certificate.
    #[error("TLS failed: {0}")]
    Tls(String),
    /// No reply came within the [`Timeouts`](super::Timeouts). The server may or may not have carried the call out.
    #[error("timed out")]
    TimedOut,
    /// The server replied with a status other than success. `reason` is the reply's text, or else the status in words.
    #[error("HTTP {status}: {reason}")]
    Refused { status: StatusCode, reason: String },
    /// The reply claimed success, but its body is too long, or is not what a Zabra server sends.
    #[error(transparent)]
    InvalidReply(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Whether the failure only means "not now": the call did not reach the server, the server is not ready (503), or
    /// the call does not suit the state that the server is in (409). Such failures are normal while an ensemble
    /// changes, and the caller should look again and retry.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::TimedOut => true,
            Self::Refused { status, .. } => matches!(*status, StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE),
            Self::InvalidRequest(_) | Self::Untrusted(_) | Self::Tls(_) | Self::InvalidReply(_) => false,
        }
    }

    /// For a failure to read a body whose length is limited.
    pub(super) fn unreadable(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        if error.is::<LengthLimitError>() { Self::InvalidReply(error) } else { Self::unreachable(&*error) }
    }

    /// Keeps only the root cause, because the HTTP library's own layers say nothing but "client error".
    ///
    /// The limit on connecting and the limit on the whole call may end at the same moment. Both give the same error, or
    /// else a status that quotes the error would change from one attempt to the next.
    pub(super) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            return Self::TimedOut;
        }
        if let Some(error) = error.downcast_ref() {
            return Self::of_tls(error);
        }
        // A port that speaks only TLS answers plain HTTP with an alert.
        if error.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse) {
            return Self::Unreachable("the reply is not HTTP: this port may speak only TLS".into());
        }
        // The `source` of an I/O error skips the error that it wraps.
        if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            return Self::unreachable(wrapped);
        }
        match error.source() {
            Some(cause) => Self::unreachable(cause),
            None => Self::Unreachable(error.to_string()),
        }
    }

    /// Puts an error of rustls in words that say what to look at.
    pub fn of_tls(error: &rustls::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
        match error {
            InvalidCertificate(cause) => Self::Untrusted(match cause {
                CertificateError::UnknownIssuer => "no trusted authority has signed it".into(),
                CertificateError::NotValidForName => "it does not have the expected name".into(),
                CertificateError::Expired => "it has expired".into(),
                CertificateError::NotValidYet => "it is not valid yet".into(),
                CertificateError::Other(cause) => cause.to_string(),
                cause => cause.to_string(),
            }),
            InvalidMessage(_) => Self::Tls("the server speaks no TLS on this port".into()),
            AlertReceived(AlertDescription::CertificateRequired) => {
                Self::Tls("the server needs a client certificate".into())
            }
            AlertReceived(AlertDescription::UnknownCA) => {
                Self::Tls("the server does not trust the authority of the client certificate".into())
            }
            error => Self::Tls(error.to_string()),
        }
    }
}
