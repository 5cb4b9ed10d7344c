//! Runs the planner against a model of Kubernetes and of an ensemble. One seed replays one run.
//!
//! Two operators work at once. Anything may happen between any two of their reads and writes, either may crash at
//! any point, and a request may arrive late or twice. Meanwhile the spec is edited, pods fail, nodes are drained
//! and StatefulSets are scaled by hand. Then the trouble ends, and the cluster must reach its spec.
//!
//! `ZABRA_PLANNER_SEEDS=0..10000` chooses the seeds.

mod ensemble;
mod kubernetes;
mod operator;
mod world;

use std::ops::Range;
use std::{env, thread};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use self::kubernetes::{CRASHING_IMAGE, UNSCHEDULABLE_IMAGE};
use self::operator::Operator;
use self::world::World;
use super::Step;
use crate::cluster::Cluster;
use crate::fixtures::cluster;

const DEFAULT_SEEDS: Range<u64> = 0..500;
const TROUBLED_TICKS: u32 = 600;
const MAX_CALM_TICKS: u32 = 20_000;

/// The chance of each kind of trouble in a tick. A run leaves some out, so that the others get further.
#[derive(Default)]
struct Trouble {
    edit: f64,
    fault: f64,
    drain: f64,
    stray_scale: f64,
    operator_crash: f64,
    late_request: f64,
}

struct Run {
    rng: SmallRng,
    world: World,
    operators: [Operator; 2],
    /// Requests on their way, each with the tick at which its pass began.
    late: Vec<(Step, u64)>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let world = World::new(random_spec(&mut rng, "a", 1));
        Self { rng, world, operators: Default::default(), late: Vec::new() }
    }

    fn play(mut self) -> World {
        let mut rate = |most: f64| if self.rng.random_bool(0.6) { self.rng.random_range(0.0..most) } else { 0.0 };
        let trouble = Trouble {
            edit: 0.005 + rate(0.08),
            fault: rate(0.03),
            drain: rate(0.3),
            stray_scale: rate(0.005),
            operator_crash: rate(0.05),
            late_request: rate(0.6),
        };
        (0..TROUBLED_TICKS).for_each(|_| self.tick(&trouble));
        self.edit(&["a", "b"]);
        self.world.heal();
        self.converge();
        // Whatever was held up longest arrives at a settled cluster.
        for (step, planned_at) in std::mem::take(&mut self.late) {
            self.world.receive(&step, planned_at);
        }
        self.converge();
        self.world
    }

    fn converge(&mut self) {
        for _ in 0..MAX_CALM_TICKS {
            if self.world.has_reached_spec() && Operator::sees_nothing_to_do(&self.world) {
                return;
            }
            self.tick(&Trouble::default());
        }
        panic!("the cluster does not reach its spec: {:#?}", self.world);
    }

    fn tick(&mut self, trouble: &Trouble) {
        if self.rng.random_bool(trouble.edit) {
            let is_founded = self.world.ensemble.version > 0;
            self.edit(if is_founded {
                &["a", "a", "a", "b", "b", CRASHING_IMAGE, UNSCHEDULABLE_IMAGE]
            } else {
                &["a"]
            });
        }
        let (rng, world) = (&mut self.rng, &mut self.world);
        if rng.random_bool(trouble.fault) {
            world.strike(rng);
        }
        if rng.random_bool(trouble.drain) {
            world.drain(rng);
        }
        if rng.random_bool(trouble.stray_scale) {
            world.scale_astray(rng);
        } else if world.cluster.spec.paused && rng.random_bool(0.1) {
            world.set_paused(false);
        }
        world.tick(rng);
        // The second operator is slow, so what it has read grows stale.
        for (operator, pace) in self.operators.iter_mut().zip([4, 1]) {
            for _ in 0..rng.random_range(0..=pace) {
                if rng.random_bool(trouble.operator_crash) {
                    *operator = Operator::default();
                }
                let Some((step, planned_at)) = operator.advance(world) else { continue };
                let is_late = rng.random_bool(trouble.late_request);
                let arrives_now = !is_late || rng.random_bool(0.5);
                if !(arrives_now && world.receive(&step, planned_at)) {
                    operator.learn_of_failure();
                }
                self.late.extend(is_late.then_some((step, planned_at)));
            }
        }
        if !self.late.is_empty() && rng.random_bool(0.15) {
            let (step, planned_at) = self.late.swap_remove(rng.random_range(0..self.late.len()));
            world.receive(&step, planned_at);
        }
    }

    fn edit(&mut self, images: &[&str]) {
        let old = &self.world.cluster;
        let kept = old.spec.image.as_deref().filter(|image| images.contains(image) && self.rng.random_bool(0.6));
        let image = kept.unwrap_or_else(|| images.choose(&mut self.rng).unwrap());
        self.world.cluster = random_spec(&mut self.rng, image, old.generation + 1).into();
    }
}

fn random_spec(rng: &mut SmallRng, image: &str, generation: u64) -> Cluster {
    let spec = json!({
        "replicas": ([1, 1, 2, 3, 3, 3, 3, 4, 5, 5, 5, 6, 9].choose(rng)),
        "observers": {"replicas": ([0, 0, 0, 1, 2].choose(rng))},
        "image": image,
        "sessionTimeout": {"max": (["40s", "1m"].choose(rng))},
        "storage": {"whenScaled": (["Retain", "Delete"].choose(rng))},
    });
    Cluster { generation, ..cluster(spec) }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("ZABRA_PLANNER_SEEDS") else { return DEFAULT_SEEDS };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("ZABRA_PLANNER_SEEDS must be a range, such as 0..10000")
}

#[test]
fn no_step_takes_away_a_quorum_and_every_run_converges() {
    let mut taken = std::collections::BTreeMap::<_, u64>::new();
    for seed in seeds() {
        let run = thread::Builder::new().name(format!("seed {seed}")).spawn(move || Run::new(seed).play().taken);
        let steps =
            run.unwrap().join().unwrap_or_else(|_| panic!("replay with ZABRA_PLANNER_SEEDS={seed}..{}", seed + 1));
        steps.into_iter().for_each(|(step, count)| *taken.entry(step).or_default() += count);
    }
    println!("{} runs took these steps: {taken:?}", seeds().count());
    if seeds().count() >= DEFAULT_SEEDS.count() {
        for step in
            ["ChangeMembers", "CancelChange", "HandOver", "Restart", "Replace", "Repair", "ReserveClaim", "DeleteClaim"]
        {
            assert!(taken.contains_key(step), "no run got as far as {step}");
        }
    }
}
