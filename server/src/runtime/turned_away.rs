//! Counts of the connections that never reach a shard or the writer, for the metrics.

use std::io;

use crate::net::LimitReached;
use crate::process::Counter;

/// Clients past `maxClientCnxns`.
pub static BY_ADDRESS_LIMIT: Counter = Counter::new();
/// Clients past `maxCnxns`, or past the limit on open files.
pub static BY_TOTAL_LIMIT: Counter = Counter::new();
/// Failed TLS handshakes on the client ports.
pub static CLIENT_HANDSHAKES: FailedHandshakes = FailedHandshakes(Counter::new());
/// Failed TLS handshakes on the quorum port and the election port.
pub static PEER_HANDSHAKES: FailedHandshakes = FailedHandshakes(Counter::new());

pub struct FailedHandshakes(Counter);

impl FailedHandshakes {
    pub fn get(&self) -> u64 {
        self.0.get()
    }

    /// A caller that only hangs up is not counted, because that is what a load balancer's health check does.
    pub fn note_failed_handshake(&self, error: &io::Error) {
        if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
            self.0.add(1);
        }
    }
}

pub fn note_limit_reached(limit: LimitReached) {
    match limit {
        LimitReached::PerAddress => BY_ADDRESS_LIMIT.add(1),
        LimitReached::Total => BY_TOTAL_LIMIT.add(1),
    }
}
