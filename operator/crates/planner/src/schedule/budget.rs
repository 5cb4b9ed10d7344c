//! Shares the API server among the clusters.

use std::time::{Duration, Instant};

/// A queue of clusters that wait for a pass. Each lane has its own limits, so a crowd in one delays no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The ensemble has lost or gained its leader, or the leader has lost or gained a follower.
    Alarm,
    /// The resource or one of its objects has changed, or a step has just been taken.
    Change,
    /// The cluster is expected to change by itself, something is tried again, or a detail of a report has changed.
    Soon,
    /// The operator has started, and the cluster was Ready before that.
    Start,
    /// Nothing is known to have changed. The rate of this lane is what any number of settled clusters cost.
    Routine,
}

/// A token bucket of requests to the API server.
pub struct Budget {
    per_request: Duration,
    /// The moment at which all that was spent has been earned again.
    repaid_at: Instant,
}

/// An idle lane saves up this much of its rate, so that a few clusters never wait.
const SAVINGS: Duration = Duration::from_secs(10);

impl Lane {
    pub const ALL: [Self; 5] = [Self::Alarm, Self::Change, Self::Soon, Self::Start, Self::Routine];

    /// How many passes may run at once. A pass that meets a silent server holds its place until the timeout.
    pub fn places(self) -> usize {
        match self {
            Self::Alarm => 32,
            Self::Change => 16,
            Self::Soon | Self::Start | Self::Routine => 8,
        }
    }

    fn requests_per_second(self) -> u32 {
        match self {
            Self::Alarm | Self::Change => 500,
            Self::Start => 250,
            Self::Soon => 100,
            Self::Routine => 15,
        }
    }
}

impl Budget {
    /// The budget starts with no savings, so that a start of the operator makes no burst.
    pub fn new(lane: Lane, now: Instant) -> Self {
        Self { per_request: Duration::from_secs(1) / lane.requests_per_second(), repaid_at: now }
    }

    /// When the next pass may begin.
    pub fn available_at(&self) -> Instant {
        self.repaid_at
    }

    pub fn spend(&mut self, requests: u32, now: Instant) {
        let oldest_savings = now.checked_sub(SAVINGS).unwrap_or(now);
        self.repaid_at = self.repaid_at.max(oldest_savings) + self.per_request * requests;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many passes of 20 requests a crowd makes in the time.
    fn passes(budget: &mut Budget, from: Instant, seconds: u64) -> usize {
        let mut count = 0;
        while budget.available_at() < from + Duration::from_secs(seconds) {
            budget.spend(20, budget.available_at().max(from));
            count += 1;
        }
        count
    }

    #[test]
    fn a_crowd_gets_the_rate_of_its_lane_and_no_burst_at_a_start() {
        let start = Instant::now();
        assert_eq!(passes(&mut Budget::new(Lane::Start, start), start, 2), 25);
        assert_eq!(passes(&mut Budget::new(Lane::Routine, start), start, 601), 451);
    }

    #[test]
    fn an_idle_lane_saves_ten_seconds_and_no_more() {
        let start = Instant::now();
        let mut budget = Budget::new(Lane::Soon, start);
        assert_eq!(passes(&mut budget, start + Duration::from_secs(3600), 2), (10 + 2) * 100 / 20);
    }
}
