//! The calls that tell a voter from a running copy of it. `scripts/copies.txt` shows them among real peers.

use zabra_wire::ServerId;
use zabra_wire::election::{Notification, Opening};
use zabra_wire::quorum::Packet;
use zabra_zab::{Message, Port};

use crate::ensemble::{Ensemble, follower_info, looking, millis, zxid};

const CALLBACK: &str = "1 -> 3 who answers there?";

/// Server 1 has had this vote from server 3, and has called back. No answer has come yet.
fn checking_a_caller() -> (Ensemble, Notification) {
    let mut ensemble = Ensemble::among_puppets("1 2 3", 1);
    let vote = ensemble.as_zabra(3, looking(3, zxid(1, 2), 1), |_| {});
    ensemble.say_only(3, 1, vote.clone());
    assert_eq!(ensemble.count(CALLBACK), 1);
    (ensemble, vote)
}

#[test]
fn a_vote_counts_once_its_sender_has_answered_unless_its_link_has_closed() {
    for hangs_up in [false, true] {
        let (mut ensemble, vote) = checking_a_caller();
        assert!(!ensemble.saw("1 -> 2 LOOKING, for 3"));
        if hangs_up {
            ensemble.hang_up(3, 1);
        }
        ensemble.inject(3, 1, Message::Notification(Box::new(vote)));
        ensemble.settle();
        assert_eq!(ensemble.saw("1 -> 2 LOOKING, for 3"), !hangs_up);
    }
}

#[test]
fn a_call_is_given_up_after_three_seconds_and_not_repeated_at_once() {
    let (mut ensemble, vote) = checking_a_caller();
    assert_eq!(ensemble.millis_until("nothing answers at its listed address"), 3010);
    for (pause, calls) in [(190, 1), (10, 2)] {
        ensemble.run_for(millis(pause));
        ensemble.say_only(3, 1, vote.clone());
        assert_eq!(ensemble.count(CALLBACK), calls);
    }
}

#[test]
fn a_server_calls_its_own_address_after_two_seconds_without_a_leader() {
    let mut ensemble = Ensemble::serving("1 2 3");
    ensemble.run_for(millis(5000));
    assert!(!ensemble.saw("who answers there?"));
    ensemble.crash(2);
    ensemble.crash(3);
    assert_eq!(ensemble.millis_until("1 -> 1 who answers there?"), 2000);
}

#[test]
fn only_the_first_message_on_a_link_names_the_caller() {
    let opening = Opening { caller: ServerId(2), address: String::new() };
    assert_eq!(Message::Opening(opening).caller(), Some(ServerId(2)));
    assert_eq!(Message::Packet(Packet::LearnerInfo(follower_info(3))).caller(), Some(ServerId(3)));
    assert_eq!(Message::Packet(Packet::UpToDate).caller(), None);
}

#[test]
fn a_learner_heeds_only_the_link_to_its_leader() {
    let mut ensemble = Ensemble::serving("1 2 3");
    ensemble.call(9, 1, Port::Quorum, Some(Message::Packet(Packet::UpToDate)));
    ensemble.settle();
    assert!(!ensemble.saw("out of turn"));
}

#[test]
fn a_copy_that_has_found_itself_out_hangs_up_on_everyone() {
    let mut ensemble = Ensemble::serving("1 2 3");
    ensemble.add(9, "1 2 3");
    ensemble.server(9).settings.id = ServerId(3);
    ensemble.start(9);
    ensemble.run_until("9 -> 3 who answers there?");
    ensemble.trace.clear();
    ensemble.settle();
    assert!(ensemble.saw("9 hangs up on 1 (Election)") && ensemble.saw("9 hangs up on 2 (Election)"));
}

#[test]
fn no_votes_are_exchanged_with_a_caller_that_has_our_own_id() {
    let mut ensemble = Ensemble::serving("1 2 3");
    let opening = Opening { caller: ServerId(1), address: "host9:3888".into() };
    ensemble.call(9, 1, Port::Election, Some(Message::Opening(opening)));
    ensemble.settle();
    assert!(ensemble.saw("1 hangs up on 9") && !ensemble.saw("1 -> 9"));
}
