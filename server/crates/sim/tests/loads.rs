//! Loads, on servers whose work takes time. `World::bear` checks that they cost no election and no connection.

use zabra_sim::{Load, Plan, World};

fn bear(seed: u64, loads: &[Load]) {
    let mut world = World::new(Plan::for_loads(seed));
    world.bear(loads);
    world.finish();
}

fn alone(load: Load) {
    (0..4).for_each(|seed| bear(seed, &[load]));
}

#[test]
fn a_herd_of_readers() {
    let mut world = World::new(Plan { clients: 450, think_ms: 5000, shards: 1, ..Plan::for_loads(0) });
    world.bear(&[Load::Herd]);
    world.finish();
}

#[test]
fn a_flood_of_short_reads() {
    alone(Load::ShortReads);
}

#[test]
fn more_writes_than_the_disks_take() {
    alone(Load::LongWrites);
}

#[test]
fn sessions_with_many_ephemerals_end() {
    alone(Load::Ephemerals);
}

#[test]
fn a_flood_of_events() {
    alone(Load::Events);
}

#[test]
fn the_disk_of_the_leader_stalls() {
    alone(Load::StalledLeaderDisk);
}

#[test]
fn any_two_loads_together() {
    let pairs = Load::ALL.into_iter().flat_map(|one| Load::ALL.map(|other| [one, other]));
    for (seed, pair) in (100..).zip(pairs.filter(|[one, other]| (*one as u8) < (*other as u8))) {
        println!("{pair:?}");
        bear(seed, &pair);
    }
}
