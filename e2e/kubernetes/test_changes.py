"""What the operator does when a running cluster is edited."""

import json

import pytest

from support.kubernetes.ensemble import Ensemble
from support.kubernetes.history import watching
from support.kubernetes.load import writing
from support.waiting import eventually

EVERYTHING = {
    "tickTime": "1s",
    "initLimit": 20,
    "syncLimit": 8,
    "sessionTimeout": {"min": "5s"},
    "limits": {"connectionsPerAddress": 0, "connections": 500, "requestBytes": 4096},
    "snapshotsRetained": 5,
    "config": {"extendedTypesEnabled": "true", "4lw.commands.whitelist": "ruok, srvr"},
    "imagePullSecrets": [{"name": "pull"}],
    "resources": {"limits": {"cpu": "0.5", "memory": "1Gi"}},
    "placement": {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "spare", "operator": "Exists", "value": ""}],
        "affinity": {"podAntiAffinity": {}},
        "topologySpreadConstraints": [],
    },
    "pod": {
        "labels": {"team": "storage"},
        "annotations": {"example.org/note": "kept"},
        "securityContext": {"runAsNonRoot": True, "fsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
    },
    "service": {"type": "NodePort", "annotations": {"example.org/internal": "true"}},
    "log": {"format": "JSON", "level": "Warn"},
    "networkPolicy": {"clients": []},
    "clusterDomain": "cluster.local",
}


def test_edited_and_deleted_objects_are_restored(running):
    namespace = running.namespace
    config = namespace.get("configmap", "demo-config")["data"]
    namespace.kubectl("patch", "configmap/demo-config", "--patch", json.dumps({"data": dict.fromkeys(config, "gone")}))
    namespace.kubectl("delete", "pdb/demo")
    eventually(lambda: namespace.get("configmap", "demo-config")["data"] == config, what="the ConfigMap")
    eventually(lambda: namespace.names("pdb"), what="the budget")

    # A restore of the Secret and the volumes from an older backup leaves the StatefulSet's stamp ahead of the record.
    def stamp():
        return namespace.get("sts", "demo")["metadata"]["annotations"]["zabra.dev/membership"]

    recorded = stamp()
    namespace.kubectl("annotate", "--overwrite", "sts/demo", f"zabra.dev/membership={int(recorded) + 100}")
    eventually(lambda: stamp() == recorded, what="the record's stamp")
    # The spec is changed so that a Ready condition from before cannot pass for a new one.
    running.patch(sessionTimeout={"max": "26s"})
    running.await_ready()


def test_new_session_bounds_hold_without_a_restart(running):
    with writing(running), watching(running) as history:
        running.patch(sessionTimeout={"min": "5s", "max": "50s"})
        running.await_ready()
        for pod in running.pods():
            assert [running.granted_timeout(pod, asked) for asked in (1, 3_600_000)] == [5000, 50_000]
    assert (running.status()["sessionTimeout"], history.stopped) == ({"min": "5s", "max": "50s"}, [])


def test_a_paused_cluster_is_only_reported_on(running):
    before = running.uids()
    running.patch(paused=True, replicas=5, syncLimit=9)
    assert running.await_state("Paused")["Available"]["status"] == "True"
    running.patch(paused=False, replicas=3, syncLimit=None)
    running.await_ready()
    assert running.uids() == before


@pytest.mark.lab("kind's storage class cannot expand a volume")
def test_claims_grow_and_nothing_restarts(running):
    before = running.uids()
    running.patch(storage={"size": "20Gi"})
    running.await_ready()
    claims = running.namespace.get("pvc")["items"]
    assert [claim["spec"]["resources"]["requests"]["storage"] for claim in claims] == ["20Gi"] * 4
    assert running.uids() == before


@pytest.mark.slow
def test_volumes_go_with_the_resource_only_on_request(ensemble):
    for policy, left in [("Retain", 2), ("Delete", 0)]:
        for asked in ("Delete", policy):
            ensemble.apply(replicas=1, storage={"whenDeleted": asked})
            ensemble.await_ready()
        ensemble.delete()
        assert len(ensemble.namespace.names("pvc,secrets")) == left


@pytest.mark.slow
def test_editing_a_cluster_ends_where_creating_it_would(namespace):
    def shape(ensemble):
        ensemble.await_ready()
        name = ensemble.name
        pod = namespace.get("pod", f"{name}-0")
        template = namespace.get("sts", name)["spec"]["template"]
        files = namespace.get("configmap", f"{name}-config")["data"]
        own = ("zabra.ensembleId", "zabra.generation", "restore.afterEpoch")
        lines = {key: [line for line in file.splitlines() if not line.startswith(own)] for key, file in files.items()}
        service = namespace.get("service", f"{name}-client")
        extras = [pod["metadata"]["labels"].get("team"), service["metadata"]["annotations"].get("example.org/internal")]
        has_policy = any(policy.endswith(f"/{name}-ensemble") for policy in namespace.names("networkpolicies"))
        status = [ensemble.status()[field] for field in ("connectionString", "sessionTimeout")]
        parts = [template, lines, service["spec"]["type"], has_policy, extras, status]
        return json.loads(json.dumps(parts).replace(name, "NAME"))

    edited = Ensemble(namespace, "edited")
    created = Ensemble(namespace, "created")
    edited.apply(replicas=1)
    plain = shape(edited)
    for ensemble in (edited, created):
        ensemble.apply(replicas=1, **EVERYTHING)
    assert shape(edited) == shape(created) != plain
    assert not [event for event in edited.events() if event.startswith("undo an edit")]
    edited.apply(replicas=1)
    assert shape(edited) == plain
