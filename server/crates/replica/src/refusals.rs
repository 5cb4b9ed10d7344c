//! Counts of what a server has refused its clients, for the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// One way in which a client did not get what it asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// An ACL forbade a request. Of writes, only the leader knows.
    Acl,
    /// A write would have passed a hard quota. Only the leader knows.
    Quota,
    /// A write needed room that a voter lacks. Only the leader knows, since the client gets the error for a quota.
    Full,
    /// A request, or the transaction or the reply that it would have caused, was too long.
    TooLarge,
    /// A request came before the login that the server requires.
    Unauthenticated,
    /// A write or a sync came in a read-only session.
    ReadOnly,
    /// An addAuth or a SASL exchange failed.
    Login,
    /// A connection had to wait for capacity in one of the [`crate::Budgets`]. Its request was answered later.
    Throttled,
    /// A connection was closed because it held too much of a budget.
    Evicted,
}

impl Refusal {
    const COUNT: usize = Self::Evicted as usize + 1;
}

/// The counts since the server started. Refusals are rare beside requests, so all threads share one set of counters.
#[derive(Debug, Default)]
pub struct Refusals {
    counts: [AtomicU64; Refusal::COUNT],
    /// The refusals by a quota, for each top-level node.
    over_quota: Mutex<BTreeMap<String, u64>>,
}

impl Refusals {
    /// Clients make quotas, so the number of top-level nodes that the metrics name needs a limit.
    pub const MAX_NAMESPACES: usize = 1000;

    pub(crate) fn note_over_quota(&self, namespace: &str) {
        self.note(Refusal::Quota);
        let mut counts = self.over_quota.lock();
        if counts.len() < Self::MAX_NAMESPACES || counts.contains_key(namespace) {
            *counts.entry(namespace.into()).or_default() += 1;
        }
    }

    pub fn over_quota_by_namespace(&self) -> BTreeMap<String, u64> {
        self.over_quota.lock().clone()
    }

    #[cold]
    pub(crate) fn note(&self, refusal: Refusal) {
        self.add(refusal, 1);
    }

    #[inline]
    pub(crate) fn add(&self, refusal: Refusal, count: u64) {
        if count > 0 {
            self.counts[refusal as usize].fetch_add(count, Ordering::Relaxed);
        }
    }

    pub fn count_of(&self, refusal: Refusal) -> u64 {
        self.counts[refusal as usize].load(Ordering::Relaxed)
    }
}
