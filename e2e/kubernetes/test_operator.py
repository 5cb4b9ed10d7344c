"""The operator itself: reinstalling it, standbys, limiting it to namespaces, and running without it."""

import json

import pytest

from support.kubernetes.ensemble import Ensemble
from support.kubernetes.history import watching
from support.kubernetes.kube import cluster, new_namespace
from support.kubernetes.load import writing
from support.kubernetes.webhook import rewriting_images
from support.paths import REPOSITORY
from support.waiting import eventually


@pytest.mark.slow
def test_reinstalling_it_with_another_default_image_changes_no_cluster(three, operator):
    before = three.uids()
    operator.uninstall()
    try:
        operator.install("serverImage=localhost/zabra:newer")
        # Once this change of spec is Ready, the new operator has made a full pass.
        three.patch(sessionTimeout={"max": "50s"})
        three.await_ready()
        assert (three.status()["image"], three.uids()) == ("localhost/zabra:dev", before)

        metrics = operator.metrics(operator.active_pod())
        assert 'zabra_operator_steps_total{step="SetSessionBounds",outcome="done"}' in metrics
        assert f'condition{{namespace="{three.namespace.name}",name="demo",condition="Ready"}} 1' in metrics
    finally:
        operator.install()


@pytest.mark.slow
def test_a_standby_takes_over_a_roll_and_a_scaling_from_one_that_hangs(three, operator):
    other = Ensemble(three.namespace, "other")
    other.apply(replicas=1)
    other.await_ready()
    operator.install("replicas=2")
    try:
        first = operator.active_pod()
        assert sorted("zabra_operator_leading 1" in operator.metrics(pod) for pod in operator.pods()) == [False, True]
        with writing(three), watching(three) as history:
            three.namespace.kubectl("rollout", "restart", "statefulset/demo")
            other.scale(3)
            eventually(lambda: history.stopped, what="the roll to begin")
            with operator.namespace.frozen(first):
                eventually(lambda: len(history.stopped) >= 2, what="the standby to go on")
                assert operator.active_pod() != first
            # The first operator has woken in the middle of its work, and no longer holds the Lease.
            eventually(lambda: len(history.stopped) >= 3, what="the roll to end")
            three.await_ready()
            other.await_ready()
        assert (len(history.stopped), history.most_voters_out()) == (3, 1)
    finally:
        operator.install()


@pytest.mark.slow
def test_a_deleted_lease_is_created_again_by_the_running_operator(operator):
    holder = operator.active_pod()
    restarts = operator.namespace.container(holder)["restartCount"]
    operator.namespace.kubectl("delete", "lease", "zabra-operator", "--wait=false")
    assert operator.active_pod() == holder
    assert operator.namespace.container(holder)["restartCount"] == restarts


@pytest.mark.slow
def test_it_lives_with_a_webhook_that_rewrites_the_image(ensemble, tmp_path):
    with rewriting_images(ensemble.namespace, "localhost/zabra:dev", tmp_path):
        ensemble.apply(replicas=1, image="unreachable.example.org/zabra:dev")
        ensemble.await_ready()
        pods = ensemble.uids()

        def events_of_the_repair():
            return [event for event in ensemble.events() if "undo an edit of StatefulSet demo" in event]

        eventually(lambda: sum("does not last" in it for it in events_of_the_repair()) == 2, what="the warnings")
        events_so_far = len(events_of_the_repair())
        # The operator has put that repair off, and must still undo any other edit.
        ensemble.namespace.kubectl("scale", "statefulset/demo-observer", "--replicas=1")
        eventually(lambda: ensemble.namespace.get("statefulset/demo-observer")["spec"]["replicas"] == 0)
        ensemble.await_ready()
        assert len(events_of_the_repair()) == events_so_far
        assert ensemble.uids() == pods


@pytest.mark.slow
def test_it_can_be_limited_to_some_namespaces(ensemble, operator):
    with new_namespace() as second, new_namespace() as elsewhere:
        operator.install(f"namespaces={{{ensemble.namespace.name},{second.name}}}")
        try:
            ignored, *served = [Ensemble(elsewhere), ensemble, Ensemble(second)]
            for each in (ignored, *served):
                each.apply(replicas=1)
            for each in served:
                each.await_ready()
            assert (ignored.status(), elsewhere.names("secrets")) == ({}, [])
            assert not [binding for binding in second.names("clusterrolebindings") if "zabra" in binding]
        finally:
            operator.install()


@pytest.mark.slow
def test_a_namespace_can_be_deleted_without_it(ensemble, operator):
    ensemble.apply(replicas=1)
    ensemble.await_ready()
    with operator.stopped():
        ensemble.namespace.kubectl("delete", "namespace", ensemble.namespace.name, "--timeout=2m")


@pytest.mark.slow
def test_one_generated_file_installs_it_where_nothing_was(ensemble, operator):
    kubectl = operator.namespace.kubectl
    manifest = cluster("run", REPOSITORY / "charts/manifest", "--set=image.tag=dev,logFormat=json")
    operator.uninstall()
    kubectl("delete", "crd/zookeeperclusters.zabra.dev", f"namespace/{operator.namespace.name}")
    try:
        cluster("run", "kubectl", "apply", "--filename=-", stdin=manifest)
        kubectl("wait", "--for=condition=Established", "crd/zookeeperclusters.zabra.dev")
        ensemble.apply(replicas=1)
        ensemble.await_ready()
        assert "store a peer certificate" in [json.loads(line).get("step") for line in operator.logs().splitlines()]
    finally:
        cluster("run", "kubectl", "delete", "--filename=-", "--ignore-not-found", stdin=manifest)
        operator.namespace.create()
        operator.install()
