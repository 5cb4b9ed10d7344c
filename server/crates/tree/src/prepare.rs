//! The leader's step from a request to a transaction. Checks come in Apache's order, so errors agree.

use std::borrow::Cow;

use smol_str::SmolStr;
use zabra_wire::client::{ANY_VERSION, Operation};
use zabra_wire::txn::{Body, Create, Header, Lifetime, Txn};
use zabra_wire::{AclEntry, ErrorCode, Identity, OpCode, Perms, Put, Reader, Zxid};

use crate::node::{ContentHash, Meta};
use crate::overlay::{Overlay, Sketch};
use crate::{Acl, Tree, acl, path};

/// A write to be checked, and the header that its transaction will have.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub header: Header,
    pub op: OpCode,
    /// For a reconfig, the membership that it results in.
    pub body: &'a [u8],
    pub identities: &'a [Identity],
    /// Any objection that the leader has before the tree is asked, such as that the session has moved.
    pub admitted: Result<(), ErrorCode>,
}

/// The effects of transactions that are proposed and not yet applied.
#[derive(Debug)]
pub struct Pending {
    overlay: Overlay,
    max_txn_length: usize,
}

impl Pending {
    pub fn new(tree: &Tree, max_txn_length: usize) -> Self {
        Self { overlay: Overlay::over(tree), max_txn_length }
    }

    /// Encodes the transaction for `write` in place of what `out` held. A failed write yields one too.
    pub fn prepare(&mut self, tree: &Tree, write: &Write<'_>, out: &mut Vec<u8>) {
        let (header, limit) = (write.header, self.max_txn_length);
        let mut ephemerals = Vec::new();
        let mut checker = Checker { overlay: &mut self.overlay, tree, write };
        let checked = match write.op {
            OpCode::CLOSE_SESSION => write.admitted.map(|()| {
                ephemerals = checker.delete_ephemerals();
                // Every server deletes the session's other ephemerals too. The list helps Apache's fuzzy replay.
                let mut length = 0;
                let listed = ephemerals.iter().map(SmolStr::as_str).take_while(|path| {
                    length += 4 + path.len();
                    length < limit / 2
                });
                Body::CloseSession { ephemerals: listed.collect() }
            }),
            _ => checker.check(),
        };
        let failure = checked.and_then(|body| {
            out.clear();
            out.put(Txn { header, op: write.op, body, digest: Some(self.overlay.digest()) });
            // Followers would refuse a longer one, and again after every election.
            if out.len() > limit { Err(ErrorCode::BAD_ARGUMENTS) } else { Ok(()) }
        });
        if let Err(code) = failure {
            self.overlay.discard();
            out.clear();
            out.put(Txn { header, op: OpCode::ERROR, body: Body::Error(code), digest: Some(self.overlay.digest()) });
        }
        self.overlay.keep(header.zxid);
    }

    /// Call when the tree has applied everything up to `applied`.
    pub fn retire(&mut self, applied: Zxid) {
        self.overlay.retire(applied);
    }
}

struct Checker<'a, 'w> {
    overlay: &'a mut Overlay,
    tree: &'a Tree,
    write: &'a Write<'w>,
}

impl<'w> Checker<'_, 'w> {
    fn check(&mut self) -> Result<Body<'w>, ErrorCode> {
        let input = &mut Reader::new(self.write.body);
        match self.write.op {
            OpCode::CREATE_SESSION => self.write.admitted.and(Ok(Body::CreateSession { timeout_ms: input.get()? })),
            OpCode::MULTI => self.multi(Operation::decode_multi(input)?),
            OpCode::SET_ACL => self.set_acl(input.get()?, input.get()?, input.get()?),
            OpCode::RECONFIG => self.reconfig(),
            op if op.is_write() => self.operation(op, Operation::decode(op, input)?),
            _ => Err(ErrorCode::UNIMPLEMENTED),
        }
    }

    fn multi(&mut self, operations: Vec<(OpCode, Operation<'w>)>) -> Result<Body<'w>, ErrorCode> {
        self.write.admitted?;
        let count = operations.len();
        let mut steps = Vec::with_capacity(count);
        for (index, (op, operation)) in operations.into_iter().enumerate() {
            // Apache 3.8.0 cannot apply a create2 inside a multi, so it is logged as a create.
            let logged_as = operation.op();
            match self.operation(op, operation) {
                Ok(step) => steps.push((logged_as, step)),
                Err(code) => {
                    self.overlay.discard();
                    steps.push((OpCode::ERROR, Body::Error(code)));
                    let skipped = (OpCode::ERROR, Body::Error(ErrorCode::RUNTIME_INCONSISTENCY));
                    steps.extend(std::iter::repeat_n(skipped, count - index - 1));
                    break;
                }
            }
        }
        Ok(Body::Multi(steps))
    }

    fn operation(&mut self, op: OpCode, operation: Operation<'w>) -> Result<Body<'w>, ErrorCode> {
        self.write.admitted?;
        match operation {
            _ if matches!(op, OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL) => Err(ErrorCode::UNIMPLEMENTED),
            Operation::Create { path, data, acl, flags } => self.create(path, data, acl, flags).map(Body::Create),
            Operation::Delete { path, version } => self.delete(path, version),
            Operation::SetData { path, data, version } => {
                path::validate(path)?;
                let old = self.accessible(path, Perms::WRITE)?;
                let version = next_version(old.meta.version, version)?;
                self.edit(path, &old, |new, header| {
                    new.content = ContentHash::of(path, data);
                    new.meta.data_set(header, version);
                });
                Ok(Body::SetData { path, data, version })
            }
            Operation::Check { path, version } => {
                path::validate(path)?;
                let node = self.accessible(path, Perms::READ)?;
                Ok(Body::Check { path, version: next_version(node.meta.version, version)? })
            }
        }
    }

    fn create(
        &mut self,
        path: &'w str,
        data: Option<&'w [u8]>,
        acl: Vec<AclEntry>,
        flags: i32,
    ) -> Result<Create<'w>, ErrorCode> {
        let lifetime = match flags & !Operation::SEQUENTIAL {
            0 => Lifetime::Persistent,
            Operation::EPHEMERAL => Lifetime::Ephemeral,
            _ if matches!(flags, 4..=6) => return Err(ErrorCode::UNIMPLEMENTED),
            _ => return Err(ErrorCode::BAD_ARGUMENTS),
        };
        let parent_path = parent_of(path)?;
        let acl = acl::resolve(acl, self.write.identities)?;
        let parent = self.accessible(parent_path, Perms::CREATE)?;
        let path = match flags & Operation::SEQUENTIAL {
            0 => Cow::Borrowed(path),
            _ => Cow::Owned(format!("{path}{:010}", parent.meta.creations)),
        };
        path::validate(&path)?;
        if self.overlay.get(self.tree, &path).is_some() {
            return Err(ErrorCode::NODE_EXISTS);
        }
        if parent.meta.owner.session().is_some() {
            return Err(ErrorCode::NO_CHILDREN_FOR_EPHEMERALS);
        }
        let parent_cversion = parent.meta.creations.wrapping_add(1);
        self.edit(parent_path, &parent, |parent, header| {
            parent.children += 1;
            parent.meta.child_created(header.zxid, parent_cversion);
        });
        let meta = Meta::created(&self.write.header, lifetime);
        let node = Sketch { meta, acl: Acl::new(&acl), content: ContentHash::of(&path, data), children: 0 };
        self.overlay.replace(meta.czxid, &path, None, Some(node));
        Ok(Create { path, data, acl, lifetime, parent_cversion })
    }

    fn delete(&mut self, path: &'w str, version: i32) -> Result<Body<'w>, ErrorCode> {
        if path::is_undeletable(path) {
            return Err(ErrorCode::BAD_ARGUMENTS);
        }
        let parent_path = parent_of(path)?;
        let parent = self.accessible(parent_path, Perms::DELETE)?;
        let node = self.overlay.get(self.tree, path).ok_or(ErrorCode::NO_NODE)?;
        next_version(node.meta.version, version)?;
        if node.children > 0 {
            return Err(ErrorCode::NOT_EMPTY);
        }
        self.remove(path, &node, parent_path, &parent);
        Ok(Body::Delete { path })
    }

    fn set_acl(&mut self, path: &'w str, acl: Vec<AclEntry>, version: i32) -> Result<Body<'w>, ErrorCode> {
        self.write.admitted?;
        path::validate(path)?;
        let acl = acl::resolve(acl, self.write.identities)?;
        let old = self.accessible(path, Perms::ADMIN)?;
        let version = next_version(old.meta.aversion, version)?;
        self.edit(path, &old, |new, _| (new.acl, new.meta.aversion) = (Acl::new(&acl), version));
        Ok(Body::SetAcl { path, acl, version })
    }

    fn reconfig(&mut self) -> Result<Body<'w>, ErrorCode> {
        self.write.admitted?;
        let (path, data, version) = (path::CONFIG, Some(self.write.body), ANY_VERSION);
        let old = self.accessible(path, Perms::WRITE)?;
        self.edit(path, &old, |new, header| new.meta.data_set(header, version));
        Ok(Body::SetData { path, data, version })
    }

    fn delete_ephemerals(&mut self) -> Vec<SmolStr> {
        let session = self.write.header.session;
        let mut paths = self.overlay.possible_ephemerals(self.tree, session);
        paths.retain(|path| {
            let found = self.overlay.get(self.tree, path).filter(|node| node.meta.owner.session() == Some(session));
            let removed = found.and_then(|node| {
                let (parent_path, _) = path::split(path)?;
                self.remove(path, &node, parent_path, &self.overlay.get(self.tree, parent_path)?);
                Some(())
            });
            removed.is_some()
        });
        paths
    }

    fn accessible(&self, path: &str, wanted: Perms) -> Result<Sketch, ErrorCode> {
        let node = self.overlay.get(self.tree, path).ok_or(ErrorCode::NO_NODE)?;
        node.acl.require(wanted, self.write.identities)?;
        Ok(node)
    }

    fn edit(&mut self, path: &str, old: &Sketch, edit: impl FnOnce(&mut Sketch, &Header)) {
        let mut new = old.clone();
        edit(&mut new, &self.write.header);
        self.overlay.replace(self.write.header.zxid, path, Some(old), Some(new));
    }

    fn remove(&mut self, path: &str, node: &Sketch, parent_path: &str, parent: &Sketch) {
        self.edit(parent_path, parent, |parent, header| {
            parent.children -= 1;
            parent.meta.child_deleted(header.zxid);
        });
        self.overlay.replace(self.write.header.zxid, path, Some(node), None);
    }
}

fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    path::split(path).filter(|_| !path.contains('\0')).map(|(parent, _)| parent).ok_or(ErrorCode::BAD_ARGUMENTS)
}

/// A version that wraps steps over -1, which would match anything.
fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    if expected != ANY_VERSION && expected != current {
        return Err(ErrorCode::BAD_VERSION);
    }
    Ok(match current.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_wraps_and_never_becomes_the_wildcard() {
        assert_eq!(next_version(i32::MAX, i32::MAX), Ok(i32::MIN));
        assert_eq!(next_version(-2, -2), Ok(0));
    }
}
