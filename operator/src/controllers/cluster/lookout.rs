//! Asks a cluster's servers between passes, and returns when their answers are no longer the expected ones.
//!
//! A leader that falls silent is in the status within 5 s: at most 1 s until it is asked, 1 s until that times out, and
//! 1.5 s until the pass gives up on it too. The rest is for the pass's requests to a busy API server.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::{join_all, select_all};
use tokio::time::{Instant, sleep, sleep_until};
use zabra_admin::StatusPoller;
use zabra_planner::schedule::{ExpectedAnswer, ExpectedAnswers};

use super::context::AdminApi;

const LEADERSHIP_EVERY: Duration = Duration::from_secs(1);
const LEADERSHIP_TIMEOUT: Duration = Duration::from_secs(1);
const DETAILS_EVERY: Duration = Duration::from_secs(30);

/// Returns once the leader, or a learner of the leader, has come or gone.
pub async fn await_new_leadership(admin: &AdminApi, expected: &ExpectedAnswers) {
    let servers = expected.servers.iter().filter(|server| server.shows_leadership);
    let polls: Vec<_> = servers.map(|server| Box::pin(poll_leadership(admin, server))).collect();
    if polls.is_empty() {
        return pending().await;
    }
    select_all(polls).await;
}

async fn poll_leadership(admin: &AdminApi, expected: &ExpectedAnswer) {
    let poller = StatusPoller::new(SocketAddr::new(expected.address, admin.port), LEADERSHIP_TIMEOUT);
    let mut asked_at = Instant::now();
    loop {
        sleep_until(asked_at + LEADERSHIP_EVERY).await;
        asked_at = Instant::now();
        if !poller.status().await.is_ok_and(|report| expected.has_same_leadership(&report)) {
            return;
        }
    }
}

/// Returns once any server's report differs in something that the plan or the status depends on.
pub async fn await_new_details(admin: &AdminApi, expected: &ExpectedAnswers) {
    let is_same = async |server: &ExpectedAnswer| {
        admin.client(server.address).status().await.is_ok_and(|report| expected.is_same_in_detail(server, &report))
    };
    loop {
        sleep(DETAILS_EVERY).await;
        if join_all(expected.servers.iter().map(&is_same)).await.contains(&false) {
            return;
        }
    }
}
