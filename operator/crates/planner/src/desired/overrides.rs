//! Reads `spec.pod.overrides`, and refuses whatever in it would break the server or the operator's view of it.
//!
//! The API server cannot check the field. A schema for a whole pod would make the CRD too large for `kubectl apply`.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec};
use serde_json::{Value, json};
use zabra_api::names::{ADMIN_PORT, CLIENT_PORTS, ELECTION_PORT, OUR_LABELS, QUORUM_PORT, SERVER_CONTAINER};

const METADATA_FIELDS: [&str; 2] = ["labels", "annotations"];
/// What may be added to the server's own container.
const SERVER_FIELDS: [&str; 9] = [
    "name",
    "env",
    "envFrom",
    "volumeMounts",
    "imagePullPolicy",
    "securityContext",
    "lifecycle",
    "resizePolicy",
    "workingDir",
];
/// The variables that tell the server, and the commands in its pod, which member this is.
const IDENTITY_VARIABLES: [&str; 2] = ["ZABRA_ORDINAL", "ZABRA_CONFIG"];
/// The fields of a pod that are refused, each with the reason.
const REFUSED_POD_FIELDS: [(&str, &str); 8] = [
    ("activeDeadlineSeconds", "would end the servers"),
    ("dnsPolicy", "would keep the servers from finding one another by the cluster's DNS"),
    ("ephemeralContainers", "cannot be in a template"),
    ("hostNetwork", "would open the servers' ports on their nodes: use spec.outside"),
    ("hostname", "is set by the StatefulSet"),
    ("nodeName", "would put every server on one node: use spec.placement"),
    ("restartPolicy", "is set by the StatefulSet"),
    ("subdomain", "is set by the StatefulSet"),
];

/// The overrides, if they can be merged over the operator's pod, which is `ours`.
pub fn checked(overrides: &Value, ours: &PodSpec) -> Result<PodTemplateSpec> {
    let template = parse(overrides)?;
    if let Some(metadata) = &template.metadata {
        if let Some(field) = field_beyond(&json!(metadata), &METADATA_FIELDS) {
            bail!("metadata.{field} is set by the StatefulSet");
        }
        if let Some(label) = OUR_LABELS.iter().find(|label| metadata.labels.iter().any(|all| all.contains_key(**label)))
        {
            bail!("the label {label} is the operator's");
        }
    }
    if let Some(theirs) = &template.spec {
        check_pod(theirs, ours)?;
    }
    Ok(template)
}

pub fn merge(template: &mut PodTemplateSpec, overrides: PodTemplateSpec) {
    template.merge_from(overrides);
    // The merge leaves the operator's value beside the source that replaces it, and Kubernetes refuses to have both.
    let containers = template.spec.iter_mut().flat_map(|spec| &mut spec.containers);
    for variable in containers.flat_map(|container| container.env.iter_mut().flatten()) {
        if variable.value_from.is_some() {
            variable.value = None;
        }
    }
}

/// Kubernetes' types skip a field that they do not know, so a misspelt one would silently do nothing.
fn parse(overrides: &Value) -> Result<PodTemplateSpec> {
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path| unknown = Some(path.to_string().replace("?.", ""));
    let template = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(overrides, &mut note_unknown))?;
    match unknown {
        Some(path) => Err(anyhow!("a pod template has no field {path}")),
        None => Ok(template),
    }
}

fn check_pod(theirs: &PodSpec, ours: &PodSpec) -> Result<()> {
    let fields = json!(theirs);
    for (field, why) in REFUSED_POD_FIELDS {
        ensure!(fields[field].is_null(), "spec.{field} {why}");
    }

    // The server mounts each of the operator's volumes, including those that the StatefulSet adds for the claims.
    let our_mounts = ours.containers[0].volume_mounts.as_deref().unwrap_or_default();
    let mut volumes: Vec<_> = our_mounts.iter().map(|mount| &mount.name).collect();
    for volume in theirs.volumes.iter().flatten() {
        ensure!(!volumes.contains(&&volume.name), "there is a volume called {} already", volume.name);
        volumes.push(&volume.name);
    }

    let init_containers = theirs.init_containers.as_deref().unwrap_or_default();
    ensure!(
        init_containers.iter().all(|container| container.name != SERVER_CONTAINER),
        "no init container may be called {SERVER_CONTAINER}, as the server's container is"
    );
    for container in theirs.containers.iter().chain(init_containers) {
        if container.name == SERVER_CONTAINER {
            check_server(container, &ours.containers[0])?;
        } else {
            check_sidecar(container)?;
        }
        for mount in container.volume_mounts.iter().flatten() {
            let volume = &mount.name;
            ensure!(volumes.contains(&volume), "container {} mounts {volume}, which is not a volume", container.name);
        }
    }
    Ok(())
}

fn check_server(theirs: &Container, ours: &Container) -> Result<()> {
    if let Some(field) = field_beyond(&json!(theirs), &SERVER_FIELDS) {
        bail!("the operator sets the {field} of container {SERVER_CONTAINER}");
    }
    for variable in theirs.env.iter().flatten() {
        ensure!(!IDENTITY_VARIABLES.contains(&variable.name.as_str()), "{} is the operator's to set", variable.name);
    }
    for mount in theirs.volume_mounts.iter().flatten() {
        for our_path in ours.volume_mounts.iter().flatten().map(|mount| &mount.mount_path) {
            let path = &mount.mount_path;
            let overlaps = Path::new(path).starts_with(our_path) || Path::new(our_path).starts_with(path);
            ensure!(!overlaps, "a mount at {path} would hide the server's files in {our_path}");
        }
    }
    Ok(())
}

fn check_sidecar(container: &Container) -> Result<()> {
    let name = &container.name;
    ensure!(container.image.is_some(), "container {name} has no image. The server's is called {SERVER_CONTAINER}");
    for declared in container.ports.iter().flatten() {
        for ours in CLIENT_PORTS.into_iter().chain([QUORUM_PORT, ELECTION_PORT, ADMIN_PORT]) {
            let clashes =
                declared.container_port == i32::from(ours.number) || declared.name.as_deref() == Some(ours.name);
            ensure!(!clashes, "container {name} takes the server's port {} ({})", ours.number, ours.name);
        }
    }
    Ok(())
}

/// The first field of the object that is not among those allowed.
fn field_beyond(object: &Value, allowed: &[&str]) -> Option<String> {
    object.as_object()?.keys().find(|field| !allowed.contains(&field.as_str())).cloned()
}
