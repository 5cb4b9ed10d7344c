//! What the leader deletes of its own accord: the ephemerals of sessions that end, and expired containers and TTL
//! nodes.
//!
//! Only so many deletions are in flight at a time, so that clients' writes never queue behind many.
//!
//! A session with few ephemerals ends in one transaction. A session with many *ends in steps*:
//!
//! 1. A createSession opens the session again with a timeout of zero. Every server records that, Apache too. From then
//!    on no Zabra server serves the session, and any later Zabra leader goes on ending it. So no client can go on in a
//!    session that has lost some of its ephemerals.
//! 2. Multis delete the ephemerals, a limited number at a time.
//! 3. The usual closeSession comes last, and only that tells the client that its session is over.
//!
//! Older servers treat the first step otherwise. Apache serves the session until the last step, and Zabra's first
//! release answers a request to close the session at the first step. So while the ensemble may have such a member, a
//! session ends in steps only if one transaction would be large enough to endanger the quorum.

use std::collections::VecDeque;

use tracing::info;
use zabra_tree::Tree;
use zabra_wire::client::{ANY_VERSION, MultiHeader, Operation};
use zabra_wire::txn::Header;
use zabra_wire::{ErrorCode, OpCode, Put, SessionId, Zxid};

use super::container_scan::ContainerScan;
use super::proposer::Proposer;
use super::session_tracker::SessionTracker;
use crate::Settings;
use crate::writer::Now;

/// The timeout that the tree records for a session which has begun to end in steps.
pub(in crate::writer) const ENDING_TIMEOUT_MS: i32 = 0;

/// The cxid of a write that the leader makes in a client's session. No Apache server takes it for the xid of a client's
/// request.
pub(super) const OWN_CXID: i32 = i32::MIN;
/// While the ensemble may have an older peer, one transaction deletes up to this many times the usual limit.
const LIMIT_FACTOR_FOR_OLDER_PEERS: usize = 25;
/// A session with fewer ephemerals than the limit divided by this number ends at once, whatever else is in flight.
const SMALL_SESSIONS_IN_LIMIT: usize = 64;

/// Deletions that are proposed and not yet applied.
#[derive(Default)]
struct Deletions {
    by_transaction: VecDeque<(Zxid, usize)>,
    count: usize,
}

impl Deletions {
    fn add(&mut self, zxid: Zxid, count: usize) {
        self.by_transaction.push_back((zxid, count));
        self.count += count;
    }

    fn retire(&mut self, applied: Zxid) {
        while let Some((_, count)) = self.by_transaction.pop_front_if(|(zxid, _)| *zxid <= applied) {
            self.count -= count;
        }
    }
}

pub(super) struct Cleanup {
    scan: ContainerScan,
    /// The sessions that are ending in steps. Each gets one step, and then goes to the back.
    ending: VecDeque<SessionId>,
    /// A session whose last step must be the request to close it, which waits at the front of the leader's queue. At
    /// any other closeSession an Apache server hangs up on its client, without replying to that request.
    closed_by_request: Option<SessionId>,
    /// The deletions in flight that the leader has decided on.
    own: Deletions,
    /// The deletions in flight that clients have caused by closing sessions. They are counted apart, so that clients
    /// who keep closing sessions cannot keep dead sessions from expiring.
    of_clients: Deletions,
    /// The latest multi of deletes. Until it is applied, the tree does not show how many ephemerals are left.
    last_step: Zxid,
    /// [`crate::Budgets::deletions`].
    limit: usize,
    /// The limit on the length of one multi of deletes.
    longest_step: usize,
    /// The sessions that have expired since [`Self::take_expired_count`].
    expired_count: u64,
}

impl Cleanup {
    pub fn new(settings: &Settings, tree: &Tree, now: Now) -> Self {
        let begun_by_earlier_leaders = tree.sessions().filter(|(_, timeout_ms)| *timeout_ms == ENDING_TIMEOUT_MS);
        Self {
            scan: ContainerScan::new(settings.features.reap_interval, now),
            ending: begun_by_earlier_leaders.map(|(session, _)| session).collect(),
            closed_by_request: None,
            own: Deletions::default(),
            of_clients: Deletions::default(),
            last_step: Zxid::ZERO,
            limit: settings.budgets.deletions,
            longest_step: settings.max_txn() / 4,
            expired_count: 0,
        }
    }

    pub fn take_expired_count(&mut self) -> u64 {
        std::mem::take(&mut self.expired_count)
    }

    /// Whether the session has too many ephemerals to end in one transaction at this moment.
    pub fn ends_in_steps(&self, session: SessionId, proposer: &Proposer<'_>) -> bool {
        let count = proposer.tree.ephemeral_count_of(session);
        if proposer.zab.may_have_older_peers() {
            return count >= self.limit
                && (count >= self.limit * LIMIT_FACTOR_FOR_OLDER_PEERS || self.is_ending(session));
        }
        // When many sessions close at once, the later ones are queued too. Their ephemerals still go in one
        // transaction.
        count >= self.limit || (self.of_clients.count >= self.limit && count > self.limit / SMALL_SESSIONS_IN_LIMIT)
    }

    fn is_ending(&self, session: SessionId) -> bool {
        self.ending.contains(&session)
    }

    /// Proposes the end that a client has asked for, or the first step of that end.
    pub fn close_session(&mut self, header: Header, sessions: &mut SessionTracker, proposer: &mut Proposer<'_>) {
        let deletions = self.end_session(header, sessions, proposer);
        self.of_clients.add(header.zxid, deletions);
        if self.closed_by_request == Some(header.session) {
            self.closed_by_request = None;
            self.ending.retain(|session| *session != header.session);
        }
    }

    /// Sees to it that every step but the last gets proposed. The caller proposes the last with
    /// [`Self::close_session`], once [`Self::ends_in_steps`] is false.
    pub fn prepare_close(&mut self, header: Header, sessions: &mut SessionTracker, proposer: &mut Proposer<'_>) {
        if !self.is_ending(header.session) {
            self.end_session(Header { cxid: OWN_CXID, ..header }, sessions, proposer);
        }
        self.closed_by_request = Some(header.session);
    }

    /// Proposes the whole end of a session, or its first step. Returns how many deletions that proposal makes.
    fn end_session(&mut self, header: Header, sessions: &mut SessionTracker, proposer: &mut Proposer<'_>) -> usize {
        sessions.close(header.session, header.zxid);
        if !self.ends_in_steps(header.session, proposer) {
            proposer.propose_own(header, OpCode::CLOSE_SESSION, &[]);
            return proposer.tree.ephemeral_count_of(header.session);
        }
        proposer.propose_own(header, OpCode::CREATE_SESSION, &ENDING_TIMEOUT_MS.to_be_bytes());
        if !self.is_ending(header.session) {
            self.ending.push_back(header.session);
        }
        0
    }

    /// Whether another step would find something to do at once.
    pub fn is_due(&self, sessions: &SessionTracker, tree: &Tree, now: Now) -> bool {
        let can_end = !self.ending.is_empty() && tree.zxid() >= self.last_step;
        self.own.count < self.limit && (can_end || sessions.has_expired() || self.scan.is_due(now))
    }

    pub fn retire(&mut self, applied: Zxid) {
        self.own.retire(applied);
        self.of_clients.retire(applied);
    }

    /// Proposes the deletions that are due, as far as the limit allows.
    pub fn step(&mut self, sessions: &mut SessionTracker, proposer: &mut Proposer<'_>) {
        self.expire_sessions(sessions, proposer);
        self.delete_expired_nodes(proposer);
        self.continue_ending_sessions(proposer);
    }

    fn expire_sessions(&mut self, sessions: &mut SessionTracker, proposer: &mut Proposer<'_>) {
        while self.own.count < self.limit
            && let Some(session) = sessions.next_expired(proposer.now.monotonic)
            && let Some(header) = proposer.next_header()
        {
            info!(%session, "session expired");
            self.expired_count += 1;
            let deletions = self.end_session(Header { session, ..header }, sessions, proposer);
            self.own.add(header.zxid, 1 + deletions);
        }
    }

    fn delete_expired_nodes(&mut self, proposer: &mut Proposer<'_>) {
        let tree = proposer.tree;
        let mut paths = self.scan.next_paths(tree, proposer.now).into_iter();
        while self.own.count < self.limit
            && let Some(header) = proposer.next_header()
            && let Some(path) = paths.next()
        {
            self.scan.note_seen(path);
            if proposer.preparer.has_expired(tree, path, proposer.now.unix_ms) {
                proposer.propose_own(header, OpCode::DELETE_CONTAINER, Vec::new().put(path));
                self.own.add(header.zxid, 1);
            }
        }
    }

    fn continue_ending_sessions(&mut self, proposer: &mut Proposer<'_>) {
        while self.own.count < self.limit
            && proposer.tree.zxid() >= self.last_step
            && let Some(header) = proposer.next_header()
            && let Some(session) = self.ending.pop_front()
        {
            let left = proposer.tree.ephemeral_count_of(session);
            if left >= self.limit {
                let multi = self.multi_of_deletes(session, proposer);
                proposer.propose_own(header, OpCode::MULTI, &multi);
                self.own.add(header.zxid, self.limit);
                self.last_step = header.zxid;
                self.ending.push_back(session);
            } else if self.closed_by_request == Some(session) {
                self.ending.push_back(session);
                break;
            } else {
                proposer.propose_own(Header { session, ..header }, OpCode::CLOSE_SESSION, &[]);
                self.own.add(header.zxid, 1 + left);
            }
        }
    }

    /// The body of a multi that deletes the session's next ephemerals.
    fn multi_of_deletes(&self, session: SessionId, proposer: &Proposer<'_>) -> Vec<u8> {
        let mut body = Vec::new();
        for path in proposer.preparer.ephemerals(proposer.tree, session).take(self.limit) {
            if !body.is_empty() && body.len() + path.len() > self.longest_step {
                break;
            }
            let delete = Operation::Delete { path, version: ANY_VERSION };
            body.put(MultiHeader::new(OpCode::DELETE, ErrorCode::OK)).put(delete);
        }
        body.put(MultiHeader::END);
        body
    }
}
