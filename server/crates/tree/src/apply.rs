//! Applying a committed transaction to the tree.
//!
//! Applying never fails, because the leader has already checked the write. Apache's snapshots are fuzzy, though: they
//! are taken while writes go on. So a transaction that is replayed over one may find its work done, or its node gone.
//! That is no error, since by the end of the replay every node has been set by the last transaction that touched it.

use zabra_wire::Stat;
use zabra_wire::client::EventKind;
use zabra_wire::txn::{Body, Create, Header, Txn};

use crate::node::{Meta, Node};
use crate::tree::Removed;
use crate::{Acl, Tree, path};

/// A change to a node, which may fire watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub kind: EventKind,
    pub path: &'a str,
    /// The node's ACL. Only a client that may read the node gets the event.
    pub acl: Acl,
}

impl Tree {
    /// Reports each change in order, and replaces `stats` by the Stat after each create, setData and setACL.
    pub fn apply(&mut self, txn: &Txn<'_>, stats: &mut Vec<Stat>, report: impl FnMut(Change<'_>)) {
        stats.clear();
        self.lineage.note(self.zxid, &txn.header);
        self.zxid = txn.header.zxid;
        Applier { tree: self, header: &txn.header, stats, report }.apply(&txn.body);
    }
}

/// Applies the body of one transaction.
struct Applier<'a, F> {
    tree: &'a mut Tree,
    header: &'a Header,
    stats: &'a mut Vec<Stat>,
    report: F,
}

impl<F: FnMut(Change<'_>)> Applier<'_, F> {
    fn apply(&mut self, body: &Body<'_>) {
        let header = self.header;
        match body {
            Body::CreateSession { timeout_ms, password_hash } => {
                self.tree.sessions.insert(header.session, *timeout_ms);
                if let Some(hash) = password_hash {
                    self.tree.password_hashes.insert(header.session, *hash);
                    self.tree.has_had_secret_passwords = true;
                }
            }
            Body::CloseSession { ephemerals } => {
                for path in ephemerals {
                    self.delete(path);
                }
                // The leader cuts the list short where it would make the transaction too long.
                for path in &self.tree.ephemerals(header.session) {
                    self.delete(path);
                }
                self.tree.sessions.remove(&header.session);
                self.tree.password_hashes.remove(&header.session);
            }
            Body::Create(create) => self.with_quota(&create.path, |this| this.create(create)),
            Body::Delete { path } => self.delete(path),
            Body::SetData { path, data, version } => self.with_quota(path, |this| {
                if let Some((stat, acl)) = this.tree.set_data(path, *data, |meta| meta.data_set(header, *version)) {
                    this.stats.push(stat);
                    (this.report)(Change { kind: EventKind::DataChanged, path, acl });
                }
            }),
            Body::SetAcl { path, acl, version } => {
                if let Some(stat) = self.tree.set_acl(path, Acl::new(acl), |meta| meta.aversion = *version) {
                    self.stats.push(stat);
                }
            }
            Body::Multi(steps) if body.failure().is_none() => {
                for (_, step) in steps {
                    self.apply(step);
                }
            }
            Body::Multi(_) | Body::Check { .. } | Body::Error(_) => {}
        }
    }

    /// Makes a change to the node at `path`, and counts that change towards the quota that covers the node.
    fn with_quota(&mut self, path: &str, change: impl FnOnce(&mut Self)) {
        let usage = self.tree.usage_before_change(path);
        change(self);
        if let Some(before) = usage {
            self.tree.update_usage(path, before);
        }
    }

    /// A node that a fuzzy snapshot already has at this path is replaced. All that happened to it later is replayed
    /// next.
    fn create(&mut self, create: &Create<'_>) {
        let path = &*create.path;
        let acl = Acl::new(&create.acl);
        let zxid = self.header.zxid;
        let node = Node::new(path, create.data, acl.clone(), Meta::created(self.header, create.lifetime));
        let stat = node.stat();
        let update_parent = |parent: &mut Meta| {
            let creations = match create.parent_cversion {
                Create::NEXT_CVERSION => parent.creations.wrapping_add(1),
                count => count,
            };
            parent.child_created(zxid, creations);
        };
        if let Some(parent_acl) = self.tree.insert_with(path, node, Some(update_parent)) {
            self.tree.count_usage_if_stats_node(path);
            self.stats.push(stat);
            self.report_with_parent(Change { kind: EventKind::Created, path, acl }, parent_acl);
        }
    }

    fn delete(&mut self, path: &str) {
        self.with_quota(path, |this| {
            if let Some(Removed { acl, parent_acl }) = this.tree.remove(path, this.header.zxid) {
                this.report_with_parent(Change { kind: EventKind::Deleted, path, acl }, parent_acl);
            }
        });
    }

    fn report_with_parent(&mut self, change: Change<'_>, parent_acl: Acl) {
        let parent = path::split(change.path).map_or("/", |(parent, _)| parent);
        (self.report)(change);
        (self.report)(Change { kind: EventKind::ChildrenChanged, path: parent, acl: parent_acl });
    }
}
