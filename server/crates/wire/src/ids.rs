//! The numbers that name things.

use std::fmt;

use crate::{Decode, DecodeError, Encode, Put, Reader};

/// Numbers the leaders of an ensemble: each leader has a higher epoch than all before it. Raft calls this a term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u32);

/// A transaction's place in history: an epoch, and a counter that starts at 1 in each.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zxid(pub u64);

/// A server's myid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

impl Zxid {
    pub const ZERO: Self = Self(0);
    /// Apache's -1, for a packet or a reply that names no zxid.
    pub const NONE: Self = Self(u64::MAX);

    pub fn new(epoch: Epoch, counter: u32) -> Self {
        Self(u64::from(epoch.0) << 32 | u64::from(counter))
    }

    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    pub fn counter(self) -> u32 {
        self.0 as u32
    }

    /// Whether this is the start of an epoch. No transaction has such a zxid, since counters begin at 1.
    pub fn is_start_of_epoch(self) -> bool {
        self.counter() == 0
    }

    /// Whether a history may hold `self` straight after `previous`.
    pub fn follows(self, previous: Self) -> bool {
        previous.0.checked_add(1) == Some(self.0) || (self.epoch() > previous.epoch() && self.counter() == 1)
    }
}

impl ServerId {
    /// Apache's ids are signed, and it keeps the highest for observers without an id. Zabra keeps the one below that for
    /// [callbacks](crate::election::Opening::CALLBACK).
    pub const MAX: Self = Self(i64::MAX as u64 - 2);

    pub fn parse(text: &str) -> Option<Self> {
        text.trim().parse().ok().map(Self).filter(|id| *id <= Self::MAX)
    }

    /// The first byte of the ids of the sessions that this server opens.
    pub fn session_prefix(self) -> u8 {
        self.0 as u8
    }
}

impl SessionId {
    /// The session of a transaction that the server makes on its own behalf.
    pub const NONE: Self = Self(0);
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! as_long {
    ($($id:ident),*) => {$(
        impl Encode for $id {
            fn encode(&self, out: &mut Vec<u8>) {
                out.put(self.0);
            }
        }

        impl Decode<'_> for $id {
            fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
                input.get().map(Self)
            }
        }
    )*};
}
as_long!(Zxid, ServerId, SessionId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zxid_follows_its_neighbour_or_opens_an_epoch() {
        let zxid = |epoch, counter| Zxid::new(Epoch(epoch), counter);
        assert!(zxid(1, 8).follows(zxid(1, 7)));
        assert!(zxid(4, 1).follows(zxid(1, 7)));
        assert!(zxid(4, 1).follows(zxid(4, 0)));
        assert!(!zxid(1, 9).follows(zxid(1, 7)));
        assert!(!zxid(4, 2).follows(zxid(1, 7)));
        assert!(!zxid(1, 1).follows(zxid(1, 7)));
    }
}
