//! A whole ensemble in one thread and in virtual time: the code that ships, on a network and disks that misbehave.
//!
//! One seed decides everything, so it replays a run. A broken guarantee is a panic.

mod checker;
mod client;
mod costs;
mod disk;
mod faults;
mod loads;
mod mishaps;
mod network;
mod plan;
mod server;
mod world;

pub use checker::Tally;
pub use faults::Crash;
pub use loads::Load;
pub use mishaps::Mishap;
pub use plan::Plan;
pub use world::World;

/// Runs the plan and the faults that `seed` gives, lets all heal, and checks the outcome.
pub fn run(seed: u64) -> Tally {
    let mut world = World::new(Plan::random(seed));
    world.run_with_faults();
    world.finish()
}

type Rng = rand::rngs::Xoshiro256PlusPlus;

/// A duration of so many milliseconds, to the microsecond.
fn between(rng: &mut Rng, millis: std::ops::Range<u64>) -> std::time::Duration {
    std::time::Duration::from_micros(rand::RngExt::random_range(rng, millis.start * 1000..millis.end * 1000))
}
