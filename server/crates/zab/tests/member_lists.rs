//! What a server makes of member lists that differ from its own. `scripts/edits.txt` shows whole edits.

use zabra_wire::Membership;
use zabra_wire::election::Notification;
use zabra_zab::CommittedBy;

use crate::ensemble::{Ensemble, OURS, following, ids, looking, members, without_data, zxid};

fn first_version(list: &str) -> Membership {
    Membership { version: Membership::FIRST_VERSION, ..members(list) }
}

fn with_list(list: &str, notification: Notification) -> Notification {
    Notification { membership: Some(first_version(list)), ..notification }
}

/// With reconfig on, server `real` has run under `before`, and has been started again with the list `after`.
fn edited(before: &str, real: u64, after: &str) -> Ensemble {
    Ensemble::among_puppets_with(before, real, |server| {
        server.settings.reconfig = true;
        server.settings.seed = members(after);
        server.files.info.as_mut().unwrap().membership = Some(first_version(before));
    })
}

#[test]
fn only_a_previous_voter_goes_with_the_list_of_the_majority() {
    for (real, gives_way) in [(3, true), (4, false)] {
        let mut ensemble = edited("1 2 3 4o", real, "1 2 3 4o");
        for voter in [1, 2] {
            ensemble.say_as_zabra(voter, real, with_list("1 2 3 4o 5o", without_data(voter, 1)), |_| {});
        }
        assert_eq!(ensemble.saw("gives way to theirs"), gives_way);
    }
}

#[test]
fn a_lone_edit_is_undone_at_once_if_every_voter_has_spoken() {
    let mut ensemble = edited("1 2 3", 1, "1 2 3 4");
    ensemble.say_as_zabra(2, 1, with_list("1 2 3", looking(2, OURS, 1)), |_| {});
    assert!(!ensemble.saw("gives way to theirs"));
    ensemble.say_as_zabra(3, 1, with_list("1 2 3 5", looking(3, OURS, 1)), |_| {});
    assert!(ensemble.saw("gives way to theirs"));
}

#[test]
fn a_vote_for_an_added_server_that_has_withdrawn_is_not_taken_over() {
    for (its_own, previous_voters, is_backed) in [
        (looking(3, OURS, 1), ids(&[1, 2, 3]), false),
        (looking(4, OURS, 1), ids(&[1, 2, 3]), true),
        (following(3, OURS, 1), ids(&[1, 2, 3]), true),
        (looking(3, OURS, 1), ids(&[]), true),
    ] {
        let mut ensemble = Ensemble::among_puppets("1 2 3 4 5", 1);
        ensemble.say_as_zabra(4, 1, its_own.clone(), |added| added.previous_voters = previous_voters);
        ensemble.say(2, 1, looking(4, OURS, 1));
        assert_eq!(ensemble.saw("1 -> 3 LOOKING, for 4"), is_backed, "{its_own:?}");
    }
}

#[test]
fn an_added_server_withdraws_for_a_previous_zabra_voter_whose_history_is_as_recent() {
    for (theirs, last, withdraws) in [
        (looking(1, OURS, 1), OURS, true),
        (looking(1, zxid(1, 1), 1), zxid(1, 1), false),
        (without_data(1, 1), OURS, false),
    ] {
        let mut ensemble = Ensemble::among_puppets_with("1 2 3 4", 4, |server| {
            let info = server.files.info.as_mut().unwrap();
            info.committed_by = CommittedBy::Voters(ids(&[1, 2, 3]));
        });
        ensemble.say(2, 4, looking(2, OURS, 1));
        ensemble.say_as_zabra(1, 4, theirs.clone(), |voter| {
            voter.epoch = last.epoch();
            voter.last = last;
        });
        assert_eq!(ensemble.saw("4 -> 3 LOOKING, for 2"), withdraws, "{theirs:?}");
    }
}

#[test]
fn newleader_names_a_pending_reconfig_only_if_the_history_before_it_has_that_reconfig() {
    let mut ensemble = Ensemble::serving_with("1 2 3", |settings| settings.reconfig = true);
    ensemble.crash(1);
    ensemble.server(2).disk_is_held = true;
    ensemble.reconfigure(3, "1 2 3 4o");
    ensemble.start(1);
    ensemble.run_until("3 -> 1 NEWLEADER epoch 1, voters [1, 2, 3]@1.0");

    ensemble.restart_only(&[2, 3]);
    ensemble.run_until("3 -> 2 NEWLEADER epoch 2, voters [1, 2, 3]@1.1");
}
