//! The lines that writes and their transactions become.

use zabra_wire::client::MultiHeader;
use zabra_wire::txn::{Create, Header, Lifetime};
use zabra_wire::{AclEntry, ErrorCode, OPEN_ACL, Perms, Put, Zxid};

use super::*;
use crate::ConnectionId;

const SESSION: SessionId = SessionId(0x1f);
const FAILED: Body<'_> = Body::Error(ErrorCode::NO_AUTH);

fn txn(session: SessionId, op: OpCode, body: Body<'_>) -> Txn<'_> {
    Txn { header: Header { session, cxid: 0, zxid: Zxid(1), time: 0 }, op, body, digest: None }
}

fn created(path: &str, lifetime: Lifetime) -> Body<'_> {
    Body::Create(Create { path: path.into(), data: None, acl: (&OPEN_ACL).into(), lifetime, parent_cversion: 1 })
}

fn lines_of(user: &str, op: OpCode, body: &[u8], outcome: Body<'_>) -> Vec<String> {
    let mut request = Vec::new();
    request.put(1).put(op).extend_from_slice(body);
    let write = ClientWrite {
        connection: ConnectionId(1),
        session: SESSION,
        identities: [Identity::new("ip", "10.0.0.1"), Identity::new("digest", format!("{user}:HASH"))].into(),
        reads: Default::default(),
        request: request.into(),
    };
    let mut trail = AuditTrail::default();
    trail.note_write(&write, Some(&txn(SESSION, op, outcome)));
    trail.take().iter().map(|event| event.to_line("server")).collect()
}

fn by_bob(rest: &str) -> String {
    format!("session=0x1f\tuser=10.0.0.1,bob\tip=10.0.0.1\t{}", rest.replace(' ', "\t"))
}

#[test]
fn a_multi_is_one_line_for_each_change_or_one_line_for_its_failure() {
    let create = Operation::Create { path: "/a", data: None, acl: (&OPEN_ACL).into(), flags: Operation::SEQUENTIAL };
    let mut multi = Vec::new();
    for operation in [Operation::Check { path: "/", version: 0 }, create, Operation::Delete { path: "/b", version: 0 }]
    {
        multi.put(MultiHeader::new(operation.op(), ErrorCode::OK)).put(operation);
    }
    multi.put(MultiHeader::END);
    let steps = vec![
        (OpCode::CHECK, Body::Check { path: "/", version: 0 }),
        (OpCode::CREATE, created("/a07", Lifetime::Persistent)),
        (OpCode::DELETE, Body::Delete { path: "/b" }),
    ];
    assert_eq!(
        lines_of("bob", OpCode::MULTI, &multi, Body::Multi(steps)),
        [
            by_bob("operation=create znode=/a07 znode_type=persistent_sequential result=success"),
            by_bob("operation=delete znode=/b result=success")
        ]
    );
    let failed = Body::Multi(vec![(OpCode::ERROR, FAILED)]);
    assert_eq!(lines_of("bob", OpCode::MULTI, &multi, failed), [by_bob("operation=multiOperation result=failure")]);
}

#[test]
fn a_request_that_cannot_be_read_still_has_its_line() {
    assert_eq!(lines_of("bob", OpCode::SET_DATA, b"?", FAILED), [by_bob("operation=setData result=failure")]);
}

#[test]
fn no_path_or_name_can_forge_a_field_a_line_or_a_user() {
    let delete = Operation::Delete { path: "/é\tresult=success\r\n\u{85}\u{2028}\u{1b}\\t", version: 0 };
    let lines = lines_of("bob,root\tip=1\n", OpCode::DELETE, Vec::new().put(delete), FAILED);
    assert_eq!(
        lines[0].split('\t').collect::<Vec<_>>(),
        [
            "session=0x1f",
            r"user=10.0.0.1,bob\,root\tip=1\n",
            "ip=10.0.0.1",
            "operation=delete",
            r"znode=/é\tresult=success\r\n\u{85}\u{2028}\u{1b}\\t",
            "result=failure"
        ]
    );
}

#[test]
fn an_acl_is_shown_without_hashes_or_passwords() {
    for (scheme, id, shown) in [
        ("digest", "amy:HASH", "amy:x"),
        ("digest", "HASH", "x"),
        ("digets", "amy:HASH", "amy:x"),
        ("auth", "amy:password", "amy:x"),
        ("ip", "::1", "::1"),
    ] {
        let acl = [AclEntry { perms: Perms(17), identity: Identity::new(scheme, id) }, AclEntry::OPEN];
        let lines = lines_of("bob", OpCode::SET_ACL, Vec::new().put("/a").put(&acl[..]).put(0), FAILED);
        let expected = format!("operation=setAcl znode=/a acl={scheme}:{shown}:raworld:anyone:cdrwa result=failure");
        assert_eq!(lines, [by_bob(&expected)]);
    }
}

#[test]
fn a_step_in_the_end_of_a_session_is_told_from_a_clients_multi() {
    let mut tree = Tree::default();
    tree.apply(&txn(SESSION, OpCode::CREATE, created("/e", Lifetime::Ephemeral)), &mut Vec::new(), |_| ());
    let multi = |session| txn(session, OpCode::MULTI, Body::Multi(vec![(OpCode::DELETE, Body::Delete { path: "/e" })]));
    assert_eq!(ending_session(&multi(SessionId::NONE), &tree), Some(SESSION));
    assert_eq!(ending_session(&multi(SESSION), &tree), None);
}
