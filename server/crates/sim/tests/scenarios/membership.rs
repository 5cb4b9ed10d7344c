//! Changes of membership, by reconfig and by edited member lists, that a crash interrupts.

use std::time::Duration;

use zabra_sim::{Crash, DiskWork, Plan, World};
use zabra_wire::{Epoch, Membership, ServerId, Zxid};

use crate::support::*;

fn three_with_spares(seed: u64) -> Plan {
    Plan { reconfig: true, spares: 2, ..three(seed) }
}

/// The committed membership, as a running server knows it.
#[track_caller]
fn membership(world: &World, id: u64) -> Membership {
    world.consensus(id).expect("the server runs").membership
}

/// A server moves its ports and rewrites its files when it sees the report, and scripts look at both at once.
#[test]
fn a_server_reports_a_new_membership_as_soon_as_its_clients_can_read_it() {
    sweep(three_with_spares, |world, Roles { a, .. }, _| {
        world.reconfigure(&[4], &[]);
        world.run_exactly_until("the reconfig is applied", |world| {
            world.tree(a).unwrap().config().contains("server.4=")
        });
        assert!(membership(world, a).members.contains_key(&ServerId(4)));
    });
}

/// ZOOKEEPER-1699 and 2172.
#[test]
fn a_reconfig_is_whole_or_undone_wherever_the_leader_fails() {
    struct Run {
        was_uncommitted: bool,
        took_effect: bool,
    }
    let runs = sweep(three_with_spares, |world, Roles { leader, a, .. }, step| {
        world.reconfigure(&[4, 5], &[a]);
        world.run_for(Duration::from_micros(700 * step));
        let was_uncommitted = !world.tree(leader).unwrap().config().contains("server.4=");
        world.crash(leader, Crash::PowerCut);
        world.run_for(ms(2000));
        assert_ne!(world.leader(), Some(leader));
        world.heal();
        world.settle();

        let changed: Vec<_> = (1..=5).filter(|id| *id != a).collect();
        let took_effect = voters(world) == changed;
        assert!(took_effect || voters(world) == [1, 2, 3], "the voters are {:?}", voters(world));
        Run { was_uncommitted, took_effect }
    });
    assert_some_run("the reconfig was undone", runs.iter().map(|run| !run.took_effect));
    assert_some_run("the next leader completed it", runs.iter().map(|run| run.was_uncommitted && run.took_effect));
}

#[test]
fn a_voter_that_has_only_heard_of_a_reconfig_elects_with_those_that_have_only_logged_it() {
    const SPARE: u64 = 6;
    let five = |seed| Plan { reconfig: true, spares: 1, clients: 0, disk_ms: 40, ..Plan::plain(seed, 5) };
    sweep(five, |world, Roles { leader, a, b }, _| {
        let others: Vec<_> = (1..=5).filter(|id| ![leader, a, b].contains(id)).collect();
        let [hearer, removed] = others[..] else { panic!("there are five voters") };
        let old = membership(world, leader);
        crash_all(world, [hearer, removed], Crash::Kill);

        // The leader's disk holds the commit back until `a` and `b` have acknowledged and are cut off.
        world.reconfigure(&[], &[removed]);
        world.stall_disk(leader, ms(300));
        world.run_for(ms(200));
        world.cut(leader, a, ms(1000));
        world.cut(leader, b, ms(1000));
        world.run_until("the leader commits", |world| membership(world, leader) != old);
        let new = membership(world, leader);
        for id in [a, b] {
            assert!(stored(world, id).last >= new.version, "server {id} has not logged the reconfig");
            assert_eq!(membership(world, id), old, "server {id} knows that the reconfig is committed");
        }
        crash_all(world, [a, b, SPARE], Crash::Kill);
        world.run_for(ms(3000));

        // The old leader has no quorum any more, so the new membership reaches the hearer only in its votes.
        world.start(hearer);
        world.run_until("the hearer hears", |world| world.consensus(hearer).is_some_and(|it| it.membership == new));
        assert!(last_logged(world, hearer) < new.version, "the hearer has logged the reconfig");

        world.crash(leader, Crash::Kill);
        start_all(world, [a, b]);
        world.run_until("the three elect a leader", |world| world.leader().is_some());
        assert_eq!(membership(world, world.leader().unwrap()), new);
    });
}

#[test]
fn the_last_voter_restarts_without_those_that_left() {
    sweep(three_with_spares, |world, Roles { leader, a, b }, _| {
        for leaver in [leader, b] {
            world.reconfigure(&[], &[leaver]);
            world.run_until("the removal is stored", |world| {
                let report = world.consensus(a).unwrap();
                report.membership_is_settled && !report.membership.is_voter(ServerId(leaver))
            });
            world.settle();
        }
        let old_epoch = epoch(world);
        crash_all(world, 1..=5, Crash::PowerCut);
        world.start(a);
        world.settle();
        assert!(epoch(world) > old_epoch, "there was no election");
        assert_eq!(world.leader(), Some(a));
        assert_eq!(voters(world), [a]);
    });
}

/// The leader stores nothing once it is established. It must have recorded its voters before its epoch, or it could not
/// show the new voters that an edit has added them.
#[test]
fn an_ensemble_grows_whose_first_leader_was_killed_as_it_began() {
    for seed in 0..16 {
        println!("seed {seed}");
        let mut world = World::new(Plan { first_voters: 3, disk_ms: 10, clients: 0, ..Plan::plain(seed, 6) });
        world.run_exactly_until("there is a first leader", |world| world.leader().is_some());
        let leader = world.leader().unwrap();
        world.stall_disk(leader, ms(1000));
        world.run_for(ms(100));
        crash_all(&mut world, 1..=3, Crash::Kill);
        assert_eq!(world.leader(), None);
        let on_disk = stored(&world, leader);
        assert_eq!(
            (on_disk.current_epoch, on_disk.last),
            (Epoch(1), Zxid::ZERO),
            "the leader had done more than begin"
        );
        let journal = &world.disk_journal(leader).work;
        let position = |wanted| journal.iter().position(|work| *work == wanted).unwrap();
        assert!(position(DiskWork::EnsembleInfo) < position(DiskWork::CurrentEpoch(Epoch(1))), "{journal:?}");

        world.grow();
        world.finish();
        assert_eq!(voters(&world), [1, 2, 3, 4, 5, 6]);
    }
}

/// The newcomers must join the lone voter. A newcomer that bootstrapped instead would not know that the member list
/// was edited, and as leader would give the edit no version to spread by.
#[test]
fn a_lone_voter_that_has_logged_nothing_grows_as_any_other() {
    for seed in 0..16 {
        println!("seed {seed}");
        let size = 2 + seed % 2;
        let mut world = World::new(Plan { first_voters: 1, reconfig: true, clients: 0, ..Plan::plain(seed, size) });
        world.settle();
        assert_eq!(voters(&world), [1]);
        assert_eq!(last_logged(&world, 1).counter(), 0, "the lone voter has logged something");
        let old = membership(&world, 1);

        world.grow();
        world.restart_with_whole_list(1);
        world.settle();
        assert!(membership(&world, 1).version > old.version);
        world.finish();
        assert_eq!(voters(&world), Vec::from_iter(1..=size));
    }
}

/// Server 1 is the only voter, and its learners log the ensemble's first write, which `write` asks for. Server 1 loses
/// that write, and comes back with a list that has three voters. Returns the voters in the end, if a learner had the
/// write.
fn grow_after_losing_the_first_write(seed: u64, write: impl Fn(&mut World)) -> Option<Vec<u64>> {
    println!("seed {seed}");
    let mut world = World::new(Plan { first_voters: 1, reconfig: true, clients: 1, ..Plan::plain(seed, 3) });
    world.stop_clients();
    world.run_until("the lone voter leads", |world| world.is_in_step(1));
    world.grow();
    world.run_for(ms(2000));
    // By chance, `grow` has edited the list of server 1 already.
    let is_lone_voter = voters(&world) == [1];
    world.pin_client(0, 1);
    world.stall_disk(1, ms(5000));
    write(&mut world);
    world.run_for(ms(100));
    world.crash(1, Crash::PowerCut);
    let on_a_learner = stored(&world, 2).last.max(stored(&world, 3).last);
    let is_only_on_learners = stored(&world, 1).last == Zxid::ZERO && on_a_learner > Zxid::ZERO;

    world.restart_with_whole_list(1);
    world.resume_clients();
    world.finish();
    if is_lone_voter && is_only_on_learners { Some(voters(&world)) } else { None }
}

#[test]
fn a_lone_voter_grows_although_only_its_learners_have_logged_its_first_write() {
    let open_a_session = World::resume_clients;
    let runs: Vec<_> = (0..16).map(|seed| grow_after_losing_the_first_write(seed, open_a_session)).collect();
    assert_some_run("only learners had logged the first write", runs.iter().map(Option::is_some));
    for voters in runs.into_iter().flatten() {
        assert_eq!(voters, [1, 2, 3]);
    }
}

/// The reconfig changes nothing, but gives the old membership a later version than the edited list has.
#[test]
fn a_reconfig_that_only_learners_have_logged_may_undo_an_edit_but_blocks_no_election() {
    let reconfigure = |world: &mut World| world.reconfigure(&[], &[]);
    let runs: Vec<_> = (0..16).map(|seed| grow_after_losing_the_first_write(seed, reconfigure)).collect();
    assert_some_run("only learners had logged the reconfig", runs.iter().map(Option::is_some));
    for voters in runs.into_iter().flatten() {
        assert!(voters == [1] || voters == [1, 2, 3], "the voters are {voters:?}");
    }
}
