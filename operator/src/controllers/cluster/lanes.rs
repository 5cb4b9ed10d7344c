//! The queues in which clusters wait for their turn at the API server. [`Lane`] has their limits.

use std::time::Instant;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::sleep_until;
use zabra_planner::schedule::{Budget, Lane};

/// One queue for each lane.
pub struct Lanes([Queue; Lane::ALL.len()]);

/// The right to make a pass, until it is dropped.
pub type Turn<'a> = SemaphorePermit<'a>;

struct Queue {
    lane: Lane,
    /// The cluster at the head of the queue holds this lock. tokio grants it in the order of arrival.
    budget: Mutex<Budget>,
    places: Semaphore,
}

impl Lanes {
    pub fn new() -> Self {
        let queue =
            |lane| Queue { lane, budget: Mutex::new(Budget::new(lane, now())), places: Semaphore::new(lane.places()) };
        Self(Lane::ALL.map(queue))
    }

    /// Waits for a turn to make about this many requests. A cluster that leaves the queue early has spent nothing.
    pub async fn turn(&self, lane: Lane, requests: u32) -> Turn<'_> {
        let queue = self.0.iter().find(|queue| queue.lane == lane).expect("every lane has a queue");
        let mut budget = queue.budget.lock().await;
        sleep_until(budget.available_at().into()).await;
        let turn = queue.places.acquire().await.expect("the semaphore is never closed");
        budget.spend(requests, now());
        turn
    }
}

/// By tokio's clock, which tests can set.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
