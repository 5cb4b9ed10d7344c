"""What the operator does, and declines to do, when a running cluster is edited."""

from .kube import eventually


def uids(ensemble):
    return {name: pod["metadata"]["uid"] for name, pod in ensemble.pods().items()}


def patch(ensemble, spec):
    ensemble.namespace.kubectl("patch", "zk/demo", "--type=merge", f"--patch=spec: {spec}")


def test_observers_follow_the_spec(running):
    before = uids(running)
    patch(running, "{observers: {replicas: 2}}")
    running.await_ready()
    assert running.status()["members"][-1] == {"name": "demo-observer-1", "id": 102, "role": "observer"}
    patch(running, "{observers: {replicas: 1}}")
    running.await_ready()
    assert uids(running) == before


def test_scaling_the_voters_is_declined(running):
    before = uids(running)
    running.namespace.kubectl("scale", "zk/demo", "--replicas=5")
    conditions = running.await_state("VotersFixed", mentioning="Set spec.replicas to 3")
    assert (conditions["Available"]["status"], conditions["Progressing"]["status"]) == ("True", "False")
    assert uids(running) == before
    running.namespace.kubectl("scale", "zk/demo", "--replicas=3")
    running.await_ready()


def test_edited_and_deleted_objects_are_restored(running):
    namespace = running.namespace
    config = namespace.get("configmap", "demo-config")["data"]
    namespace.kubectl("patch", "configmap/demo-config", "--patch=data: {voter.cfg: gone}")
    namespace.kubectl("delete", "pdb/demo")
    eventually("the ConfigMap", lambda: namespace.get("configmap", "demo-config")["data"] == config)
    eventually("the budget", lambda: namespace.names("pdb"))
    running.await_ready()


def test_a_new_template_restarts_nothing_and_can_be_reverted(running):
    before = uids(running)
    patch(running, "{resources: {limits: {cpu: '0.5', memory: 1Gi}}}")
    running.await_state("RestartNeeded", mentioning="demo-0 runs an older pod template")
    patch(running, "{resources: null}")
    running.await_ready()
    assert uids(running) == before


def test_reinstalling_the_operator_with_another_default_image_changes_no_cluster(running, operator):
    before = uids(running)
    operator.uninstall()
    try:
        operator.install("serverImage=localhost/zabra:newer")
        # A change of spec shows when the new operator has had its say.
        patch(running, "{image: 'localhost/zabra:explicit'}")
        running.await_state("RestartNeeded")
        patch(running, "{image: null}")
        running.await_ready()
        assert running.status()["image"] == "localhost/zabra:dev"
        assert uids(running) == before
    finally:
        operator.install()


def test_new_session_bounds_hold_after_the_restarts_that_status_asks_for(running):
    patch(running, "{sessionTimeout: {max: 50s}}")
    for pod in running.pods():
        running.await_state("RestartNeeded", mentioning=f"{pod} runs with tickTime 1s and sessionTimeout 3s to 25s")
        running.restart(pod)
        assert running.granted_timeout(pod, 3_600_000) == 50_000
    running.await_ready()
