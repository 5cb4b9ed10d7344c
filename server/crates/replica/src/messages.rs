//! What the shards and the writer tell each other.
//!
//! A shard sends [`Submission`]s to the writer. The writer answers with a [`CommitBatch`], which every interested shard
//! reads. Both travel in batches through the [`crate::SharedState`], so that many requests share one lock and one
//! wake-up.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use zabra_tree::{Acl, Change, Watch, WatchKind};
use zabra_wire::client::{EventKind, ReadRequest, Request};
use zabra_wire::quorum::Touch;
use zabra_wire::{Identity, Reader, SessionId, Zxid, split_frame};

use crate::Refusal;
use crate::auth::password::PasswordKind;
use crate::long_replies::Body;

/// Names one client connection, and the shard that holds it. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

impl ConnectionId {
    pub(crate) const MAX_SHARDS: usize = 64;

    pub(crate) fn new(shard: usize, serial: u64) -> Self {
        Self(serial * Self::MAX_SHARDS as u64 + shard as u64)
    }

    pub fn shard(self) -> usize {
        self.0 as usize % Self::MAX_SHARDS
    }
}

/// A message from a shard to the writer.
#[derive(Debug)]
pub(crate) enum Submission {
    /// Opens a session, or moves an existing session to this connection.
    Connect {
        connection: ConnectionId,
        /// The [`crate::shared_state::View::generation`] in which the handshake was read.
        generation: u64,
        /// The session to resume. The shard has checked its password.
        session: Option<SessionId>,
        timeout_ms: i32,
    },
    Write(ClientWrite),
    /// The answer is [`Delivery::Synced`].
    Sync(ConnectionId),
    /// The answer is [`BatchEntry::ActivityConfirmed`].
    Activity(ActivityReport),
    Disconnected {
        connection: ConnectionId,
        /// Any activity of the session that was not yet reported.
        last_touch: Option<Touch>,
    },
}

/// A write, with the reads that the client sent just before it.
#[derive(Debug)]
pub(crate) struct ClientWrite {
    pub connection: ConnectionId,
    pub session: SessionId,
    pub identities: Arc<[Identity]>,
    /// The frames of reads that must see an earlier write that is still in flight, and must not see this write. The
    /// writer answers them just before it applies this write, so the write need not wait for them.
    pub reads: Bytes,
    /// The write's own frame, without its length.
    pub request: Bytes,
}

/// The sessions whose clients a shard has heard from.
#[derive(Debug)]
pub(crate) struct ActivityReport {
    pub id: ReportId,
    pub touches: Vec<Touch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReportId {
    pub shard: usize,
    pub serial: u64,
}

/// What the writer did while it held the tree once: changes, replies and news of sessions, in the order in which they
/// happened.
///
/// All shards read the same batch. Replies and paths are ranges in two buffers, so an entry needs no allocation.
#[derive(Debug, Default)]
pub(crate) struct CommitBatch {
    entries: Vec<BatchEntry>,
    replies: Vec<u8>,
    paths: String,
    sets_watches: bool,
    change_count: usize,
}

/// One entry of a [`CommitBatch`].
#[derive(Debug)]
pub(crate) enum BatchEntry {
    /// A change to the tree. Each shard turns it into events for its own watchers, and adds their number to `fired`.
    Change { zxid: Zxid, kind: EventKind, path: Range<usize>, acl: Acl, fired: AtomicU32 },
    /// A leader with a quorum has had this report, and every expiry that it had decided before then has been applied.
    ActivityConfirmed(ReportId),
    /// Something for one connection.
    To(ConnectionId, Delivery),
}

/// What the writer has for one connection.
#[derive(Debug)]
pub(crate) enum Delivery {
    /// The reply to one of the [`ClientWrite::reads`], or just its header if a [`Self::LongBody`] follows.
    ReadReply(Range<usize>),
    LongBody(Arc<Body>),
    /// A watch that one of the [`ClientWrite::reads`] has set.
    Watch {
        kind: WatchKind,
        path: Range<usize>,
    },
    /// Something that became of the [`ClientWrite::reads`], for the shard to count.
    Refused(Refusal),
    /// The reply to the connection's oldest write in flight.
    WriteReply(Range<usize>),
    /// The session is open, and belongs to this connection.
    Admitted(Admission),
    /// The session that the connection asked to resume is over.
    Expired,
    /// The tree holds all that the leader had committed when the connection's sync reached it.
    Synced,
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Admission {
    pub session: SessionId,
    pub timeout_ms: i32,
    pub password: PasswordKind,
}

impl BatchEntry {
    /// The shard that the entry is for, unless it is for all.
    pub fn shard(&self) -> Option<usize> {
        match self {
            Self::Change { .. } => None,
            Self::ActivityConfirmed(report) => Some(report.shard),
            Self::To(connection, _) => Some(connection.shard()),
        }
    }
}

impl CommitBatch {
    /// Takes the batch, and leaves an empty one with the capacity that this one has needed.
    pub fn take(&mut self) -> Self {
        let next = Self {
            entries: Vec::with_capacity(self.entries.len()),
            replies: Vec::with_capacity(self.replies.len()),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }

    pub fn entries(&self) -> &[BatchEntry] {
        &self.entries
    }

    pub fn reply(&self, range: &Range<usize>) -> &[u8] {
        &self.replies[range.clone()]
    }

    pub fn path(&self, range: &Range<usize>) -> &str {
        &self.paths[range.clone()]
    }

    /// The length of all replies together.
    pub fn reply_bytes(&self) -> usize {
        self.replies.len()
    }

    /// How many entries are a [`BatchEntry::Change`].
    pub fn change_count(&self) -> usize {
        self.change_count
    }

    /// Each change that has fired watches, with the number of watchers on all the shards that have read the batch.
    pub fn fired_watches(&self) -> impl Iterator<Item = (EventKind, u32)> {
        let entries = if self.change_count > 0 { &self.entries[..] } else { &[] };
        let changes = entries.iter().filter_map(|entry| match entry {
            BatchEntry::Change { kind, fired, .. } => Some((*kind, fired.load(Ordering::Relaxed))),
            BatchEntry::ActivityConfirmed(_) | BatchEntry::To(..) => None,
        });
        changes.filter(|(_, watchers)| *watchers > 0)
    }

    /// Whether any entry is a [`Delivery::Watch`].
    pub fn sets_watches(&self) -> bool {
        self.sets_watches
    }

    pub fn push_change(&mut self, zxid: Zxid, change: Change<'_>) {
        let path = self.store_path(change.path);
        self.entries.push(BatchEntry::Change {
            zxid,
            kind: change.kind,
            path,
            acl: change.acl,
            fired: AtomicU32::new(0),
        });
        self.change_count += 1;
    }

    pub fn push_confirmation(&mut self, report: ReportId) {
        self.entries.push(BatchEntry::ActivityConfirmed(report));
    }

    /// For a delivery that holds no range.
    pub fn push(&mut self, connection: ConnectionId, delivery: Delivery) {
        self.entries.push(BatchEntry::To(connection, delivery));
    }

    pub fn push_watch(&mut self, connection: ConnectionId, watch: Watch<'_>) {
        let path = self.store_path(watch.path);
        self.push(connection, Delivery::Watch { kind: watch.kind, path });
        self.sets_watches = true;
    }

    /// The reply is whatever `put` appends.
    pub fn push_read_reply<T>(&mut self, connection: ConnectionId, put: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.replies.len();
        let result = put(&mut self.replies);
        self.push(connection, Delivery::ReadReply(start..self.replies.len()));
        result
    }

    /// The reply is whatever `put` appends.
    pub fn push_write_reply(&mut self, connection: ConnectionId, put: impl FnOnce(&mut Vec<u8>)) {
        let start = self.replies.len();
        put(&mut self.replies);
        self.push(connection, Delivery::WriteReply(start..self.replies.len()));
    }

    fn store_path(&mut self, path: &str) -> Range<usize> {
        let start = self.paths.len();
        self.paths.push_str(path);
        start..self.paths.len()
    }
}

/// The reads in a run of whole frames, each of which a shard has already found to be a read.
pub(crate) fn reads_in(mut frames: &[u8]) -> impl Iterator<Item = ReadRequest<'_>> {
    std::iter::from_fn(move || {
        let (frame, rest) = split_frame(frames, usize::MAX).ok()??;
        frames = rest;
        Reader::new(frame).get::<Request<'_>>().ok()?.as_read()
    })
}
