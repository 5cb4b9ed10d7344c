//! The simulator itself. The test command runs many more seeds through the `zabra-sim` binary.

use zabra_sim::{Tally, run};

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..4 {
        assert_eq!(run(seed), run(seed));
    }
    assert_ne!(run(0), run(1));
}

#[test]
fn random_runs_reach_every_kind_of_event() {
    let mut total = Tally::default();
    (0..40).for_each(|seed| total += run(seed));
    assert!(!format!("{total:?}").contains(": 0"), "{total:?}");
}
