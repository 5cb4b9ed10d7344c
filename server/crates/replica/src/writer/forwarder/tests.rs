//! The forwarder across changes of leader. Each test plays the shard, the leader and the history.

use std::sync::Arc;
use std::time::Duration;

use zabra_tree::Tree;
use zabra_wire::client::Operation;
use zabra_wire::quorum::Forwarded;
use zabra_wire::txn::{Body, Header, Txn};
use zabra_wire::{Dialect, Epoch, OpCode, Put, Reader, ServerId, SessionId, Zxid};
use zabra_zab::Leadership;

use super::Forwarder;
use crate::long_replies::LongReplies;
use crate::messages::{BatchEntry, ClientWrite, CommitBatch, Delivery, Submission};
use crate::writer::leader_request::{LeaderRequest, empty_write};
use crate::{ConnectionId, Entropy, Now};

const CONNECTION: ConnectionId = ConnectionId(64);

fn zabra(epoch: u32) -> Leadership {
    Leadership { epoch: Epoch(epoch), leader: ServerId(2), dialect: Dialect::LATEST }
}

fn apache(epoch: u32) -> Leadership {
    Leadership { dialect: Dialect::Apache, ..zabra(epoch) }
}

/// A delivery to the connection, reduced to what the tests compare.
#[derive(Debug, PartialEq, Eq)]
enum Delivered {
    Admitted,
    Reply { xid: i32 },
    Synced,
    Close,
}

/// A follower's forwarder, with one admitted connection.
struct Fixture {
    forwarder: Forwarder,
    leadership: Leadership,
    session: SessionId,
    tree: Tree,
    batch: CommitBatch,
}

impl Fixture {
    fn under(leadership: Leadership) -> Self {
        let now = Now { monotonic: Duration::ZERO, unix_ms: 0 };
        let mut fixture = Self {
            forwarder: Forwarder::new(ServerId(1), Arc::new(LongReplies::within(1 << 20)), Arc::default(), 0, now),
            leadership,
            session: SessionId::NONE,
            tree: Tree::default(),
            batch: CommitBatch::default(),
        };
        let generation = fixture.begin(leadership);
        fixture.submit(Submission::Connect { connection: CONNECTION, generation, session: None, timeout_ms: 30_000 });
        let open = fixture.sent_writes().remove(0);
        fixture.session = open.session;
        fixture.commit(&open);
        assert_eq!(fixture.delivered(), [Delivered::Admitted]);
        fixture
    }

    /// Returns the generation of the connections that go on.
    fn begin(&mut self, leadership: Leadership) -> u64 {
        self.leadership = leadership;
        self.forwarder.begin_leadership(leadership, &mut self.batch)
    }

    fn submit(&mut self, submission: Submission) {
        self.forwarder.submit(submission, &mut self.batch);
    }

    /// Submits a write that has its xid as the expected version too, by which [`xids`] recognises it.
    fn submit_write(&mut self, xid: i32) {
        let mut request = Vec::new();
        request.put(xid).put(OpCode::DELETE).put(Operation::Delete { path: "/a", version: xid });
        self.submit(Submission::Write(ClientWrite {
            connection: CONNECTION,
            session: self.session,
            identities: [].into(),
            reads: Default::default(),
            request: request.into(),
        }));
    }

    fn sent(&mut self) -> Vec<LeaderRequest> {
        let mut sent = Vec::new();
        self.forwarder.dispatch(self.leadership, &Entropy([0; 32]), |request| sent.push(request));
        sent
    }

    fn sent_writes(&mut self) -> Vec<Forwarded> {
        let write = |request| match request {
            LeaderRequest::Write(write) => write,
            other => panic!("{other:?} is not a write"),
        };
        self.sent().into_iter().map(write).collect()
    }

    /// Applies the transaction that a leader makes of a write that succeeds.
    fn commit(&mut self, write: &Forwarded) {
        let body = match write.op {
            OpCode::CREATE_SESSION => Body::CreateSession { timeout_ms: 30_000, password_hash: None },
            OpCode::MULTI => Body::Multi(Vec::new()),
            _ => Body::Delete { path: "/a" },
        };
        let header = Header { session: write.session, cxid: write.cxid, zxid: Zxid(self.tree.zxid().0 + 1), time: 0 };
        let txn = Txn { header, op: write.op, body, digest: None };
        let request = self.forwarder.before_apply(&txn, &self.tree, &mut self.batch);
        self.tree.apply(&txn, &mut Vec::new(), |_| ());
        self.forwarder.after_apply(request, &txn, &[], &self.tree, &mut self.batch);
    }

    fn delivered(&mut self) -> Vec<Delivered> {
        let batch = self.batch.take();
        let reduce = |entry: &BatchEntry| match entry {
            BatchEntry::To(CONNECTION, Delivery::Admitted(_)) => Delivered::Admitted,
            BatchEntry::To(CONNECTION, Delivery::WriteReply(reply)) => {
                Delivered::Reply { xid: Reader::new(&batch.reply(reply)[4..]).get().unwrap() }
            }
            BatchEntry::To(CONNECTION, Delivery::Synced) => Delivered::Synced,
            BatchEntry::To(CONNECTION, Delivery::Close) => Delivered::Close,
            other => panic!("no test expects {other:?}"),
        };
        batch.entries().iter().map(reduce).collect()
    }
}

fn xids(writes: &[Forwarded]) -> Vec<i32> {
    let xid = |write: &Forwarded| match Operation::decode(write.op, &mut Reader::new(&write.body)) {
        Ok(Operation::Delete { version, .. }) => version,
        other => panic!("{other:?} is not one of the test's writes"),
    };
    writes.iter().map(xid).collect()
}

#[test]
fn only_the_writes_that_did_not_come_back_go_to_the_next_leader_and_in_order() {
    let mut fixture = Fixture::under(zabra(1));
    for xid in 1..=3 {
        fixture.submit_write(xid);
    }
    let sent = fixture.sent_writes();
    fixture.commit(&sent[0]);
    fixture.submit_write(4);

    assert_eq!(fixture.begin(zabra(2)), 0, "the connection goes on");
    let sent_again = fixture.sent_writes();
    assert_eq!(xids(&sent_again), [2, 3, 4]);
    for write in &sent_again {
        fixture.commit(write);
    }
    assert_eq!(fixture.delivered(), [1, 2, 3, 4].map(|xid| Delivered::Reply { xid }));
}

#[test]
fn rejoining_the_same_epoch_closes_a_connection_with_a_write_in_flight() {
    let mut fixture = Fixture::under(zabra(1));
    fixture.submit_write(1);
    assert_eq!(xids(&fixture.sent_writes()), [1]);
    fixture.submit_write(2);
    fixture.begin(zabra(1));
    assert_eq!(xids(&fixture.sent_writes()), []);
    assert_eq!(fixture.delivered(), [Delivered::Close]);
}

#[test]
fn a_write_is_not_sent_again_once_its_session_has_moved() {
    let mut fixture = Fixture::under(zabra(1));
    fixture.submit_write(1);
    assert_eq!(xids(&fixture.sent_writes()), [1]);
    let move_through_another_server = empty_write(fixture.session, -77);
    fixture.commit(&move_through_another_server);
    fixture.begin(zabra(2));
    assert_eq!(xids(&fixture.sent_writes()), []);
    assert_eq!(fixture.delivered(), [Delivered::Close]);
}

#[test]
fn every_connection_closes_when_a_session_could_have_moved_unseen() {
    for (before, after) in [(apache(1), zabra(2)), (zabra(1), zabra(3))] {
        let mut fixture = Fixture::under(before);
        fixture.submit_write(1);
        assert_eq!(xids(&fixture.sent_writes()), [1]);
        assert_eq!(fixture.begin(after), 1, "from {before:?} to {after:?}");
        assert_eq!(xids(&fixture.sent_writes()), []);
    }
}

#[test]
fn each_sent_write_is_audited_once_whatever_becomes_of_its_connection_or_its_leader() {
    use crate::AuditResult::{Invoked, Success};
    let results_after = |event: fn(&mut Fixture, &Forwarded)| {
        let mut fixture = Fixture::under(zabra(1));
        fixture.forwarder.audit = Some(Default::default());
        fixture.submit_write(1);
        let write = fixture.sent_writes().remove(0);
        event(&mut fixture, &write);
        Vec::from_iter(fixture.forwarder.audit.unwrap().take().iter().map(|event| event.result))
    };
    let hang_up = |fixture: &mut Fixture, write: &Forwarded| {
        fixture.submit(Submission::Disconnected { connection: CONNECTION, last_touch: None });
        fixture.commit(write);
    };
    let send_again = |fixture: &mut Fixture, _: &Forwarded| {
        fixture.begin(zabra(2));
        let write = fixture.sent_writes().remove(0);
        fixture.commit(&write);
    };
    assert_eq!(results_after(hang_up), [Success]);
    assert_eq!(results_after(send_again), [Success]);
    assert_eq!(results_after(|fixture, _| _ = fixture.begin(zabra(1))), [Invoked]);
    assert_eq!(results_after(|fixture, _| _ = fixture.begin(zabra(3))), [Invoked]);
}

#[test]
fn an_unanswered_sync_goes_to_the_next_leader() {
    let mut fixture = Fixture::under(zabra(1));
    fixture.submit(Submission::Sync(CONNECTION));
    assert!(matches!(fixture.sent()[..], [LeaderRequest::Sync]));
    fixture.begin(zabra(2));
    assert!(matches!(fixture.sent()[..], [LeaderRequest::Sync]));
    assert_eq!(fixture.delivered(), []);
    fixture.forwarder.finish_sync(&mut fixture.batch);
    assert_eq!(fixture.delivered(), [Delivered::Synced]);
}

#[test]
fn under_an_apache_leader_a_sync_waits_for_an_empty_write() {
    let mut fixture = Fixture::under(apache(1));
    fixture.submit(Submission::Sync(CONNECTION));
    let barrier = fixture.sent_writes().remove(0);
    assert_eq!(fixture.delivered(), []);
    fixture.commit(&barrier);
    assert_eq!(fixture.delivered(), [Delivered::Synced]);
}
