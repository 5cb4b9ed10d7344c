//! What only the leader does: it turns every server's requests into proposals, and expires sessions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tracing::{info, warn};
use zabra_tree::{Pending, Tree, Write, auth};
use zabra_wire::client::{Operation, Reconfig};
use zabra_wire::quorum::{Forwarded, Packet, Touch};
use zabra_wire::txn::{Header, Record, Txn};
use zabra_wire::{Dialect, ErrorCode, OpCode, Put, Reader, SessionId, Zxid};
use zabra_zab::{Learner, Peer};

use super::reaper::Reaper;
use super::relay::{Work, empty_write};
use super::sessions::Sessions;
use super::{Now, reconfig};
use crate::{SessionPasswords, Settings};

const QUOTA_WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Leading {
    settings: Arc<Settings>,
    pending: Pending,
    sessions: Sessions,
    reaper: Reaper,
    /// Work in the order it came, with the learner that sent it. Each sender bounds its own share.
    backlog: VecDeque<(Option<Learner>, Work)>,
    /// A session is confirmed only behind this, or a client could go on in one that we have already ended.
    last_close: Zxid,
    quota_warning_due: Duration,
    scratch: Vec<u8>,
}

impl Leading {
    pub fn new(settings: Arc<Settings>, tree: &Tree, now: Now) -> Self {
        Self {
            pending: Pending::new(tree, settings.max_txn(), settings.features.rules),
            reaper: Reaper::new(settings.features.reap_interval, now),
            sessions: Sessions::of(tree, now.monotonic),
            backlog: VecDeque::new(),
            last_close: Zxid::ZERO,
            quota_warning_due: Duration::ZERO,
            scratch: Vec::new(),
            settings,
        }
    }

    pub fn enqueue(&mut self, from: Learner, packet: Packet, now: Now) {
        let work = match packet {
            Packet::Ping { touches, .. } => Work::Touch(touches),
            Packet::Revalidate(touch) => Work::Move(touch),
            Packet::Request(request) if request.op == OpCode::SYNC => Work::Sync,
            Packet::Request(request) => Work::Write(request),
            _ => return,
        };
        self.take(Some(from), work, now);
    }

    pub fn take(&mut self, from: Option<Learner>, work: Work, now: Now) {
        match work {
            // Never behind a backlog, or overload would expire live sessions.
            Work::Touch(touches) => touches.into_iter().for_each(|touch| self.sessions.touch(touch, now.monotonic)),
            work => self.backlog.push_back((from, work)),
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.len()
    }

    pub fn retire(&mut self, applied: Zxid) {
        self.pending.retire(applied);
    }

    /// Proposes as much as ZAB has room for.
    pub fn work(&mut self, zab: &mut Peer, tree: &Tree, now: Now) {
        for session in self.sessions.expired(now.monotonic) {
            let Some(zxid) = zab.next_zxid() else { return };
            info!(%session, "session expired");
            let close = Forwarded { op: OpCode::CLOSE_SESSION, body: Bytes::new(), ..empty_write(session, 0) };
            self.write(zab, tree, None, &close, zxid, now);
        }
        if let Some(zxid) = zab.next_zxid().filter(|_| zab.wants_a_write()) {
            self.propose_own(zab, tree, OpCode::MULTI, &empty_write(SessionId::NONE, 0).body, zxid, now);
        }
        self.reap(zab, tree, now);
        for turn in 0.. {
            let Some(zxid) = zab.next_zxid() else { break };
            if turn % Tree::WARM_BATCH == 0 && self.backlog.len() > 1 {
                tree.warm(self.backlog.iter().take(Tree::WARM_BATCH).filter_map(|(_, work)| work.target()));
            }
            let Some((from, work)) = self.backlog.pop_front() else { break };
            let server = from.map_or(self.settings.zab.id, |learner| learner.id);
            let apache = from.filter(|learner| learner.dialect == Dialect::Apache);
            match (work, from) {
                (Work::Write(request), _) => self.write(zab, tree, from, &request, zxid, now),
                (Work::Sync, None) => zab.sync(self.last_close),
                // Apache expects a sync's answer to come behind the commits of all that it forwarded before.
                (Work::Sync, Some(learner)) => {
                    zab.reply_when_synced(learner, apache.map_or(self.last_close, |_| zab.last_logged()), Packet::Sync);
                }
                (Work::Move(touch), _) => {
                    let (session, valid) = (touch.session, self.sessions.move_to(touch, server, now.monotonic));
                    // A Zabra server follows this with the empty write that records the move. Apache does not.
                    if let Some(learner) = apache {
                        self.write(zab, tree, from, &empty_write(session, i32::MIN), zxid, now);
                        zab.reply_when_synced(learner, zxid, Packet::Revalidated { session, valid });
                    }
                }
                (Work::Touch(_), _) => {}
            }
        }
        if let Some(path) = self.pending.take_over_soft_quota().filter(|_| now.monotonic >= self.quota_warning_due) {
            warn!(%path, "a soft quota is exceeded");
            self.quota_warning_due = now.monotonic + QUOTA_WARNING_INTERVAL;
        }
    }

    fn reap(&mut self, zab: &mut Peer, tree: &Tree, now: Now) {
        for _ in 0..Reaper::STRIDE {
            let Some(zxid) = zab.next_zxid().filter(|_| self.reaper.is_due(now)) else { return };
            if let Some(path) = self.reaper.advance(&self.pending, tree, now) {
                self.propose_own(zab, tree, OpCode::DELETE_CONTAINER, Vec::new().put(path), zxid, now);
            }
        }
    }

    pub fn reconfigure(
        &mut self,
        zab: &mut Peer,
        tree: &Tree,
        now: Now,
        change: &Reconfig<'_>,
    ) -> Option<Result<(), ErrorCode>> {
        let zxid = zab.next_zxid()?;
        // A refusal goes straight back to the caller, and so needs no transaction.
        let membership = self.next_membership(zab, change, zxid);
        Some(membership.map(|text| self.propose_own(zab, tree, OpCode::RECONFIG, text.as_bytes(), zxid, now)))
    }

    fn next_membership(&self, zab: &Peer, change: &Reconfig<'_>, zxid: Zxid) -> Result<String, ErrorCode> {
        if !self.settings.zab.reconfig {
            return Err(ErrorCode::RECONFIG_DISABLED);
        }
        reconfig::decide(zab, change, zxid).map(|next| next.to_string())
    }

    fn write(&mut self, zab: &mut Peer, tree: &Tree, from: Option<Learner>, request: &Forwarded, zxid: Zxid, now: Now) {
        let server = from.map_or(self.settings.zab.id, |learner| learner.id);
        let (session, op, body) = (request.session, request.op, &request.body[..]);
        let mut admitted = match op {
            OpCode::CREATE_SESSION => (Reader::new(body).get().map_err(ErrorCode::from))
                .and_then(|timeout_ms| self.sessions.open(Touch { session, timeout_ms }, server, now.monotonic)),
            OpCode::CLOSE_SESSION => {
                self.sessions.close(session);
                self.last_close = zxid;
                Ok(())
            }
            _ => match self.sessions.may_write(session, server) {
                Err(ErrorCode::SESSION_EXPIRED) if self.is_from_local_session(from, request) => Ok(()),
                admitted => admitted,
            },
        };
        let mut membership = None;
        if op == OpCode::RECONFIG {
            let decided = admitted.and_then(|()| self.next_membership(zab, &Reader::new(body).get()?, zxid));
            admitted = decided.map(|text| membership = Some(text));
        }
        let header = Header { session, cxid: request.cxid, zxid, time: now.unix_ms };
        let body = match &membership {
            Some(text) => text.as_bytes(),
            // Only the timeout, without the hash of a password.
            None if op == OpCode::CREATE_SESSION && !self.takes_secret_passwords(zab, tree) => {
                body.get(..4).unwrap_or(body)
            }
            None => body,
        };
        self.propose(zab, tree, &Write { header, op, body, identities: &request.identities, admitted });
    }

    fn takes_secret_passwords(&self, zab: &Peer, tree: &Tree) -> bool {
        match self.settings.access.session_passwords {
            SessionPasswords::Formula => false,
            SessionPasswords::Secret => true,
            SessionPasswords::AsBefore => tree.has_had_secret_passwords(),
            SessionPasswords::SecretIfOurs => {
                tree.has_had_secret_passwords() || (!zab.has_met_apache() && tree.is_blank())
            }
        }
    }

    /// An Apache server may keep a session to itself, until that is to own a node.
    fn is_from_local_session(&self, from: Option<Learner>, request: &Forwarded) -> bool {
        let is_home = |learner: Learner| learner.dialect == Dialect::Apache && request.session.0 >> 56 == learner.id.0;
        self.settings.features.local_sessions && from.is_some_and(is_home) && !creates_ephemeral(request)
    }

    /// A write on the server's own authority.
    fn propose_own(&mut self, zab: &mut Peer, tree: &Tree, op: OpCode, body: &[u8], zxid: Zxid, now: Now) {
        let header = Header { session: SessionId::NONE, cxid: 0, zxid, time: now.unix_ms };
        self.propose(zab, tree, &Write { header, op, body, identities: &[auth::SUPER_USER], admitted: Ok(()) });
    }

    fn propose(&mut self, zab: &mut Peer, tree: &Tree, write: &Write<'_>) {
        self.pending.prepare(tree, write, &mut self.scratch);
        debug_assert!(Reader::new(&self.scratch).get::<Txn<'_>>().is_ok());
        zab.propose(Record::new(write.header.zxid, &self.scratch));
    }
}

fn creates_ephemeral(request: &Forwarded) -> bool {
    let input = &mut Reader::new(&request.body);
    match request.op {
        OpCode::MULTI => Operation::decode_multi(input).iter().flatten().any(|(_, step)| step.is_ephemeral_create()),
        op => Operation::decode(op, input).is_ok_and(|operation| operation.is_ephemeral_create()),
    }
}
