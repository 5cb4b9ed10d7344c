//! What only the leader's writer does: it turns every server's requests into proposals, and expires sessions and nodes.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`requests`] | The queue of requests, and the checks that come before the tree's |
//! | [`proposer`] | From one write to one proposal |
//! | [`session_tracker`] | Each session's clock, and the server that it writes through |
//! | [`cleanup`], [`container_scan`] | The writes that the leader makes of its own accord |
//! | [`reconfig`] | Changes of membership |
//! | [`write_limit`] | Refusing writes that a voter has no capacity for |
//!
//! None of this state is replicated. A new leader builds it afresh from the tree.

mod cleanup;
mod container_scan;
mod proposer;
mod reconfig;
mod requests;
mod session_tracker;
mod write_limit;

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;
use zabra_tree::auth::AclRules;
use zabra_tree::{Preparer, Tree};
use zabra_wire::client::Reconfig;
use zabra_wire::quorum::Capacity;
use zabra_wire::{ErrorCode, Membership, OpCode, SessionId, Zxid};
use zabra_zab::Peer;

pub(super) use self::cleanup::ENDING_TIMEOUT_MS;
use self::proposer::Proposer;
pub(super) use self::requests::Origin;
use self::requests::Requests;
use super::Now;
use super::leader_request::{LeaderRequest, empty_write};
use crate::{Refusal, Refusals, Settings};

const QUOTA_WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Exists for as long as this server leads.
pub(super) struct LeaderState {
    requests: Requests,
    preparer: Preparer,
    /// The buffer that each transaction is encoded in.
    scratch: Vec<u8>,
    /// The work of proposing in the current step so far.
    work: usize,
    /// Whether the last step ended while it could have proposed more.
    has_more_to_do: bool,
    quota_warning_due: Duration,
}

impl LeaderState {
    pub fn new(settings: Arc<Settings>, tree: &Tree, now: Now) -> Self {
        Self {
            preparer: Preparer::new(
                tree,
                settings.max_txn(),
                settings.features.rules,
                AclRules::clone(&settings.access.acl_rules),
            ),
            requests: Requests::new(settings, tree, now),
            scratch: Vec::new(),
            work: 0,
            has_more_to_do: false,
            quota_warning_due: Duration::ZERO,
        }
    }

    pub fn enqueue(&mut self, origin: Origin, request: LeaderRequest, now: Now) {
        self.requests.enqueue(origin, request, now);
    }

    pub fn begin_step(&mut self) {
        self.work = 0;
    }

    pub fn has_more_to_do(&self) -> bool {
        self.has_more_to_do
    }

    /// Forgets the proposals up to `applied`, which the tree holds by now.
    pub fn retire(&mut self, applied: Zxid) {
        self.preparer.retire(applied);
        self.requests.retire(applied);
    }

    /// Passes the syncs that wait for no write to ZAB. This goes on even while the leader may not propose.
    pub fn start_syncs(&mut self, zab: &mut Peer) {
        self.requests.start_syncs(zab);
        self.has_more_to_do = false;
    }

    /// Proposes as much as ZAB and this step allow. `own_capacity` is that of this server.
    pub fn propose(&mut self, zab: &mut Peer, tree: &Tree, own_capacity: Capacity, now: Now) {
        self.requests.note_capacities(zab, own_capacity);
        let Self { preparer, scratch, work, .. } = self;
        let proposer = &mut Proposer { zab, tree, now, preparer, scratch, work: *work };
        if let Some(inherited) = proposer.zab.inherited_change()
            && let Some(header) = proposer.next_header()
        {
            let next = Membership { version: header.zxid, ..inherited.clone() };
            proposer.propose_own(header, OpCode::RECONFIG, next.to_string().as_bytes());
        }
        if let Some(header) = proposer.next_header()
            && proposer.zab.needs_a_proposal()
        {
            proposer.propose_own(header, OpCode::MULTI, &empty_write(SessionId::NONE, 0).body);
        }
        let has_work_left = self.requests.propose(proposer);
        self.has_more_to_do = has_work_left && proposer.zab.next_zxid().is_some();
        self.work = proposer.work;
        if let Some(path) = self.preparer.take_over_soft_quota()
            && now.monotonic >= self.quota_warning_due
        {
            warn!(%path, "a soft quota is exceeded");
            self.quota_warning_due = now.monotonic + QUOTA_WARNING_INTERVAL;
        }
    }

    /// How many sessions have expired since the last call.
    pub fn take_expired_count(&mut self) -> u64 {
        self.requests.take_expired_count()
    }

    /// Adds the writes that have been refused since the last call to the server's counts.
    pub fn report_refusals(&mut self, refusals: &Refusals) {
        let refused = self.preparer.take_refused();
        refusals.add(Refusal::Acl, refused.by_acl);
        for namespace in &refused.by_hard_quota {
            refusals.note_over_quota(namespace);
        }
        refusals.add(Refusal::Full, refused.by_write_limit);
        refusals.add(Refusal::TooLarge, refused.by_length);
    }

    /// Proposes a change of membership that no client has asked for. `None` if ZAB cannot take a proposal at the
    /// moment.
    pub fn reconfigure(
        &mut self,
        zab: &mut Peer,
        tree: &Tree,
        now: Now,
        change: &Reconfig<'_>,
    ) -> Option<Result<(), ErrorCode>> {
        let Self { preparer, scratch, .. } = self;
        let mut proposer = Proposer { zab, tree, now, preparer, scratch, work: 0 };
        let header = proposer.next_header()?;
        match self.requests.next_membership(proposer.zab, change, header.zxid) {
            Ok(membership) => {
                proposer.propose_own(header, OpCode::RECONFIG, membership.as_bytes());
                Some(Ok(()))
            }
            // A refusal goes straight back to the caller, and so needs no transaction.
            Err(refusal) => Some(Err(refusal)),
        }
    }
}
