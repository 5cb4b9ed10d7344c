use super::*;
use crate::DataState;

#[test]
fn a_server_that_has_had_no_vote_takes_an_edit_of_its_own_list() {
    let edit = list(&[1, 2, 3, 4], FIRST);
    for (own_list, theirs_before, is_taken) in
        [(&[2, 3, 4][..], &[2, 3, 4][..], true), (&[2, 3, 4], &[2, 3], false), (&[1, 2, 3], &[1, 2, 3], false)]
    {
        let (mut members, _) = members(own_list);
        members.learn_of_edit(&notification(PeerState::Looking, &edit, theirs_before), DataState::Empty);
        assert_eq!(*members.committed() == edit, is_taken, "{own_list:?} {theirs_before:?}");
        assert_eq!(members.is_added_by_edit(), is_taken);
    }
}

#[test]
fn a_leaders_list_is_taken_by_every_server_but_a_voter_with_data() {
    let leaders = list(&[2, 3, 5], FIRST);
    for (own_list, data_state, is_taken) in [
        (&[1, 2, 3], DataState::Empty, true),
        (&[2, 3, 4], DataState::Intact, true),
        (&[1, 2, 3], DataState::Intact, false),
    ] {
        let (mut members, _) = members(own_list);
        members.learn_of_edit(&notification(PeerState::Leading, &leaders, &[]), data_state);
        assert_eq!(*members.committed() == leaders, is_taken, "{own_list:?} {data_state:?}");
    }
}

#[test]
fn a_previous_voter_closes_an_edit_at_newleader_and_an_added_one_at_uptodate() {
    let named = list(&[1, 2, 3, 4], zxid(2, 0));
    for (previous, closes_at_new_leader) in [(&[1, 2, 3], true), (&[2, 3, 4], false)] {
        let (mut members, mut outbox) = members(&[1, 2, 3, 4]);
        members.require_majority_of(voters(previous));
        members.note_prospective_leader(&mut outbox, Some(&named));
        assert_eq!(members.quorums.previous.is_none(), closes_at_new_leader);
        // That leader may have been established, so this server must not lead with the old version.
        assert_eq!(members.membership_in(Epoch(3)).version, zxid(3, 0));

        members.note_established_leader(&mut outbox, Some(&named));
        assert_eq!(members.quorums.previous, None);
    }
}

#[test]
fn a_leaders_voters_are_recorded_unless_a_reconfig_has_made_them() {
    for (reconfig, version, is_recorded) in
        [(true, zxid(1, 3), true), (true, zxid(2, 0), true), (true, zxid(1, 5), false), (false, zxid(1, 5), true)]
    {
        let settings = Settings { reconfig, ..Settings::of_server_1(list(&[1, 2, 3], zxid(1, 3))) };
        let (mut members, mut outbox) = members_with(settings);
        members.note_established_leader(&mut outbox, Some(&list(&[1, 2, 3, 4], version)));
        assert_eq!(members.previous_voters().len(), if is_recorded { 4 } else { 3 }, "{reconfig} {version}");
    }
}

#[test]
fn a_first_leader_records_its_voters_unless_some_are_on_record() {
    for (before, after) in [
        (CommittedBy::Unknown, CommittedBy::Voters(voters(&[1, 2]))),
        (CommittedBy::Standalone, CommittedBy::Standalone),
    ] {
        let (mut members, mut outbox) = members(&[1, 2]);
        members.info.committed_by = before;
        members.record_first_voters(&mut outbox);
        assert_eq!(members.info.committed_by, after);
    }
}

#[test]
fn under_the_operator_a_list_with_other_client_addresses_is_no_edit() {
    let ours = list(&[1, 2], FIRST);
    let theirs = Membership { version: FIRST, .."server.1=host1:1:2;2181\nserver.2=host2:1:2".parse().unwrap() };
    let longer = list(&[1, 2, 3], FIRST);
    for (is_managed, named, counts_as) in [(true, &theirs, &ours), (true, &longer, &longer), (false, &theirs, &theirs)]
    {
        let (members, _) = members_with(Settings { reconfig: true, is_managed, ..Settings::of_server_1(ours.clone()) });
        let vote = notification(PeerState::Looking, named, &[]);
        assert_eq!(members.list_of_same_version(&vote).as_ref(), Some(counts_as));
    }
}
