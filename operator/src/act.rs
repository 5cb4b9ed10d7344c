//! Carries out the steps of a plan.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};

use crate::controller::Context;
use crate::names::{Names, OPERATOR};
use crate::observe::Observed;
use crate::plan::{Step, Write};
use crate::record::Record;
use crate::resources::secret;

/// Server-side apply has no "create only". It ignores the version when it creates, and no object of ours has this one.
const MUST_NOT_EXIST: &str = "1";

pub async fn act(context: &Context, names: &Names, observed: &Observed, step: &Step) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &names.namespace);
    match step {
        Step::CreateRecord { voters } => {
            let record = Record::generate(*voters, &context.default_image);
            secrets.create(&PostParams::default(), &secret::build(names, &record)).await?;
        }
        Step::Apply(writes) => {
            for write in writes {
                apply(context, names, write).await?;
            }
        }
        Step::Repair(write) => apply(context, names, write).await?,
        Step::RecordFounders { founders, version } => {
            let patch = Patch::Merge(secret::founders_patch(founders, version));
            secrets.patch(&names.secret(), &PatchParams::default(), &patch).await?;
        }
        Step::Found(founder) => {
            let record = observed.record().context("there is no record")?;
            context.admin.found(founder.address, &founder.volume_id, &record.admin_token).await?;
        }
    }
    Ok(())
}

async fn apply(context: &Context, names: &Names, Write { object, replaces }: &Write) -> kube::Result<()> {
    let mut body = object.body.clone();
    body["metadata"]["resourceVersion"] = replaces.as_deref().unwrap_or(MUST_NOT_EXIST).into();
    let kind = object.key.kind.api_resource();
    let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), &names.namespace, &kind);
    api.patch(&object.key.name, &PatchParams::apply(OPERATOR).force(), &Patch::Apply(body)).await.map(drop)
}

/// Whether a write failed only because the object changed after it was read.
pub fn lost_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists())
}

/// The cause of a failure, in words fit for a condition.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.root_cause().to_string(),
    }
}
