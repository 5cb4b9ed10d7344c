//! Runs a pass over a resource whenever it, or something of its own, changes, and on a timer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, PostParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use tracing::{info, warn};

use crate::act::{Outcome, act, describe};
use crate::admin::AdminClient;
use crate::api::{ZookeeperCluster, ZookeeperClusterStatus};
use crate::cluster::Cluster;
use crate::events::{self, Severity};
use crate::metrics::Metrics;
use crate::names::{INSTANCE_LABEL, MANAGED_BY_LABEL, Names, OPERATOR};
use crate::observe::observe;
use crate::plan::{Step, due, plan};
use crate::status::{self, Stamp};

const CONCURRENT_PASSES: u16 = 16;
/// Folds the burst of events that one write causes into one pass.
const DEBOUNCE: Duration = Duration::from_millis(50);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// A call to a server takes effect at once, and causes no Kubernetes event.
const AFTER_A_CALL: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Only metadata is watched: a spec that does not parse then cannot break the stream that all resources share.
type Watched = PartialObjectMeta<ZookeeperCluster>;

pub struct Context {
    pub client: Client,
    pub admin: AdminClient,
    pub default_image: String,
    /// This operator's name, in its Lease and its Events.
    pub identity: String,
    /// With none, it serves every namespace.
    pub namespaces: Vec<String>,
    pub metrics: Metrics,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
struct PassFailed(anyhow::Error);

impl Context {
    fn scopes(&self) -> Vec<Option<&str>> {
        if self.namespaces.is_empty() { vec![None] } else { self.namespaces.iter().map(|it| Some(&**it)).collect() }
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, scope: Option<&str>) -> Api<K> {
        scope.map_or_else(|| Api::all(self.client.clone()), |namespace| Api::namespaced(self.client.clone(), namespace))
    }
}

/// Returns once the CRD is installed and the resources may be listed.
pub async fn await_access(context: &Context) {
    for scope in context.scopes() {
        while let Err(error) = context.api::<Watched>(scope).list(&ListParams::default().limit(1)).await {
            warn!(%error, "cannot list ZookeeperClusters");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

pub async fn run(context: &Arc<Context>) {
    context.metrics.leading.set(1);
    join_all(context.scopes().into_iter().map(|scope| run_in(context, scope))).await;
}

fn watch(context: &Context, scope: Option<&str>) -> Controller<Watched> {
    let ours = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));
    // A pod's owner is its StatefulSet, so the way back to the resource is a label.
    let cluster_of =
        |pod: PartialObjectMeta<Pod>| Some(ObjectRef::new(pod.labels().get(INSTANCE_LABEL)?).within(&pod.namespace()?));
    Controller::new(context.api(scope), watcher::Config::default())
        .with_config(controller::Config::default().concurrency(CONCURRENT_PASSES).debounce(DEBOUNCE))
        .owns(context.api::<ConfigMap>(scope), ours.clone())
        .owns(context.api::<NetworkPolicy>(scope), ours.clone())
        .owns(context.api::<PodDisruptionBudget>(scope), ours.clone())
        .owns(context.api::<Service>(scope), ours.clone())
        .owns(context.api::<StatefulSet>(scope), ours.clone())
        .watches(context.api(scope), ours, cluster_of)
}

async fn run_in(context: &Arc<Context>, scope: Option<&str>) {
    let reconcile = |watched: Arc<Watched>, context: Arc<Context>| async move {
        let began = Instant::now();
        let pass = tokio::time::timeout(PASS_TIMEOUT, pass(&context, &watched)).await;
        let pass = pass.unwrap_or_else(|elapsed| Err(elapsed.into()));
        context.metrics.count_pass(began.elapsed(), pass.is_err());
        pass.map_err(PassFailed)
    };
    let retry = |_, _: &_, _| Action::requeue(RETRY_AFTER);
    let mut outcomes = watch(context, scope).run(reconcile, retry, context.clone()).boxed();
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(_) => {}
            // The timer of a deleted resource's last pass ends here.
            Err(controller::Error::ObjectNotFound(gone)) => {
                let namespace = gone.namespace.clone().unwrap_or_default();
                context.metrics.forget(&Names { cluster: gone.name.clone(), namespace });
            }
            Err(controller::Error::ReconcilerFailed(error, resource)) => warn!(%resource, %error, "a pass failed"),
            Err(error) => warn!(error = format!("{:#}", anyhow::Error::new(error)), "a watch failed"),
        }
    }
}

async fn pass(context: &Context, watched: &Watched) -> anyhow::Result<Action> {
    let names = Names { cluster: watched.name_any(), namespace: watched.namespace().unwrap_or_default() };
    let kind = ApiResource::erase::<ZookeeperCluster>(&());
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), &names.namespace, &kind);
    let resource = api.get_opt(&names.cluster).await?;
    let Some(mut resource) = resource.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
        context.metrics.forget(&names);
        return Ok(Action::await_change());
    };

    let previous = ZookeeperClusterStatus::deserialize(&resource.data["status"]).unwrap_or_default();
    let generation = resource.metadata.generation.unwrap_or_default();
    let stamp = Stamp { previous: &previous, generation, now: Timestamp::now() };
    let (status, has_progressed) = match Cluster::parse(&resource) {
        Ok(cluster) => advance(context, &cluster, &stamp).await?,
        Err(error) => (status::of_invalid_spec(&error.to_string(), &stamp), false),
    };

    context.metrics.show(&names, &status);
    if status != previous {
        resource.data["status"] = json!(status);
        match api.replace_status(&names.cluster, &PostParams::default(), &resource).await {
            // The change that won brings another pass.
            Err(kube::Error::Api(refusal)) if refusal.is_conflict() || refusal.is_not_found() => {}
            written => drop(written?),
        }
    }
    Ok(Action::requeue(if has_progressed { AFTER_A_CALL } else { status::next_look(&status, stamp.now) }))
}

/// Returns the status, and whether a step was taken that the next may be waiting for.
async fn advance(
    context: &Context,
    cluster: &Cluster,
    stamp: &Stamp<'_>,
) -> anyhow::Result<(ZookeeperClusterStatus, bool)> {
    let observed = observe(&context.client, &context.admin, cluster).await?;
    let plan = plan(cluster, &observed);
    let (mut outcomes, mut has_progressed) = (Vec::new(), false);
    for step in &due(cluster, &observed, &plan) {
        let outcome = act(context, cluster, &observed, step).await;
        announce(context, cluster, stamp.previous, step, &outcome).await;
        has_progressed |= matches!(outcome, Outcome::Done) && !matches!(step, Step::Repair(_));
        outcomes.push(outcome);
    }
    Ok((status::of(cluster, &observed, &plan, &outcomes, stamp), has_progressed))
}

async fn announce(
    context: &Context,
    cluster: &Cluster,
    previous: &ZookeeperClusterStatus,
    step: &Step,
    outcome: &Outcome,
) {
    context.metrics.count_step(step, outcome);
    match outcome {
        Outcome::Done => {
            info!(%step, "done");
            events::publish(context, cluster, Severity::Normal, step.name(), &step.to_string()).await;
        }
        Outcome::Overtaken => info!(%step, "overtaken by another change"),
        Outcome::Postponed(why) => info!(%step, why, "postponed"),
        Outcome::Failed(error) => {
            warn!(%step, error, "failed");
            let note = format!("Could not {step}: {error}");
            if !status::has_failed_step(previous) {
                events::publish(context, cluster, Severity::Warning, "StepFailed", &note).await;
            }
        }
    }
}
