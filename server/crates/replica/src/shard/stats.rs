//! Connection stats: what a shard counts for each connection, and shows to admin commands such as `cons` and `wchc`.

use std::net::SocketAddr;
use std::ops::{AddAssign, Mul, Sub};
use std::sync::Arc;
use std::time::Duration;

use zabra_tree::auth::{IP, is_super_user};
use zabra_wire::{Identity, OpCode, SessionId, Zxid};

use crate::Traffic;
use crate::auth::user_name;

/// What a client has asked of the server, or what clients have asked of one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// Every request that is neither a write nor a ping.
    pub reads: u64,
    pub writes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Workload {
    fn combine(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            reads: combine(self.reads, other.reads),
            writes: combine(self.writes, other.writes),
            bytes_in: combine(self.bytes_in, other.bytes_in),
            bytes_out: combine(self.bytes_out, other.bytes_out),
        }
    }
}

impl AddAssign for Workload {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Sub for Workload {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl Mul<u64> for Workload {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        self.combine(self, |count, _| count.saturating_mul(factor))
    }
}

/// Who a client has proved to be. This type gives out names, and never the hash of a password.
#[derive(Clone)]
pub struct Logins(pub(super) Arc<[Identity]>);

impl Logins {
    /// Each identity but the client's address, as `scheme:name`, and `super` for a client that passes every ACL.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|identity| identity.scheme != IP).map(|identity| {
            if is_super_user(identity) {
                identity.scheme.to_string()
            } else {
                format!("{}:{}", identity.scheme, user_name(identity))
            }
        })
    }
}

impl std::fmt::Debug for Logins {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.names()).finish()
    }
}

/// A connection's latest request, and its latest reply.
#[derive(Clone, Copy, Debug)]
pub struct LastRequest {
    /// `None` from a reset of the stats until the next request.
    pub op: Option<OpCode>,
    /// The latest xid that the client has chosen, and so not a ping's. It is negative only after a reset.
    pub xid: i32,
    pub zxid: Zxid,
    pub answered_at: Duration,
    pub latency: Duration,
}

/// As in Apache, the handshake counts as a request with the xid zero.
impl Default for LastRequest {
    fn default() -> Self {
        Self {
            op: Some(OpCode::CREATE_SESSION),
            xid: 0,
            zxid: Zxid::NONE,
            answered_at: Duration::ZERO,
            latency: Duration::ZERO,
        }
    }
}

/// The stats of one connection.
#[derive(Clone, Debug)]
pub struct ConnectionStats {
    pub address: SocketAddr,
    pub has_tls: bool,
    /// When the connection was accepted.
    pub since: Duration,
    /// The session and its timeout, once the handshake has succeeded.
    pub session: Option<(SessionId, Duration)>,
    /// Here `watches` counts the watched paths.
    pub traffic: Traffic,
    pub last: LastRequest,
    /// The watched paths, in no particular order, and perhaps not all of them.
    pub watched: Vec<String>,
    pub logins: Logins,
    /// Since the connection was accepted.
    pub workload: Workload,
    /// When bytes last came from the client.
    pub heard_at: Duration,
    /// The bytes of requests that wait for their turn.
    pub input_bytes: usize,
    /// The bytes of replies and events that the socket has not taken.
    pub output_bytes: usize,
}

/// One connection's counters. Each method that counts adds the same to `total`, which is the shard's.
#[derive(Default)]
pub(super) struct Counters {
    traffic: Traffic,
    last: LastRequest,
    /// These three make up a [`Workload`]. They are never reset, because a survey subtracts earlier values from them.
    pub reads: u64,
    pub writes: u64,
    pub bytes_sent: u64,
}

impl Counters {
    /// Starts the totals that Apache's commands show again.
    pub fn reset(&mut self) {
        self.traffic = Traffic::default();
        self.last = LastRequest { op: None, xid: -1, ..LastRequest::default() };
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub fn last(&self) -> LastRequest {
        self.last
    }

    pub fn note_received(&mut self, count: usize, total: &mut Traffic) {
        self.traffic.received += count as u64;
        total.received += count as u64;
    }

    /// Counts a packet that answers no request: an event, or the response to a handshake or a four-letter word.
    pub fn note_sent(&mut self, total: &mut Traffic) {
        self.traffic.sent += 1;
        total.sent += 1;
    }

    pub fn note_answers(&mut self, count: usize, latency: Duration, now: Duration, total: &mut Traffic) {
        self.traffic.note_answers(count, latency);
        total.note_answers(count, latency);
        self.last.answered_at = now;
        self.last.latency = latency;
    }

    #[inline]
    pub fn note_last_request(&mut self, op: OpCode, xid: i32) {
        if matches!(op, OpCode::AUTH | OpCode::SASL) {
            return;
        }
        self.last.op = Some(op);
        if xid >= 0 {
            self.last.xid = xid;
        }
    }

    pub fn note_last_zxid(&mut self, zxid: Zxid) {
        self.last.zxid = zxid;
    }
}
