//! Where a quota is kept, and the text in its nodes. Both are Apache's, so each kind of server and of command line
//! reads what the other has written.

use std::fmt;

use crate::path;

/// The nodes below this one mirror the paths that have quotas.
pub const TOP: &str = path::QUOTA;
/// The name of the node that holds a quota's [`Limits`].
pub const LIMITS: &str = "zookeeper_limits";
/// The name of the node in which the servers keep a quota's usage, as the fields [`COUNT`] and [`BYTES`].
pub const STATS: &str = "zookeeper_stats";

pub const COUNT: &str = "count";
pub const BYTES: &str = "bytes";
pub(crate) const HARD_COUNT: &str = "countHardLimit";
pub(crate) const HARD_BYTES: &str = "byteHardLimit";

/// The path of the node called `name` in the directory of the quota on `quota_root`.
pub fn path_of(quota_root: &str, name: &str) -> String {
    format!("{TOP}{quota_root}/{name}")
}

/// The quota root, if `path` is the node called `name` in some quota's directory.
pub fn quota_root_of<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_prefix(TOP)?.strip_suffix(name)?.strip_suffix('/').filter(|root| root.starts_with('/'))
}

/// Reads one number from text such as `count=-1,bytes=-1=;byteHardLimit=9`, whose stray `=` is meant to stop old
/// parsers.
pub fn field(data: &[u8], wanted: &str) -> Option<i64> {
    str::from_utf8(data).ok()?.split([',', ';']).find_map(|pair| {
        let mut parts = pair.split('=');
        if parts.next() == Some(wanted) { parts.next()?.parse().ok() } else { None }
    })
}

/// The limits of one quota. They print as the data of its node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub soft_nodes: Option<i64>,
    pub hard_nodes: Option<i64>,
    pub soft_bytes: Option<i64>,
    pub hard_bytes: Option<i64>,
}

impl Limits {
    /// A field that is negative, missing or unreadable sets no limit.
    pub fn parse(data: &[u8]) -> Self {
        let limit = |name| field(data, name).filter(|limit| *limit >= 0);
        Self {
            soft_nodes: limit(COUNT),
            hard_nodes: limit(HARD_COUNT),
            soft_bytes: limit(BYTES),
            hard_bytes: limit(HARD_BYTES),
        }
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |limit: Option<i64>| limit.unwrap_or(-1);
        write!(out, "{COUNT}={},{BYTES}={}", number(self.soft_nodes), number(self.soft_bytes))?;
        if self.hard_nodes.is_some() || self.hard_bytes.is_some() {
            write!(out, "=;{HARD_BYTES}={};{HARD_COUNT}={}", number(self.hard_bytes), number(self.hard_nodes))?;
        }
        Ok(())
    }
}
