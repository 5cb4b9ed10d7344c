"""Copies a cluster into another namespace as Velero does: the same objects with no owners, and volumes file by file."""

from pathlib import Path

from .ensemble import Ensemble
from .kube import Json, Namespace, run

DATA_MOUNT = "/var/lib/zabra"


def volume_of(namespace: Namespace, pod: str) -> Path:
    """Where this machine sees the volume of a running pod."""
    return Path(f"/proc/{namespace.process_of(pod)}/root{DATA_MOUNT}")


def copy_objects(original: Ensemble, target: Namespace, *what: str) -> None:
    found = original.namespace.get(*what)
    items = [as_restored(item) for item in found.get("items", [found])]
    target.create_objects(items)


def as_restored(item: Json) -> Json:
    """Leaves out all that Kubernetes has assigned to the original."""
    metadata = {key: value for key, value in item["metadata"].items() if key in ("name", "labels", "annotations")}
    restored = {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}
    for assigned in ("clusterIP", "clusterIPs", "volumeName"):
        restored.get("spec", {}).pop(assigned, None)
    if item["kind"] == "PersistentVolumeClaim":
        annotations = metadata.get("annotations", {})
        metadata["annotations"] = {key: value for key, value in annotations.items() if "kubernetes.io/" not in key}
    return restored


def copy_volumes(original: Ensemble, target: Namespace) -> None:
    """Copies the claims. A pod that does nothing else holds each new one while its files are written."""
    copy_objects(original, target, "pvc", f"--selector=app.kubernetes.io/instance={original.name}")
    pods = original.pods()
    target.create_objects([holder_of_claim(pod) for pod in pods.values()])
    target.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pods", "--all")
    paths = [(volume_of(original.namespace, pod), volume_of(target, f"holder-{pod}")) for pod in pods]
    for source, destination in paths:
        run("cp", "--archive", source / "data", destination)
    target.kubectl("delete", "pods", "--all", "--grace-period=1")


def holder_of_claim(pod: Json) -> Json:
    """The image has no program but the server, so that runs, alone and in a directory of its own."""
    name, model = pod["metadata"]["name"], pod["spec"]
    container = {key: model["containers"][0][key] for key in ("name", "image", "securityContext")} | {
        "args": ["serve"],
        "workingDir": "/scratch",
        "volumeMounts": [{"name": "data", "mountPath": DATA_MOUNT}, {"name": "scratch", "mountPath": "/scratch"}],
    }
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}},
        {"name": "scratch", "emptyDir": {}},
    ]
    spec = {"containers": [container], "volumes": volumes, "securityContext": model["securityContext"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"holder-{name}"}, "spec": spec}


def copy_all_but_the_resource(original: Ensemble, target: Namespace, heed_exclusions: bool = False) -> None:
    """Velero restores the resource last, so until then no operator acts on the copy.

    It leaves out what is labelled so, and other tools do not.
    """
    copy_volumes(original, target)
    kinds = "secrets,configmaps,services,poddisruptionbudgets,statefulsets"
    selector = f"--selector=app.kubernetes.io/instance={original.name}"
    if heed_exclusions:
        selector += ",velero.io/exclude-from-backup!=true"
    copy_objects(original, target, kinds, selector)


def copy_resource(original: Ensemble, target: Namespace) -> Ensemble:
    copy_objects(original, target, "zk", original.name)
    return Ensemble(target, original.name)
