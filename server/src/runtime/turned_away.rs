//! Counts of the connections that never reach a shard or the writer, for the metrics.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::net::LimitReached;

/// Clients past `maxClientCnxns`.
pub static BY_ADDRESS_LIMIT: Counter = Counter::new();
/// Clients past `maxCnxns`, or past the limit on open files.
pub static BY_TOTAL_LIMIT: Counter = Counter::new();
/// Failed TLS handshakes on the client ports.
pub static CLIENT_HANDSHAKES: Counter = Counter::new();
/// Failed TLS handshakes on the quorum port and the election port.
pub static PEER_HANDSHAKES: Counter = Counter::new();

pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// A caller that only hangs up is not counted, because that is what a load balancer's health check does.
    pub fn note_failed_handshake(&self, error: &io::Error) {
        if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
            self.add_one();
        }
    }
}

pub fn note_limit_reached(limit: LimitReached) {
    match limit {
        LimitReached::PerAddress => BY_ADDRESS_LIMIT.add_one(),
        LimitReached::Total => BY_TOTAL_LIMIT.add_one(),
    }
}
