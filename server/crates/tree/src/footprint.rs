//! How much room a tree takes. The figures follow from the tree alone, so every server arrives at the same.

use zabra_wire::txn::Lifetime;

use crate::node::Owner;
use crate::overlay::Sketch;
use crate::{Acl, Tree, path};

/// A node's fields, its place in its parent's page, and what the allocator adds to both.
const NODE_MEMORY: usize = 144;
/// A path's place in the index of ephemerals, or of containers and nodes with a TTL.
const INDEX_MEMORY: usize = 64;
/// The same for an ACL in the table, and for each of its entries.
const ACL_MEMORY: usize = 96;
const SESSION_MEMORY: usize = 128;
/// What a snapshot holds for a node beside its path and data, and for a session with the hash of its password.
const NODE_IMAGE: usize = 76;
const SESSION_IMAGE: usize = 112;

/// Both are estimates, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub memory: u64,
    /// The length of a snapshot.
    pub snapshot: u64,
}

impl Tree {
    pub fn footprint(&self) -> Footprint {
        let (sessions, acls) = (self.sessions.len(), self.acls.memory());
        Footprint {
            memory: (self.node_memory + acls + sessions * SESSION_MEMORY) as u64,
            snapshot: (self.data_size() + self.node_count() * NODE_IMAGE + acls + sessions * SESSION_IMAGE) as u64,
        }
    }
}

/// The allocator rounds a size up by a sixteenth or so.
#[inline]
pub(crate) fn of_data(length: usize) -> usize {
    length + length / 16
}

#[inline]
pub(crate) fn of_node(path: &str, data_length: usize, owner: Owner) -> usize {
    let name = path::split(path).map_or("", |(_, name)| name);
    let in_index = if owner.lifetime() == Lifetime::Persistent { 0 } else { INDEX_MEMORY + path.len() };
    NODE_MEMORY + name.len() + of_data(data_length) + in_index
}

pub(crate) fn of_acl(acl: &Acl) -> usize {
    if *acl == Acl::OPEN { 0 } else { ACL_MEMORY * (1 + acl.entries().len()) + acl.length() }
}

/// What it adds to the tree's memory to replace `old` by `new`, as if no other node shared either's ACL.
#[inline]
pub(crate) fn growth(path: &str, old: Option<&Sketch>, new: Option<&Sketch>) -> isize {
    let whole = |node: &Sketch| (of_node(path, node.data_length, node.meta.owner) + of_acl(&node.acl)) as isize;
    match (old, new) {
        (Some(old), Some(new)) if old.data_length == new.data_length && old.meta.aversion == new.meta.aversion => 0,
        _ => new.map_or(0, whole) - old.map_or(0, whole),
    }
}
