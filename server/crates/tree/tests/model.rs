//! Requests go in as bytes, through the leader's checks, and into a tree.

use std::collections::VecDeque;

use proptest::prelude::*;
use zabra_tree::auth::{AclRules, Caller};
use zabra_tree::{Compaction, Preparer, Rules, SnapshotReader, SnapshotWriter, Tree, WriteLimit, WriteRequest};
use zabra_wire::client::{MultiHeader, Operation, Request};
use zabra_wire::txn::{Body, Header, Txn};
use zabra_wire::{AclEntry, ErrorCode, Identity, OpCode, Perms, Put, Reader, SessionId, Unframed, Zxid};

const LIMIT: usize = 4096;
const RULES: Rules = Rules { ttl: true, enforce_quota: true, unused_container_ms: None };

struct Leader {
    tree: Tree,
    preparer: Preparer,
    limit: WriteLimit,
    proposed: Vec<Vec<u8>>,
    in_flight: VecDeque<Vec<u8>>,
}

impl Leader {
    fn new() -> Self {
        let tree = Tree::default();
        let preparer = Preparer::new(&tree, LIMIT, RULES, AclRules::default());
        Self { preparer, tree, limit: WriteLimit::Unlimited, proposed: Vec::new(), in_flight: VecDeque::new() }
    }

    fn propose(&mut self, session: u64, op: OpCode, body: &[u8]) -> Txn<'_> {
        let zxid = Zxid(self.proposed.len() as u64 + 1);
        let header = Header { session: SessionId(session), cxid: 1, zxid, time: zxid.0 as i64 };
        let mut txn = Vec::new();
        let write = WriteRequest { header, op, body, identities: &[], admission: Ok(()), limit: self.limit };
        self.preparer.prepare(&self.tree, &write, &mut txn);
        self.in_flight.push_back(txn.clone());
        self.proposed.push(txn);
        Reader::new(self.proposed.last().unwrap()).get().unwrap()
    }

    fn operate(&mut self, session: u64, operation: &Operation) -> Txn<'_> {
        self.propose(session, operation.op(), Vec::new().put(operation))
    }

    fn commit(&mut self, count: usize) {
        for bytes in self.in_flight.drain(..count.min(self.in_flight.len())) {
            let digest = apply(&mut self.tree, &bytes);
            assert_eq!(digest, Some(self.tree.digest()), "the leader foresaw another tree");
            self.preparer.retire(self.tree.zxid());
        }
    }
}

fn apply(tree: &mut Tree, bytes: &[u8]) -> Option<u64> {
    let txn: Txn = Reader::new(bytes).get().unwrap();
    tree.apply(&txn, &mut Vec::new(), |_| ());
    txn.digest.map(|digest| digest.value)
}

fn create(path: &str, flags: i32) -> Operation<'_> {
    Operation::Create { path, data: Some(b"x"), acl: vec![AclEntry::OPEN].into(), flags }
}

fn multi(operations: &[Operation]) -> Vec<u8> {
    let mut body = Vec::new();
    for operation in operations {
        body.put(MultiHeader::new(operation.op(), ErrorCode(-1))).put(operation);
    }
    body.put(MultiHeader::END);
    body
}

fn encode_snapshot(tree: &Tree) -> Vec<u8> {
    SnapshotWriter::new(tree.clone()).flatten().collect()
}

/// The body of the reply, or its error.
fn read(tree: &Tree, op: OpCode, path: &str) -> Vec<u8> {
    let mut reply = Vec::new();
    tree.read(&Request { xid: 1, op, body: Vec::new().put(path).put(false) }, Caller::ANONYMOUS, &mut reply);
    reply.split_off(16)
}

/// What a tree keeps count of as it changes.
fn totals(tree: &Tree) -> impl PartialEq + std::fmt::Debug + use<> {
    let descendants = ["/", "/a", "/a/a"].map(|path| read(tree, OpCode::GET_ALL_CHILDREN_NUMBER, path));
    let containers_and_ttl_nodes: Vec<_> = tree.containers_and_ttl_nodes_after("").map(String::from).collect();
    (
        tree.digest(),
        tree.footprint(),
        tree.node_count(),
        tree.data_size(),
        tree.ephemeral_count(),
        descendants,
        containers_and_ttl_nodes,
    )
}

fn restore(snapshot: &[u8], zxid: Zxid, step: usize) -> Tree {
    let mut reader = SnapshotReader::new(zxid, 1 << 20);
    let mut buffer = Vec::new();
    for chunk in snapshot.chunks(step) {
        buffer.extend_from_slice(chunk);
        buffer.drain(..reader.feed(&buffer).unwrap().consumed);
    }
    reader.tree().unwrap().clone()
}

#[test]
fn sequence_numbers_count_creations_and_cversion_counts_deletions_too() {
    let mut leader = Leader::new();
    leader.operate(1, &create("/q", 0));
    leader.operate(1, &create("/q/a", 0));
    leader.operate(1, &Operation::Delete { path: "/q/a", version: 0 });
    leader.operate(1, &create("/q/", Operation::SEQUENTIAL));
    leader.commit(usize::MAX);
    assert!(leader.tree.stat("/q/0000000001").is_some());
    let stat = leader.tree.stat("/q").unwrap();
    assert_eq!((stat.cversion, stat.num_children, stat.pzxid, stat.mzxid), (3, 1, Zxid(4), Zxid(1)));
}

#[test]
fn each_write_limit_takes_only_the_writes_that_it_should() {
    let set = |data: &'static [u8]| Operation::SetData { path: "/a", data: Some(data), version: -1 };
    let delete = || Operation::Delete { path: "/a", version: -1 };
    for (operations, strictest_that_takes_it) in [
        (vec![create("/b", 0)], WriteLimit::Unlimited),
        (vec![set(b"longer")], WriteLimit::Unlimited),
        (vec![set(b"y")], WriteLimit::NoGrowth),
        (vec![set(b"")], WriteLimit::OnlyShrinking),
        (vec![delete()], WriteLimit::NoData),
        (vec![delete(), create("/b", 0)], WriteLimit::NoGrowth),
        (vec![delete(), create("/b", 0), create("/c", 0)], WriteLimit::Unlimited),
        (vec![], WriteLimit::NoData),
    ] {
        for limit in [WriteLimit::Unlimited, WriteLimit::NoGrowth, WriteLimit::OnlyShrinking, WriteLimit::NoData] {
            let is_taken = limit <= strictest_that_takes_it;
            let mut leader = Leader::new();
            leader.operate(1, &create("/a", 0));
            leader.limit = limit;
            let body = leader.propose(1, OpCode::MULTI, &multi(&operations)).body;
            assert!(matches!(&body, Body::Multi(steps) if steps.len() == operations.len()));
            let failure = body.failure();
            assert_eq!(failure, (!is_taken).then_some((0, ErrorCode::QUOTA_EXCEEDED)), "{limit:?} {operations:?}");
            leader.commit(usize::MAX);
            assert_eq!(leader.preparer.growth(), 0);
        }
    }
}

#[test]
fn compaction_changes_nothing_while_the_tree_changes_under_it() {
    let mut leader = Leader::new();
    let paths: Vec<_> = (0..300).map(|index| format!("/a/{index}")).collect();
    leader.operate(1, &create("/a", 0));
    for path in &paths {
        leader.operate(1, &create(path, Operation::EPHEMERAL));
    }
    leader.commit(usize::MAX);
    let mut compaction = Compaction::default();
    let mut paths = paths.iter();
    loop {
        let before = (encode_snapshot(&leader.tree), totals(&leader.tree));
        let has_more = compaction.step(&mut leader.tree, 1);
        assert!(before == (encode_snapshot(&leader.tree), totals(&leader.tree)));
        if !has_more {
            break;
        }
        leader.operate(1, &Operation::Delete { path: paths.next().unwrap(), version: -1 });
        leader.commit(usize::MAX);
    }
    assert!(paths.len() < 295, "the pass took too few steps to have visited every page");
}

#[test]
fn a_failed_multi_leaves_nothing_for_later_writes_to_see() {
    let mut leader = Leader::new();
    leader.propose(1, OpCode::MULTI, &multi(&[create("/a", 0), create("/missing/b", 0)]));
    assert_eq!(leader.operate(1, &create("/a/b", 0)).body, Body::Error(ErrorCode::NO_NODE));
    leader.commit(usize::MAX);
    assert_eq!(leader.tree.digest(), Tree::default().digest());
}

#[test]
fn a_transaction_past_the_limit_fails_whole() {
    let mut leader = Leader::new();
    let body = multi(&vec![create("/n", Operation::SEQUENTIAL); 100]);
    assert_eq!(leader.propose(1, OpCode::MULTI, &body).body.failure(), Some((0, ErrorCode::BAD_ARGUMENTS)));
    leader.commit(usize::MAX);
    assert_eq!(leader.tree.node_count(), Tree::default().node_count());
}

#[test]
fn closing_a_session_deletes_more_ephemerals_than_its_transaction_can_list() {
    let mut leader = Leader::new();
    for _ in 0..1000 {
        leader.operate(1, &create("/e", Operation::EPHEMERAL | Operation::SEQUENTIAL));
    }
    leader.commit(500);
    assert_eq!(leader.propose(1, OpCode::CLOSE_SESSION, &[]).op, OpCode::CLOSE_SESSION);
    leader.commit(usize::MAX);
    assert_eq!((leader.tree.ephemeral_count(), leader.tree.node_count()), (0, Tree::default().node_count()));
}

#[test]
fn a_very_deep_tree_is_written_read_and_dropped() {
    let mut leader = Leader::new();
    let mut path = String::new();
    for _ in 0..1500 {
        path.push_str("/a");
        leader.operate(1, &create(&path, 0));
    }
    leader.commit(usize::MAX);
    let small_stack = std::thread::Builder::new().stack_size(128 << 10);
    let copy = small_stack.spawn(move || restore(&encode_snapshot(&leader.tree), Zxid(1), 1 << 16).stat(&path));
    assert_eq!(copy.unwrap().join().unwrap().unwrap().czxid, Zxid(1500));
}

#[test]
fn a_write_in_flight_saves_a_node_that_had_expired() {
    let mut leader = Leader::new();
    let acl = vec![AclEntry::OPEN];
    leader.operate(
        1,
        &Operation::CreateTtl { path: "/ttl", data: None, acl: acl.into(), flags: Operation::TTL, ttl_ms: 100 },
    );
    leader.operate(1, &create("/box", Operation::CONTAINER));
    leader.commit(usize::MAX);
    let expired =
        |leader: &Leader, time| ["/ttl", "/box"].map(|path| leader.preparer.has_expired(&leader.tree, path, time));
    assert_eq!(expired(&leader, 101), [false, false]);

    leader.operate(1, &create("/box/a", 0));
    leader.operate(1, &Operation::Delete { path: "/box/a", version: 0 });
    leader.commit(usize::MAX);
    assert_eq!(expired(&leader, 102), [true, true]);

    leader.operate(1, &Operation::SetData { path: "/ttl", data: None, version: 0 });
    leader.operate(1, &create("/box/b", 0));
    assert_eq!(expired(&leader, 102), [false, false]);
}

#[test]
fn a_quota_holds_after_replay_over_a_snapshot_that_is_ahead() {
    let mut leader = Leader::new();
    let limits = Some(&b"count=-1,bytes=-1=;countHardLimit=3"[..]);
    leader.operate(1, &create("/zookeeper/quota/q", 0));
    leader.operate(
        1,
        &Operation::Create {
            path: "/zookeeper/quota/q/zookeeper_limits",
            data: limits,
            acl: vec![AclEntry::OPEN].into(),
            flags: 0,
        },
    );
    for path in ["/zookeeper/quota/q/zookeeper_stats", "/q", "/q/a", "/q/a/b"] {
        leader.operate(1, &create(path, 0));
    }
    leader.commit(usize::MAX);
    assert_eq!(leader.operate(1, &create("/q/c", 0)).body, Body::Error(ErrorCode::QUOTA_EXCEEDED));

    for from in 3..6 {
        let mut tree = restore(&encode_snapshot(&leader.tree), Zxid(3), 1 << 16);
        for txn in &leader.proposed[from..] {
            apply(&mut tree, txn);
        }
        let stats = read(&tree, OpCode::GET_DATA, "/zookeeper/quota/q/zookeeper_stats");
        assert_eq!(Reader::new(&stats[4..]).get(), Ok("count=3,bytes=3"));
    }
}

#[test]
fn a_multi_read_cannot_ask_for_gigabytes() {
    let mut leader = Leader::new();
    leader.operate(1, &Operation::SetData { path: "/", data: Some(&[0; 4000]), version: 0 });
    leader.commit(usize::MAX);
    let outcome = |count| {
        let mut body =
            Vec::new().put(MultiHeader::new(OpCode::GET_DATA, ErrorCode::OK)).put("/").put(false).repeat(count);
        leader.tree.put_multi_read(body.put(MultiHeader::END), Caller::ANONYMOUS, &mut Vec::new())
    };
    assert_eq!((outcome(4000), outcome(5000)), (Ok(false), Err(ErrorCode::BAD_ARGUMENTS)));
}

#[derive(Clone, Debug)]
enum Step {
    Write(u64, Vec<Operation<'static>>),
    Close(u64),
    Commit(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let path = || prop::sample::select(&["/", "/a", "/b", "/a/a", "/a/b", "/a/a/a", "//a", "/a/", "/zookeeper/x"][..]);
    let acl = (28..32).prop_map(|perms| vec![AclEntry { perms: Perms(perms), identity: Identity::ANYONE }]);
    let operation = prop_oneof![
        3 => (path(), acl, prop::sample::select(&[0, 0, 0, 1, 2, 3, 4][..]))
            .prop_map(|(path, acl, flags)| Operation::Create { path, data: None, acl: acl.into(), flags }),
        2 => (path(), -1..1).prop_map(|(path, version)| Operation::Delete { path, version }),
        1 => (path(), -1..2).prop_map(|(path, version)| Operation::SetData { path, data: Some(b"y"), version }),
    ];
    let step = prop_oneof![
        8 => (1..3_u64, prop::collection::vec(operation, 1..3)).prop_map(|(session, ops)| Step::Write(session, ops)),
        1 => (1..3_u64).prop_map(Step::Close),
        2 => (1..6_usize).prop_map(Step::Commit),
    ];
    prop::collection::vec(step, 1..80)
}

fn run(steps: &[Step], commit_at_once: bool) -> Leader {
    let mut leader = Leader::new();
    for step in steps {
        match step {
            Step::Write(session, operations) if operations.len() == 1 => drop(leader.operate(*session, &operations[0])),
            Step::Write(session, operations) => drop(leader.propose(*session, OpCode::MULTI, &multi(operations))),
            Step::Close(session) => drop(leader.propose(*session, OpCode::CLOSE_SESSION, &[])),
            Step::Commit(count) => leader.commit(*count),
        }
        if commit_at_once {
            leader.commit(1);
        }
    }
    leader.commit(usize::MAX);
    leader
}

proptest! {
    #[test]
    fn writes_in_flight_count_as_if_applied(steps in steps()) {
        prop_assert_eq!(encode_snapshot(&run(&steps, false).tree), encode_snapshot(&run(&steps, true).tree));
    }

    #[test]
    fn a_snapshot_reads_back_in_pieces_of_any_size(steps in steps(), size in 1..200_usize) {
        let tree = run(&steps, false).tree;
        let copy = restore(&encode_snapshot(&tree), tree.zxid(), size);
        prop_assert_eq!(encode_snapshot(&copy), encode_snapshot(&tree));
        prop_assert_eq!(totals(&copy), totals(&tree));
    }

    #[test]
    fn a_snapshot_is_untouched_by_later_writes(steps in steps()) {
        let mut tree = Tree::default();
        let mut snapshots = Vec::new();
        for txn in run(&steps, true).proposed {
            snapshots.push((tree.clone(), encode_snapshot(&tree)));
            apply(&mut tree, &txn);
        }
        for (snapshot, expected) in snapshots {
            prop_assert_eq!(encode_snapshot(&snapshot), expected);
        }
    }

    #[test]
    fn replay_over_a_tree_that_is_ahead_ends_the_same(steps in steps(), from in any::<prop::sample::Index>()) {
        let leader = run(&steps, true);
        let mut tree = leader.tree.clone();
        for txn in &leader.proposed[from.index(leader.proposed.len() + 1)..] {
            apply(&mut tree, txn);
        }
        prop_assert_eq!(encode_snapshot(&tree), encode_snapshot(&leader.tree));
        prop_assert_eq!(totals(&tree), totals(&leader.tree));
    }
}
