//! Feeds every parser with valid bytes that have been mangled. No parser may panic, or allocate as much as a length in
//! its input claims.
//!
//! A checksum stops nearly every mangled file before its content is parsed. So each file is also *resealed*: its
//! content is mangled, and it is given the right checksums. A server that starts on such a file must go on running.
//!
//! `FUZZ_ROUNDS` sets how many inputs each parser gets.

use std::alloc::System;
use std::sync::Arc;
use std::time::Duration;

use cap::Cap;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use zabra_replica::{Booted, LinkOp, Now, Settings, Shard, Writer, boot};
use zabra_sim::Plan;
use zabra_storage::{Op, OsDirectory, ReadOnly, Snapshot, Store};
use zabra_tree::{SnapshotReader, SnapshotWriter, Tree};
use zabra_wire::client::{ConnectRequest, MultiHeader, Operation};
use zabra_wire::election::{Notification, Opening, PeerState, Vote};
use zabra_wire::quorum::{Evidence, Forwarded, LearnerInfo, Packet, SNAPSHOT_SIGNATURE, Touch};
use zabra_wire::txn::{Body, Create, Digest, Header, Lifetime, Record, Txn};
use zabra_wire::*;
use zabra_zab::{Activity, EnsembleInfo, LinkId, Port};

/// An allocation past this aborts the test.
#[global_allocator]
static MEMORY: Cap<System> = Cap::new(System, 96 << 20);

/// Gives `feed` many mangled copies of `valid`. `feed` returns whether its input was understood to the end, which must
/// hold for `valid` itself.
fn fuzz(valid: &[u8], feed: impl Fn(&[u8]) -> bool) {
    assert!(feed(valid), "the valid input was refused, so mangling it tests little");
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let rng = &mut Rng::seed_from_u64(round);
        let mut bytes = valid.to_vec();
        for _ in 0..rng.random_range(1..4) {
            mangle(&mut bytes, valid, rng);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| feed(&bytes)));
        assert!(outcome.is_ok(), "round {round} panicked");
    }
}

/// Cuts `bytes` short, inserts a piece of `valid`, changes one byte, or overwrites four bytes with a number that is
/// awkward as a length or an opcode.
fn mangle(bytes: &mut Vec<u8>, valid: &[u8], rng: &mut Rng) {
    let at = rng.random_range(0..bytes.len());
    let piece = valid[rng.random_range(0..valid.len())..].iter().take(40).copied();
    let number = *[0, 1, -1, -2, i32::MAX, i32::MIN, 200 << 20, rng.random_range(-12..110)].choose(rng).unwrap();
    match rng.random_range(0..10) {
        0 => bytes.truncate(at + 1),
        1 => {
            bytes.splice(at..at, piece);
        }
        2..5 => bytes[at] = rng.random(),
        _ => {
            bytes.splice(at..(at + 4).min(bytes.len()), number.to_be_bytes());
        }
    }
}

/// One server whose disk finishes all work at once.
struct Server {
    writer: Writer,
    shard: Shard,
    time: Duration,
    /// The links that the server has dialled, each with its port.
    dialled: Vec<(LinkId, u16)>,
}

impl Server {
    fn start(voters: u64, id: u64) -> Self {
        thread_local!(static EMPTY: TempDir = TempDir::new().unwrap());
        let settings = Arc::new(Plan { reconfig: true, shards: 1, ..Plan::plain(0, voters) }.settings(id));
        let booted = EMPTY.with(|directory| boot(&mut store(directory), &settings)).unwrap();
        Self::with_data(settings, booted)
    }

    fn with_data(settings: Arc<Settings>, booted: Booted) -> Self {
        let mut writer = Writer::new(settings.clone(), booted, 0, Now { monotonic: Duration::ZERO, unix_ms: 0 });
        writer.bootstrap();
        let shard = Shard::new(settings, writer.shared().clone(), 0);
        let mut server = Self { writer, shard, time: Duration::ZERO, dialled: Vec::new() };
        server.run();
        server
    }

    /// Runs enough steps for a request to get through the shard, the writer and the disk.
    fn run(&mut self) {
        for _ in 0..4 {
            self.time += Duration::from_millis(20);
            self.shard.step(self.time);
            self.writer.begin(Now { monotonic: self.time, unix_ms: self.time.as_millis() as i64 });
            let output = self.writer.finish();
            if let Some(ticket) = output.ticket {
                self.writer.stored(ticket);
            }
            for op in output.links {
                match op {
                    LinkOp::Dial(link, addresses) => self.dialled.push((link, addresses[0].port)),
                    // A snapshot is encoded only as it is read.
                    LinkOp::Stream(_, chunks) => for _chunk in chunks {},
                    _ => {}
                }
            }
        }
    }

    /// Gives the writer `bytes` in pieces as long as the messages of `script`, which is the valid input. The server
    /// runs after each piece, so that it is ready for the next message.
    fn receive(&mut self, link: LinkId, mut bytes: &[u8], script: &[Vec<u8>]) {
        for length in script.iter().map(Vec::len).chain([usize::MAX]) {
            self.writer.receive(link, bytes.split_off(..length.min(bytes.len())).unwrap());
            self.run();
        }
    }

    /// Gives the writer `bytes` on a new connection to its election port.
    fn receive_on_election_port(&mut self, bytes: &[u8]) {
        let link = self.writer.accept(Port::Election);
        self.receive(link, bytes, &[]);
        // The server calls back to see who is at that address.
        if let Some((link, _)) = self.dialled.last().copied() {
            self.receive(link, Vec::new().put(notification()), &[]);
        }
    }

    fn activity(&self) -> Activity {
        self.writer.shared().consensus().unwrap().activity
    }
}

fn store(directory: &TempDir) -> Store<OsDirectory> {
    let directory = OsDirectory(directory.path().into());
    Store::new(directory.clone(), directory, None)
}

fn bytes(value: impl Encode) -> Vec<u8> {
    Vec::new().put(value).clone()
}

fn create(path: &str) -> Operation<'_> {
    let acl = vec![AclEntry::OPEN, AclEntry { perms: Perms::READ, identity: Identity::new("ip", "10.0.0.0/8") }];
    Operation::Create { path, data: Some(b"data"), acl: acl.into(), flags: 0 }
}

fn multi() -> Vec<u8> {
    let mut body = Vec::new();
    for operation in
        [create("/m"), Operation::Check { path: "/m", version: 0 }, Operation::Delete { path: "/m", version: -1 }]
    {
        body.put(MultiHeader::new(operation.op(), ErrorCode(-1))).put(operation);
    }
    body.put(MultiHeader::END).clone()
}

/// One transaction of each kind that has a body worth parsing, with the right digests.
fn records() -> Vec<Record> {
    let created = |path: &'static str, lifetime| {
        Body::Create(Create {
            path: path.into(),
            data: Some(b"data"),
            acl: vec![AclEntry { perms: Perms::READ, ..AclEntry::OPEN }].into(),
            lifetime,
            parent_cversion: 1,
        })
    };
    let members = b"server.1=1:2888:3888\nserver.2=2:2888:3888\nversion=100000005";
    let bodies = [
        (OpCode::CREATE_SESSION, Body::CreateSession { timeout_ms: 4000, password_hash: None }),
        (OpCode::CREATE_TTL, created("/a", Lifetime::Ttl { millis: 5 })),
        (OpCode::MULTI, Body::Multi(vec![(OpCode::CREATE, created("/a/e", Lifetime::Ephemeral))])),
        (OpCode::SET_ACL, Body::SetAcl { path: "/a", acl: vec![AclEntry::OPEN].into(), version: 1 }),
        (OpCode::RECONFIG, Body::SetData { path: "/zookeeper/config", data: Some(members), version: -1 }),
        (OpCode::CLOSE_SESSION, Body::CloseSession { ephemerals: vec!["/a/e"] }),
    ];
    let mut tree = Tree::default();
    let mut records = Vec::new();
    for (counter, (op, body)) in (1..).zip(bodies) {
        let header = Header { session: SessionId(9), cxid: 1, zxid: Zxid::new(Epoch(1), counter), time: 1 };
        let txn = Txn { header, op, body, digest: None };
        tree.apply(&txn, &mut Vec::new(), |_| ());
        records.push(Record::copy_from(&bytes(Txn { digest: Some(Digest::ours(tree.digest())), ..txn })).unwrap());
    }
    records
}

/// The tree after the first three records.
fn tree() -> Tree {
    let mut tree = Tree::default();
    for record in &records()[..3] {
        tree.apply(&Reader::new(&record.bytes).get().unwrap(), &mut Vec::new(), |_| ());
    }
    tree
}

fn provenance() -> Provenance {
    let tree = tree();
    let last = tree.zxid();
    Provenance {
        incarnation: Incarnation(7),
        branch: Branch::default(),
        epoch: Epoch(1),
        last,
        lineage: tree.lineage().clone(),
        previous_voters: [ServerId(2)].into_iter().collect(),
        mismatch: None,
        is_from_a_copy: false,
        is_serving: true,
        applied: last,
    }
}

/// Server 2 calls, and says that it leads.
fn election() -> Vec<u8> {
    [bytes(Opening { caller: ServerId(2), address: "2:3888".into() }), bytes(notification())].concat()
}

fn notification() -> Notification {
    Notification {
        state: PeerState::Leading,
        vote: Vote { epoch: 1, zxid: 5, leader: ServerId(2) },
        round: 1,
        membership: Some("server.1=1:2888:3888\nserver.2=2:2888:3888;[::]:2181\nversion=100000000".parse().unwrap()),
        dialect: Dialect::LATEST,
        pending_membership: Some("server.2=2:2888:3888\nserver.3=3:2888:3888\nversion=100000009".parse().unwrap()),
        provenance: Some(provenance()),
    }
}

/// What a client sends: a handshake, and a request of each kind. The last creates `/last`.
fn conversation() -> Vec<u8> {
    let mut input = Vec::new();
    let connect = ConnectRequest {
        last_zxid_seen: Zxid::ZERO,
        timeout_ms: 8000,
        session: SessionId::NONE,
        password: &[0; 16],
        read_only: None,
    };
    put_frame(&mut input, |out| connect.encode(out));
    let watched = Vec::new().put("/a").put(true).clone();
    let paths = &["/a", "/b"][..];
    for (op, body) in [
        (OpCode::SASL, Vec::new().put("username=\"a\\\"\",nonce=b").clone()),
        (OpCode::AUTH, Vec::new().put(0).put("digest").put("user:password").clone()),
        (OpCode::CREATE, bytes(create("/a"))),
        (OpCode::GET_DATA, watched.clone()),
        (OpCode::MULTI, multi()),
        (OpCode::GET_CHILDREN2, watched.clone()),
        (OpCode::SET_ACL, Vec::new().put("/a").put(&[AclEntry::OPEN][..]).put(0).clone()),
        (OpCode::GET_ACL, bytes("/a")),
        (OpCode::SET_WATCHES2, Vec::new().put(0_i64).put(paths).put(paths).put(paths).put(paths).put(paths).clone()),
        (OpCode::ADD_WATCH, Vec::new().put("/").put(1).clone()),
        (
            OpCode::MULTI_READ,
            [bytes(MultiHeader::new(OpCode::GET_DATA, ErrorCode(-1))), watched, bytes(MultiHeader::END)].concat(),
        ),
        (OpCode::RECONFIG, Vec::new().put("server.2=b:1:2:observer;3").put("7").put("").put(-1_i64).clone()),
        (OpCode::SYNC, bytes("/")),
        (OpCode::CREATE, bytes(create("/last"))),
    ] {
        put_frame(&mut input, |out| out.put(1).put(op).extend_from_slice(&body));
    }
    input
}

#[test]
fn the_client_port() {
    fuzz(&conversation(), |bytes| {
        let mut server = Server::start(1, 1);
        let id = server.shard.accept([127, 0, 0, 1].into(), server.time);
        server.shard.receive(id, bytes, server.time);
        for _ in 0..3 {
            server.run();
        }
        server.writer.shared().tree().stat("/last").is_some()
    });
}

#[test]
fn the_election_port() {
    fuzz(&election(), |bytes| {
        let mut server = Server::start(2, 1);
        server.receive_on_election_port(bytes);
        server.activity() == Activity::Syncing
    });
}

#[test]
fn the_quorum_port_of_a_leader() {
    let epoch = Epoch(1);
    let session = SessionId(9);
    let request = |op, body: Vec<u8>| {
        Packet::Request(Forwarded {
            session,
            cxid: 1,
            op,
            body: body.into(),
            identities: [Identity::new("ip", "::1")].into(),
        })
    };
    let touch = Touch { session, timeout_ms: 4000 };
    let script = [
        Packet::LearnerInfo(LearnerInfo {
            id: ServerId(2),
            observer: false,
            accepted_epoch: Epoch(0),
            config_version: Zxid::ZERO,
            dialect: Dialect::Apache,
            challenge: None,
        }),
        Packet::AckEpoch { current_epoch: Some(Epoch(0)), last: Some(Zxid::ZERO) },
        Packet::Ack(Zxid::new(epoch, 0)),
        request(OpCode::CREATE_SESSION, bytes(4000)),
        Packet::Ping { nonce: 0, touches: vec![touch] },
        Packet::Revalidate(touch),
        request(OpCode::MULTI, multi()),
        request(OpCode::SYNC, bytes("/")),
        Packet::Ack(Zxid::new(epoch, 2)),
        request(OpCode::CREATE, bytes(create("/last"))),
    ]
    .map(bytes);
    fuzz(&script.concat(), |bytes| {
        let mut server = Server::start(1, 1);
        let link = server.writer.accept(Port::Quorum);
        server.receive(link, bytes, &script);
        server.writer.shared().tree().stat("/last").is_some()
    });
}

#[test]
fn the_link_to_a_leader() {
    let epoch = Epoch(1);
    let records = records();
    let evidence = Evidence { provenance: provenance(), fingerprint: Some(Fingerprint(1)) };
    let script = [
        bytes(Packet::LeaderInfo { epoch, dialect: Dialect::LATEST, evidence: Some(evidence.into()) }),
        [
            bytes(Packet::Snap(records[2].zxid)),
            SnapshotWriter::new(tree()).flatten().collect(),
            bytes(SNAPSHOT_SIGNATURE),
        ]
        .concat(),
        bytes(Packet::Proposal(records[3].clone())),
        bytes(Packet::Commit(records[3].zxid)),
        bytes(Packet::NewLeader {
            epoch,
            membership: Some(Box::new(
                "server.1=1:2888:3888\nserver.2=2:2888:3888\nversion=100000000".parse().unwrap(),
            )),
        }),
        bytes(Packet::UpToDate),
        bytes(Packet::Proposal(records[4].clone())),
        bytes(Packet::CommitAndActivate { zxid: records[4].zxid, leader: ServerId(2) }),
        bytes(Packet::Inform(records[5].clone())),
        bytes(Packet::Handover(ServerId(1))),
    ];
    fuzz(&script.concat(), |bytes| {
        let mut server = Server::start(2, 1);
        server.receive_on_election_port(&election());
        let (link, _) = *server.dialled.iter().find(|(_, port)| *port == 2888).unwrap();
        server.receive(link, bytes, &script);
        server.writer.shared().tree().zxid() == records[5].zxid
    });
}

/// Starts a server on a directory that holds a snapshot and a log, and in which one file is mangled.
fn fuzz_file(name: &str) {
    let directory = TempDir::new().unwrap();
    let tree = tree();
    let mut filled = store(&directory);
    filled
        .perform(Op::Install(Snapshot {
            zxid: tree.zxid(),
            digest: 0,
            length: 0,
            tree_chunks: Box::new(SnapshotWriter::new(tree)),
        }))
        .unwrap();
    for record in records().into_iter().skip(3) {
        filled.perform(Op::Append(record)).unwrap();
    }
    filled.flush().unwrap();
    let path = directory.path().join(name);
    let settings = Plan::plain(0, 1).settings(1);
    // A start records what it has found, and would compare the next input with that. So each round restores all files.
    let paths = std::fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = paths.map(|path| (std::fs::read(&path).unwrap(), path)).collect();
    let mut valid = std::fs::read(&path).unwrap();
    // The rest of a log is padding.
    valid.truncate(900);
    fuzz(&valid, |bytes| {
        for (content, path) in &files {
            std::fs::write(path, content).unwrap();
        }
        std::fs::write(&path, bytes).unwrap();
        boot(&mut store(&directory), &settings).is_ok()
    });
}

#[test]
fn a_log() {
    fuzz_file("log.100000004");
}

#[test]
fn a_snapshot() {
    fuzz_file("snapshot.100000003");
}

#[test]
fn a_side_file() {
    fuzz_file("zabra.synced.100000004");
}

#[test]
fn a_ledger() {
    fuzz_file("zabra.ledger");
}

/// Starts a lone voter on the files, and changes none of them. If it starts, it serves a client, ends the sessions and
/// nodes whose time is up, and must then be able to read its own snapshot. Returns whether it served the client.
fn run_on(directory: &TempDir) -> bool {
    let mut settings = Plan { reconfig: true, shards: 1, ..Plan::plain(0, 1) }.settings(1);
    settings.features.reap_interval = Duration::from_secs(1);
    let settings = Arc::new(settings);
    let files = ReadOnly(OsDirectory(directory.path().into()));
    let Ok(booted) = boot(&mut Store::new(files.clone(), files, None), &settings) else { return false };
    let mut server = Server::with_data(settings, booted);
    let id = server.shard.accept([127, 0, 0, 1].into(), server.time);
    server.shard.receive(id, &conversation(), server.time);
    for _ in 0..3 {
        server.run();
    }
    for _ in 0..8 {
        server.time += Duration::from_millis(900);
        server.run();
    }

    let tree = server.writer.shared().tree();
    let mut reader = SnapshotReader::new(tree.zxid(), usize::MAX);
    reader.feed(&Vec::from_iter(SnapshotWriter::new(tree.clone()).flatten())).unwrap();
    let copy = reader.tree().unwrap();
    assert_eq!((copy.node_count(), copy.digest()), (tree.node_count(), tree.digest()));
    tree.stat("/last").is_some()
}

fn write_snapshot(directory: &TempDir, zxid: Zxid, tree: &[u8]) {
    let snapshot = Snapshot { zxid, digest: 0, length: 0, tree_chunks: Box::new([tree.to_vec()].into_iter()) };
    let path = directory.path().join(format!("snapshot.{:x}", zxid.0));
    std::fs::write(path, Vec::from_iter(snapshot.into_chunks().flatten())).unwrap();
}

/// Writes a log as Apache does, whatever the transactions hold.
fn write_log<'a>(directory: &TempDir, transactions: impl IntoIterator<Item = &'a [u8]>) {
    let mut log = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec();
    for transaction in transactions {
        log.put(u64::from(simd_adler32::adler32(&transaction))).put(Some(transaction)).put(b'B');
    }
    std::fs::write(directory.path().join("log.100000001"), log).unwrap();
}

fn directory_with_empty_tree() -> TempDir {
    let directory = TempDir::new().unwrap();
    write_snapshot(&directory, Zxid::ZERO, &Vec::from_iter(SnapshotWriter::new(Tree::default()).flatten()));
    directory
}

fn plain_node(path: &'static str, data: &'static [u8], lifetime: Lifetime) -> (OpCode, Body<'static>) {
    let op = match lifetime {
        Lifetime::Persistent | Lifetime::Ephemeral => OpCode::CREATE,
        Lifetime::Container => OpCode::CREATE_CONTAINER,
        Lifetime::Ttl { .. } => OpCode::CREATE_TTL,
    };
    let acl = vec![AclEntry::OPEN].into();
    (op, Body::Create(Create { path: path.into(), data: Some(data), acl, lifetime, parent_cversion: -1 }))
}

/// The transactions have no digests, since a server does not serve a tree that differs from its digest.
fn without_digests(bodies: impl IntoIterator<Item = (OpCode, Body<'static>)>) -> Vec<Vec<u8>> {
    let encode = |(counter, (op, body))| {
        let header = Header { session: SessionId(9), cxid: 1, zxid: Zxid::new(Epoch(1), counter), time: 1 };
        bytes(Txn { header, op, body, digest: None })
    };
    (1..).zip(bodies).map(encode).collect()
}

/// Leaves something for a leader to do: a session and a TTL to end, a container to remove, and a quota to count.
fn varied_history() -> Vec<Vec<u8>> {
    let members = b"server.1=1:2888:3888\nversion=100000009";
    let acl = vec![AclEntry::OPEN, AclEntry { perms: Perms::READ, identity: Identity::new("ip", "10.0.0.0/8") }];
    without_digests([
        (OpCode::CREATE_SESSION, Body::CreateSession { timeout_ms: 4000, password_hash: None }),
        plain_node("/a", b"data", Lifetime::Container),
        plain_node("/zookeeper/quota/a", b"", Lifetime::Persistent),
        plain_node("/zookeeper/quota/a/zookeeper_limits", b"count=9,bytes=-1", Lifetime::Persistent),
        plain_node("/zookeeper/quota/a/zookeeper_stats", b"", Lifetime::Persistent),
        (
            OpCode::MULTI,
            Body::Multi(vec![
                plain_node("/a/e", b"", Lifetime::Ephemeral),
                plain_node("/a/d", b"", Lifetime::Persistent),
                (OpCode::SET_DATA, Body::SetData { path: "/a/e", data: None, version: 1 }),
                (OpCode::DELETE, Body::Delete { path: "/a/d" }),
            ]),
        ),
        plain_node("/t", b"", Lifetime::Ttl { millis: 5 }),
        (OpCode::SET_ACL, Body::SetAcl { path: "/a", acl: acl.into(), version: 1 }),
        (OpCode::RECONFIG, Body::SetData { path: "/zookeeper/config", data: Some(members), version: -1 }),
        (OpCode::ERROR, Body::Error(ErrorCode::NO_AUTH)),
    ])
}

#[test]
fn a_resealed_log() {
    let directory = directory_with_empty_tree();
    let history = varied_history();
    fuzz(&history.concat(), |mut bytes| {
        write_log(&directory, history.iter().map(|valid| bytes.split_off(..valid.len().min(bytes.len())).unwrap()));
        run_on(&directory)
    });
}

#[test]
fn a_resealed_snapshot() {
    let directory = TempDir::new().unwrap();
    let mut tree = Tree::default();
    for transaction in varied_history() {
        tree.apply(&Reader::new(&transaction).get().unwrap(), &mut Vec::new(), |_| ());
    }
    fuzz(&Vec::from_iter(SnapshotWriter::new(tree.clone()).flatten()), |bytes| {
        write_snapshot(&directory, tree.zxid(), bytes);
        run_on(&directory)
    });
}

#[test]
fn a_resealed_ledger_and_side_file() {
    const SIDE_FILE_FIELDS: usize = 5 * 8;
    let directory = directory_with_empty_tree();
    let mut filled = store(&directory);
    let mut info = EnsembleInfo::of_new_ensemble(ServerId(1), 7, Epoch(1), "server.1=1:2888:3888".parse().ok());
    info.seed = info.membership.clone();
    for op in [Op::EnsembleInfo(bytes(info)), Op::AcceptedEpoch(Epoch(1)), Op::CurrentEpoch(Epoch(1))] {
        filled.perform(op).unwrap();
    }
    for transaction in varied_history() {
        filled.perform(Op::Append(Record::copy_from(&transaction).unwrap())).unwrap();
    }
    filled.perform(Op::Committed(Zxid::new(Epoch(1), 3))).unwrap();
    filled.flush().unwrap();

    let side_file = directory.path().join("zabra.synced.100000001");
    let ledger = directory.path().join("zabra.ledger");
    let mut valid = Vec::from_iter(std::fs::read(&side_file).unwrap().chunks(12).flat_map(|field| field[..8].to_vec()));
    valid.extend(&std::fs::read(&ledger).unwrap()[4..]);
    let checksum = |bytes: &[u8]| crc32fast::hash(bytes).to_be_bytes();
    fuzz(&valid, |bytes| {
        let (fields, body) = bytes.split_at(SIDE_FILE_FIELDS.min(bytes.len()));
        let sealed = fields.chunks(8).flat_map(|field| [field, &checksum(field)].concat());
        std::fs::write(&side_file, Vec::from_iter(sealed)).unwrap();
        std::fs::write(&ledger, [&checksum(body), body].concat()).unwrap();
        run_on(&directory)
    });
}

/// Random bytes seldom make a path.
#[test]
fn a_log_with_paths_that_no_leader_writes() {
    let directory = directory_with_empty_tree();
    let paths = ["", "/", "//", "//a", "a", "a/b", "/a", "/a/", "/a//b", "/zookeeper", "/zookeeper/config"];
    for created in paths {
        for deleted in paths {
            let history = without_digests([
                plain_node("/a", b"", Lifetime::Persistent),
                plain_node(created, b"", Lifetime::Ephemeral),
                (OpCode::DELETE, Body::Delete { path: deleted }),
            ]);
            write_log(&directory, history.iter().map(Vec::as_slice));
            assert!(run_on(&directory), "{created:?} and {deleted:?}");
        }
    }
}
