use zabra_wire::election::Rank;
use zabra_wire::txn::{Body, Header, Record, Txn};
use zabra_wire::{OpCode, Put, SessionId};

use super::*;
use crate::DataState;

fn reconfig(to: &Membership) -> Record {
    let header = Header { session: SessionId(1), cxid: 1, zxid: to.version, time: 0 };
    let text = to.to_string();
    let body = Body::SetData { path: "/zookeeper/config", data: Some(text.as_bytes()), version: 0 };
    Record::new(to.version, Vec::new().put(Txn { header, op: OpCode::RECONFIG, body, digest: None }))
}

#[test]
fn a_logged_reconfig_is_pending_unless_it_is_known_to_be_committed() {
    for (counter, is_pending) in [(2, false), (3, false), (4, true)] {
        let (mut members, mut outbox) = members(&[1, 2, 3]);
        members.learn_from_snapshot(&mut outbox, Some(&list(&[1, 2], zxid(1, 3))));
        members.note_logged(&mut outbox, &reconfig(&list(&[1], zxid(1, counter))));
        assert_eq!(members.quorums.pending.is_some(), is_pending);
    }
}

#[test]
fn a_pending_reconfig_goes_with_its_transaction_or_with_a_membership_that_is_no_older() {
    type Event = fn(&mut Members, &mut Outbox);
    let cases: [(Event, bool); 5] = [
        (|members, _| members.note_truncated(zxid(1, 3)), true),
        (|members, _| members.note_truncated(zxid(1, 2)), false),
        (|members, _| members.note_history_replaced(), false),
        (|members, outbox| members.learn_from_snapshot(outbox, Some(&list(&[1], zxid(1, 2)))), true),
        (|members, outbox| members.learn_from_snapshot(outbox, Some(&list(&[1], zxid(1, 4)))), false),
    ];
    for (index, (event, stays)) in cases.into_iter().enumerate() {
        let (mut members, mut outbox) = members(&[1, 2, 3]);
        members.note_logged(&mut outbox, &reconfig(&list(&[1, 2], zxid(1, 3))));
        event(&mut members, &mut outbox);
        assert_eq!(members.quorums.pending.is_some(), stays, "case {index}");
    }
}

#[test]
fn a_membership_from_beyond_the_senders_history_is_believed_only_if_we_have_logged_it_or_nothing() {
    let beyond = list(&[1, 2], zxid(1, 6));
    let with_history = Rank::of(Epoch(1), zxid(1, 1));
    for (own, has_logged_it, is_believed) in
        [(with_history, false, false), (with_history, true, true), (Rank::BLANK, false, true)]
    {
        let (mut members, mut outbox) = members(&[1, 2, 3]);
        if has_logged_it {
            members.note_logged(&mut outbox, &reconfig(&beyond));
        }
        members.learn_from_vote(&mut outbox, &notification(PeerState::Looking, &beyond, &[]), own, DataState::Intact);
        assert_eq!(*members.committed() == beyond, is_believed);
    }
}

#[test]
fn a_server_with_data_takes_an_open_edit_together_with_a_newer_membership() {
    for (previous, data_state, expected) in [
        (&[1, 2][..], DataState::Intact, Some(voters(&[1, 2]))),
        (&[1, 2], DataState::Empty, None),
        (&[], DataState::Intact, None),
    ] {
        let (mut members, mut outbox) = members(&[1, 2, 3]);
        let theirs = notification(PeerState::Looking, &list(&[1, 2, 4], zxid(1, 3)), previous);
        members.learn_from_vote(&mut outbox, &theirs, Rank::BLANK, data_state);
        assert_eq!(members.quorums.previous, expected);
    }
}

#[test]
fn the_newest_change_that_is_pending_elsewhere_widens_the_electorate_until_there_is_a_leader() {
    let (mut members, _) = members(&[1]);
    for (added, counter, in_electorate) in [(2, 3, 2), (3, 2, 2), (4, 3, 2), (5, 4, 5)] {
        members.note_pending_elsewhere(Some(&list(&[1, added], zxid(1, counter))));
        assert_eq!(Voters::from_iter(members.electorate()), voters(&[1, in_electorate]));
    }
    members.forget_pending_elsewhere();
    assert_eq!(Voters::from_iter(members.electorate()), voters(&[1]));
}
