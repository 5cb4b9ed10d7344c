use proptest::prelude::*;
use zabra_wire::client::{ConnectRequest, Operation, SetWatches};
use zabra_wire::election::{Notification, Opening, PeerState, Vote};
use zabra_wire::quorum::{Challenge, Evidence, Forwarded, LearnerInfo, Packet, Touch};
use zabra_wire::txn::{Body, Create, Digest, Header, Lifetime, Record, Txn};
use zabra_wire::*;

const HEADER: Header = Header { session: SessionId(7), cxid: -3, zxid: Zxid(0x1_0000_0002), time: 99 };

fn encoded(value: impl Encode) -> Vec<u8> {
    let mut out = Vec::new();
    out.put(value);
    out
}

fn provenance() -> Provenance {
    let mut lineage = Lineage::default();
    lineage.note(Zxid(5), &Header { zxid: Zxid::new(Epoch(1), 1), ..HEADER });
    let (incarnation, branch) = (Incarnation(1), Branch { id: 2, forced_in: Epoch(3) });
    Provenance {
        incarnation,
        branch,
        epoch: Epoch(4),
        last: HEADER.zxid,
        lineage,
        previous_voters: [ServerId(6)].into_iter().collect(),
        mismatch: Some(Mismatch { zxid: HEADER.zxid, found: 9 }),
        is_from_a_copy: false,
        is_serving: true,
        applied: HEADER.zxid,
    }
}

#[test]
fn a_packet_reads_back_and_any_prefix_asks_for_more() {
    let record = Record::copy_from(Vec::new().put(HEADER).put(OpCode::ERROR).put(ErrorCode::NO_NODE)).unwrap();
    let touch = Touch { session: SessionId(5), timeout_ms: 4000 };
    let info = LearnerInfo {
        id: ServerId(2),
        observer: true,
        accepted_epoch: Epoch(3),
        config_version: Zxid(9),
        dialect: Dialect::LATEST,
        challenge: Some(Challenge { incarnation: Incarnation(6), last: Zxid(8) }),
    };
    let evidence = |fingerprint| Some(Box::new(Evidence { provenance: provenance(), fingerprint }));
    for packet in [
        Packet::LearnerInfo(info),
        Packet::LearnerInfo(LearnerInfo { observer: false, dialect: Dialect::Apache, challenge: None, ..info }),
        Packet::LearnerInfo(LearnerInfo { challenge: None, ..info }),
        Packet::LeaderInfo { epoch: Epoch(4), dialect: Dialect::LATEST, evidence: None },
        Packet::LeaderInfo { epoch: Epoch(4), dialect: Dialect::LATEST, evidence: evidence(None) },
        Packet::LeaderInfo { epoch: Epoch(4), dialect: Dialect::LATEST, evidence: evidence(Some(Fingerprint(3))) },
        Packet::AckEpoch { current_epoch: None, last: Some(Zxid(1)) },
        Packet::AckEpoch { current_epoch: Some(Epoch(0)), last: None },
        Packet::NewLeader { epoch: Epoch(4), membership: "server.1=a:1:2".parse().ok().map(Box::new) },
        Packet::Request(Forwarded {
            session: SessionId(1),
            cxid: 2,
            op: OpCode::DELETE,
            body: vec![1, 2].into(),
            identities: [Identity::new("ip", "::1")].into(),
        }),
        Packet::Proposal(record.clone()),
        Packet::Inform(record.clone()),
        Packet::InformAndActivate { record, leader: ServerId(1) },
        Packet::Handover(ServerId(2)),
        Packet::Ping { nonce: 8, touches: vec![touch, touch] },
        Packet::Revalidate(touch),
        Packet::Revalidated { session: SessionId(5), valid: true },
        Packet::Sync,
    ] {
        let bytes = encoded(&packet);
        assert_eq!(Reader::new(&bytes).get(), Ok(packet));
        for cut in 0..bytes.len() {
            assert_eq!(Reader::new(&bytes[..cut]).get::<Packet>(), Err(DecodeError::Truncated));
        }
    }
}

#[test]
fn a_transaction_reads_back() {
    let create = |lifetime| {
        Body::Create(Create {
            path: "/a".into(),
            data: None,
            acl: vec![AclEntry::OPEN].into(),
            lifetime,
            parent_cversion: 4,
        })
    };
    for (op, body) in [
        (OpCode::CREATE2, create(Lifetime::Ephemeral)),
        (OpCode::CREATE_CONTAINER, create(Lifetime::Container)),
        (OpCode::CREATE_TTL, create(Lifetime::Ttl { millis: 500 })),
        (OpCode::CLOSE_SESSION, Body::CloseSession { ephemerals: vec!["/a", "/b"] }),
        (
            OpCode::MULTI,
            Body::Multi(vec![
                (OpCode::CREATE, create(Lifetime::Persistent)),
                (OpCode::CHECK, Body::Check { path: "/a", version: 1 }),
                (OpCode::ERROR, Body::Error(ErrorCode::NO_NODE)),
            ]),
        ),
    ] {
        for digest in [None, Some(Digest { value: u64::MAX, is_ours: false }), Some(Digest::ours(1))] {
            let txn = Txn { header: HEADER, op, body: body.clone(), digest };
            assert_eq!(Reader::new(&encoded(&txn)).get(), Ok(txn));
        }
    }
}

#[test]
fn a_notification_has_apaches_layout() {
    let members = "server.1=a:1:2:participant\nversion=0";
    let vote = Vote { epoch: 4, zxid: 3, leader: ServerId(2) };
    let notification = Notification {
        state: PeerState::Leading,
        vote,
        round: 9,
        membership: Some(members.parse().unwrap()),
        dialect: Dialect::Apache,
        pending_membership: None,
        provenance: None,
    };
    let mut expected = Vec::new();
    expected
        .put(44 + members.len() as i32)
        .put(2_i32)
        .put(2_i64)
        .put(3_i64)
        .put(9_i64)
        .put(4_i64)
        .put(2_i32)
        .put(members);
    assert_eq!(encoded(&notification), expected);
    assert_eq!(Reader::new(&expected).get(), Ok(notification.clone()));
    for provenance in [None, Some(provenance())] {
        let ours = Notification { dialect: Dialect::LATEST, provenance, ..notification.clone() };
        assert_eq!(encoded(&ours)[4..expected.len()], expected[4..]);
        assert_eq!(Reader::new(&encoded(&ours)).get(), Ok(ours));
    }
}

proptest! {
    #[test]
    fn no_bytes_make_a_decoder_panic(bytes in prop::collection::vec(prop_oneof![4 => Just(0_u8), 2 => 0_u8..22, 1 => any::<u8>()], 0..120)) {
        let input = Reader::new(&bytes);
        let _ = ({ input }.get::<Packet>(), { input }.get::<Txn>(), { input }.get::<Notification>());
        let _ = ({ input }.get::<Opening>(), { input }.get::<ConnectRequest>(), SetWatches::decode(OpCode::SET_WATCHES2, &mut { input }));
        let _ = Operation::decode_multi(&mut { input });
    }
}

#[test]
fn a_null_acl_in_a_multi_is_kept_from_apache() {
    use zabra_wire::client::{MultiHeader, is_well_formed};
    use zabra_wire::{ErrorCode, OpCode, Put};
    for (entries, expected) in [(0, true), (-1, false)] {
        let mut body = Vec::new();
        body.put(MultiHeader::new(OpCode::CREATE, ErrorCode(-1))).put("/a").put("").put(entries).put(0);
        assert_eq!(is_well_formed(OpCode::MULTI, body.put(MultiHeader::END)), expected);
    }
}

#[test]
fn only_the_open_acl_is_read_without_an_allocation() {
    let readable = AclEntry { perms: Perms::READ, ..AclEntry::OPEN };
    for entries in [vec![AclEntry::OPEN], vec![readable.clone()], vec![AclEntry::OPEN, readable], vec![]] {
        let mut bytes = encoded(&entries[..]);
        let mut input = Reader::new(bytes.put(7));
        let read: AclList = input.get().unwrap();
        assert_eq!(matches!(read, AclList::Borrowed(_)), entries == OPEN_ACL);
        assert_eq!((&read[..], input.get::<i32>().unwrap()), (&entries[..], 7));
    }
}
