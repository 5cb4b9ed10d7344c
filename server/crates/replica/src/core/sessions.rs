//! The leader's clock for each session, and which server each writes through.

use std::time::Duration;

use foldhash::HashMap;
use zabra_tree::Tree;
use zabra_wire::quorum::Touch;
use zabra_wire::{ErrorCode, ServerId, SessionId};

struct Tracked {
    expires_at: Duration,
    /// Unknown to a new leader, until the session first writes.
    owner: Option<ServerId>,
}

/// Holds the sessions that are open once all proposals commit.
pub(super) struct Sessions {
    sessions: HashMap<SessionId, Tracked>,
    /// No session expires before this.
    next_expiry: Duration,
}

fn expiry(now: Duration, timeout_ms: i32) -> Duration {
    now + Duration::from_millis(timeout_ms.max(0) as u64)
}

impl Sessions {
    /// A new leader restarts every clock.
    pub fn of(tree: &Tree, now: Duration) -> Self {
        let tracked =
            tree.sessions().map(|(id, timeout_ms)| (id, Tracked { expires_at: expiry(now, timeout_ms), owner: None }));
        Self { sessions: tracked.collect(), next_expiry: now }
    }

    pub fn open(&mut self, touch: Touch, owner: ServerId, now: Duration) -> Result<(), ErrorCode> {
        if self.sessions.contains_key(&touch.session) {
            return Err(ErrorCode::BAD_ARGUMENTS);
        }
        let expires_at = expiry(now, touch.timeout_ms);
        self.sessions.insert(touch.session, Tracked { expires_at, owner: Some(owner) });
        self.next_expiry = self.next_expiry.min(expires_at);
        Ok(())
    }

    pub fn close(&mut self, session: SessionId) {
        self.sessions.remove(&session);
    }

    pub fn touch(&mut self, touch: Touch, now: Duration) {
        if let Some(tracked) = self.sessions.get_mut(&touch.session) {
            tracked.expires_at = tracked.expires_at.max(expiry(now, touch.timeout_ms));
        }
    }

    /// Whether the session is open. From now on its writes through other servers fail.
    pub fn move_to(&mut self, touch: Touch, owner: ServerId, now: Duration) -> bool {
        self.touch(touch, now);
        self.sessions.get_mut(&touch.session).map(|tracked| tracked.owner = Some(owner)).is_some()
    }

    pub fn may_write(&mut self, session: SessionId, through: ServerId) -> Result<(), ErrorCode> {
        let tracked = self.sessions.get_mut(&session).ok_or(ErrorCode::SESSION_EXPIRED)?;
        if *tracked.owner.get_or_insert(through) == through { Ok(()) } else { Err(ErrorCode::SESSION_MOVED) }
    }

    /// The sessions whose time is up. Each is named again until it is closed.
    pub fn expired(&mut self, now: Duration) -> Vec<SessionId> {
        // Keeps the scans few when thousands of sessions expire one after another.
        const GRAIN: Duration = Duration::from_millis(20);
        if now < self.next_expiry {
            return Vec::new();
        }
        let mut expired: Vec<_> =
            self.sessions.iter().filter(|(_, tracked)| tracked.expires_at <= now).map(|(id, _)| *id).collect();
        expired.sort_unstable();
        let earliest = self.sessions.values().map(|tracked| tracked.expires_at).min();
        self.next_expiry = earliest.unwrap_or(Duration::MAX).max(now + GRAIN);
        expired
    }
}
