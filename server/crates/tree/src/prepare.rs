//! The leader's step from a request to a transaction, which Apache calls preparing.
//!
//! The leader does not wait for one write to commit before it prepares the next. So each write is checked against the
//! tree as it will be once all earlier proposals have committed. The [`Overlay`] holds that difference, and the
//! [`Checker`] holds the rules.

use std::collections::VecDeque;

use smol_str::SmolStr;
use zabra_wire::client::Operation;
use zabra_wire::txn::{Body, Digest, Header, Lifetime, Txn};
use zabra_wire::{ErrorCode, Identity, OpCode, Put, Reader, SessionId, Zxid};

use crate::Tree;
use crate::auth::{AclRules, Caller};
use crate::checker::{Checker, failed_steps};
use crate::overlay::Overlay;

/// What zoo.cfg may choose about writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// Whether nodes may have a TTL.
    pub ttl: bool,
    /// Whether a write that would pass a hard quota fails.
    pub enforce_quota: bool,
    /// The age at which a container expires although it never had a child.
    pub unused_container_ms: Option<i64>,
}

/// A write to be checked, and the header that its transaction will have.
#[derive(Clone, Copy, Debug)]
pub struct WriteRequest<'a> {
    pub header: Header,
    pub op: OpCode,
    /// The request's body. For a reconfig it is instead the text of the resulting membership.
    pub body: &'a [u8],
    /// What the client has proved, for the ACL checks.
    pub identities: &'a [Identity],
    /// Any objection that the leader has before the tree is consulted, such as that the session has moved. A malformed
    /// body is reported ahead of it, as in Apache.
    pub admission: Result<(), ErrorCode>,
    pub limit: WriteLimit,
}

/// Which writes the voters have the memory and disk for, from the most to the fewest. Any other write fails with "quota
/// exceeded".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteLimit {
    Unlimited,
    /// Only writes that leave the tree no larger.
    NoGrowth,
    /// Only writes that leave the tree smaller, or that store no data in the log.
    OnlyShrinking,
    /// Only writes that store no data. Even a shorter value takes memory while a snapshot holds the old value.
    NoData,
}

impl WriteLimit {
    /// `growth` is what the transaction adds to the tree's memory.
    fn allows(self, body: &Body<'_>, growth: isize) -> bool {
        match self {
            Self::Unlimited => true,
            Self::NoGrowth => growth <= 0,
            Self::OnlyShrinking => growth < 0 || !stores_data(body),
            Self::NoData => !stores_data(body),
        }
    }
}

/// How many writes have been refused, by cause. A multi counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RefusedWrites {
    pub by_acl: u64,
    /// For each such write, the name of the top-level node that it was for.
    pub by_hard_quota: Vec<SmolStr>,
    pub by_write_limit: u64,
    /// The transaction would have been longer than followers take.
    pub by_length: u64,
}

/// Turns requests into transactions, and remembers the effects of the transactions that are proposed and not yet
/// applied.
#[derive(Debug)]
pub struct Preparer {
    overlay: Overlay,
    max_txn_length: usize,
    rules: Rules,
    acl_rules: AclRules,
    over_soft_quota: Option<SmolStr>,
    refused: RefusedWrites,
    /// The transactions in flight that add to the tree's memory, oldest first, each with the bytes that it adds.
    growths: VecDeque<(Zxid, usize)>,
    /// The sum of `growths`.
    growth: usize,
}

impl Preparer {
    pub fn new(tree: &Tree, max_txn_length: usize, rules: Rules, acl_rules: AclRules) -> Self {
        Self {
            overlay: Overlay::over(tree),
            max_txn_length,
            rules,
            acl_rules,
            over_soft_quota: None,
            refused: RefusedWrites::default(),
            growths: VecDeque::new(),
            growth: 0,
        }
    }

    /// Replaces the contents of `out` by the encoded transaction for `write`. A failed write yields a transaction too.
    pub fn prepare(&mut self, tree: &Tree, write: &WriteRequest<'_>, out: &mut Vec<u8>) {
        if let Err(code) = self.check_and_encode(tree, write, out) {
            self.overlay.discard();
            let (op, body) = refusal(write, code);
            self.encode(write.header, op, body, out);
        }
        if let Ok(growth @ 1..) = usize::try_from(self.overlay.growth()) {
            self.growths.push_back((write.header.zxid, growth));
            self.growth += growth;
        }
        self.overlay.keep();
    }

    /// After an error, the caller must discard the edits that this has left in the overlay.
    #[inline]
    fn check_and_encode(&mut self, tree: &Tree, write: &WriteRequest<'_>, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
        let mut deleted_ephemerals = Vec::new();
        let mut checker = Checker {
            overlay: &mut self.overlay,
            tree,
            write,
            caller: Caller { identities: write.identities, rules: &self.acl_rules },
            rules: self.rules,
            over_soft_quota: &mut self.over_soft_quota,
            refused: &mut self.refused,
            bytes_left: self.max_txn_length,
        };
        let body = checker.check(&mut deleted_ephemerals)?;
        if !write.limit.allows(&body, self.overlay.growth()) {
            self.refused.by_write_limit += 1;
            return Err(ErrorCode::QUOTA_EXCEEDED);
        }
        self.encode(write.header, write.op, body, out);
        // Followers would refuse a longer transaction, and would do so again after every election.
        if out.len() > self.max_txn_length {
            self.refused.by_length += 1;
            return Err(ErrorCode::BAD_ARGUMENTS);
        }
        Ok(())
    }

    #[inline]
    fn encode(&self, header: Header, op: OpCode, body: Body<'_>, out: &mut Vec<u8>) {
        out.clear();
        out.put(Txn { header, op, body, digest: Some(Digest::ours(self.overlay.digest())) });
    }

    /// The most that the transactions in flight add to either figure of the tree's [`crate::Footprint`].
    pub fn growth(&self) -> usize {
        self.growth
    }

    /// The session's ephemerals in the tree that no transaction in flight deletes.
    pub fn ephemerals<'a>(&self, tree: &'a Tree, session: SessionId) -> impl Iterator<Item = &'a str> {
        let paths = tree.ephemerals.get(&session).into_iter().flatten().map(SmolStr::as_str);
        paths.filter(move |path| {
            self.overlay.get(tree, path).is_some_and(|node| node.meta.owner.session() == Some(session))
        })
    }

    /// Whether the node is a container or a TTL node that is due to be deleted at `time`, given the writes in flight.
    pub fn has_expired(&self, tree: &Tree, path: &str, time: i64) -> bool {
        self.overlay.get(tree, path).is_some_and(|node| {
            let older_than = |millis| time.saturating_sub(node.meta.mtime) > millis;
            node.children == 0
                && match node.meta.owner.lifetime() {
                    Lifetime::Container => {
                        node.meta.creations != 0 || self.rules.unused_container_ms.is_some_and(older_than)
                    }
                    Lifetime::Ttl { millis } => self.rules.ttl && older_than(millis),
                    Lifetime::Persistent | Lifetime::Ephemeral => false,
                }
        })
    }

    /// The path of a soft quota that a write has passed since the last call.
    pub fn take_over_soft_quota(&mut self) -> Option<SmolStr> {
        self.over_soft_quota.take()
    }

    /// The writes that have been refused since the last call.
    pub fn take_refused(&mut self) -> RefusedWrites {
        std::mem::take(&mut self.refused)
    }

    /// Forgets the transactions up to `applied`, which the tree must have applied.
    pub fn retire(&mut self, applied: Zxid) {
        self.overlay.retire(applied);
        while let Some((_, growth)) = self.growths.pop_front_if(|(zxid, _)| *zxid <= applied) {
            self.growth -= growth;
        }
    }
}

/// The type and body of the transaction for a write that fails as a whole.
///
/// A multi fails at its first operation, because Apache's C client aborts on a reply that lacks a result for each
/// operation.
fn refusal(write: &WriteRequest<'_>, code: ErrorCode) -> (OpCode, Body<'static>) {
    if write.op == OpCode::MULTI
        && let Ok(operations) = Operation::decode_multi(&mut Reader::new(write.body))
        && !operations.is_empty()
    {
        return (OpCode::MULTI, Body::Multi(failed_steps(code, operations.len()).collect()));
    }
    (OpCode::ERROR, Body::Error(code))
}

fn stores_data(body: &Body<'_>) -> bool {
    match body {
        Body::Create(_) | Body::SetData { .. } | Body::SetAcl { .. } => true,
        Body::Multi(steps) => body.failure().is_none() && steps.iter().any(|(_, step)| stores_data(step)),
        Body::CreateSession { .. }
        | Body::CloseSession { .. }
        | Body::Delete { .. }
        | Body::Check { .. }
        | Body::Error(_) => false,
    }
}
