//! What the leader deletes of its own accord: the ephemerals of sessions that end, containers, and nodes with a TTL.
//!
//! Only so many deletions are in flight at a time, so that clients' writes never queue behind many.
//!
//! A session with few ephemerals ends in one transaction. One with many ends in steps. The first opens the session
//! again with a timeout of zero, which every server records, Apache's too. From then on the session is served nowhere,
//! and any later leader takes it for expired. So no client can go on in a session that has lost some of its ephemerals.
//! The last step is the usual closeSession, and only that tells the client that its session is over.

use std::collections::VecDeque;

use tracing::info;
use zabra_tree::Tree;
use zabra_wire::client::{ANY_VERSION, MultiHeader, Operation};
use zabra_wire::txn::Header;
use zabra_wire::{ErrorCode, OpCode, Put, SessionId, Zxid};

use super::Now;
use super::proposer::Proposer;
use super::reaper::Reaper;
use super::sessions::Sessions;
use crate::Settings;

/// No Apache server takes this for the xid of one of its clients' requests.
pub(super) const OWN_CXID: i32 = i32::MIN;

pub(super) struct Chores {
    reaper: Reaper,
    /// Sessions that are ending in steps. They take turns.
    ending: VecDeque<SessionId>,
    /// The deletions that are proposed up to `proposed_through`. They count until the tree has all of them.
    in_flight: usize,
    proposed_through: Zxid,
    limit: usize,
    longest_step: usize,
}

impl Chores {
    pub fn new(settings: &Settings, tree: &Tree, now: Now) -> Self {
        Self {
            reaper: Reaper::new(settings.features.reap_interval, now),
            ending: tree.sessions().filter(|(_, timeout_ms)| *timeout_ms == 0).map(|(session, _)| session).collect(),
            in_flight: 0,
            proposed_through: Zxid::ZERO,
            limit: settings.budgets.deletions,
            longest_step: settings.max_txn() / 4,
        }
    }

    pub fn ends_in_steps(&self, session: SessionId, tree: &Tree) -> bool {
        tree.ephemeral_count_of(session) >= self.limit
    }

    pub fn is_ending(&self, session: SessionId) -> bool {
        self.ending.contains(&session)
    }

    /// Proposes the end of the header's session, or the first step of it.
    pub fn end_session(&mut self, header: Header, sessions: &mut Sessions, proposer: &mut Proposer<'_>) {
        sessions.close(header.session, header.zxid);
        if !self.ends_in_steps(header.session, proposer.tree) {
            proposer.propose_own(header, OpCode::CLOSE_SESSION, &[]);
            return;
        }
        proposer.propose_own(header, OpCode::CREATE_SESSION, &0_i32.to_be_bytes());
        if !self.is_ending(header.session) {
            self.ending.push_back(header.session);
        }
    }

    /// Whether another step would find something to do at once.
    pub fn are_due(&self, sessions: &Sessions, now: Now) -> bool {
        let has_ending = !self.ending.is_empty() && self.in_flight == 0;
        has_ending || (self.in_flight < self.limit && (sessions.has_expired() || self.reaper.is_due(now)))
    }

    pub fn retire(&mut self, applied: Zxid) {
        if applied >= self.proposed_through {
            self.in_flight = 0;
        }
    }

    pub fn step(&mut self, sessions: &mut Sessions, proposer: &mut Proposer<'_>) {
        let was_idle = self.in_flight == 0;
        self.expire_sessions(sessions, proposer);
        self.reap(proposer);
        // Until the last step is applied, the tree does not show how many ephemerals are left.
        if was_idle {
            self.go_on_ending(proposer);
        }
    }

    fn note_proposed(&mut self, zxid: Zxid, deletions: usize) {
        (self.in_flight, self.proposed_through) = (self.in_flight + deletions, zxid);
    }

    fn expire_sessions(&mut self, sessions: &mut Sessions, proposer: &mut Proposer<'_>) {
        while self.in_flight < self.limit
            && let Some(session) = sessions.next_expired(proposer.now.monotonic)
            && let Some(header) = proposer.header(session, 0)
        {
            info!(%session, "session expired");
            self.note_proposed(header.zxid, 1 + proposer.tree.ephemeral_count_of(session));
            self.end_session(header, sessions, proposer);
        }
    }

    fn reap(&mut self, proposer: &mut Proposer<'_>) {
        let tree = proposer.tree;
        let mut round = self.reaper.resume(tree, proposer.now);
        while self.in_flight < self.limit
            && let Some(header) = proposer.header(SessionId::NONE, 0)
            && let Some(path) = round.next()
        {
            self.reaper.note_seen(path);
            if proposer.pending.has_perished(tree, path, proposer.now.unix_ms) {
                proposer.propose_own(header, OpCode::DELETE_CONTAINER, Vec::new().put(path));
                self.note_proposed(header.zxid, 1);
            }
        }
    }

    fn go_on_ending(&mut self, proposer: &mut Proposer<'_>) {
        let Some(header) = proposer.header(SessionId::NONE, 0) else { return };
        let Some(session) = self.ending.pop_front() else { return };
        if self.ends_in_steps(session, proposer.tree) {
            let mut body = Vec::new();
            for path in proposer.pending.ephemerals(proposer.tree, session).take(self.limit) {
                if !body.is_empty() && body.len() + path.len() > self.longest_step {
                    break;
                }
                let delete = Operation::Delete { path, version: ANY_VERSION };
                body.put(MultiHeader::new(OpCode::DELETE, ErrorCode::OK)).put(delete);
            }
            proposer.propose_own(header, OpCode::MULTI, body.put(MultiHeader::END));
            self.ending.push_back(session);
        } else {
            proposer.propose_own(Header { session, ..header }, OpCode::CLOSE_SESSION, &[]);
        }
        self.note_proposed(header.zxid, self.limit);
    }
}
