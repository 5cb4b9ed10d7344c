//! Quotas. A client sets a quota by writing nodes, and each server keeps the usage in a node beside them.
//!
//! The quota on `/a/b` is the data of `/zookeeper/quota/a/b/zookeeper_limits`, and its usage is the data of
//! `zookeeper_stats` next to that node. Here `/a/b` is called the quota root. A change counts towards the nearest quota
//! root above it, and towards no other.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use crate::node::Node;
use crate::quota_nodes::{self, BYTES, COUNT, HARD_BYTES, HARD_COUNT, LIMITS, STATS, quota_root_of};
use crate::walk::Descendants;
use crate::{Tree, path};

/// A number of nodes and of bytes of data, or a change in those numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub count: i64,
    pub bytes: i64,
}

impl Usage {
    fn of_subtree(top: Option<&Node>) -> Self {
        top.map_or_else(Self::default, |top| {
            let below: usize = Descendants::of("", top).map(|node| node.data_length()).sum();
            Self { count: 1 + i64::from(top.descendants()), bytes: (top.data_length() + below) as i64 }
        })
    }

    fn recorded_in(stats: &Node) -> Self {
        Self { count: field(stats, COUNT).unwrap_or(-1), bytes: field(stats, BYTES).unwrap_or(-1) }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { count: self.count.saturating_add(other.count), bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + Self { count: -other.count, bytes: -other.bytes }
    }
}

/// The sums of the quotas below one top-level node, which Apache's metrics call a namespace. A limit that is not set
/// counts as -1, as it does there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceQuota {
    pub count_limit: i64,
    pub bytes_limit: i64,
    pub count_usage: i64,
    pub bytes_usage: i64,
}

/// The name of the top-level node that `path` lies in.
pub(crate) fn namespace_of(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

/// What a node counted for before a change, and the quota root that it counts towards.
pub(crate) struct UsageBefore<'a> {
    quota_root: &'a str,
    usage: Usage,
}

/// Passing a soft limit is logged. Passing a hard limit fails the write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Soft,
    Hard,
}

/// The quota root, if `path` is the node that holds a quota's limits.
pub(crate) fn quota_root_of_limits_node(path: &str) -> Option<&str> {
    quota_root_of(path, LIMITS)
}

fn field(node: &Node, wanted: &str) -> Option<i64> {
    quota_nodes::field(node.data()?, wanted)
}

impl Tree {
    /// The longest prefix of `path` that has a quota.
    fn nearest_quota_root<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.quota_count == 0 {
            return None;
        }
        // The nodes below /zookeeper/quota mirror the paths that have quotas.
        let mut mirror = self.node(path::QUOTA)?;
        let mut length = 0;
        let mut nearest = None;
        for name in path::names(path)? {
            let Some(below) = mirror.child(name) else { break };
            mirror = below;
            length += 1 + name.len();
            if mirror.child(LIMITS).is_some() {
                nearest = Some(&path[..length]);
            }
        }
        nearest
    }

    /// The strictest limit that growing by `growth` at `path` would pass, with its quota root.
    pub(crate) fn exceeded_limit<'a>(&self, path: &'a str, growth: Usage) -> Option<(Limit, &'a str)> {
        let quota_root = self.nearest_quota_root(path)?;
        let limits = self.node(&quota_nodes::path_of(quota_root, LIMITS))?;
        let next = Usage::recorded_in(self.node(&quota_nodes::path_of(quota_root, STATS))?) + growth;
        let exceeded = |hard, soft, growth: i64, next: i64| {
            let given = |kind, name| Some((kind, field(limits, name).filter(|limit| *limit >= 0)?));
            let (kind, limit) = given(Limit::Hard, hard).or_else(|| given(Limit::Soft, soft))?;
            (growth != 0 && next > limit).then_some(kind)
        };
        let by_count = exceeded(HARD_COUNT, COUNT, growth.count, next.count);
        Some((by_count.max(exceeded(HARD_BYTES, BYTES, growth.bytes, next.bytes))?, quota_root))
    }

    /// `None` unless a quota covers `path`.
    #[inline]
    pub(crate) fn usage_before_change<'a>(&self, path: &'a str) -> Option<UsageBefore<'a>> {
        Some(UsageBefore { quota_root: self.nearest_quota_root(path)?, usage: self.usage_at(path) })
    }

    /// Records the usage after a change to the node at `path`.
    pub(crate) fn update_usage(&mut self, path: &str, before: UsageBefore<'_>) {
        let growth = self.usage_at(path) - before.usage;
        // Replay over a fuzzy snapshot can take a whole subtree away.
        if growth.count < -1 || (growth.count < 0 && self.node(path).is_some()) {
            self.recount(before.quota_root);
        } else {
            self.record_usage(before.quota_root, |recorded| recorded + growth);
        }
    }

    /// The number of nodes from `path` down, and the bytes of the node at `path` alone.
    fn usage_at(&self, path: &str) -> Usage {
        let usage = |node: &Node| Usage { count: 1 + i64::from(node.descendants()), bytes: node.data_length() as i64 };
        self.node(path).map(usage).unwrap_or_default()
    }

    /// Fills in the usage of a new quota, if `path` is the node that holds a quota's usage.
    pub(crate) fn count_usage_if_stats_node(&mut self, path: &str) {
        if let Some(quota_root) = quota_root_of(path, STATS) {
            self.recount(quota_root);
        }
    }

    /// The quotas of the first `limit` namespaces that have any.
    pub fn quotas_by_namespace(&self, limit: usize) -> BTreeMap<String, NamespaceQuota> {
        let mut sums = BTreeMap::<String, NamespaceQuota>::new();
        let Some(top) = self.node(path::QUOTA) else { return sums };
        let mut records = Descendants::of(path::QUOTA, top);
        while let Some(limits) = records.next() {
            let Some(quota_root) = quota_root_of_limits_node(records.path()) else { continue };
            let namespace = namespace_of(quota_root);
            if sums.len() == limit && !sums.contains_key(namespace) {
                break;
            }
            let limit_of =
                |hard, soft| field(&limits, hard).filter(|hard| *hard >= 0).or(field(&limits, soft)).unwrap_or(-1);
            let usage = self.node(&quota_nodes::path_of(quota_root, STATS)).map(Usage::recorded_in).unwrap_or_default();
            let sum = sums.entry(namespace.into()).or_default();
            sum.count_limit = sum.count_limit.saturating_add(limit_of(HARD_COUNT, COUNT));
            sum.bytes_limit = sum.bytes_limit.saturating_add(limit_of(HARD_BYTES, BYTES));
            sum.count_usage = sum.count_usage.saturating_add(usage.count);
            sum.bytes_usage = sum.bytes_usage.saturating_add(usage.bytes);
        }
        sums
    }

    /// Counts every usage afresh, because a fuzzy snapshot may hold a usage and its nodes from different moments.
    pub(crate) fn recount_quotas(&mut self) {
        let Some(top) = self.node(path::QUOTA) else { return };
        let mut records = Descendants::of(path::QUOTA, top);
        while records.next().is_some() {
            if let Some(quota_root) = quota_root_of_limits_node(records.path()) {
                self.recount(quota_root);
            }
        }
    }

    fn recount(&mut self, quota_root: &str) {
        let usage = Usage::of_subtree(self.node(quota_root));
        self.record_usage(quota_root, |_| usage);
    }

    /// Rewrites the stats node of a quota. This leaves the node's versions and times alone, and fires no watch.
    fn record_usage(&mut self, quota_root: &str, update: impl FnOnce(Usage) -> Usage) {
        let path = quota_nodes::path_of(quota_root, STATS);
        if let Some(Usage { count, bytes }) = self.node(&path).map(Usage::recorded_in).map(update) {
            self.set_data(&path, Some(format!("count={count},bytes={bytes}").as_bytes()), |_| ());
        }
    }
}
