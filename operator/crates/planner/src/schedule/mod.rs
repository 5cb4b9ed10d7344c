//! Decides when the next pass over a cluster is due.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use zabra_api::{ConditionType, ZookeeperClusterStatus};

const SOONEST_PASS: Duration = Duration::from_millis(500);
const LATEST_PASS: Duration = Duration::from_secs(15);

/// How long to wait before the next pass, if nothing prompts one. A change of role causes no Kubernetes event.
///
/// A cluster that has just stopped being Ready will probably change again soon, and a cluster that has long been stuck
/// will not. So the wait is a tenth of the time for which no condition has changed.
pub fn next_pass_after(status: &ZookeeperClusterStatus, now: Timestamp) -> Duration {
    if status.condition(ConditionType::Ready).is_some_and(|ready| ready.status == "True") {
        return LATEST_PASS;
    }
    let last_change = status.conditions.iter().map(|condition| condition.last_transition_time.0).max();
    let quiet = last_change.and_then(|then| Duration::try_from(now.duration_since(then)).ok()).unwrap_or_default();
    (quiet / 10).clamp(SOONEST_PASS, LATEST_PASS)
}
