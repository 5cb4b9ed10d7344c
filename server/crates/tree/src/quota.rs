//! Quotas. Clients set them by writing nodes, and each server keeps the usage beside them.
//!
//! The quota on `/a/b` is the data of `/zookeeper/quota/a/b/zookeeper_limits`, and its usage is that of
//! `zookeeper_stats` next to it. A change counts towards the nearest quota above it, and no other.

use std::ops::{Add, Sub};

use crate::node::Node;
use crate::walk::Descendants;
use crate::{Tree, path};

const LIMITS: &str = "zookeeper_limits";
const STATS: &str = "zookeeper_stats";

/// Nodes and bytes of data, or a change in them.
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
        Self { count: field(stats, "count").unwrap_or(-1), bytes: field(stats, "bytes").unwrap_or(-1) }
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

/// The state of things before a change.
pub(crate) struct Reading<'a> {
    limited: &'a str,
    usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Soft,
    Hard,
}

/// The path that a quota is on, if `path` is where its limits are kept.
pub(crate) fn limited_by(path: &str) -> Option<&str> {
    subject(path, LIMITS)
}

fn subject<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_prefix(path::QUOTA)?.strip_suffix(name)?.strip_suffix('/').filter(|subject| subject.starts_with('/'))
}

fn record_of(limited: &str, name: &str) -> String {
    format!("{}{limited}/{name}", path::QUOTA)
}

/// Reads the likes of `count=-1,bytes=-1=;byteHardLimit=9`, whose stray `=` is meant to stop old parsers.
fn field(node: &Node, wanted: &str) -> Option<i64> {
    str::from_utf8(node.data()?).ok()?.split([',', ';']).find_map(|pair| {
        let mut parts = pair.split('=');
        (parts.next() == Some(wanted)).then(|| parts.next()?.parse().ok())?
    })
}

impl Tree {
    /// The longest start of `path` that has a quota.
    fn limited_ancestor<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.quota_count == 0 {
            return None;
        }
        let (mut mirror, mut length, mut limited) = (self.node(path::QUOTA)?, 0, None);
        for name in path::names(path)? {
            let Some(below) = mirror.child(name) else { break };
            (mirror, length) = (below, length + 1 + name.len());
            limited = mirror.child(LIMITS).map(|_| &path[..length]).or(limited);
        }
        limited
    }

    /// The strictest limit that growing by `growth` at `path` would pass, with the path that it is on.
    pub(crate) fn exceeded_limit<'a>(&self, path: &'a str, growth: Usage) -> Option<(Limit, &'a str)> {
        let limited = self.limited_ancestor(path)?;
        let limits = self.node(&record_of(limited, LIMITS))?;
        let next = Usage::recorded_in(self.node(&record_of(limited, STATS))?) + growth;
        let exceeded = |hard, soft, growth: i64, next: i64| {
            let given = |kind, name| Some((kind, field(limits, name).filter(|limit| *limit >= 0)?));
            let (kind, limit) = given(Limit::Hard, hard).or_else(|| given(Limit::Soft, soft))?;
            (growth != 0 && next > limit).then_some(kind)
        };
        let by_count = exceeded("countHardLimit", "count", growth.count, next.count);
        Some((by_count.max(exceeded("byteHardLimit", "bytes", growth.bytes, next.bytes))?, limited))
    }

    /// `None` unless a quota covers `path`.
    #[inline]
    pub(crate) fn read_meter<'a>(&self, path: &'a str) -> Option<Reading<'a>> {
        Some(Reading { limited: self.limited_ancestor(path)?, usage: self.usage_at(path) })
    }

    pub(crate) fn charge(&mut self, path: &str, before: Reading<'_>) {
        let growth = self.usage_at(path) - before.usage;
        // Replay over a fuzzy snapshot can take a whole subtree away.
        if growth.count < -1 || (growth.count < 0 && self.node(path).is_some()) {
            self.recount(before.limited);
        } else {
            self.record_usage(before.limited, |recorded| recorded + growth);
        }
    }

    /// The nodes from `path` down, and the bytes of that node alone.
    fn usage_at(&self, path: &str) -> Usage {
        let usage = |node: &Node| Usage { count: 1 + i64::from(node.descendants()), bytes: node.data_length() as i64 };
        self.node(path).map(usage).unwrap_or_default()
    }

    /// Fills in the usage, if `path` is where one is kept.
    pub(crate) fn start_meter(&mut self, path: &str) {
        if let Some(limited) = subject(path, STATS) {
            self.recount(limited);
        }
    }

    /// A fuzzy snapshot may hold a usage and its nodes from different moments.
    pub(crate) fn recount_quotas(&mut self) {
        let Some(top) = self.node(path::QUOTA) else { return };
        let mut records = Descendants::of(path::QUOTA, top);
        while records.next().is_some() {
            if let Some(limited) = limited_by(records.path()) {
                self.recount(limited);
            }
        }
    }

    fn recount(&mut self, limited: &str) {
        let usage = Usage::of_subtree(self.node(limited));
        self.record_usage(limited, |_| usage);
    }

    /// Leaves the node's Stat alone, and fires no watch.
    fn record_usage(&mut self, limited: &str, update: impl FnOnce(Usage) -> Usage) {
        let path = record_of(limited, STATS);
        if let Some(Usage { count, bytes }) = self.node(&path).map(Usage::recorded_in).map(update) {
            self.set_data(&path, Some(format!("count={count},bytes={bytes}").as_bytes()), |_| ());
        }
    }
}
