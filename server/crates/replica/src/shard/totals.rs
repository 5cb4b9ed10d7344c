//! What a shard counts about all its clients together, for the metrics.

use std::time::Duration;

use zabra_wire::client::EventKind;

use crate::{Access, Sizes, Summary};

/// Counts since the server started, for one shard or for the whole server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientTotals {
    pub bytes_received: u64,
    /// Neither this count nor the next includes the frames' length prefixes. As in Apache, pings are left out.
    pub reply_bytes: u64,
    pub event_bytes: u64,
    /// Of replies and events alike. Only these start again when the stats are reset.
    pub response_sizes: Sizes,
    /// When the last response was made, which tells whose is the last among the shards.
    responded_at: Duration,
    /// The requests to open or to resume a session.
    pub handshakes: u64,
    /// Those of the handshakes that resume a session.
    pub resumptions: u64,
    /// Those of the handshakes that were hung up on because the server was not serving.
    pub handshakes_without_service: u64,
    /// The connections that their clients ended without closing the session.
    pub hang_ups: u64,
    /// The connections whose time ran out before they had a session.
    pub sessionless_timeouts: u64,
    /// The read-only sessions that are open now.
    pub read_only_sessions: u64,
    /// The clients that have named this ensemble with the scheme `ensemble`.
    pub right_ensembles: u64,
    /// Those that have named another ensemble.
    pub wrong_ensembles: u64,
    /// Those that have used the scheme while they or the server had no name to compare.
    pub unchecked_ensembles: u64,
}

impl ClientTotals {
    #[inline]
    pub(super) fn note_reply(&mut self, length: usize, is_ping: bool, now: Duration) {
        if !is_ping {
            self.reply_bytes += length as u64;
        }
        self.note_response(length, now);
    }

    #[inline]
    pub(super) fn note_event(&mut self, length: usize, now: Duration) {
        self.event_bytes += length as u64;
        self.note_response(length, now);
    }

    #[inline]
    fn note_response(&mut self, length: usize, now: Duration) {
        self.response_sizes.record(length);
        self.responded_at = now;
    }

    /// Counts an addAuth, if its scheme is `ensemble` and the server has that scheme.
    pub(super) fn note_add_auth(&mut self, scheme: &str, credential: &[u8], is_accepted: bool, access: &Access) {
        let ("ensemble", Some(names)) = (scheme, &access.ensemble_names) else { return };
        if credential.is_empty() || names.is_empty() {
            self.unchecked_ensembles += 1;
        } else if is_accepted {
            self.right_ensembles += 1;
        } else {
            self.wrong_ensembles += 1;
        }
    }

    pub(super) fn reset_response_sizes(&mut self) {
        self.response_sizes = Sizes::default();
        self.responded_at = Duration::ZERO;
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let later = if self.responded_at > other.responded_at { self } else { other };
        Self {
            bytes_received: self.bytes_received + other.bytes_received,
            reply_bytes: self.reply_bytes + other.reply_bytes,
            event_bytes: self.event_bytes + other.event_bytes,
            response_sizes: Sizes {
                last: later.response_sizes.last,
                all: self.response_sizes.all.plus(other.response_sizes.all),
            },
            responded_at: later.responded_at,
            handshakes: self.handshakes + other.handshakes,
            resumptions: self.resumptions + other.resumptions,
            handshakes_without_service: self.handshakes_without_service + other.handshakes_without_service,
            hang_ups: self.hang_ups + other.hang_ups,
            sessionless_timeouts: self.sessionless_timeouts + other.sessionless_timeouts,
            read_only_sessions: self.read_only_sessions + other.read_only_sessions,
            right_ensembles: self.right_ensembles + other.right_ensembles,
            wrong_ensembles: self.wrong_ensembles + other.wrong_ensembles,
            unchecked_ensembles: self.unchecked_ensembles + other.unchecked_ensembles,
        }
    }
}

/// For each kind of event: how many watchers a change has fired. A change that fires none is no sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FiredWatches {
    pub created: Summary,
    pub deleted: Summary,
    pub data_changed: Summary,
    pub children_changed: Summary,
}

impl FiredWatches {
    pub(super) fn record(&mut self, kind: EventKind, watchers: u32) {
        let summary = match kind {
            EventKind::Created => &mut self.created,
            EventKind::Deleted => &mut self.deleted,
            EventKind::DataChanged => &mut self.data_changed,
            EventKind::ChildrenChanged => &mut self.children_changed,
        };
        summary.record(watchers.into());
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            created: self.created.plus(other.created),
            deleted: self.deleted.plus(other.deleted),
            data_changed: self.data_changed.plus(other.data_changed),
            children_changed: self.children_changed.plus(other.children_changed),
        }
    }
}
