//! The rules for writes: whether a write may happen, and what its transaction then says.
//!
//! The checks come in Apache's order, so that a request with several faults gets the same error from both servers.

use std::borrow::Cow;

use smol_str::SmolStr;
use zabra_wire::client::{ANY_VERSION, Operation, RequestKind, ServerWriteOp, SetAcl, WriteOp};
use zabra_wire::txn::{Body, Create, Header, Lifetime};
use zabra_wire::{AclList, ErrorCode, OpCode, Perms, Reader};

use crate::auth::Caller;
use crate::node::{ContentHash, Meta, Owner};
use crate::overlay::{ChangeRecord, Overlay};
use crate::quota::{Limit, Usage, namespace_of};
use crate::{Acl, RefusedWrites, Rules, Tree, WriteRequest, acl, path};

/// Checks one write against the overlay, and records the write's effects there.
pub(crate) struct Checker<'a, 'w> {
    pub overlay: &'a mut Overlay,
    pub tree: &'a Tree,
    pub write: &'a WriteRequest<'w>,
    pub caller: Caller<'a>,
    pub rules: Rules,
    /// Receives the path of a soft quota that the write passes.
    pub over_soft_quota: &'a mut Option<SmolStr>,
    pub refused: &'a mut RefusedWrites,
    /// What is left of the limit on a transaction's length. ACLs are counted against it as they are resolved, because
    /// `auth` entries can make them far longer than the request.
    pub bytes_left: usize,
}

/// The kind of node that a create's opcode and flags ask for.
#[derive(Clone, Copy)]
struct Mode {
    lifetime: Lifetime,
    sequential: bool,
}

impl<'w> Checker<'_, 'w> {
    /// The body of the write's transaction. That of a closeSession borrows its paths from `deleted_ephemerals`.
    pub fn check(&mut self, deleted_ephemerals: &'w mut Vec<SmolStr>) -> Result<Body<'w>, ErrorCode> {
        let op = self.write.op;
        let input = &mut Reader::new(self.write.body);
        match op.kind() {
            RequestKind::Write(WriteOp::Single) => self.operation(op, Operation::decode(op, input)?),
            RequestKind::Write(WriteOp::Multi) => self.multi(Operation::decode_multi(input)?),
            RequestKind::Write(WriteOp::SetAcl) => self.set_acl(input.get()?),
            RequestKind::Write(WriteOp::Reconfig) => self.reconfig(),
            RequestKind::Write(WriteOp::CloseSession) => self.close_session(deleted_ephemerals),
            RequestKind::ServerWrite(ServerWriteOp::CreateSession) => {
                let body = Body::CreateSession { timeout_ms: input.get()?, password_hash: input.get().ok() };
                self.write.admission?;
                Ok(body)
            }
            RequestKind::ServerWrite(ServerWriteOp::DeleteContainer) => self.delete_expired(input.get()?),
            RequestKind::Read(_)
            | RequestKind::MultiRead
            | RequestKind::GetEphemerals
            | RequestKind::Sync
            | RequestKind::Watch(_)
            | RequestKind::Auth(_)
            | RequestKind::WhoAmI
            | RequestKind::Unknown => Err(ErrorCode::UNIMPLEMENTED),
        }
    }

    /// A multi whose operation fails is still a multi. It changes nothing, and its steps say where it failed.
    fn multi(&mut self, operations: Vec<(OpCode, Operation<'w>)>) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        let count = operations.len();
        let mut steps = Vec::with_capacity(count);
        for (index, (_, operation)) in operations.into_iter().enumerate() {
            // Inside a multi the flags decide the type. So a create2 is logged as a create, which Apache 3.8.0 needs.
            let op = operation.op();
            match self.operation(op, operation) {
                Ok(step) => steps.push((op, step)),
                Err(code) => {
                    self.overlay.discard();
                    steps.extend(failed_steps(code, count - index));
                    break;
                }
            }
        }
        Ok(Body::Multi(steps))
    }

    fn operation(&mut self, op: OpCode, operation: Operation<'w>) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        match operation {
            Operation::Create { path, data, acl, flags } => self.create(path, data, acl, self.mode(op, flags, None)?),
            Operation::CreateTtl { path, data, acl, flags, ttl_ms } => {
                self.create(path, data, acl, self.mode(op, flags, Some(ttl_ms))?)
            }
            Operation::Delete { path, version } => self.delete(path, version),
            Operation::SetData { path, data, version } => self.set_data(path, data, version),
            Operation::Check { path, version } => {
                path::validate(path)?;
                let node = self.accessible(path, Perms::READ)?;
                Ok(Body::Check { path, version: next_version(node.meta.version, version)? })
            }
        }
    }

    #[inline]
    fn set_data(&mut self, path: &'w str, data: Option<&'w [u8]>, version: i32) -> Result<Body<'w>, ErrorCode> {
        path::validate(path)?;
        let old = self.accessible(path, Perms::WRITE)?;
        let data_length = data.unwrap_or_default().len();
        self.within_quota(path, Usage { count: 0, bytes: data_length as i64 - old.data_length as i64 })?;
        let version = next_version(old.meta.version, version)?;
        self.edit(path, &old, |new, header| {
            new.content = ContentHash::of(path, data);
            new.data_length = data_length;
            new.meta.data_set(header, version);
        });
        Ok(Body::SetData { path, data, version })
    }

    /// Where the opcode and the flags disagree, the opcode wins, because it becomes the transaction's type.
    fn mode(&self, op: OpCode, flags: i32, ttl_ms: Option<i64>) -> Result<Mode, ErrorCode> {
        let lifetime = if matches!(flags, Operation::TTL | Operation::SEQUENTIAL_TTL) {
            if !self.rules.ttl {
                return Err(ErrorCode::UNIMPLEMENTED);
            }
            match ttl_ms {
                Some(millis) if (1..=Owner::TTL_MILLIS as i64).contains(&millis) => Lifetime::Ttl { millis },
                _ => return Err(ErrorCode::BAD_ARGUMENTS),
            }
        } else if op == OpCode::CREATE_TTL || !(0..=Operation::CONTAINER).contains(&flags) {
            return Err(ErrorCode::BAD_ARGUMENTS);
        } else if op == OpCode::CREATE_CONTAINER {
            Lifetime::Container
        } else if flags & Operation::EPHEMERAL != 0 {
            Lifetime::Ephemeral
        } else {
            Lifetime::Persistent
        };
        Ok(Mode { lifetime, sequential: flags & Operation::SEQUENTIAL != 0 })
    }

    fn create(
        &mut self,
        path: &'w str,
        data: Option<&'w [u8]>,
        acl: AclList,
        Mode { lifetime, sequential }: Mode,
    ) -> Result<Body<'w>, ErrorCode> {
        let parent_path = parent_of(path)?;
        let acl = self.resolve(acl)?;
        let parent = self.accessible(parent_path, Perms::CREATE)?;
        let path =
            if sequential { Cow::Owned(format!("{path}{:010}", parent.meta.creations)) } else { Cow::Borrowed(path) };
        path::validate(&path)?;
        if self.overlay.get(self.tree, &path).is_some() {
            return Err(ErrorCode::NODE_EXISTS);
        }
        if parent.meta.owner.session().is_some() {
            return Err(ErrorCode::NO_CHILDREN_FOR_EPHEMERALS);
        }
        let data_length = data.unwrap_or_default().len();
        self.within_quota(&path, Usage { count: 1, bytes: data_length as i64 })?;
        let parent_cversion = parent.meta.creations.wrapping_add(1);
        self.edit(parent_path, &parent, |parent, header| {
            parent.children += 1;
            parent.meta.child_created(header.zxid, parent_cversion);
        });
        let meta = Meta::created(&self.write.header, lifetime);
        let node = ChangeRecord {
            meta,
            acl: Acl::new(&acl),
            content: ContentHash::of(&path, data),
            digest: 0,
            data_length,
            children: 0,
        };
        self.overlay.replace(meta.czxid, &path, None, Some(node));
        Ok(Body::Create(Create { path, data, acl, lifetime, parent_cversion }))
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

    /// Deletes a container or a TTL node, unless an ordinary node has taken its path.
    fn delete_expired(&mut self, path: &'w str) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        match self.overlay.get(self.tree, path).map(|node| node.meta.owner.lifetime()) {
            Some(Lifetime::Persistent | Lifetime::Ephemeral) => Err(ErrorCode::BAD_VERSION),
            _ => self.delete(path, ANY_VERSION),
        }
    }

    fn set_acl(&mut self, SetAcl { path, acl, version }: SetAcl<'w>) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        path::validate(path)?;
        let acl = self.resolve(acl)?;
        let old = self.accessible(path, Perms::ADMIN)?;
        let version = next_version(old.meta.aversion, version)?;
        self.edit(path, &old, |new, _| {
            new.acl = Acl::new(&acl);
            new.meta.aversion = version;
        });
        Ok(Body::SetAcl { path, acl, version })
    }

    /// A reconfig is logged as a setData of the config node.
    fn reconfig(&mut self) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        let old = self.accessible(path::CONFIG, Perms::WRITE)?;
        self.edit(path::CONFIG, &old, |new, header| new.meta.data_set(header, ANY_VERSION));
        Ok(Body::SetData { path: path::CONFIG, data: Some(self.write.body), version: ANY_VERSION })
    }

    fn close_session(&mut self, deleted: &'w mut Vec<SmolStr>) -> Result<Body<'w>, ErrorCode> {
        self.write.admission?;
        *deleted = self.overlay.possible_ephemerals(self.tree, self.write.header.session);
        deleted.retain(|path| self.remove_own_ephemeral(path));
        // The list only helps Apache to replay over a fuzzy snapshot. Every server deletes the session's other
        // ephemerals too, so the list can end before it makes the transaction too long.
        let mut ephemerals = Vec::new();
        let mut length = 0;
        for path in deleted {
            length += 4 + path.len();
            if length >= self.bytes_left / 2 {
                break;
            }
            ephemerals.push(path.as_str());
        }
        Ok(Body::CloseSession { ephemerals })
    }

    /// Removes the node if it is still an ephemeral of the write's session, and returns whether it was.
    fn remove_own_ephemeral(&mut self, path: &str) -> bool {
        if let Some(node) = self.overlay.get(self.tree, path)
            && node.meta.owner.session() == Some(self.write.header.session)
            && let Some((parent_path, _)) = path::split(path)
            && let Some(parent) = self.overlay.get(self.tree, parent_path)
        {
            self.remove(path, &node, parent_path, &parent);
            return true;
        }
        false
    }

    fn resolve(&mut self, requested: AclList) -> Result<AclList, ErrorCode> {
        let acl = acl::resolve(requested, self.caller)?;
        let Some(bytes_left) = self.bytes_left.checked_sub(acl::length_of(&acl)) else {
            self.refused.by_length += 1;
            return Err(ErrorCode::BAD_ARGUMENTS);
        };
        self.bytes_left = bytes_left;
        Ok(acl)
    }

    /// Like Apache, this counts only the usage that has committed, and not the writes in flight.
    fn within_quota(&mut self, path: &str, growth: Usage) -> Result<(), ErrorCode> {
        if !self.rules.enforce_quota {
            return Ok(());
        }
        match self.tree.exceeded_limit(path, growth) {
            Some((Limit::Hard, limited)) => {
                self.refused.by_hard_quota.push(namespace_of(limited).into());
                return Err(ErrorCode::QUOTA_EXCEEDED);
            }
            Some((Limit::Soft, limited)) => *self.over_soft_quota = Some(limited.into()),
            None => {}
        }
        Ok(())
    }

    /// The node, if it exists and its ACL grants the client `wanted`.
    fn accessible(&mut self, path: &str, wanted: Perms) -> Result<ChangeRecord, ErrorCode> {
        let node = self.overlay.get(self.tree, path).ok_or(ErrorCode::NO_NODE)?;
        node.acl.require(wanted, self.caller).inspect_err(|_| self.refused.by_acl += 1)?;
        Ok(node)
    }

    fn edit(&mut self, path: &str, old: &ChangeRecord, edit: impl FnOnce(&mut ChangeRecord, &Header)) {
        let mut new = old.clone();
        edit(&mut new, &self.write.header);
        self.overlay.replace(self.write.header.zxid, path, Some(old), Some(new));
    }

    fn remove(&mut self, path: &str, node: &ChangeRecord, parent_path: &str, parent: &ChangeRecord) {
        self.edit(parent_path, parent, |parent, header| {
            parent.children -= 1;
            parent.meta.child_deleted(header.zxid);
        });
        self.overlay.replace(self.write.header.zxid, path, Some(node), None);
    }
}

fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    match path::split(path) {
        Some((parent, _)) if !path.contains('\0') => Ok(parent),
        _ => Err(ErrorCode::BAD_ARGUMENTS),
    }
}

/// The last `count` steps of a failed multi: the step that failed with `code`, and the steps that were never tried.
pub(crate) fn failed_steps<'a>(code: ErrorCode, count: usize) -> impl Iterator<Item = (OpCode, Body<'a>)> {
    let skipped = std::iter::repeat_n(ErrorCode::RUNTIME_INCONSISTENCY, count - 1);
    std::iter::once(code).chain(skipped).map(|code| (OpCode::ERROR, Body::Error(code)))
}

/// Checks the version that the client expects, and returns the next. A version that wraps skips -1, which would match
/// anything.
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
