//! The bodies of long replies, for the whole server.
//!
//! When a watch fires, every client asks for the same data or the same listing. That is encoded once, outside the
//! tree's lock, and all their connections send the same bytes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use zabra_tree::LongBody;
use zabra_wire::client::ReplyHeader;
use zabra_wire::{ErrorCode, OpCode, Put, Stat, Zxid};

type Encoder = Box<dyn FnOnce() -> Vec<u8> + Send>;

/// It counts towards the budget until the last connection has sent it.
#[derive(Debug)]
pub(crate) struct Body {
    length: usize,
    bytes: LazyLock<Vec<u8>, Encoder>,
    held: Arc<AtomicUsize>,
}

impl Body {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_encoded(&self) -> bool {
        LazyLock::get(&self.bytes).is_some()
    }

    /// The first call encodes them, so its caller should not hold the tree's lock.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Appends all that comes before the body in a reply.
    pub fn put_header(&self, out: &mut Vec<u8>, xid: i32, zxid: Zxid) {
        const HEADER_LENGTH: usize = 16;
        out.put((HEADER_LENGTH + self.length) as u32).put(ReplyHeader { xid, zxid, error: ErrorCode::OK });
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.held.fetch_sub(self.length, Ordering::Relaxed);
    }
}

/// Every change to a node's data or children changes its Stat.
type Version = (String, OpCode, Stat);

#[derive(Debug, Default)]
pub(crate) struct LongReplies {
    bodies: Mutex<HashMap<Version, Weak<Body>>>,
    held: Arc<AtomicUsize>,
    wanted_until: Mutex<Duration>,
}

impl LongReplies {
    /// While this holds, a body of any length is taken, so that none is too long ever to be sent.
    pub fn has_room(&self, budget: usize) -> bool {
        self.held.load(Ordering::Relaxed) < budget
    }

    /// `None` if it would be a new body, and there is no room for one.
    pub fn share(&self, long: LongBody<'_>, budget: usize) -> Option<Arc<Body>> {
        let version = (long.path.to_owned(), long.op, long.stat());
        let mut bodies = self.bodies.lock();
        if let Some(body) = bodies.get(&version).and_then(Weak::upgrade) {
            return Some(body);
        }
        if !self.has_room(budget) {
            return None;
        }
        let body = self.hold(long.length(), Box::new(long.into_encoder()));
        bodies.insert(version, Arc::downgrade(&body));
        Some(body)
    }

    /// Counts bytes that no other client can share.
    pub fn adopt(&self, bytes: Vec<u8>) -> Arc<Body> {
        self.hold(bytes.len(), Box::new(|| bytes))
    }

    fn hold(&self, length: usize, encoder: Encoder) -> Arc<Body> {
        self.held.fetch_add(length, Ordering::Relaxed);
        Arc::new(Body { length, bytes: LazyLock::new(encoder), held: self.held.clone() })
    }

    pub fn forget_the_sent(&self) {
        self.bodies.lock().retain(|_, body| body.strong_count() > 0);
    }

    /// Tells every shard that a client waits for room.
    pub fn note_wanted(&self, now: Duration) {
        *self.wanted_until.lock() = now + Duration::from_millis(100);
    }

    pub fn is_wanted(&self, now: Duration) -> bool {
        now < *self.wanted_until.lock()
    }
}
