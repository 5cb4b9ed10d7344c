//! Choosing the requests whose paths a survey counts.
//!
//! At first every request is chosen, so the figures of a quiet server are exact. From then on the share is halved
//! whenever a fixed number of paths has been counted, and each chosen request stands for as many more. So the cost of
//! a survey grows only with the logarithm of the number of requests.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

/// How many paths are counted before the share is halved.
const PATHS_IN_A_STAGE: usize = 1024;

pub(super) struct Sampler {
    /// How many more requests it takes until one is chosen, counting that one.
    countdown: u64,
    /// On average, one request in this many is chosen.
    weight: u64,
    /// The weight of the latest request that was chosen.
    last_weight: u64,
    paths_in_stage: usize,
    chosen: u64,
}

impl Sampler {
    pub fn new() -> Self {
        Self { countdown: 1, weight: 1, last_weight: 1, paths_in_stage: 0, chosen: 0 }
    }

    /// Counts one request. If that is chosen, the caller must [take](Self::take) it.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Calls `count` with the number of requests that the chosen one stands for. `count` returns how many paths it saw.
    #[cold]
    pub fn take(&mut self, count: impl FnOnce(u64) -> usize) {
        self.last_weight = self.weight;
        self.paths_in_stage += count(self.weight).max(1);
        if self.paths_in_stage >= PATHS_IN_A_STAGE {
            self.paths_in_stage = 0;
            self.weight *= 2;
        }
        // With even gaps, a client that reads a few nodes in turn would be seen to read only one of them.
        self.chosen += 1;
        self.countdown = 1 + FixedState::default().hash_one(self.chosen) % (2 * self.weight - 1);
    }

    pub fn sampled_one_in(&self) -> u64 {
        self.last_weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_samples_of_many_requests_in_a_cycle_estimate_each_share() {
        const REQUESTS: usize = 2_000_000;
        let mut sampler = Sampler::new();
        let mut estimates = [0; 4];
        for request in 0..REQUESTS {
            if sampler.is_due() {
                sampler.take(|weight| {
                    estimates[request % 4] += weight;
                    1
                });
            }
        }
        assert!(sampler.chosen < 12_000, "{} were chosen", sampler.chosen);
        assert!(estimates.iter().all(|estimate| (450_000..550_000).contains(estimate)), "{estimates:?}");
    }
}
