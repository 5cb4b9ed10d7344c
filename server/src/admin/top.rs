//! `/top`: runs a survey in every shard for some seconds, and merges what they have found.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use tokio::sync::{Semaphore, oneshot};
use zabra_admin::{BusyPath, BusySession, Top, TopOrder, TopQuery, Workload};
use zabra_replica::{Findings, SurveyPlan};

use super::clients::{identities_of, workload_of};
use super::handle::ServerHandle;
use super::refusal::Refusal;
use crate::runtime::{Mailbox, ShardMessage};

/// Each survey costs the shards some time and memory, so only a few may run at once.
static FREE_SURVEYS: Semaphore = Semaphore::const_new(4);
static NEXT_SURVEY_ID: AtomicU64 = AtomicU64::new(0);

pub async fn top(State(server): State<Arc<ServerHandle>>, Query(query): Query<TopQuery>) -> Result<Json<Top>, Refusal> {
    if !(1..=TopQuery::MAX_SECONDS).contains(&query.seconds) {
        return Err(Refusal::bad_request(format!("seconds must be from 1 to {}", TopQuery::MAX_SECONDS)));
    }
    let running = server.running().ok_or_else(Refusal::loading)?;
    let Ok(_permit) = FREE_SURVEYS.try_acquire() else {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many callers are running top already"));
    };
    let survey = Survey::start(&running.shards, query);
    tokio::time::sleep(Duration::from_secs(query.seconds.into())).await;
    Ok(Json(merge(survey.end().await, query.sort)))
}

/// A survey that runs in every shard. Dropping it ends it, so counting stops as soon as a caller hangs up.
struct Survey<'a> {
    id: u64,
    shards: &'a [Mailbox<ShardMessage>],
}

impl<'a> Survey<'a> {
    fn start(shards: &'a [Mailbox<ShardMessage>], query: TopQuery) -> Self {
        let plan = SurveyPlan {
            id: NEXT_SURVEY_ID.fetch_add(1, Ordering::Relaxed),
            weigh: weigher_for(query.sort),
            depth: if query.depth == 0 { usize::MAX } else { query.depth as usize },
            rows: Top::MAX_ROWS,
        };
        for shard in shards {
            shard.send(ShardMessage::Call(Box::new(move |shard| shard.start_survey(plan))));
        }
        Self { id: plan.id, shards }
    }

    async fn end(self) -> Vec<Findings> {
        let mut all = Vec::new();
        for findings in self.ask_shards_to_end() {
            all.extend(findings.await.ok().flatten());
        }
        all
    }

    /// Asks all shards at once, so that they have all counted for equally long.
    fn ask_shards_to_end(&self) -> Vec<oneshot::Receiver<Option<Findings>>> {
        let id = self.id;
        let mut answers = Vec::new();
        for shard in self.shards {
            let (sender, answer) = oneshot::channel();
            shard.send(ShardMessage::Call(Box::new(move |shard| {
                let _ = sender.send(shard.end_survey(id));
            })));
            answers.push(answer);
        }
        answers
    }
}

impl Drop for Survey<'_> {
    fn drop(&mut self) {
        self.ask_shards_to_end();
    }
}

fn weigher_for(order: TopOrder) -> fn(&zabra_replica::Workload) -> u64 {
    match order {
        TopOrder::Requests => |workload| TopOrder::Requests.weigh(&workload_of(*workload)),
        TopOrder::Reads => |workload| TopOrder::Reads.weigh(&workload_of(*workload)),
        TopOrder::Writes => |workload| TopOrder::Writes.weigh(&workload_of(*workload)),
        TopOrder::Bytes => |workload| TopOrder::Bytes.weigh(&workload_of(*workload)),
    }
}

fn merge(of_shards: Vec<Findings>, order: TopOrder) -> Top {
    let mut top = Top { sampled_one_in: 1, ..Top::default() };
    let mut sessions = Vec::new();
    let mut paths = BTreeMap::<String, Workload>::new();
    for findings in of_shards {
        top.total += workload_of(findings.total);
        top.sampled_one_in = top.sampled_one_in.max(findings.sampled_one_in);
        sessions.extend(findings.sessions);
        for (path, workload) in findings.paths {
            *paths.entry(path).or_default() += workload_of(workload);
        }
    }
    sessions.sort_by_key(|session| Reverse(order.weigh(&workload_of(session.workload))));
    for session in sessions.into_iter().take(Top::MAX_ROWS) {
        top.sessions.push(BusySession {
            session: session.id.to_string(),
            address: session.address,
            identities: identities_of(&session.logins),
            workload: workload_of(session.workload),
        });
    }
    top.paths = paths.into_iter().map(|(path, workload)| BusyPath { path, workload }).collect();
    top.paths.sort_by_key(|path| Reverse(order.weigh(&path.workload)));
    top.paths.truncate(Top::MAX_ROWS);
    top
}
