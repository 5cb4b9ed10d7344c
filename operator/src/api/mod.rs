//! The `ZookeeperCluster` resource. Doc comments on its fields are what `kubectl explain` prints.

pub mod config;
mod crd;
mod pods;
mod rules;
mod security;
mod spec;
mod status;

pub use crd::crd_yaml;
pub use pods::Resources;
pub use security::{ClientCertificates, Ingress};
pub use spec::{MAX_OBSERVERS, MAX_TIMEOUT, MAX_VOTERS, Retention, TICK_RANGE, ZookeeperCluster, ZookeeperClusterSpec};
pub use status::{
    CONDITIONS, MemberRole, MemberStatus, PeerCertificateStatus, SessionBoundsStatus, ZookeeperClusterStatus,
};
