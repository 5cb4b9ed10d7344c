//! A connection's way from its first frame to an open session. It carries out what [`handshake::decide`] decides.

use std::time::Duration;

use zabra_wire::client::{ConnectRequest, ConnectResponse};
use zabra_wire::{Encode, Reader, SessionId, put_frame, split_frame};

use super::{Connection, State};
use crate::Command;
use crate::auth::password::{self, Password};
use crate::messages::{Admission, Submission};
use crate::shard::handshake::{self, Freshness, Handshake, MAX_CONNECT_REQUEST, Verdict};
use crate::shard::input::LENGTH_PREFIX;
use crate::shard::leases::Lease;
use crate::shard::pipeline::SliceEnd;
use crate::shard::session::Session;
use crate::shard::state::ShardState;
use crate::shared_state::{Service, View};

impl Connection {
    /// Handles the first frame, if it has arrived.
    pub(super) fn greet(&mut self, freshness: Freshness, shard: &mut ShardState, view: &View) -> SliceEnd {
        if let Some(word) = handshake::four_letter_word(self.input.bytes()) {
            self.counters.note_received(1, &mut shard.traffic);
            shard.commands.push(Command { connection: self.id, word, argument: None });
            self.state = State::Command { since: shard.now };
            return SliceEnd::Idle;
        }
        let frame = match split_frame(self.input.bytes(), MAX_CONNECT_REQUEST) {
            Ok(Some((frame, _))) => frame,
            Ok(None) => return SliceEnd::Idle,
            Err(cause) => return SliceEnd::Malformed(cause),
        };
        let request: ConnectRequest<'_> = match Reader::new(frame).get() {
            Ok(request) => request,
            Err(cause) => return SliceEnd::Malformed(cause),
        };
        let verdict = if shard.is_draining { Verdict::HangUp } else { handshake::decide(&request, view, freshness) };
        let handshake = Handshake::new(&request);
        let resumed = (request.session != SessionId::NONE).then_some(request.session);
        let requested_timeout_ms = request.timeout_ms;
        let length = LENGTH_PREFIX + frame.len();
        if !matches!(verdict, Verdict::Wait | Verdict::Sync) {
            shard.totals.handshakes += 1;
            shard.totals.resumptions += u64::from(resumed.is_some() && verdict != Verdict::HangUp);
            shard.totals.handshakes_without_service += u64::from(view.service == Service::Closed);
        }
        match verdict {
            Verdict::Wait => {}
            Verdict::Sync => {
                shard.submissions.push(Submission::Sync(self.id));
                self.state = State::Greeting { freshness: Freshness::Syncing };
            }
            Verdict::HangUp => return SliceEnd::Close,
            Verdict::Expired => {
                self.remove_handshake(length, shard);
                self.respond(handshake, ConnectResponse::EXPIRED, shard);
                return SliceEnd::Close;
            }
            Verdict::ReadOnly => {
                self.remove_handshake(length, shard);
                // Only a leader can tell whether an old session still lives.
                if resumed.is_some() {
                    return SliceEnd::Close;
                }
                self.open_read_only(handshake, negotiate_timeout(requested_timeout_ms, shard), shard);
            }
            Verdict::AskLeader => {
                self.remove_handshake(length, shard);
                shard.submissions.push(Submission::Connect {
                    connection: self.id,
                    generation: view.generation,
                    session: resumed,
                    timeout_ms: negotiate_timeout(requested_timeout_ms, shard),
                });
                self.state = State::Admitting { since: shard.now, handshake };
            }
        }
        SliceEnd::Idle
    }

    pub fn await_argument(&mut self) {
        if let State::Command { since } = self.state {
            self.state = State::Argument { since };
        }
    }

    /// Passes the four-letter word on again, if its argument has arrived.
    pub(super) fn pass_on_argument(&mut self, since: Duration, shard: &mut ShardState) -> SliceEnd {
        if let Some((word, rest)) = self.input.bytes().split_first_chunk()
            && let Some(argument) = rest.first_chunk()
        {
            let argument = Some(i64::from_be_bytes(*argument));
            shard.commands.push(Command { connection: self.id, word: *word, argument });
            self.state = State::Command { since };
        }
        SliceEnd::Idle
    }

    fn remove_handshake(&mut self, length: usize, shard: &mut ShardState) {
        self.input.discard(length, &mut shard.usage);
        self.counters.note_received(1, &mut shard.traffic);
    }

    /// A read-only session exists only on this server, and lasts as long as its connection.
    fn open_read_only(&mut self, handshake: Handshake, timeout_ms: i32, shard: &mut ShardState) {
        // A real session's id has a timestamp below the server's id. A connection's id is far smaller than any
        // timestamp, so the two cannot collide.
        let id = SessionId(shard.settings.zab.id.0 << 56 | self.id.0);
        let session = Session::new(id, Lease::read_only(timeout_ms, shard.now));
        shard.totals.read_only_sessions += 1;
        self.open(handshake, session, password::by_formula(id), shard);
    }

    /// The leader has opened the session, or moved it here.
    pub(super) fn admit(&mut self, admission: Admission, shard: &mut ShardState) {
        let State::Admitting { since, handshake } = self.state else { return };
        // The leader started the session's clock after we asked, so the lease can count from then. The client starts
        // its own clock when we answer, so the answer is reported as activity.
        let mut lease = Lease::new(admission.timeout_ms, since);
        lease.note_activity(shard.now);
        let password = match handshake.resumed_with() {
            Some(password) => password,
            None => admission.password.password(admission.session, &shard.settings.entropy),
        };
        self.open(handshake, Session::new(admission.session, lease), password, shard);
    }

    /// The leader has found that the session is over.
    pub(super) fn refuse_as_expired(&mut self, shard: &mut ShardState) {
        if let State::Admitting { handshake, .. } = self.state {
            self.respond(handshake, ConnectResponse::EXPIRED, shard);
        }
        self.close(shard);
    }

    fn open(&mut self, handshake: Handshake, session: Session, password: Password, shard: &mut ShardState) {
        let response = ConnectResponse {
            timeout_ms: session.lease.timeout().as_millis() as i32,
            session: session.id(),
            password,
            read_only: Some(session.lease.is_read_only()),
        };
        self.respond(handshake, response, shard);
        self.state = State::Open(session);
    }

    fn respond(&mut self, handshake: Handshake, response: ConnectResponse, shard: &mut ShardState) {
        put_frame(self.output.tail(), |out| handshake.adapt(response).encode(out));
        self.counters.note_sent(&mut shard.traffic);
    }
}

fn negotiate_timeout(requested_ms: i32, shard: &ShardState) -> i32 {
    let bounds = shard.shared.session_bounds();
    requested_ms.max(bounds.min_ms).min(bounds.max_ms)
}
