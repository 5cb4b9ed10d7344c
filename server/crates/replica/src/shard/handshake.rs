//! A connection's first frame, and its answer.

use std::collections::VecDeque;

use bytes::Buf;
use zabra_tree::auth::session_password;
use zabra_wire::client::{ConnectRequest, ConnectResponse};
use zabra_wire::{DecodeError, Encode, Reader, SessionId, Zxid, put_frame, split_frame};

use super::Commons;
use super::connection::{Connection, Session, State};
use super::leases::Lease;
use crate::board::{Service, View};
use crate::messages::Submission;

const MAX_CONNECT_REQUEST: usize = 1024;

impl Connection {
    pub(super) fn greet(&mut self, commons: &mut Commons, view: &View) -> Result<(), DecodeError> {
        if let Some(word) = self.input.first_chunk::<4>().filter(|word| word.iter().all(u8::is_ascii_lowercase)) {
            commons.commands.push((self.id, *word));
            self.state = State::Admitting { since: commons.now };
            return Ok(());
        }
        let Some((frame, rest)) = split_frame(&self.input, MAX_CONNECT_REQUEST)? else { return Ok(()) };
        let request: ConnectRequest<'_> = Reader::new(frame).get()?;
        let epoch = match view.service {
            Service::Open(epoch) if !commons.draining => epoch,
            Service::Held if !commons.draining => return Ok(()),
            _ => {
                self.close(commons);
                return Ok(());
            }
        };
        commons.traffic.received += 1;
        // An Apache leader reports the start of its epoch until its first write.
        let has_seen_more = request.last_zxid_seen.0 as i64 > view.tree.zxid().max(Zxid::new(epoch, 0)).0 as i64;
        let session = Some(request.session).filter(|session| *session != SessionId::NONE);
        if has_seen_more {
            self.close(commons);
        } else if session.is_some_and(|session| request.password != session_password(session)) {
            self.refuse_as_expired(commons);
        } else {
            let bounds = commons.board.session_bounds();
            let timeout_ms = request.timeout_ms.max(bounds.min_ms).min(bounds.max_ms);
            commons.submissions.push(Submission::Connect {
                connection: self.id,
                generation: view.generation,
                session,
                timeout_ms,
            });
            self.input.advance(self.input.len() - rest.len());
            self.state = State::Admitting { since: commons.now };
        }
        Ok(())
    }

    pub(super) fn admit(&mut self, id: SessionId, timeout_ms: i32, commons: &mut Commons) {
        let State::Admitting { since } = self.state else { return };
        // The leader started the session's clock after we asked, and the client starts its own when we answer.
        let mut lease = Lease::new(timeout_ms, since);
        lease.note_activity(commons.now);
        self.state = State::Open(Session {
            id,
            lease,
            in_flight: VecDeque::new(),
            requests_in_flight: 0,
            position: 0,
            synced_through: 0,
            syncing_through: None,
            has_said_goodbye: false,
        });
        self.respond(ConnectResponse { timeout_ms, session: id, password: session_password(id) }, commons);
    }

    pub(super) fn refuse_as_expired(&mut self, commons: &mut Commons) {
        self.respond(ConnectResponse::EXPIRED, commons);
        self.close(commons);
    }

    fn respond(&mut self, response: ConnectResponse, commons: &mut Commons) {
        put_frame(&mut self.output, |out| response.encode(out));
        commons.traffic.sent += 1;
    }
}
