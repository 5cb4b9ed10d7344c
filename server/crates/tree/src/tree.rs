//! The committed state, and the few edits that keep its totals and indexes right.

use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use smol_str::SmolStr;
use zabra_wire::txn::{Lifetime, PasswordHash};
use zabra_wire::{AclEntry, Identity, Perms, SessionId, Stat, Zxid};

use crate::acl::AclTable;
use crate::node::{ContentHash, Meta, Node};
use crate::{Acl, path, quota};

/// All nodes and sessions as of one zxid. A clone costs a few pointers and is an exact snapshot.
#[derive(Clone, Debug)]
pub struct Tree {
    pub(crate) zxid: Zxid,
    pub(crate) root: Arc<Node>,
    /// Each open session's timeout in milliseconds.
    pub(crate) sessions: OrdMap<SessionId, i32>,
    pub(crate) password_hashes: OrdMap<SessionId, PasswordHash>,
    pub(crate) has_had_secret_passwords: bool,
    pub(crate) acls: AclTable,
    ephemerals: OrdMap<SessionId, OrdSet<SmolStr>>,
    /// Containers, and nodes with a TTL.
    perishables: OrdSet<SmolStr>,
    /// While this is zero, writes need not look for a quota.
    pub(crate) quota_count: usize,
    digest: u64,
    data_size: usize,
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
        root.acl = acls.acquire(root.acl.clone());
        Self {
            zxid,
            digest: root.content.digest("/", &root.meta),
            data_size: 1 + root.data_length(),
            root: Arc::new(root),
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

    /// Apache's digest: the sum of a CRC of each node.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Whether no client has left a trace in it.
    pub fn is_blank(&self) -> bool {
        self.sessions.is_empty() && self.node_count() <= 4 && self.digest == Self::default().digest
    }

    pub fn node_count(&self) -> usize {
        1 + self.root.descendants as usize
    }

    /// The bytes of all paths and data.
    pub fn data_size(&self) -> usize {
        self.data_size
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.values().map(OrdSet::len).sum()
    }

    /// Each session that has ephemerals, with their paths.
    pub fn ephemerals_by_session(&self) -> impl Iterator<Item = (SessionId, impl Iterator<Item = &str>)> {
        self.ephemerals.iter().map(|(session, paths)| (*session, paths.iter().map(SmolStr::as_str)))
    }

    /// The paths of containers and of nodes with a TTL that sort after `path`, in order.
    pub fn perishables_after(&self, path: &str) -> impl Iterator<Item = &str> {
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
        self.node(path::CONFIG).and_then(|node| str::from_utf8(node.data.as_deref()?).ok()).unwrap_or_default()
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
        path::names(path)?.try_fold(&*self.root, Node::child)
    }

    /// Edits the node at `path`, if there is one, and keeps the totals in step.
    pub(crate) fn edit<T>(&mut self, path: &str, edit: impl FnOnce(&mut Node) -> T) -> Option<T> {
        self.edit_growing(path, 0, edit)
    }

    /// Also counts `growth` more descendants at each node from the root to `path`, as far as that way leads.
    fn edit_growing<T>(&mut self, path: &str, growth: i32, edit: impl FnOnce(&mut Node) -> T) -> Option<T> {
        fn grown(node: &mut Arc<Node>, growth: i32) -> &mut Node {
            let node = Arc::make_mut(node);
            node.descendants = node.descendants.wrapping_add_signed(growth);
            node
        }
        let node = path::names(path)?.try_fold(grown(&mut self.root, growth), |node, name| {
            node.children.as_mut()?.get_mut(name).map(|child| grown(child, growth))
        })?;
        let (digest, size) = (node.content.digest(path, &node.meta), node.data_length());
        let result = edit(node);
        self.digest = self.digest.wrapping_sub(digest).wrapping_add(node.content.digest(path, &node.meta));
        self.data_size = self.data_size - size + node.data_length();
        Some(result)
    }

    /// Inserts and removals count on one node more or less, which only replay over a fuzzy snapshot proves wrong.
    fn correct_growth(&mut self, path: &str, growth: i32) {
        if growth != 0 {
            self.edit_growing(path, growth, |_| ());
        }
    }

    pub(crate) fn set_data(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        stamp: impl FnOnce(&mut Meta),
    ) -> Option<(Stat, Acl)> {
        self.edit(path, |node| {
            node.data = data.map(Box::from);
            node.content = ContentHash::of(path, data);
            stamp(&mut node.meta);
            (node.stat(), node.acl.clone())
        })
    }

    pub(crate) fn set_acl(&mut self, path: &str, acl: Acl, stamp: impl FnOnce(&mut Meta)) -> Option<Stat> {
        self.node(path)?;
        let acl = self.acls.acquire(acl);
        let (old, stat) = self.edit(path, |node| {
            stamp(&mut node.meta);
            (std::mem::replace(&mut node.acl, acl), node.stat())
        })?;
        self.acls.release(&old);
        Some(stat)
    }

    pub(crate) fn insert(&mut self, path: &str, node: Node) -> Option<Acl> {
        self.insert_with(path, node, |_| ())
    }

    /// Adds `node`, in place of any namesake, and returns the parent's ACL. Without a parent it does nothing.
    pub(crate) fn insert_with(
        &mut self,
        path: &str,
        mut node: Node,
        stamp_parent: impl FnOnce(&mut Meta),
    ) -> Option<Acl> {
        let (parent, name) = path::split(path)?;
        node.acl = self.acls.acquire(node.acl.clone());
        let node = Arc::new(node);
        let edited = self.edit_growing(parent, 1, |parent| {
            stamp_parent(&mut parent.meta);
            (parent.children.get_or_insert_default().insert(name.into(), node.clone()), parent.acl.clone())
        });
        let Some((replaced, parent_acl)) = edited else {
            self.correct_growth(parent, -1);
            self.acls.release(&node.acl);
            return None;
        };
        if let Some(replaced) = replaced {
            self.correct_growth(parent, -1 - replaced.descendants as i32);
            self.forget_subtree(path, &replaced);
        }
        self.digest = self.digest.wrapping_add(node.content.digest(path, &node.meta));
        self.quota_count += usize::from(quota::limited_by(path).is_some());
        self.data_size += path.len() + node.data_length();
        if let Some(session) = node.meta.owner.session() {
            self.ephemerals.entry(session).or_default().insert(path.into());
        } else if node.meta.owner.lifetime() != Lifetime::Persistent {
            self.perishables.insert(path.into());
        }
        Some(parent_acl)
    }

    /// Removes a node, and returns its ACL and its parent's. The parent is stamped even if the node is gone.
    pub(crate) fn remove(&mut self, path: &str, zxid: Zxid) -> Option<(Acl, Acl)> {
        let (parent, name) = path::split(path)?;
        let edited = self.edit_growing(parent, -1, |parent| {
            parent.meta.child_deleted(zxid);
            let node = parent.children.as_mut()?.remove(name)?;
            parent.children.take_if(|children| children.is_empty());
            Some((node, parent.acl.clone()))
        });
        let Some((node, parent_acl)) = edited.flatten() else {
            self.correct_growth(parent, 1);
            return None;
        };
        self.correct_growth(parent, -(node.descendants as i32));
        self.forget_subtree(path, &node);
        Some((node.acl.clone(), parent_acl))
    }

    /// Only replay over a fuzzy snapshot removes a node that has children.
    fn forget_subtree(&mut self, path: &str, top: &Node) {
        self.forget(path, top);
        for (path, node) in Descendants::of(path, top) {
            self.forget(&path, &node);
        }
    }

    fn forget(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.content.digest(path, &node.meta));
        self.quota_count -= usize::from(quota::limited_by(path).is_some());
        self.data_size -= path.len() + node.data_length();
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

/// Every node below one, with its path, parents first. It borrows nothing, so it can outlive a lock.
pub(crate) struct Descendants {
    path: String,
    /// For each level: the length of its parent's path, and the nodes still to visit.
    levels: Vec<(usize, <crate::node::Children as IntoIterator>::IntoIter)>,
}

impl Descendants {
    /// The root's `path` is "".
    pub fn of(path: &str, top: &Node) -> Self {
        let mut walk = Self { path: String::new(), levels: Vec::new() };
        if top.children.is_some() {
            walk.path.push_str(path);
            walk.descend(top);
        }
        walk
    }

    fn descend(&mut self, node: &Node) {
        if let Some(children) = &node.children {
            self.levels.push((self.path.len(), (**children).clone().into_iter()));
        }
    }
}

impl Iterator for Descendants {
    type Item = (SmolStr, Arc<Node>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (parent_length, siblings) = self.levels.last_mut()?;
            let Some((name, node)) = siblings.next() else {
                self.levels.pop();
                continue;
            };
            self.path.truncate(*parent_length);
            self.path.extend(["/", &name]);
            self.descend(&node);
            return Some((self.path.as_str().into(), node));
        }
    }
}
