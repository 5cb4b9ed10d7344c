//! The forwarder takes the requests of this server's clients to the leader, and matches transactions to them.
//!
//! Apache closes every connection when the leader changes, and leaves each client to find out what became of its
//! writes. The forwarder keeps the connections open, and sends the writes again.
//!
//! # Sending writes again after a change of leader
//!
//! **The rule.** A write applies at most once, and a session's writes apply in the order in which the client sent them.
//! If the connection survives, each write applies exactly once.
//!
//! **The mechanism.** It rests on three facts.
//!
//! 1. A leader turns every forwarded write into a transaction, even one that fails, and does so in the order in which
//!    this server sent them. Each write goes under a tag, which comes back as the transaction's cxid. So the oldest
//!    sent request is always the next one to be answered.
//! 2. Before a server serves in a new epoch, it has applied the whole history that the new leader inherited. ZAB
//!    commits nothing of an older epoch after that point. So a write that has not come back by then never will, and
//!    sending it again cannot apply it twice. It goes ahead of all newer requests, which keeps the order.
//! 3. A session's move to another server is a transaction. When this server applies one, it closes the session's
//!    connection here, and drops that connection's requests. So it never sends an old write after the client has gone
//!    on elsewhere.
//!
//! Where one of these facts cannot be relied on, connections are closed instead, and their clients learn that the
//! outcome is unknown:
//!
//! | After | Because | Closed |
//! | --- | --- | --- |
//! | Rejoining the same epoch | The leader may or may not still have a sent write, so fact 2 fails | Those with
//! requests in flight |
//! | An Apache leader | It moves sessions without a transaction, so fact 3 fails | All |
//! | A skipped epoch | That epoch may have had an Apache leader | All |
//! | A snapshot from the leader | It does not say which writes it holds, so fact 1 fails | All |
//!
//! **Without it.** Sending again on rejoining the same epoch could create two sequential nodes for one request. Sending
//! again after an unseen move could overwrite the client's newer write with its older one.

mod answers;
mod attachments;
mod pending;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use zabra_tree::auth::AclRules;
use zabra_wire::quorum::Touch;
use zabra_wire::{Dialect, OpCode, ServerId, SessionId};
use zabra_zab::Leadership;

use self::attachments::{Attachments, Stage};
use self::pending::{PendingRequest, SyncWaiter};
use super::Now;
use super::leader_request::LeaderRequest;
use crate::audit::AuditTrail;
use crate::long_replies::LongReplies;
use crate::messages::{CommitBatch, Submission};
use crate::{ConnectionId, Entropy};

struct SentRequest {
    /// The cxid that the request went under. The client's own xid would not do, because xids may repeat.
    tag: i32,
    request: PendingRequest,
}

pub(super) struct Forwarder {
    attachments: Attachments,
    /// Requests that have not been sent to the current leader, oldest first.
    unsent: VecDeque<PendingRequest>,
    /// Requests whose transactions have not been applied, oldest first.
    sent: VecDeque<SentRequest>,
    next_tag: u32,
    /// The closeSession requests of sessions that end in several transactions. Each is answered after the last.
    closing: HashMap<ConnectionId, Bytes>,
    /// The waiters that the next sync will serve.
    waiters: Vec<SyncWaiter>,
    /// The waiters of each sync that is on its way, oldest first.
    syncs_sent: VecDeque<Vec<SyncWaiter>>,
    /// The last activity of connections that have closed. Nobody waits for it to be confirmed.
    last_touches: Vec<Touch>,
    last_session_id: SessionId,
    last_leadership: Option<Leadership>,
    /// Rises whenever all connections are forgotten. See [`crate::shared_state::View::generation`].
    generation: u64,
    long_replies: Arc<LongReplies>,
    /// For the reads that writes carry.
    acl_rules: Arc<AclRules>,
    dropped_count: u64,
    unanswered_count: u64,
    /// Set while the audit log is on. It lies here because only the forwarder knows whose write a transaction is.
    pub audit: Option<AuditTrail>,
}

impl Forwarder {
    /// `seed` is random, so that a transaction of an earlier run is unlikely to carry one of this run's tags.
    pub fn new(
        server: ServerId,
        long_replies: Arc<LongReplies>,
        acl_rules: Arc<AclRules>,
        seed: u64,
        now: Now,
    ) -> Self {
        Self {
            attachments: Attachments::default(),
            unsent: VecDeque::new(),
            sent: VecDeque::new(),
            next_tag: (seed >> 32) as u32,
            closing: HashMap::default(),
            waiters: Vec::new(),
            syncs_sent: VecDeque::new(),
            last_touches: Vec::new(),
            // Apache's layout: 8 bits of the server's id, 40 bits of the time, and a counter.
            last_session_id: SessionId(
                u64::from(server.session_prefix()) << 56 | ((now.unix_ms as u64) << 24) >> 8 | 1,
            ),
            last_leadership: None,
            generation: 0,
            long_replies,
            acl_rules,
            dropped_count: 0,
            unanswered_count: 0,
            audit: None,
        }
    }

    /// How many requests were not sent to the leader, because their connections had closed.
    pub fn dropped_count(&self) -> u64 {
        self.dropped_count
    }

    /// How many requests were applied after their connections had closed.
    pub fn unanswered_count(&self) -> u64 {
        self.unanswered_count
    }

    /// Takes a shard's submission. Nothing is sent until [`Self::dispatch`].
    pub fn submit(&mut self, submission: Submission, batch: &mut CommitBatch) {
        match submission {
            // The shard is about to close this connection, with all others of its generation.
            Submission::Connect { generation, .. } if generation != self.generation => {}
            Submission::Connect { connection, session: Some(session), timeout_ms, .. } => {
                self.attachments.attach(session, connection, batch);
                self.unsent.push_back(PendingRequest::ResumeSession(connection, Touch { session, timeout_ms }));
            }
            Submission::Connect { connection, session: None, timeout_ms, .. } => {
                self.last_session_id.0 += 1;
                let session = self.last_session_id;
                self.attachments.attach(session, connection, batch);
                self.unsent.push_back(PendingRequest::OpenSession(connection, Touch { session, timeout_ms }));
            }
            Submission::Write(write) => self.unsent.push_back(PendingRequest::Write(write)),
            Submission::Sync(connection) => self.waiters.push(SyncWaiter::Client(connection)),
            Submission::Activity(report) => self.waiters.push(SyncWaiter::Report(report)),
            Submission::Disconnected { connection, last_touch } => {
                self.last_touches.extend(last_touch);
                self.closing.remove(&connection);
                self.attachments.detach(connection);
            }
        }
    }

    /// An Apache leader has refused to revalidate the session, so its end is on the way.
    pub fn note_session_ending(&mut self, session: SessionId) {
        self.attachments.finish_connecting(session, Stage::Doomed);
    }

    /// Whether the request's connection is still its session's. The writes of an older connection must not be sent,
    /// since they could land behind those of the newer one.
    #[inline]
    fn is_current(&self, request: &PendingRequest) -> bool {
        request.connection().is_none_or(|connection| self.attachments.contains(connection))
    }

    /// Forgets every connection and request. Returns the new generation, which tells the shards to close their
    /// connections.
    pub fn forget_all(&mut self) -> u64 {
        self.audit_sent_as_unknown();
        self.attachments.clear();
        self.unsent.clear();
        self.sent.clear();
        self.closing.clear();
        self.waiters.clear();
        self.syncs_sent.clear();
        self.generation += 1;
        self.generation
    }

    /// The sent writes are about to be forgotten. They may still apply, and no other server would put them in its audit
    /// log.
    fn audit_sent_as_unknown(&mut self) {
        let Some(audit) = &mut self.audit else { return };
        for sent in &self.sent {
            if let PendingRequest::Write(write) = &sent.request {
                audit.note_write(write, None);
            }
        }
    }

    /// Decides what becomes of the requests in flight as a leadership begins. Returns the generation of the connections
    /// that go on.
    ///
    /// Every transaction that ZAB has committed must have been applied first.
    pub fn begin_leadership(&mut self, leadership: Leadership, batch: &mut CommitBatch) -> u64 {
        let Some(last) = self.last_leadership.replace(leadership) else { return self.generation };
        let has_skipped_an_epoch = leadership.epoch.0 > last.epoch.0 + 1;
        if !last.dialect.logs_session_moves() || has_skipped_an_epoch {
            return self.forget_all();
        }
        if leadership.epoch <= last.epoch {
            self.audit_sent_as_unknown();
        }
        // A sync changes nothing, so it can always be sent again.
        self.waiters.extend(self.syncs_sent.drain(..).flatten());
        while let Some(SentRequest { request, .. }) = self.sent.pop_back() {
            if leadership.epoch > last.epoch {
                self.unsent.push_front(request);
            } else if self.is_current(&request) {
                self.attachments.evict(request.session(), batch);
            }
        }
        self.generation
    }

    /// Passes all that is unsent to `send`, in the order in which the leader must get it.
    pub fn dispatch(&mut self, leadership: Leadership, entropy: &Entropy, mut send: impl FnMut(LeaderRequest)) {
        if !self.last_touches.is_empty() {
            send(LeaderRequest::Touch(std::mem::take(&mut self.last_touches)));
        }
        if !self.waiters.is_empty() {
            self.dispatch_sync(leadership.dialect, &mut send);
        }
        while let Some(request) = self.unsent.pop_front() {
            // Tags are negative, so that no Apache server takes one for the xid of its own client.
            let tag = (self.next_tag | 1 << 31) as i32;
            let write = request.to_write(tag, leadership.dialect, entropy);
            // A client may hang up straight after it has asked to close its session, and that request still counts.
            if !self.is_current(&request) && write.op != OpCode::CLOSE_SESSION {
                self.dropped_count += 1;
                continue;
            }
            if let PendingRequest::ResumeSession(_, touch) = request {
                send(LeaderRequest::MoveSession(touch));
            }
            send(LeaderRequest::Write(write));
            self.next_tag = self.next_tag.wrapping_add(1);
            self.sent.push_back(SentRequest { tag, request });
        }
    }

    /// Sends one sync for all waiters. Their touches go first, so the answer to the sync also confirms the touches.
    fn dispatch_sync(&mut self, dialect: Dialect, send: &mut impl FnMut(LeaderRequest)) {
        let waiters = std::mem::take(&mut self.waiters);
        for waiter in &waiters {
            if let SyncWaiter::Report(report) = waiter {
                send(LeaderRequest::Touch(report.touches.clone()));
            }
        }
        if dialect.has_quorum_sync() {
            send(LeaderRequest::Sync);
            self.syncs_sent.push_back(waiters);
        } else {
            self.unsent.push_back(PendingRequest::Barrier(waiters));
        }
    }

    /// Confirms the activity reports of one sync, ahead of the clients that wait for the tree. `position` counts from
    /// the oldest unfinished sync.
    pub fn confirm_reports(&mut self, position: usize, batch: &mut CommitBatch) {
        let Some(waiters) = self.syncs_sent.get_mut(position) else { return };
        for report in waiters.extract_if(.., |waiter| matches!(waiter, SyncWaiter::Report(_))) {
            report.release(batch);
        }
    }

    /// The oldest sync has been answered, and the tree has all that was committed before the answer.
    pub fn finish_sync(&mut self, batch: &mut CommitBatch) {
        for waiter in self.syncs_sent.pop_front().unwrap_or_default() {
            waiter.release(batch);
        }
    }
}
