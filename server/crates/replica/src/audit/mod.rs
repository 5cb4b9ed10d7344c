//! The events of the audit log: who has changed what, or tried to. The operations and their names are Apache's.
//!
//! The writer only gathers the events. [`line`] turns them into text, which the caller does on another thread.

mod line;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use zabra_tree::Tree;
use zabra_wire::client::{Operation, Request, RequestKind, SetAcl, WriteOp};
use zabra_wire::txn::{Body, Txn};
use zabra_wire::{Identity, OpCode, Reader, SessionId};

use crate::messages::ClientWrite;

const CONFIG_PATH: &str = "/zookeeper/config";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditResult {
    Success,
    Failure,
    /// The operation has begun, and this server does not learn how it ends.
    Invoked,
}

/// One line of the audit log.
#[derive(Clone)]
pub struct AuditEvent {
    session: Option<SessionId>,
    /// The client's identities, or `None` for what the server does of its own accord.
    client: Option<Arc<[Identity]>>,
    operation: &'static str,
    znode: Option<String>,
    znode_type: Option<&'static str>,
    /// Already without the hashes of passwords.
    acl: Option<String>,
    pub result: AuditResult,
}

impl AuditEvent {
    /// Something that the server does of its own accord.
    pub fn of_server(operation: &'static str, result: AuditResult) -> Self {
        Self { session: None, client: None, operation, znode: None, znode_type: None, acl: None, result }
    }

    fn of_client(write: &ClientWrite, operation: &'static str, result: AuditResult) -> Self {
        let client = Some(write.identities.clone());
        Self { session: Some(write.session), client, ..Self::of_server(operation, result) }
    }

    /// About the most memory that the event keeps alive.
    pub fn memory(&self) -> usize {
        let identities = self.client.as_deref().unwrap_or_default();
        let texts = [&self.znode, &self.acl].into_iter().flatten();
        size_of::<Self>()
            + texts.map(String::len).sum::<usize>()
            + identities.iter().map(|identity| size_of::<Identity>() + identity.id.len()).sum::<usize>()
    }
}

/// The events that the caller has yet to take. It exists only while the audit log is on.
#[derive(Default)]
pub(crate) struct AuditTrail(Vec<AuditEvent>);

impl AuditTrail {
    pub fn take(&mut self) -> Vec<AuditEvent> {
        std::mem::take(&mut self.0)
    }

    /// A write of one of this server's clients has become `txn`. Without a transaction, the server has lost track of
    /// the write, which may still apply.
    #[cold]
    pub fn note_write(&mut self, write: &ClientWrite, txn: Option<&Txn<'_>>) {
        let Ok(Request { op, body, .. }) = Reader::new(&write.request).get() else { return };
        let RequestKind::Write(kind) = op.kind() else { return };
        let outcome = txn.map(|txn| &txn.body);
        let result = match outcome {
            None => AuditResult::Invoked,
            Some(outcome) if outcome.failure().is_some() => AuditResult::Failure,
            Some(_) => AuditResult::Success,
        };
        let event = |operation| AuditEvent::of_client(write, operation, result);
        // A request that cannot be read still gets its line, without the fields that would come from its body.
        let body = &mut Reader::new(body);
        match kind {
            WriteOp::Single => self.push_operation(event(name_of(op)), Operation::decode(op, body).ok(), outcome),
            WriteOp::SetAcl => {
                let request = body.get::<SetAcl<'_>>().ok();
                let znode = request.as_ref().map(|request| request.path.into());
                let acl = request.map(|request| line::describe_acl(&request.acl));
                self.0.push(AuditEvent { znode, acl, ..event("setAcl") });
            }
            WriteOp::Multi => match Operation::decode_multi(body) {
                Ok(operations) if result != AuditResult::Failure => {
                    let mut outcomes = steps_of(outcome).iter().map(|(_, step)| step);
                    for (op, operation) in operations {
                        let outcome = outcomes.next();
                        if op != OpCode::CHECK {
                            self.push_operation(event(name_of(op)), Some(operation), outcome);
                        }
                    }
                }
                _ => self.0.push(event("multiOperation")),
            },
            WriteOp::Reconfig => {
                let znode = (result == AuditResult::Success).then(|| CONFIG_PATH.into());
                self.0.push(AuditEvent { znode, ..event("reconfig") });
            }
            WriteOp::CloseSession => {}
        }
    }

    fn push_operation(&mut self, event: AuditEvent, operation: Option<Operation<'_>>, outcome: Option<&Body<'_>>) {
        let (asked_for, znode_type) = match operation {
            Some(Operation::Create { path, flags, .. } | Operation::CreateTtl { path, flags, .. }) => {
                (Some(path), znode_type_of(flags))
            }
            Some(Operation::Delete { path, .. } | Operation::SetData { path, .. } | Operation::Check { path, .. }) => {
                (Some(path), None)
            }
            None => (None, None),
        };
        // Only the transaction has the name that a sequential node has been given.
        let znode = if let Some(Body::Create(create)) = outcome { Some(&*create.path) } else { asked_for };
        self.0.push(AuditEvent { znode: znode.map(String::from), znode_type, ..event });
    }

    /// The session has ended, and one of its ephemerals has gone with it.
    #[cold]
    pub fn note_ephemeral_deleted(&mut self, session: SessionId, path: &str) {
        let event = AuditEvent::of_server("ephemeralZNodeDeletionOnSessionCloseOrExpire", AuditResult::Success);
        self.0.push(AuditEvent { session: Some(session), znode: Some(path.into()), ..event });
    }

    /// A change of membership has been applied that the admin API has asked for, and no client.
    #[cold]
    pub fn note_own_reconfig(&mut self) {
        let event = AuditEvent::of_server("reconfig", AuditResult::Success);
        self.0.push(AuditEvent { znode: Some(CONFIG_PATH.into()), ..event });
    }
}

/// The session whose ephemerals `txn` deletes because that session ends. `tree` must not have applied `txn` yet.
pub(crate) fn ending_session(txn: &Txn<'_>, tree: &Tree) -> Option<SessionId> {
    match &txn.body {
        Body::CloseSession { .. } => Some(txn.header.session),
        // A session with many ephemerals ends in steps. Only those are multis of deletes that no session has sent.
        Body::Multi(steps) if txn.header.session == SessionId::NONE => match steps.first()? {
            (_, Body::Delete { path }) => Some(tree.stat(path)?.ephemeral_owner),
            _ => None,
        },
        _ => None,
    }
}

fn steps_of<'a, 'b>(outcome: Option<&'a Body<'b>>) -> &'a [(OpCode, Body<'b>)] {
    if let Some(Body::Multi(steps)) = outcome { steps } else { &[] }
}

/// The name of a delete, a setData or any kind of create.
fn name_of(op: OpCode) -> &'static str {
    match op {
        OpCode::DELETE => "delete",
        OpCode::SET_DATA => "setData",
        _ => "create",
    }
}

fn znode_type_of(flags: i32) -> Option<&'static str> {
    const EPHEMERAL_SEQUENTIAL: i32 = Operation::EPHEMERAL | Operation::SEQUENTIAL;
    Some(match flags {
        0 => "persistent",
        Operation::EPHEMERAL => "ephemeral",
        Operation::SEQUENTIAL => "persistent_sequential",
        EPHEMERAL_SEQUENTIAL => "ephemeral_sequential",
        Operation::CONTAINER => "container",
        Operation::TTL => "persistent_with_ttl",
        Operation::SEQUENTIAL_TTL => "persistent_sequential_with_ttl",
        _ => return None,
    })
}
