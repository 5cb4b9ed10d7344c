//! Applying a committed transaction.
//!
//! Apache's snapshots are fuzzy, so a transaction may find its work done or its node gone. That is no error:
//! by the end of the replay every node has been set by the last transaction that touched it.

use zabra_wire::Stat;
use zabra_wire::client::EventKind;
use zabra_wire::txn::{Body, Create, Header, Txn};

use crate::node::{Meta, Node};
use crate::{Acl, Tree, path};

/// Something that may fire watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    pub kind: EventKind,
    pub path: &'a str,
    /// Only those who may read the node hear of it.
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
                self.tree.password_hashes.extend(password_hash.map(|hash| (header.session, hash)));
                self.tree.has_had_secret_passwords |= password_hash.is_some();
            }
            Body::CloseSession { ephemerals } => {
                ephemerals.iter().for_each(|path| self.delete(path));
                // The list is cut short where it would make the transaction too long.
                self.tree.ephemerals(header.session).iter().for_each(|path| self.delete(path));
                self.tree.sessions.remove(&header.session);
                self.tree.password_hashes.remove(&header.session);
            }
            Body::Create(create) => self.metered(&create.path, |this| this.create(create)),
            Body::Delete { path } => self.delete(path),
            Body::SetData { path, data, version } => self.metered(path, |this| {
                if let Some((stat, acl)) = this.tree.set_data(path, *data, |meta| meta.data_set(header, *version)) {
                    this.stats.push(stat);
                    (this.report)(Change { kind: EventKind::DataChanged, path, acl });
                }
            }),
            Body::SetAcl { path, acl, version } => {
                self.stats.extend(self.tree.set_acl(path, Acl::new(acl), |meta| meta.aversion = *version));
            }
            Body::Multi(steps) if body.failure().is_none() => steps.iter().for_each(|(_, step)| self.apply(step)),
            Body::Multi(_) | Body::Check { .. } | Body::Error(_) => {}
        }
    }

    /// Counts a change of the node at `path` towards the quota that covers it.
    fn metered(&mut self, path: &str, change: impl FnOnce(&mut Self)) {
        let reading = self.tree.read_meter(path);
        change(self);
        if let Some(before) = reading {
            self.tree.charge(path, before);
        }
    }

    /// A namesake from a fuzzy snapshot is replaced: all that happened to it since is replayed next.
    fn create(&mut self, create: &Create<'_>) {
        let (path, acl, zxid) = (&*create.path, Acl::new(&create.acl), self.header.zxid);
        let node = Node::new(path, create.data, acl.clone(), Meta::created(self.header, create.lifetime));
        let stat = node.stat();
        let stamp = |parent: &mut Meta| parent.child_created(zxid, create.parent_cversion);
        if let Some(parent_acl) = self.tree.insert_with(path, node, Some(stamp)) {
            self.tree.start_meter(path);
            self.stats.push(stat);
            self.report_with_parent(Change { kind: EventKind::Created, path, acl }, parent_acl);
        }
    }

    fn delete(&mut self, path: &str) {
        self.metered(path, |this| {
            if let Some((acl, parent_acl)) = this.tree.remove(path, this.header.zxid) {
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
