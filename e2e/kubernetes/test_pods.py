"""What teams add to the pods and the other objects, and stopping a cluster."""

import pytest

from support.kubernetes.history import watching
from support.kubernetes.load import writing
from support.waiting import eventually

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
KINDS = "statefulsets,services,pods,pvc,secrets,configmaps,pdb,networkpolicies"


def with_sidecar(script):
    """Overrides with a service account, a volume, a variable for the server, and a sidecar that runs this script."""
    sidecar = {
        "name": "helper",
        "image": "localhost/busybox:lab",
        "command": ["sh", "-c", script],
        "securityContext": RESTRICTED,
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    server = {
        "name": "zabra",
        "env": [{"name": "TEAM", "value": "storage"}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    volumes = [{"name": "scratch", "emptyDir": {}}]
    spec = {"serviceAccountName": "keeper", "containers": [sidecar, server], "volumes": volumes}
    return {"overrides": {"spec": spec}}


@pytest.mark.slow
@pytest.mark.lab("only the lab has the sidecar's image")
def test_overrides_reach_the_pods_and_a_harmful_one_reaches_none(three, namespace):
    namespace.kubectl("create", "serviceaccount", "keeper")
    with writing(three), watching(three) as history:
        for overrides, cause in [
            ({"spec": {"containers": [{"name": "zabra", "command": ["sleep"]}]}}, "command of container zabra"),
            ({"spec": {"serviceAcountName": "keeper"}}, "no field spec.serviceAcountName"),
        ]:
            three.patch(pod={"overrides": overrides})
            three.await_state("InvalidSpec", mentioning=cause)
            three.patch(pod={"overrides": None})
        assert history.stopped == []

        # This pod is ready between the crashes, for as long as a whole roll would take.
        three.patch(pod=with_sidecar("sleep 12; exit 3"))
        three.await_state("MemberFailing", mentioning="helper")
        restarts = "--output=jsonpath={.items[*].status.containerStatuses[?(@.name=='helper')].restartCount}"
        eventually(lambda: "2" in namespace.kubectl("get", "pods", restarts).split(), 120, what="two more tries")
        assert len(history.stopped) == 1
        three.patch(pod=with_sidecar("trap exit TERM; sleep 3600 & wait"))
        three.await_ready()
    assert history.most_voters_out() == 1
    for pod in three.pods().values():
        server, sidecar = pod["spec"]["containers"]
        assert (pod["spec"]["serviceAccountName"], sidecar["name"]) == ("keeper", "helper")
        assert {"name": "TEAM", "value": "storage"} in server["env"]
        assert "/scratch" in [mount["mountPath"] for mount in server["volumeMounts"]]
    assert not [event for event in three.events() if event.startswith("undo an edit")]


@pytest.mark.slow
def test_common_labels_and_annotations_reach_every_object_and_leave_again(three, namespace):
    def marks():
        objects = namespace.get(KINDS, "--selector=app.kubernetes.io/instance=demo")["items"]
        assert len({found["kind"] for found in objects}) == len(KINDS.split(","))
        metadata = [found["metadata"] for found in objects]
        return {(each["labels"].get("team"), each.get("annotations", {}).get("owner")) for each in metadata}

    three.patch(commonLabels={"team": "storage"}, commonAnnotations={"owner": "on call"}, networkPolicy={})
    three.await_ready()
    assert marks() == {("storage", "on call")}
    three.patch(commonLabels=None, commonAnnotations=None)
    three.await_ready()
    assert marks() == {(None, None)}


@pytest.mark.slow
def test_a_stopped_cluster_keeps_its_data_and_its_addresses(ensemble, namespace):
    ensemble.apply(observers={"replicas": 1})
    ensemble.await_ready()
    ensemble.write("/kept/before")
    addresses = ensemble.client_address(), ensemble.voter_addresses()

    ensemble.patch(stopped=True)
    conditions = ensemble.await_state("Stopped")
    assert [conditions[kind]["status"] for kind in ("Ready", "Available", "Degraded")] == ["True", "False", "False"]
    assert namespace.names("pods") == []

    ensemble.patch(stopped=False, replicas=4)
    ensemble.await_ready()
    assert ensemble.client_address() == addresses[0] and ensemble.voter_addresses().startswith(addresses[1])
    ensemble.assert_children("/kept", {"before"})


@pytest.mark.slow
def test_removing_the_image_from_the_spec_downgrades_nothing(ensemble, second_image):
    ensemble.apply(replicas=1)
    ensemble.await_ready()
    founding_image = ensemble.status()["image"]
    ensemble.patch(image=second_image)
    ensemble.await_ready()
    before = ensemble.uids()

    ensemble.patch(image=None)
    ensemble.await_ready()
    assert ensemble.uids() == before
    assert [ensemble.status()[field] for field in ("image", "availableImage")] == [second_image, founding_image]


@pytest.mark.slow
def test_voters_that_share_a_zone_are_a_caution(ensemble, namespace):
    zone = "topology.kubernetes.io/zone"
    nodes = {node["metadata"]["name"]: node["metadata"]["labels"].get(zone) for node in namespace.get("nodes")["items"]}
    try:
        namespace.kubectl("label", "--overwrite", "nodes", "--all", f"{zone}=only")
        ensemble.apply()
        eventually(lambda: ensemble.conditions().get("Degraded", {}).get("reason") == "VotersShareZone")
    finally:
        for node, own in nodes.items():
            namespace.kubectl("label", "--overwrite", "node", node, f"{zone}={own}" if own else f"{zone}-")
