//! Sockets: listening, dialling, and moving bytes with or without TLS.
//!
//! A connection starts on tokio, which accepts or dials it and runs its TLS handshake and, between servers,
//! its SASL login. The result is a [`Stream`], which then moves to the `epoll` loop of a shard or of the writer. This
//! module knows nothing of those threads.

mod connection_counts;
mod dial;
mod http_transport;
mod link;
mod listen;
mod peer_sasl;
mod readiness;
mod stream;
mod transport;

pub use self::connection_counts::{ConnectionCounts, LimitReached, Permit};
pub use self::dial::Dialler;
pub use self::http_transport::HttpTransport;
pub use self::link::Link;
pub use self::listen::{
    UnauthenticatedTasks, accept, bind, bind_any, bind_resolved, check_port_is_free, hang_up_on_all_during, resolve,
};
pub use self::readiness::Readiness;
pub use self::stream::Stream;
pub use self::transport::{PeerTransport, Transport, Transports};
