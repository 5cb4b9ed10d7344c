//! One pass over one resource: observe, plan, act, and write the status.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::runtime::controller::Action;
use serde::Deserialize;
use serde_json::json;
use tracing::{debug, info, warn};
use zabra_api::names::Names;
use zabra_api::{Cluster, ZookeeperCluster, ZookeeperClusterStatus};
use zabra_planner::plan::{Outcome, Step};
use zabra_planner::status::{self, StatusContext};
use zabra_planner::{rules, schedule};

use super::act::act;
use super::context::Context;
use super::events::{self, Severity};
use super::observe::observe;

/// How soon the next pass follows a step. A call to a server causes no Kubernetes event that would prompt a pass.
const AFTER_A_STEP: Duration = Duration::from_millis(100);

/// What a pass has to show for itself.
struct PassResult {
    status: ZookeeperClusterStatus,
    next_pass_after: Duration,
}

/// Returns when to make the next pass, if no change prompts one sooner.
pub async fn pass(context: &Context, names: &Names) -> Result<Action> {
    // The resource is read untyped, so that one whose spec does not parse can still be given a status that says so.
    let resources = context.dynamic_api(&names.namespace, &ApiResource::erase::<ZookeeperCluster>(&()));
    let resource = resources.get_opt(&names.cluster).await?;
    let Some(resource) = resource.filter(|resource| resource.metadata.deletion_timestamp.is_none()) else {
        context.metrics.forget(names);
        return Ok(Action::await_change());
    };

    let previous = ZookeeperClusterStatus::deserialize(&resource.data["status"]).unwrap_or_default();
    let generation = resource.metadata.generation.unwrap_or_default();
    let status_context = StatusContext { previous: &previous, generation, now: Timestamp::now() };
    let result = match Cluster::parse(&resource) {
        Ok(cluster) => advance(context, &cluster, &status_context).await?,
        Err(error) => {
            let status = status::of_invalid_spec(&error.to_string(), &status_context);
            PassResult { next_pass_after: schedule::next_pass_after(&status, status_context.now), status }
        }
    };

    context.metrics.set_conditions(names, &result.status);
    if result.status != previous {
        write_status(&resources, names, resource, &result.status).await?;
    }
    Ok(Action::requeue(result.next_pass_after))
}

async fn advance(context: &Context, cluster: &Cluster, status_context: &StatusContext<'_>) -> Result<PassResult> {
    let observed = observe(context, cluster).await?;
    let plan = rules::plan(cluster, &observed);
    for reason in plan.waits() {
        debug!(%reason, "waiting");
    }

    let mut outcomes = Vec::new();
    for (step, why) in plan.actions() {
        let outcome = act(context, cluster, &observed, step).await;
        report(context, cluster, status_context.previous, step, why, &outcome).await;
        outcomes.push(outcome);
    }

    let status = status::of(cluster, &observed, &plan, &outcomes, status_context);
    // No step waits for a repair, and a webhook that redoes its edit would otherwise cause ten passes a second.
    let is_progress =
        |(step, outcome): (&Step, &Outcome)| *outcome == Outcome::Done && !matches!(step, Step::Repair(_));
    let next_pass_after = if plan.steps().zip(&outcomes).any(is_progress) {
        AFTER_A_STEP
    } else {
        schedule::next_pass_after(&status, status_context.now)
    };
    Ok(PassResult { status, next_pass_after })
}

/// Tells the metrics, the log and the Events what came of a step. `why` is the planner's reason for the step.
async fn report(
    context: &Context,
    cluster: &Cluster,
    previous: &ZookeeperClusterStatus,
    step: &Step,
    why: &str,
    outcome: &Outcome,
) {
    context.metrics.count_step(step, outcome);
    match outcome {
        Outcome::Done => {
            info!(%step, because = why, "done");
            events::publish(context, cluster, Severity::Normal, step.name(), &format!("{step}, because {why}")).await;
        }
        Outcome::Overtaken => info!(%step, "overtaken by another change"),
        Outcome::Postponed(why) => info!(%step, why, "postponed"),
        Outcome::Failed(error) => {
            warn!(%step, error, "failed");
            // A step that fails is tried in every pass, and only the first failure is worth an Event.
            if !status::has_failed_step(previous) {
                let note = format!("Could not {step}: {error}");
                events::publish(context, cluster, Severity::Warning, "StepFailed", &note).await;
            }
        }
    }
}

/// The write is conditional on the resourceVersion that the pass read.
async fn write_status(
    resources: &Api<DynamicObject>,
    names: &Names,
    mut resource: DynamicObject,
    status: &ZookeeperClusterStatus,
) -> kube::Result<()> {
    resource.data["status"] = json!(status);
    match resources.replace_status(&names.cluster, &PostParams::default(), &resource).await {
        Ok(_) => Ok(()),
        // The resource has changed or gone meanwhile, and that change prompts another pass.
        Err(kube::Error::Api(refusal)) if refusal.is_conflict() || refusal.is_not_found() => Ok(()),
        Err(error) => Err(error),
    }
}
