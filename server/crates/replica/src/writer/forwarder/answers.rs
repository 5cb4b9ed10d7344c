//! The way back: what each committed transaction means for this server's clients.
//!
//! The writer calls [`Forwarder::before_apply`], applies the transaction, and calls [`Forwarder::after_apply`].

use tracing::warn;
use zabra_tree::auth::Caller;
use zabra_tree::{Tree, put_write_reply};
use zabra_wire::quorum::Touch;
use zabra_wire::txn::Txn;
use zabra_wire::{ErrorCode, OpCode, Stat};

use super::Forwarder;
use super::attachments::Stage;
use super::pending::{PendingRequest, decode_header};
use crate::auth::password::PasswordKind;
use crate::long_replies::BudgetRule;
use crate::messages::{Admission, ClientWrite, CommitBatch, Delivery, reads_in};
use crate::writer::leader::ENDING_TIMEOUT_MS;
use crate::{ConnectionId, Refusal};

/// The reply to a carried read is copied into the batch only below this length. A longer one is shared.
const LONG_REPLY: usize = 4 << 10;

impl Forwarder {
    /// Takes the request that `txn` answers, if it is one of this server's and its connection is still there. The reads
    /// that the request carries are answered from `tree`, which `txn` has not changed yet.
    pub fn before_apply(&mut self, txn: &Txn<'_>, tree: &Tree, batch: &mut CommitBatch) -> Option<PendingRequest> {
        let header = txn.header;
        let sent =
            self.sent.pop_front_if(|sent| sent.tag == header.cxid && sent.request.session() == header.session)?;
        // A client that hangs up straight after its write is audited all the same.
        if let Some(audit) = &mut self.audit
            && let PendingRequest::Write(write) = &sent.request
        {
            audit.note_write(write, Some(txn));
        }
        if !self.is_current(&sent.request) {
            self.unanswered_count += 1;
            return None;
        }
        if let PendingRequest::Write(write) = &sent.request
            && !self.answer_carried_reads(write, tree, batch)
        {
            warn!(session = %header.session, "closing a connection: there is no room for its long replies");
            batch.push(write.connection, Delivery::Refused(Refusal::Evicted));
            self.attachments.evict(header.session, batch);
            return None;
        }
        Some(sent.request)
    }

    /// Returns false if a long reply does not fit even in the lenient budget.
    ///
    /// That is rare. The shard lets a write carry reads only if their replies, at their present length, fit the
    /// budget. So it happens only if the nodes have grown a great deal while the write was in flight.
    #[inline]
    fn answer_carried_reads(&self, write: &ClientWrite, tree: &Tree, batch: &mut CommitBatch) -> bool {
        let connection = write.connection;
        let caller = Caller { identities: &write.identities, rules: &self.acl_rules };
        for read in reads_in(&write.reads) {
            let outcome =
                batch.push_read_reply(connection, |out| tree.read_unless_long(&read, caller, LONG_REPLY, out));
            if outcome.is_denied {
                batch.push(connection, Delivery::Refused(Refusal::Acl));
            }
            if let Some(long) = outcome.long {
                let Some(body) = self.long_replies.share(long, BudgetRule::Lenient) else { return false };
                batch.push_read_reply(connection, |out| body.put_header(out, read.xid, tree.zxid()));
                batch.push(connection, Delivery::LongBody(body));
            }
            if let Some(watch) = outcome.watch {
                batch.push_watch(connection, watch);
            }
        }
        true
    }

    /// Answers the request that [`Self::before_apply`] returned. `stats` come from applying `txn` to `tree`.
    pub fn after_apply(
        &mut self,
        request: Option<PendingRequest>,
        txn: &Txn<'_>,
        stats: &[Stat],
        tree: &Tree,
        batch: &mut CommitBatch,
    ) {
        match request {
            Some(PendingRequest::Write(write)) => self.answer_write(write, txn, stats, batch),
            Some(PendingRequest::OpenSession(connection, touch) | PendingRequest::ResumeSession(connection, touch)) => {
                self.answer_connect(connection, touch, txn, tree, batch);
            }
            Some(PendingRequest::Barrier(waiters)) => {
                for waiter in waiters {
                    waiter.release(batch);
                }
            }
            None => self.note_foreign_transaction(txn, batch),
        }
    }

    #[inline]
    fn answer_write(&mut self, write: ClientWrite, txn: &Txn<'_>, stats: &[Stat], batch: &mut CommitBatch) {
        let ClientWrite { connection, session, request, .. } = write;
        if let Some((_, ErrorCode::SESSION_MOVED)) = txn.body.failure() {
            self.attachments.evict(session, batch);
        } else if txn.op == OpCode::CREATE_SESSION {
            // The request was a closeSession, and this is only the first step of the session's end.
            self.closing.insert(connection, request);
        } else {
            batch.push_write_reply(connection, |out| put_write_reply(out, &decode_header(&request), txn, stats));
            if txn.op == OpCode::CLOSE_SESSION {
                self.attachments.evict(session, batch);
            }
        }
    }

    /// Admits the client, or tells it that its session is over, or closes the connection so that the client tries
    /// again.
    fn answer_connect(
        &mut self,
        connection: ConnectionId,
        touch: Touch,
        txn: &Txn<'_>,
        tree: &Tree,
        batch: &mut CommitBatch,
    ) {
        let session = touch.session;
        match tree.session_timeout_ms(session) {
            None => batch.push(connection, Delivery::Expired),
            Some(_) if txn.body.failure().is_some() => {}
            // Only an Apache leader accepts a write of a session that has begun to end in steps.
            Some(ENDING_TIMEOUT_MS) => batch.push(connection, Delivery::Expired),
            Some(recorded_ms) => {
                if self.attachments.finish_connecting(session, Stage::Admitted) {
                    // A new leader's clock runs by the timeout in the tree, so no lease may rest on a longer one.
                    let timeout_ms = touch.timeout_ms.min(recorded_ms);
                    let password = PasswordKind::of(tree, session);
                    batch.push(connection, Delivery::Admitted(Admission { session, timeout_ms, password }));
                    return;
                }
            }
        }
        self.attachments.evict(session, batch);
    }

    /// Handles a transaction that answers no request of this server's.
    ///
    /// If such a transaction succeeds in a session that has been admitted here, then that session has ended, or has
    /// moved to another server. Either way its connection here is closed.
    #[inline]
    fn note_foreign_transaction(&mut self, txn: &Txn<'_>, batch: &mut CommitBatch) {
        let session = txn.header.session;
        if txn.op == OpCode::CLOSE_SESSION
            && let Some(connection) = self.attachments.connection_of(session)
            && let Some(request) = self.closing.remove(&connection)
        {
            // This is the last step of an end that the client asked for.
            batch.push_write_reply(connection, |out| put_write_reply(out, &decode_header(&request), txn, &[]));
            self.attachments.evict(session, batch);
        } else if txn.body.failure().is_none() && self.attachments.stage_of(session) == Some(Stage::Admitted) {
            self.attachments.evict(session, batch);
        }
    }
}
