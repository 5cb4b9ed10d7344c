//! Runs many seeds, or replays one with the servers' logs.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use zabra_sim::{Plan, Tally};

/// Simulates Zabra ensembles under faults, and checks their guarantees.
#[derive(Parser)]
struct Cli {
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run. With 1, the servers' logs are shown
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// By default, one for each core
    #[arg(long)]
    threads: Option<usize>,
    /// Stop after this many seeds have failed
    #[arg(long, default_value_t = 5)]
    failures: usize,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.seeds == 1 {
        println!("{:?}", Plan::random(cli.first));
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_target(false)
            .with_ansi(false)
            .without_time()
            .init();
    }
    let next = AtomicU64::new(cli.first);
    let results = Mutex::new((Tally::default(), Vec::new()));
    let results_so_far = || results.lock().expect("no thread panics while it counts");
    std::thread::scope(|scope| {
        for _ in 0..cli.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)) {
            scope.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for seed in
                    seeds.take_while(|seed| *seed < cli.first + cli.seeds && results_so_far().1.len() < cli.failures)
                {
                    match std::panic::catch_unwind(|| zabra_sim::run(seed)) {
                        Ok(tally) => results_so_far().0 += tally,
                        Err(_) => {
                            eprintln!("seed {seed} failed; replay it with --first {seed} --seeds 1");
                            results_so_far().1.push(seed);
                        }
                    }
                }
            });
        }
    });
    let (tally, failed) = &*results_so_far();
    println!("{tally:?}\n{} passed, {} failed", tally.runs, failed.len());
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
