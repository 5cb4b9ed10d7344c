//! The committed state, and the few edits that keep its totals and indexes right.

use std::ops::Bound;

use imbl::{OrdMap, OrdSet};
use smol_str::SmolStr;
use zabra_wire::txn::{Lifetime, PasswordHash};
use zabra_wire::{AclEntry, Identity, Lineage, Perms, SessionId, Stat, Zxid};

use crate::acl::AclTable;
use crate::node::{Meta, Node};
use crate::walk::Descendants;
use crate::{Acl, footprint, path, quota};

/// All nodes and sessions as of one zxid. A clone costs a few pointers and is an exact snapshot.
#[derive(Clone, Debug)]
pub struct Tree {
    pub(crate) zxid: Zxid,
    pub(crate) lineage: Lineage,
    pub(crate) root: Node,
    /// Each open session's timeout in milliseconds.
    pub(crate) sessions: OrdMap<SessionId, i32>,
    pub(crate) password_hashes: OrdMap<SessionId, PasswordHash>,
    pub(crate) has_had_secret_passwords: bool,
    pub(crate) acls: AclTable,
    pub(crate) ephemerals: OrdMap<SessionId, OrdSet<SmolStr>>,
    /// Containers, and nodes with a TTL.
    pub(crate) perishables: OrdSet<SmolStr>,
    /// While this is zero, writes need not look for a quota.
    pub(crate) quota_count: usize,
    digest: u64,
    data_size: usize,
    /// The nodes' part of [`crate::Footprint::memory`].
    pub(crate) node_memory: usize,
    freed: u64,
}

/// The tree of a new ensemble.
impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self::with_root(Node::new("/", Some(b""), Acl::OPEN, Meta::default()), Zxid::ZERO);
        for path in [path::SYSTEM, path::QUOTA] {
            tree.insert(path, Node::new(path, Some(b""), Acl::OPEN, Meta::default()));
        }
        tree.add_config_node();
        tree
    }
}

impl Tree {
    pub(crate) fn with_root(mut root: Node, zxid: Zxid) -> Self {
        let mut acls = AclTable::default();
        root.fields_mut().acl = acls.acquire(root.acl.clone());
        Self {
            zxid,
            lineage: Lineage::default(),
            digest: root.digest.into(),
            data_size: 1 + root.data_length(),
            node_memory: footprint::of_node("/", root.data_length(), root.meta.owner),
            freed: 0,
            root,
            sessions: OrdMap::new(),
            password_hashes: OrdMap::new(),
            has_had_secret_passwords: false,
            ephemerals: OrdMap::new(),
            perishables: OrdSet::new(),
            quota_count: 0,
            acls,
        }
    }

    /// The last transaction applied.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Of the history that led to this tree.
    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// Apache's digest: the sum of a CRC of each node.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Whether no client has left a trace in it.
    pub fn is_blank(&self) -> bool {
        self.sessions.is_empty() && self.node_count() <= 4 && self.digest == Self::default().digest
    }

    pub fn node_count(&self) -> usize {
        1 + self.root.descendants() as usize
    }

    /// The bytes of all paths and data.
    pub fn data_size(&self) -> usize {
        self.data_size
    }

    /// Roughly the bytes of memory that it has ever given back, each of which may have left a hole.
    pub fn freed(&self) -> u64 {
        self.freed
    }

    pub fn ephemeral_count_of(&self, session: SessionId) -> usize {
        self.ephemerals.get(&session).map_or(0, OrdSet::len)
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.values().map(OrdSet::len).sum()
    }

    /// Each session that has ephemerals, with their paths.
    pub fn ephemerals_by_session(&self) -> impl Iterator<Item = (SessionId, impl Iterator<Item = &str>)> {
        self.ephemerals.iter().map(|(session, paths)| (*session, paths.iter().map(SmolStr::as_str)))
    }

    /// The paths of containers and of nodes with a TTL that sort after `path`, in order.
    pub fn perishables_after<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a str> {
        self.perishables.range::<_, str>((Bound::Excluded(path), Bound::Unbounded)).map(SmolStr::as_str)
    }

    /// Each open session with its timeout in milliseconds.
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = (SessionId, i32)> {
        self.sessions.iter().map(|(session, timeout_ms)| (*session, *timeout_ms))
    }

    pub fn session_timeout_ms(&self, session: SessionId) -> Option<i32> {
        self.sessions.get(&session).copied()
    }

    pub fn stat(&self, path: &str) -> Option<Stat> {
        self.node(path).map(Node::stat)
    }

    /// The text of `/zookeeper/config`.
    pub fn config(&self) -> &str {
        self.node(path::CONFIG).and_then(|node| str::from_utf8(node.data()?).ok()).unwrap_or_default()
    }

    /// Shows the membership in `/zookeeper/config`. Each server does this for itself, outside the digest.
    pub fn set_config(&mut self, text: &str, version: Zxid, time: i64) {
        if self.node(path::CONFIG).is_none() {
            self.add_config_node();
        }
        self.set_data(path::CONFIG, Some(text.as_bytes()), |meta| {
            (meta.version, meta.mzxid, meta.mtime) = (-1, version, time);
        });
    }

    fn add_config_node(&mut self) {
        let readable = Acl::new(&[AclEntry { perms: Perms::READ, identity: Identity::ANYONE }]);
        self.insert(
            path::CONFIG,
            Node::new(path::CONFIG, Some(b""), readable, Meta { aversion: -1, ..Meta::default() }),
        );
    }

    pub(crate) fn ephemerals(&self, session: SessionId) -> OrdSet<SmolStr> {
        self.ephemerals.get(&session).cloned().unwrap_or_default()
    }

    pub(crate) fn node(&self, path: &str) -> Option<&Node> {
        path::names(path)?.try_fold(&self.root, Node::child)
    }

    /// Each node above it is unshared, and counts `growth` more descendants, as far as that way leads.
    #[inline]
    pub(crate) fn node_mut<'a>(root: &'a mut Node, path: &str, growth: i32) -> Option<&'a mut Node> {
        path::names(path)?.try_fold(root, |node, name| {
            let children = node.fields_mut().children.as_mut()?;
            children.descendants = children.descendants.wrapping_add_signed(growth);
            children.get_mut(name.as_bytes())
        })
    }

    /// Changes a node's metadata, after any change of its data, and keeps the digest in step.
    #[inline]
    fn stamp(digest: &mut u64, path: &str, node: &mut Node, stamp: impl FnOnce(&mut Meta)) {
        let fields = node.fields_mut();
        stamp(&mut fields.meta);
        let old = std::mem::replace(&mut fields.digest, fields.content.digest(path, &fields.meta));
        *digest = digest.wrapping_sub(old.into()).wrapping_add(fields.digest.into());
    }

    /// Inserts and removals count on one node more or less, which only replay over a fuzzy snapshot proves wrong.
    fn correct_growth(&mut self, path: &str, growth: i32) {
        if growth != 0 {
            Self::node_mut(&mut self.root, path, growth);
        }
    }

    pub(crate) fn set_data(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        stamp: impl FnOnce(&mut Meta),
    ) -> Option<(Stat, Acl)> {
        let node = Self::node_mut(&mut self.root, path, 0)?;
        let (old_length, new_length) = (node.data_length(), data.map_or(0, <[u8]>::len));
        if new_length != old_length {
            self.data_size = self.data_size - old_length + new_length;
            self.node_memory = self.node_memory - footprint::of_data(old_length) + footprint::of_data(new_length);
            self.freed += old_length as u64;
        }
        node.set_data(path, data);
        Self::stamp(&mut self.digest, path, node, stamp);
        Some((node.stat(), node.acl.clone()))
    }

    pub(crate) fn set_acl(&mut self, path: &str, acl: Acl, stamp: impl FnOnce(&mut Meta)) -> Option<Stat> {
        let node = Self::node_mut(&mut self.root, path, 0)?;
        let old = std::mem::replace(&mut node.fields_mut().acl, self.acls.acquire(acl));
        self.acls.release(&old);
        Self::stamp(&mut self.digest, path, node, stamp);
        Some(node.stat())
    }

    pub(crate) fn insert(&mut self, path: &str, node: Node) -> Option<Acl> {
        self.insert_with(path, node, None::<fn(&mut Meta)>)
    }

    /// Adds `node`, in place of any namesake, and returns the parent's ACL. Without a parent it does nothing.
    pub(crate) fn insert_with(
        &mut self,
        path: &str,
        mut node: Node,
        stamp_parent: Option<impl FnOnce(&mut Meta)>,
    ) -> Option<Acl> {
        let (parent_path, _) = path::split(path)?;
        let Some(parent) = Self::node_mut(&mut self.root, parent_path, 1) else {
            self.correct_growth(parent_path, -1);
            return None;
        };
        if let Some(stamp) = stamp_parent {
            Self::stamp(&mut self.digest, parent_path, parent, stamp);
        }
        node.fields_mut().acl = self.acls.acquire(node.acl.clone());
        self.digest = self.digest.wrapping_add(node.digest.into());
        self.data_size += path.len() + node.data_length();
        self.node_memory += footprint::of_node(path, node.data_length(), node.meta.owner);
        self.quota_count += usize::from(quota::limited_by(path).is_some());
        let (owner, parent_acl) = (node.meta.owner, parent.acl.clone());
        let siblings = parent.fields_mut().children.get_or_insert_default();
        siblings.descendants += 1;
        if let Some(replaced) = siblings.insert(node) {
            self.correct_growth(path, -1 - replaced.descendants() as i32);
            self.forget_subtree(path, &replaced);
        }
        if let Some(session) = owner.session() {
            self.ephemerals.entry(session).or_default().insert(path.into());
        } else if owner.lifetime() != Lifetime::Persistent {
            self.perishables.insert(path.into());
        }
        Some(parent_acl)
    }

    /// Removes a node, and returns its ACL and its parent's. The parent is stamped even if the node is gone.
    pub(crate) fn remove(&mut self, path: &str, zxid: Zxid) -> Option<(Acl, Acl)> {
        let (parent_path, name) = path::split(path)?;
        let removed = Self::node_mut(&mut self.root, parent_path, -1).and_then(|parent| {
            Self::stamp(&mut self.digest, parent_path, parent, |meta| meta.child_deleted(zxid));
            let parent = parent.fields_mut();
            let siblings = parent.children.as_mut()?;
            let node = siblings.remove(name.as_bytes())?;
            siblings.descendants -= 1 + node.descendants();
            parent.children.take_if(|children| children.len() == 0);
            Some((node, parent.acl.clone()))
        });
        let Some((node, parent_acl)) = removed else {
            self.correct_growth(parent_path, 1);
            return None;
        };
        self.correct_growth(parent_path, -(node.descendants() as i32));
        self.forget_subtree(path, &node);
        Some((node.acl.clone(), parent_acl))
    }

    /// Only replay over a fuzzy snapshot removes a node that has children.
    fn forget_subtree(&mut self, path: &str, top: &Node) {
        self.forget(path, top);
        let mut below = Descendants::of(path, top);
        while let Some(node) = below.next() {
            self.forget(below.path(), &node);
        }
    }

    fn forget(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.digest.into());
        self.quota_count -= usize::from(quota::limited_by(path).is_some());
        self.data_size -= path.len() + node.data_length();
        let memory = footprint::of_node(path, node.data_length(), node.meta.owner);
        self.node_memory -= memory;
        self.freed += memory as u64;
        self.acls.release(&node.acl);
        if let Some(session) = node.meta.owner.session()
            && let Some(paths) = self.ephemerals.get_mut(&session)
        {
            paths.remove(path);
            if paths.is_empty() {
                self.ephemerals.remove(&session);
            }
        } else if node.meta.owner.lifetime() != Lifetime::Persistent {
            self.perishables.remove(path);
        }
    }
}
