//! The task that looks after one cluster: it makes a pass, waits for a reason to make another, and so on.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, info_span, warn};
use zabra_api::names::Names;
use zabra_planner::schedule::{Lane, Pace, Repeats, Timer};

use super::context::Context;
use super::lanes::{Lanes, Turn};
use super::pass::{Aftermath, pass};
use super::{act, lookout};
use crate::api_client::tallied;

/// Folds the burst of watch events that one write causes into one pass.
const DEBOUNCE: Duration = Duration::from_millis(50);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// A pass is charged as many requests as the one before it made, and at least this many.
const USUAL_REQUESTS: u32 = 20;

/// What all the workers share.
pub struct Crew {
    context: Arc<Context>,
    lanes: Lanes,
}

/// The watches' end of a worker. Dropping it ends the worker at once, which is as harmless as a crash.
pub struct Worker {
    crew: Arc<Crew>,
    names: Names,
    news: watch::Sender<News>,
    task: AbortHandle,
}

/// The latest that the watches have seen of a cluster.
#[derive(Clone, Default)]
struct News {
    resource_version: String,
    /// How often one of the cluster's objects has changed.
    object_changes: u64,
}

impl Crew {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, lanes: Lanes::new() })
    }
}

impl Worker {
    /// The first pass waits its turn in `lane`.
    pub fn start(crew: &Arc<Crew>, names: Names, resource_version: String, lane: Lane) -> Self {
        let (news, receiver) = watch::channel(News { resource_version, object_changes: 0 });
        let span = info_span!("cluster", namespace = names.namespace, name = names.cluster);
        let task = tokio::spawn(work(crew.clone(), names.clone(), receiver, lane).instrument(span));
        Self { crew: crew.clone(), names, news, task: task.abort_handle() }
    }

    pub fn note_resource(&self, resource_version: String) {
        self.news.send_modify(|news| news.resource_version = resource_version);
    }

    pub fn note_changed_object(&self) {
        self.news.send_modify(|news| news.object_changes += 1);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
        self.crew.context.metrics.forget(&self.names);
    }
}

/// What a worker waits with.
struct Wait {
    timers: Vec<Timer>,
    /// What the watches had seen when the last pass began. That pass has read all of it.
    news_before: News,
    aftermath: Aftermath,
    /// The requests that the next pass is expected to make.
    cost: u32,
}

async fn work(crew: Arc<Crew>, names: Names, mut news: watch::Receiver<News>, first_lane: Lane) {
    let mut pace = Pace::default();
    let mut repeats = Repeats::default();
    let mut wait = Wait {
        timers: vec![Timer { after: Duration::ZERO, lane: first_lane }],
        news_before: news.borrow().clone(),
        aftermath: Aftermath::default(),
        cost: USUAL_REQUESTS,
    };
    loop {
        let turn = wait.next_turn(&crew, &mut news).await;
        let news_before = news.borrow().clone();
        let (result, tally) = tallied(guarded_pass(&crew.context, &names, &mut repeats)).await;
        drop(turn);

        let (timers, aftermath) = match result {
            Ok(Some(aftermath)) => {
                (pace.after_pass(&aftermath.summary, Timestamp::now(), tally.retry_after), aftermath)
            }
            Ok(None) => (Vec::new(), Aftermath::default()),
            Err(error) => {
                warn!(error = act::describe(&error), "a pass failed");
                crew.context.metrics.count_failed_pass();
                let timer = pace.after_failed_pass(Timestamp::now());
                // An API server that is too busy for a pass is left alone, whatever happens to the cluster meanwhile.
                sleep(tally.retry_after).await;
                // No answers are expected, or one that has changed would prompt a pass every time that it is asked for.
                (vec![timer], Aftermath::default())
            }
        };
        // A pass that failed early says nothing of what one that succeeds will cost.
        wait = Wait { timers, news_before, aftermath, cost: tally.requests.max(USUAL_REQUESTS) };
    }
}

/// Makes one pass, within its time limit, and counts it. A panic fails this pass alone.
async fn guarded_pass(context: &Context, names: &Names, repeats: &mut Repeats) -> Result<Option<Aftermath>> {
    let began = Instant::now();
    // The box keeps the state of a pass, which is large, out of every worker that is only waiting.
    let pass = AssertUnwindSafe(Box::pin(pass(context, names, repeats))).catch_unwind();
    let result = timeout(PASS_TIMEOUT, pass).await;
    context.metrics.count_pass(began.elapsed());
    result?.map_err(|_| anyhow!("the operator panicked"))?
}

impl Wait {
    /// Each reason for a pass joins its own queue as it arises, and the first to get a turn wins. So a cluster that
    /// waits among hundreds for a routine pass is still served at once when something happens to it.
    async fn next_turn<'a>(&self, crew: &'a Crew, news: &mut watch::Receiver<News>) -> Turn<'a> {
        let turn = |lane| crew.lanes.turn(lane, self.cost);
        let admin = &crew.context.admin;
        let await_timer = async |timer: Timer| {
            sleep(timer.after).await;
            turn(timer.lane).await
        };
        let mut timers: FuturesUnordered<_> = self.timers.iter().copied().map(&await_timer).collect();
        let change = async {
            if news.wait_for(|news| self.is_unread(news)).await.is_err() {
                return pending().await;
            }
            sleep(DEBOUNCE).await;
            turn(Lane::Change).await
        };
        let leadership = async {
            let Some(answers) = &self.aftermath.answers else { return pending().await };
            lookout::await_new_leadership(admin, answers).await;
            turn(Lane::Alarm).await
        };
        let details = async {
            let Some(answers) = &self.aftermath.answers else { return pending().await };
            lookout::await_new_details(admin, answers).await;
            turn(Lane::Soon).await
        };
        tokio::select! {
            Some(turn) = timers.next() => turn,
            turn = change => turn,
            turn = leadership => turn,
            turn = details => turn,
        }
    }

    /// Whether the watches have seen something that the last pass may have missed. Its own status is no such thing.
    fn is_unread(&self, news: &News) -> bool {
        let version = &news.resource_version;
        let is_known = *version == self.news_before.resource_version || self.aftermath.known_versions.contains(version);
        !is_known || news.object_changes != self.news_before.object_changes
    }
}
