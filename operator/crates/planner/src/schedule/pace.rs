//! How long a cluster waits for its next pass, if nothing prompts one.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use zabra_api::{ConditionType, ZookeeperClusterStatus};

use super::budget::Lane;
use crate::observed::Observed;
use crate::plan::Outcome;

/// A call to a server, or a write to a Secret, causes no event that would prompt the next pass.
const AFTER_A_STEP: Duration = Duration::from_millis(100);
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// No event tells that a pod has become overdue.
const WHILE_A_POD_RESTARTS: Duration = Duration::from_secs(3);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Routine passes find what nothing reports: an edited Secret, or the passing of time. Among many clusters, most of the
/// time between two of them is spent in the queue of [`Lane::Routine`].
const ROUTINE: Timer = Timer { after: Duration::from_secs(15), lane: Lane::Routine };

/// When a cluster joins which queue. A cluster may wait in several, and the first turn that it gets ends all its waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timer {
    pub after: Duration,
    pub lane: Lane,
}

/// All that the pace depends on of a pass that ran to its end.
#[derive(Clone, Debug, Default)]
pub struct PassSummary {
    generation: i64,
    is_ready: bool,
    last_transition: Option<Timestamp>,
    is_pod_restarting: bool,
    has_done_step: bool,
    has_undone_step: bool,
}

/// What is remembered of one cluster's passes.
#[derive(Default)]
pub struct Pace {
    generation: Option<i64>,
    /// When a step was last done, or the spec last changed.
    active_at: Option<Timestamp>,
    /// The first of an unbroken run of passes that failed, or could not do a step.
    failing_since: Option<Timestamp>,
}

/// The lane of the first pass over a cluster, from the status that an earlier operator has left.
pub fn first_lane(generation: i64, status: &ZookeeperClusterStatus) -> Lane {
    if status.observed_generation != generation {
        Lane::Change
    } else if is_ready(status) {
        Lane::Start
    } else {
        Lane::Soon
    }
}

impl PassSummary {
    /// `observed` is `None` if the spec does not parse. `attempts` has the outcome of each step that was attempted.
    pub fn new(status: &ZookeeperClusterStatus, observed: Option<&Observed>, attempts: &[Outcome]) -> Self {
        let mut servers = observed.into_iter().flat_map(|observed| observed.servers.values());
        Self {
            generation: status.observed_generation,
            is_ready: is_ready(status),
            last_transition: status.conditions.iter().map(|condition| condition.last_transition_time.0).max(),
            is_pod_restarting: servers.any(|server| !server.is_ready && !server.is_overdue),
            has_done_step: attempts.contains(&Outcome::Done),
            has_undone_step: attempts.iter().any(|outcome| *outcome != Outcome::Done),
        }
    }
}

impl Pace {
    /// `retry_after` is the longest `Retry-After` with which the API server answered a step, or zero.
    pub fn after_pass(&mut self, pass: &PassSummary, now: Timestamp, retry_after: Duration) -> Vec<Timer> {
        let has_new_spec = self.generation.replace(pass.generation).is_some_and(|old| old != pass.generation);
        if has_new_spec || pass.has_done_step {
            self.active_at = Some(now);
        }
        if has_new_spec || pass.has_done_step || !pass.has_undone_step {
            self.failing_since = None;
        }

        let soon = |wait: Duration| {
            let wait = if pass.is_pod_restarting { wait.min(WHILE_A_POD_RESTARTS) } else { wait };
            Timer { after: wait.max(retry_after), lane: Lane::Soon }
        };
        if pass.has_done_step {
            vec![Timer { after: AFTER_A_STEP.max(retry_after), lane: Lane::Change }]
        } else if pass.has_undone_step {
            vec![soon(self.back_off(now))]
        } else if pass.is_ready {
            vec![ROUTINE]
        } else {
            // A cluster that has just changed will probably change again soon, and one that has long been stuck or
            // paused will not. So the wait is a tenth of the time for which nothing has happened.
            let quiet = self.active_at.max(pass.last_transition).map_or(Duration::ZERO, |then| between(then, now));
            vec![soon((quiet / 10).max(SHORTEST_WAIT)), ROUTINE]
        }
    }

    /// For a pass that could not read the cluster, or could not write the status.
    pub fn after_failed_pass(&mut self, now: Timestamp) -> Timer {
        Timer { after: self.back_off(now), lane: Lane::Soon }
    }

    /// Waits for as long as the failure has lasted, which doubles the wait each time. Counting the attempts instead
    /// would let a burst of changes, each of which prompts an attempt, drive the wait to its limit within a second.
    fn back_off(&mut self, now: Timestamp) -> Duration {
        between(*self.failing_since.get_or_insert(now), now).clamp(SHORTEST_WAIT, LONGEST_BACKOFF)
    }
}

/// Zero if the clock has been set back.
fn between(then: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(then)).unwrap_or_default()
}

fn is_ready(status: &ZookeeperClusterStatus) -> bool {
    status.condition(ConditionType::Ready).is_some_and(|ready| ready.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use zabra_admin::Role::{Follower, Leader};

    use super::*;
    use crate::fixtures::{NOW, bootstrapped, cluster};
    use crate::rules::plan;
    use crate::status::{self, StatusContext};

    fn healthy() -> Observed {
        bootstrapped(&cluster(json!({})), &[Follower, Leader, Follower])
    }

    /// A status of generation 1, whose conditions date from `NOW`.
    fn status_of(spec: serde_json::Value) -> ZookeeperClusterStatus {
        let cluster = cluster(spec);
        let context = StatusContext { previous: &Default::default(), generation: 1, now: NOW };
        status::of(&cluster, &healthy(), &plan(&cluster, &healthy()), &[], &context)
    }

    fn ready(attempts: &[Outcome]) -> PassSummary {
        PassSummary::new(&status_of(json!({})), Some(&healthy()), attempts)
    }

    fn paused() -> PassSummary {
        PassSummary::new(&status_of(json!({"paused": true})), Some(&healthy()), &[])
    }

    fn at(seconds: f64) -> Timestamp {
        NOW + Duration::from_secs_f64(seconds)
    }

    fn timers(pace: &mut Pace, pass: &PassSummary, seconds: f64) -> Vec<Timer> {
        pace.after_pass(pass, at(seconds), Duration::ZERO)
    }

    fn timer(seconds: f64, lane: Lane) -> Timer {
        Timer { after: Duration::from_secs_f64(seconds), lane }
    }

    #[test]
    fn a_ready_cluster_gets_only_routine_passes_and_so_does_a_stopped_one() {
        assert_eq!(timers(&mut Pace::default(), &ready(&[]), 1.0), [ROUTINE]);

        let stopped = cluster(json!({"stopped": true}));
        let mut observed = bootstrapped(&stopped, &[Follower, Leader, Follower]);
        observed.servers.clear();
        let context = StatusContext { previous: &Default::default(), generation: 1, now: NOW };
        let status = status::of(&stopped, &observed, &plan(&stopped, &observed), &[], &context);
        assert_eq!(timers(&mut Pace::default(), &PassSummary::new(&status, Some(&observed), &[]), 1.0), [ROUTINE]);
    }

    #[test]
    fn the_extra_passes_of_a_cluster_that_is_not_ready_die_away() {
        for (quiet, wait) in [(1.0, 0.5), (300.0, 30.0), (86_400.0, 8640.0)] {
            assert_eq!(timers(&mut Pace::default(), &paused(), quiet), [timer(wait, Lane::Soon), ROUTINE]);
        }
    }

    #[test]
    fn a_step_or_a_new_spec_makes_passes_frequent_again() {
        let mut pace = Pace::default();
        assert_eq!(timers(&mut pace, &ready(&[Outcome::Done]), 3600.0), [timer(0.1, Lane::Change)]);
        assert_eq!(timers(&mut pace, &paused(), 3620.0)[0], timer(2.0, Lane::Soon));
        let edited = PassSummary { generation: 2, ..paused() };
        assert_eq!(timers(&mut pace, &edited, 9000.0)[0], timer(0.5, Lane::Soon));
    }

    #[test]
    fn a_pod_is_looked_at_often_until_it_is_overdue() {
        let mut observed = healthy();
        let first_timer = |observed: &Observed| {
            let pass = PassSummary::new(&status_of(json!({"paused": true})), Some(observed), &[]);
            timers(&mut Pace::default(), &pass, 3600.0)[0]
        };
        observed.server_mut(1).is_ready = false;
        assert_eq!(first_timer(&observed), timer(3.0, Lane::Soon));
        observed.server_mut(1).is_overdue = true;
        assert_eq!(first_timer(&observed), timer(360.0, Lane::Soon));
    }

    #[test]
    fn failed_passes_and_failed_steps_back_off_until_one_succeeds() {
        let undone = [Outcome::Failed("no".into()), Outcome::Postponed("later".into()), Outcome::Overtaken];
        for outcome in undone.map(Some).into_iter().chain([None]) {
            let fail = |pace: &mut Pace, clock| match outcome.clone() {
                Some(outcome) => timers(pace, &ready(&[outcome]), clock),
                None => vec![pace.after_failed_pass(at(clock))],
            };
            let mut pace = Pace::default();
            let mut clock = 0.0;
            for wait in [0.5, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0] {
                assert_eq!(fail(&mut pace, clock), [timer(wait, Lane::Soon)], "{outcome:?}");
                clock += wait;
            }
            timers(&mut pace, &ready(&[]), 200.0);
            assert_eq!(fail(&mut pace, 201.0), [timer(0.5, Lane::Soon)]);
        }
    }

    #[test]
    fn no_timer_ends_before_a_retry_after() {
        let throttled = |attempts| Pace::default().after_pass(&ready(attempts), NOW, Duration::from_secs(7));
        let attempts = [Outcome::Postponed("later".into()), Outcome::Done];
        assert_eq!(throttled(&attempts[..1]), [timer(7.0, Lane::Soon)]);
        assert_eq!(throttled(&attempts), [timer(7.0, Lane::Change)]);
    }

    #[test]
    fn after_a_start_edited_and_unready_clusters_do_not_queue_behind_ready_ones() {
        assert_eq!(first_lane(1, &status_of(json!({}))), Lane::Start);
        assert_eq!(first_lane(2, &status_of(json!({}))), Lane::Change);
        assert_eq!(first_lane(1, &status_of(json!({"paused": true}))), Lane::Soon);
    }
}
