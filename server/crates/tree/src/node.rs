//! One node. Nodes are shared between a tree and its snapshots, and copied when first changed.

use std::sync::Arc;

use imbl::OrdMap;
use smol_str::SmolStr;
use zabra_wire::txn::{Header, Lifetime};
use zabra_wire::{Decode, DecodeError, Encode, Put, Reader, SessionId, Stat, Zxid};

use crate::Acl;

pub(crate) type Children = OrdMap<SmolStr, Arc<Node>>;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub meta: Meta,
    pub data: Option<Box<[u8]>>,
    pub acl: Acl,
    pub content: ContentHash,
    /// How many nodes are below this one. It fits in what would be padding.
    pub descendants: u32,
    /// Boxed, since most nodes are leaves.
    pub children: Option<Box<Children>>,
}

impl Node {
    pub fn new(path: &str, data: Option<&[u8]>, acl: Acl, meta: Meta) -> Self {
        Self {
            meta,
            data: data.map(Box::from),
            acl,
            content: ContentHash::of(path, data),
            descendants: 0,
            children: None,
        }
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.as_ref()?.get(name).map(Arc::as_ref)
    }

    pub fn child_count(&self) -> usize {
        self.children.as_ref().map_or(0, |children| children.len())
    }

    pub fn data_length(&self) -> usize {
        self.data.as_ref().map_or(0, |data| data.len())
    }

    pub fn stat(&self) -> Stat {
        let Meta { czxid, mzxid, pzxid, ctime, mtime, version, creations, aversion, owner } = self.meta;
        let num_children = self.child_count() as i32;
        Stat {
            czxid,
            mzxid,
            ctime,
            mtime,
            version,
            // Creations plus deletions.
            cversion: creations.wrapping_mul(2).wrapping_sub(num_children),
            aversion,
            ephemeral_owner: owner.session().unwrap_or(SessionId::NONE),
            data_length: self.data_length() as i32,
            num_children,
            pzxid,
        }
    }
}

impl Drop for Node {
    /// Dropping recurses as deep as clients have nested their nodes.
    fn drop(&mut self) {
        if let Some(children) = self.children.take() {
            stacker::maybe_grow(64 << 10, 1 << 20, || drop(children));
        }
    }
}

/// The part of a Stat that is stored.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meta {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    /// Children ever created: Apache's stored cversion, and the next sequence number.
    pub creations: i32,
    pub aversion: i32,
    pub owner: Owner,
}

impl Meta {
    pub fn created(by: &Header, lifetime: Lifetime) -> Self {
        let (zxid, time, owner) = (by.zxid, by.time, Owner::new(lifetime, by.session));
        Self { czxid: zxid, mzxid: zxid, pzxid: zxid, ctime: time, mtime: time, owner, ..Self::default() }
    }

    pub fn data_set(&mut self, by: &Header, version: i32) {
        (self.mzxid, self.mtime, self.version) = (by.zxid, by.time, version);
    }

    /// Never goes back, because a fuzzy snapshot may be ahead of the transaction being replayed.
    pub fn child_created(&mut self, zxid: Zxid, creations: i32) {
        if creations.wrapping_sub(self.creations) > 0 {
            (self.creations, self.pzxid) = (creations, zxid);
        }
    }

    pub fn child_deleted(&mut self, zxid: Zxid) {
        self.pzxid = self.pzxid.max(zxid);
    }
}

impl Encode for Meta {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.czxid).put(self.mzxid).put(self.ctime).put(self.mtime);
        out.put(self.version).put(self.creations).put(self.aversion).put(self.owner.0).put(self.pzxid);
    }
}

impl Decode<'_> for Meta {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            czxid: input.get()?,
            mzxid: input.get()?,
            ctime: input.get()?,
            mtime: input.get()?,
            version: input.get()?,
            creations: input.get()?,
            aversion: input.get()?,
            owner: Owner(input.get()?),
            pzxid: input.get()?,
        })
    }
}

/// Apache's stored ephemeralOwner: zero, a session, or the mark of a container or a TTL.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Owner(u64);

impl Owner {
    const CONTAINER: u64 = 1 << 63;
    const TTL: u64 = 0xff << 56;
    pub const TTL_MILLIS: u64 = (1 << 40) - 1;

    fn new(lifetime: Lifetime, session: SessionId) -> Self {
        Self(match lifetime {
            Lifetime::Persistent => 0,
            Lifetime::Ephemeral => session.0,
            Lifetime::Container => Self::CONTAINER,
            Lifetime::Ttl { millis } => Self::TTL | (millis as u64 & Self::TTL_MILLIS),
        })
    }

    pub fn lifetime(self) -> Lifetime {
        match self.0 {
            0 => Lifetime::Persistent,
            Self::CONTAINER => Lifetime::Container,
            mark if mark & !Self::TTL_MILLIS == Self::TTL => Lifetime::Ttl { millis: (mark & Self::TTL_MILLIS) as i64 },
            _ => Lifetime::Ephemeral,
        }
    }

    pub fn session(self) -> Option<SessionId> {
        (self.lifetime() == Lifetime::Ephemeral).then_some(SessionId(self.0))
    }
}

/// The CRC of a node's path and data, kept so that a change of metadata need not read them again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ContentHash(u32);

impl ContentHash {
    pub fn of(path: &str, data: Option<&[u8]>) -> Self {
        let mut crc = crc32fast::Hasher::new();
        crc.update(if path == "/" { b"" } else { path.as_bytes() });
        crc.update(data.unwrap_or_default());
        Self(crc.finalize())
    }

    /// The node's share of Apache's tree digest.
    pub fn digest(self, path: &str, meta: &Meta) -> u64 {
        if path.starts_with("/zookeeper/") {
            return 0;
        }
        let mut fields = [0; 60];
        let longs = [meta.czxid.0, meta.mzxid.0, meta.pzxid.0, meta.ctime as u64, meta.mtime as u64];
        fields[..40].copy_from_slice(longs.map(u64::to_be_bytes).as_flattened());
        fields[40..52]
            .copy_from_slice([meta.version, meta.creations, meta.aversion].map(i32::to_be_bytes).as_flattened());
        fields[52..].copy_from_slice(&meta.owner.0.to_be_bytes());
        let mut crc = crc32fast::Hasher::new_with_initial(self.0);
        crc.update(&fields);
        crc.finalize().into()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_stays_small() {
        assert!(size_of::<super::Node>() <= 104);
    }
}
