//! The `ZookeeperCluster` resource. Doc comments on its fields are what `kubectl explain` prints.

mod crd;
mod rules;
mod spec;
mod status;

pub use crd::crd_yaml;
pub use spec::{MAX_OBSERVERS, MAX_TIMEOUT, MAX_VOTERS, Resources, TICK_RANGE, ZookeeperCluster, ZookeeperClusterSpec};
pub use status::{MemberRole, MemberStatus, ZookeeperClusterStatus};
