//! Carries out the steps of a plan.

use anyhow::{Context as _, Result, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};
use zabra_admin::{FOUND_PATH, Found, HANDOVER_PATH, MEMBERS_PATH, SESSION_BOUNDS_PATH};

use crate::admin::NotNow;
use crate::api::ZookeeperCluster;
use crate::cluster::Cluster;
use crate::controller::Context;
use crate::names::{Names, OPERATOR, STAMP_ANNOTATION};
use crate::observe::{Identity, Observed};
use crate::plan::{Step, Write, renewal};
use crate::record::Record;
use crate::resources::{orphan, peer_secret, secret};
use crate::tls::{Credentials, Keyring};

/// Server-side apply has no "create only". It ignores the version when it creates, and no object of ours has this one.
const MUST_NOT_EXIST: &str = "1";
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// What it was conditional on has changed.
    Overtaken,
    /// Turned down for a reason that should pass, such as a spent disruption budget.
    Postponed(String),
    Failed(String),
}

pub async fn act(context: &Context, cluster: &Cluster, observed: &Observed, step: &Step) -> Outcome {
    let Err(error) = attempt(context, cluster, observed, step).await else { return Outcome::Done };
    match error.downcast_ref() {
        Some(kube::Error::Api(it)) if it.is_conflict() || it.is_already_exists() || it.is_not_found() => {
            Outcome::Overtaken
        }
        Some(kube::Error::Api(refusal)) if refusal.code == TOO_MANY_REQUESTS => Outcome::Postponed(describe(&error)),
        _ if error.is::<NotNow>() => Outcome::Postponed(describe(&error)),
        _ => Outcome::Failed(describe(&error)),
    }
}

async fn attempt(context: &Context, cluster: &Cluster, observed: &Observed, step: &Step) -> Result<()> {
    let names = &cluster.names;
    let (client, namespace, admin) = (&context.client, &names.namespace, &context.admin);
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let token = || observed.record().map(|record| &record.admin_token).context("there is no record");
    let patch_secret = async |patch: Value| {
        secrets.patch(&names.secret(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    };
    let patch_claim = async |claim: &Identity, mut patch: Value| {
        patch["metadata"]["resourceVersion"] = claim.version.clone().into();
        claims.patch(&claim.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    };
    match step {
        Step::CreateRecord { voters } => {
            let record = Record::generate(*voters, &context.default_image);
            secrets.create(&PostParams::default(), &secret::build(names, &record)).await?;
        }
        Step::RecordMove { version } => patch_secret(secret::move_patch(namespace, version)).await?,
        Step::TakeOver { key, seen } => {
            ensure_still_wanted(context, cluster).await?;
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &key.kind.api_resource());
            api.patch(&key.name, &PatchParams::default(), &Patch::Merge(orphan::patch(cluster, seen))).await?;
        }
        Step::TakeOverKeyring(seen) => {
            ensure_still_wanted(context, cluster).await?;
            // A user's certificate was copied too, and may not fit. Once one does, a renewal leads to it.
            let keyring = Keyring::settled(Credentials::issue(&names.all_voter_hosts(), observed.now)?);
            let mut patch = orphan::patch(cluster, seen);
            patch["data"] = json!(peer_secret::entries(&keyring));
            secrets.patch(&names.peer_secret(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Step::Apply(writes) => {
            for write in writes {
                apply(context, names, write).await?;
            }
        }
        Step::Repair(write) => apply(context, names, write).await?,
        Step::Delete(kind, object) => {
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind.api_resource());
            api.delete(&object.name, &if_unchanged(object)).await?;
        }
        Step::CreateKeyring => {
            let keyring = Keyring::settled(renewal::wanted_credentials(cluster, observed)?);
            secrets.create(&PostParams::default(), &peer_secret::build(cluster, &keyring)).await?;
        }
        Step::ExcludeKeyring { version } => {
            let patch = Patch::Merge(peer_secret::exclusion_patch(version));
            secrets.patch(&names.peer_secret(), &PatchParams::default(), &patch).await?;
        }
        Step::Renew { stage, version } => {
            let patch = Patch::Merge(peer_secret::patch(&stage.applied_to(cluster, observed)?, version));
            secrets.patch(&names.peer_secret(), &PatchParams::default(), &patch).await?;
        }
        Step::RecordFounders { founders, version } => {
            patch_secret(json!(secret::founders_patch(founders, version))).await?;
        }
        Step::Found(founder) => {
            admin.post(founder.address, FOUND_PATH, &Found { volume_id: founder.volume_id.clone() }, token()?).await?;
        }
        Step::RecordMembership { membership, version } => {
            patch_secret(secret::membership_patch(*membership, version)).await?;
        }
        Step::ChangeMembers(call) | Step::CancelChange(call) => {
            admin.post(call.address, MEMBERS_PATH, &call.body, token()?).await?;
        }
        Step::HandOver { call, .. } => admin.post(call.address, HANDOVER_PATH, &call.body, token()?).await?,
        Step::Evict(pod) => {
            // Not its version too: the budget is charged first, and stays so for two minutes if that check then fails.
            let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
            let delete_options = Some(DeleteParams { preconditions: Some(same_pod), ..Default::default() });
            pods.evict(&pod.name, &EvictParams { delete_options, ..Default::default() }).await?;
        }
        Step::Replace(pod) | Step::StopCopy(pod) => drop(pods.delete(&pod.name, &if_unchanged(pod)).await?),
        Step::SetSessionBounds(calls) => {
            let token = token()?;
            let posts = calls.iter().map(|call| admin.post(call.address, SESSION_BOUNDS_PATH, &call.body, token));
            join_all(posts).await.into_iter().collect::<Result<()>>()?;
        }
        Step::GrowClaim { claim, size } => {
            patch_claim(claim, json!({"spec": {"resources": {"requests": {"storage": size}}}})).await?;
        }
        Step::ReserveClaim { claim, stamp } => {
            patch_claim(claim, json!({"metadata": {"annotations": {STAMP_ANNOTATION: stamp.to_string()}}})).await?;
        }
        Step::DeleteClaim(claim) => drop(claims.delete(&claim.name, &if_unchanged(claim)).await?),
        Step::GuardClaim { claim, annotations } => {
            patch_claim(claim, json!({"metadata": {"annotations": annotations}})).await?;
        }
        Step::GuardRecord { annotations, version } => {
            patch_secret(json!({"metadata": {"resourceVersion": version, "annotations": annotations}})).await?;
        }
        Step::SetClaimOwners { claim, owners } => {
            patch_claim(claim, json!({"metadata": {"ownerReferences": owners}})).await?;
        }
        Step::SetRecordOwners { owners, version } => {
            patch_secret(json!({"metadata": {"resourceVersion": version, "ownerReferences": owners}})).await?;
        }
    }
    Ok(())
}

/// `kubectl delete --cascade=orphan` may have begun since the resource was read. An object that was given back to it
/// then would be deleted with it.
async fn ensure_still_wanted(context: &Context, cluster: &Cluster) -> Result<()> {
    let api = Api::<ZookeeperCluster>::namespaced(context.client.clone(), &cluster.names.namespace);
    let now = api.get_metadata(&cluster.names.cluster).await?.metadata;
    let is_wanted = now.uid.as_ref() == Some(&cluster.uid) && now.deletion_timestamp.is_none();
    ensure!(is_wanted, NotNow("the resource is being deleted".into()));
    Ok(())
}

async fn apply(context: &Context, names: &Names, Write { object, replaces }: &Write) -> kube::Result<()> {
    let mut body = object.body.clone();
    body["metadata"]["resourceVersion"] = replaces.as_deref().unwrap_or(MUST_NOT_EXIST).into();
    let kind = object.key.kind.api_resource();
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), &names.namespace, &kind);
    api.patch(&object.key.name, &PatchParams::apply(OPERATOR).force(), &Patch::Apply(body)).await.map(drop)
}

fn if_unchanged(object: &Identity) -> DeleteParams {
    let seen = Preconditions { uid: Some(object.uid.clone()), resource_version: Some(object.version.clone()) };
    DeleteParams { preconditions: Some(seen), ..Default::default() }
}

/// The cause of a failure, in words fit for a condition.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.trim_end_matches('.').into(),
        _ => error.root_cause().to_string(),
    }
}
