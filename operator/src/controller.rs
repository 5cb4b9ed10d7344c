//! Runs a pass over a resource whenever it, or something of its own, changes, and on a timer.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, PostParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use tracing::{info, warn};

use crate::act::{act, describe, lost_race};
use crate::admin::AdminClient;
use crate::api::{ZookeeperCluster, ZookeeperClusterStatus};
use crate::cluster::Cluster;
use crate::names::{INSTANCE_LABEL, MANAGED_BY_LABEL, OPERATOR};
use crate::observe::observe;
use crate::plan::plan;
use crate::status::{self, Stamp};

const CONCURRENT_PASSES: u16 = 16;
/// Folds the burst of events that one write causes into one pass.
const DEBOUNCE: Duration = Duration::from_millis(50);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Only metadata is watched: a spec that does not parse then cannot break the stream that all resources share.
pub type Watched = PartialObjectMeta<ZookeeperCluster>;

pub struct Context {
    pub client: Client,
    pub admin: AdminClient,
    pub default_image: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
struct PassFailed(anyhow::Error);

pub fn watch(client: &Client) -> Controller<Watched> {
    let ours = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));
    // A pod's owner is its StatefulSet, so the way back to the resource is a label.
    let cluster_of =
        |pod: PartialObjectMeta<Pod>| Some(ObjectRef::new(pod.labels().get(INSTANCE_LABEL)?).within(&pod.namespace()?));
    Controller::new(Api::all(client.clone()), watcher::Config::default())
        .with_config(controller::Config::default().concurrency(CONCURRENT_PASSES).debounce(DEBOUNCE))
        .owns(Api::<ConfigMap>::all(client.clone()), ours.clone())
        .owns(Api::<PodDisruptionBudget>::all(client.clone()), ours.clone())
        .owns(Api::<Service>::all(client.clone()), ours.clone())
        .owns(Api::<StatefulSet>::all(client.clone()), ours.clone())
        .watches(Api::all(client.clone()), ours, cluster_of)
        .shutdown_on_signal()
}

pub async fn run(controller: Controller<Watched>, client: Client, default_image: String) {
    let context = Arc::new(Context { client, admin: AdminClient::new(), default_image });
    let reconcile = |watched: Arc<Watched>, context: Arc<Context>| async move {
        let pass = tokio::time::timeout(PASS_TIMEOUT, pass(&context, &watched)).await;
        pass.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(PassFailed)
    };
    let mut outcomes = controller.run(reconcile, |_, _, _| Action::requeue(RETRY_AFTER), context).boxed();
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            // The objects of a deleted resource go on causing events for a moment.
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(controller::Error::ReconcilerFailed(error, resource)) => warn!(%resource, %error, "a pass failed"),
            Err(error) => warn!(error = format!("{:#}", anyhow::Error::new(error)), "a watch failed"),
        }
    }
}

async fn pass(context: &Context, watched: &Watched) -> anyhow::Result<Action> {
    let (name, namespace) = (watched.name_any(), watched.namespace().unwrap_or_default());
    let kind = ApiResource::erase::<ZookeeperCluster>(&());
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), &namespace, &kind);
    let Some(mut resource) = api.get_opt(&name).await?.filter(|r| r.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };

    let previous = ZookeeperClusterStatus::deserialize(&resource.data["status"]).unwrap_or_default();
    let generation = resource.metadata.generation.unwrap_or_default();
    let stamp = Stamp { previous: &previous, generation, now: Timestamp::now() };
    let status = match Cluster::parse(&resource) {
        Ok(cluster) => advance(context, &cluster, &stamp).await?,
        Err(error) => status::of_invalid_spec(&error.to_string(), &stamp),
    };

    if status != previous {
        resource.data["status"] = json!(status);
        match api.replace_status(&name, &PostParams::default(), &resource).await {
            // The change that won brings another pass.
            Err(kube::Error::Api(refusal)) if refusal.is_conflict() || refusal.is_not_found() => {}
            written => drop(written?),
        }
    }
    Ok(Action::requeue(status::next_look(&status, stamp.now)))
}

async fn advance(context: &Context, cluster: &Cluster, stamp: &Stamp<'_>) -> anyhow::Result<ZookeeperClusterStatus> {
    let observed = observe(&context.client, &context.admin, cluster).await?;
    let plan = plan(cluster, &observed);
    let mut failures = Vec::new();
    for step in plan.iter().flatten() {
        match act(context, &cluster.names, &observed, step).await {
            Ok(()) => info!(%step, "done"),
            Err(error) if lost_race(&error) => info!(%step, "overtaken by another change"),
            Err(error) => {
                let error = describe(&error);
                warn!(%step, error, "failed");
                failures.push(format!("Could not {step}: {error}"));
            }
        }
    }
    Ok(status::of(cluster, &observed, &plan, &failures, stamp))
}
