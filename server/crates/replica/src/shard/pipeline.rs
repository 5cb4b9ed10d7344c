//! An open connection's requests, in order.
//!
//! With no write in flight, a request is answered on the spot. Writes do not wait for earlier writes, nor for
//! reads: those go along to the core, which answers them at the right moment. Any other request waits for all
//! before it, and all after it wait for it.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use zabra_tree::{Tree, auth, put_error_reply};
use zabra_wire::client::{Event, ReplyHeader, Request, SetWatches};
use zabra_wire::{DecodeError, ErrorCode, OpCode, Put, Reader, Zxid, put_frame, split_frame};

use super::connection::{Connection, InFlight, State};
use super::{Commons, MAX_BYTES_IN_FLIGHT};
use crate::messages::{ClientWrite, Submission};

const MAX_REQUESTS_IN_FLIGHT: usize = 256;
/// Every write carries the connection's identities to the leader.
const MAX_IDENTITY_BYTES: usize = 16 << 10;

/// What became of a request that was next in turn.
enum Turn {
    Answered,
    EndsConnection,
}

impl Connection {
    pub(super) fn serve(&mut self, commons: &mut Commons, tree: &Tree) -> Result<(), DecodeError> {
        let mut input = std::mem::take(&mut self.input);
        let mut outcome = Ok(true);
        while outcome == Ok(true) && !self.output_is_full() {
            outcome = self.take_next(&mut input, commons, tree);
        }
        self.input = input;
        outcome.map(drop)
    }

    /// Answers one request, or sends one write on. Returns whether to try again.
    fn take_next(&mut self, input: &mut BytesMut, commons: &mut Commons, tree: &Tree) -> Result<bool, DecodeError> {
        let State::Open(session) = &mut self.state else { return Ok(false) };
        if session.has_said_goodbye || session.syncing_through.is_some() {
            return Ok(false);
        }
        let (mut rest, mut requests) = (&input[..], 0);
        let (request, frame_length) = loop {
            let Some((frame, after)) = split_frame(rest, commons.settings.max_request)? else { return Ok(false) };
            let request: Request<'_> = Reader::new(frame).get()?;
            (rest, requests) = (after, requests + 1);
            if session.requests_in_flight + requests > MAX_REQUESTS_IN_FLIGHT {
                return Ok(false);
            }
            if session.in_flight.is_empty() || !request.op.is_read() {
                break (request, frame.len());
            }
        };
        let length = input.len() - rest.len();
        if request.op.is_write() {
            if commons.bytes_in_flight >= MAX_BYTES_IN_FLIGHT {
                commons.stalled.extend((!std::mem::replace(&mut self.is_stalled, true)).then_some(self.id));
                return Ok(false);
            }
            session.has_said_goodbye = request.op == OpCode::CLOSE_SESSION;
            let mut reads = input.split_to(length).freeze();
            let request = reads.split_off(length - frame_length);
            reads.truncate(length - frame_length - 4);
            let (connection, identities) = (self.id, self.identities.clone());
            commons.submissions.push(Submission::Write(ClientWrite {
                connection,
                session: session.id,
                identities,
                reads,
                request,
            }));
            session.in_flight.push_back(InFlight { requests, bytes: length, since: commons.now });
            session.requests_in_flight += requests;
            session.position += length as u64;
            commons.bytes_in_flight += length;
            commons.traffic.outstanding += requests;
            commons.traffic.received += requests as u64;
            return Ok(true);
        }
        if !session.in_flight.is_empty() {
            return Ok(false);
        }
        // One round to the leader serves every sync that had arrived when it began.
        if request.op == OpCode::SYNC && session.position + length as u64 > session.synced_through {
            session.syncing_through = Some(session.position + input.len() as u64);
            commons.submissions.push(Submission::Sync(self.id));
            return Ok(false);
        }
        session.position += length as u64;
        let turn = self.answer(&request, commons, tree)?;
        input.advance(length);
        commons.traffic.received += 1;
        commons.traffic.note_answers(1, Duration::ZERO);
        if let Turn::EndsConnection = turn {
            self.close(commons);
        }
        Ok(true)
    }

    fn answer(&mut self, request: &Request<'_>, commons: &mut Commons, tree: &Tree) -> Result<Turn, DecodeError> {
        let (xid, zxid, body) = (request.xid, tree.zxid(), &mut Reader::new(request.body));
        match request.op {
            op if op.is_read() => {
                if let Some(watch) = tree.read(request, &self.identities, &mut self.output) {
                    commons.watches.add(self.id, watch);
                }
            }
            OpCode::SYNC => {
                let path: &str = body.get()?;
                put_frame(&mut self.output, |out| {
                    out.put(ReplyHeader { xid, zxid, error: ErrorCode::OK }).put(path);
                });
            }
            OpCode::SET_WATCHES => {
                self.set_watches(&body.get()?, commons, tree);
                put_error_reply(&mut self.output, xid, zxid, ErrorCode::OK);
            }
            OpCode::AUTH => {
                let _kind: i32 = body.get()?;
                let accepted = self.authenticate(body.get()?, body.get()?, commons);
                put_error_reply(
                    &mut self.output,
                    xid,
                    Zxid::ZERO,
                    if accepted { ErrorCode::OK } else { ErrorCode::AUTH_FAILED },
                );
                return Ok(if accepted { Turn::Answered } else { Turn::EndsConnection });
            }
            _ => {
                put_error_reply(&mut self.output, xid, zxid, ErrorCode::UNIMPLEMENTED);
                return Ok(Turn::EndsConnection);
            }
        }
        Ok(Turn::Answered)
    }

    fn set_watches(&mut self, held: &SetWatches<'_>, commons: &mut Commons, tree: &Tree) {
        for (watch, missed) in tree.catch_up(held, &self.identities.clone()) {
            match missed {
                Some(kind) => self.put_event(Event { zxid: Zxid::NONE, kind, path: watch.path }, &mut commons.traffic),
                None => commons.watches.add(self.id, watch),
            }
        }
    }

    fn authenticate(&mut self, scheme: &str, credential: &[u8], commons: &Commons) -> bool {
        let Some(proved) = auth::authenticate(scheme, credential, self.address) else { return false };
        let is_super = scheme == "digest" && commons.settings.super_digest.as_deref() == Some(&proved.id);
        let mut identities = self.identities.to_vec();
        for identity in [proved].into_iter().chain(is_super.then_some(auth::SUPER_USER)) {
            if !identities.contains(&identity) {
                identities.push(identity);
            }
        }
        self.identities = identities.into();
        self.identities.iter().map(|identity| identity.id.len() + 16).sum::<usize>() <= MAX_IDENTITY_BYTES
    }

    pub(super) fn reply(&mut self, bytes: &[u8], ends_write: bool, commons: &mut Commons) {
        self.output.extend_from_slice(bytes);
        if let State::Open(session) = &mut self.state
            && let Some(write) = session.in_flight.pop_front_if(|_| ends_write)
        {
            session.requests_in_flight -= write.requests;
            commons.bytes_in_flight -= write.bytes;
            commons.traffic.outstanding -= write.requests;
            commons.traffic.note_answers(write.requests, commons.now.saturating_sub(write.since));
        }
    }

    pub(super) fn synced(&mut self) {
        if let State::Open(session) = &mut self.state {
            session.synced_through = session.syncing_through.take().unwrap_or(session.synced_through);
        }
    }
}
