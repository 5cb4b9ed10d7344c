//! Counts of the client connections that have passed the limits, for the metrics.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::process::Counter;

/// Connections without TLS from a loopback address.
pub static PLAIN_LOCAL: Counter = Counter::new();
/// Connections without TLS from any other address.
pub static PLAIN_REMOTE: Counter = Counter::new();
static TLS_HANDSHAKES: AtomicU64 = AtomicU64::new(0);

pub fn note_plain(from: IpAddr) {
    let counter = if from.to_canonical().is_loopback() { &PLAIN_LOCAL } else { &PLAIN_REMOTE };
    counter.add(1);
}

/// How many clients are in their TLS handshake now.
pub fn tls_handshakes() -> u64 {
    TLS_HANDSHAKES.load(Ordering::Relaxed)
}

/// Counts one TLS handshake, until it is dropped.
pub struct TlsHandshake(());

impl TlsHandshake {
    pub fn begin() -> Self {
        TLS_HANDSHAKES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for TlsHandshake {
    fn drop(&mut self) {
        TLS_HANDSHAKES.fetch_sub(1, Ordering::Relaxed);
    }
}
