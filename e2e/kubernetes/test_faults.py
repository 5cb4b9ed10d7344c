"""Pods and volumes go, and the data stays."""

import pytest
from kazoo.exceptions import QuotaExceededError

from support.kubernetes.ensemble import Ensemble, is_ready
from support.kubernetes.load import writing
from support.waiting import eventually


@pytest.mark.parametrize("fault", [pytest.param(Ensemble.restart, marks=pytest.mark.slow), Ensemble.crash])
def test_losing_the_leader_under_load_loses_no_write_and_no_session(running, fault):
    leader = running.in_role("leader")
    epoch = running.report(leader)["epoch"]
    with writing(running):
        fault(running, leader)
    assert running.report(leader)["epoch"] > epoch


@pytest.mark.slow
def test_a_tree_that_reaches_the_memory_limit_stops_growing_and_no_server_is_killed(ensemble):
    ensemble.apply(resources={"limits": {"memory": "160Mi"}})
    ensemble.await_ready()

    def is_degraded_by(reason):
        return ensemble.conditions().get("Degraded", {}).get("reason") == reason

    with ensemble.client() as client:
        client.create("/filler")

        def is_full():
            # A refusal may also come from a passing peak of memory, so the tree is topped up before each look.
            with pytest.raises(QuotaExceededError):
                for _ in range(400):
                    client.create("/filler/", bytes(500_000), sequence=True)
            return is_degraded_by("MemoryFull")

        eventually(is_full, what="the condition")
        client.delete("/filler", recursive=True)
        eventually(lambda: not is_degraded_by("MemoryFull"), what="room again")
        client.create("/room-again")
    assert [ensemble.namespace.container(pod)["restartCount"] for pod in ensemble.pods()] == [0, 0, 0]


@pytest.mark.slow
def test_a_memory_limit_below_the_tree_kills_one_server_and_the_status_says_so(ensemble):
    ensemble.apply()
    ensemble.await_ready()
    with ensemble.client() as client:
        for _ in range(200):
            client.create("/filler-", bytes(500_000), sequence=True)
    ensemble.patch(resources={"requests": {"memory": "64Mi"}, "limits": {"memory": "64Mi"}})
    eventually(
        lambda: "OOMKilled" in ensemble.conditions().get("Degraded", {}).get("message", ""), what="the condition"
    )
    with ensemble.client() as client:
        client.create("/meanwhile")
    ensemble.patch(resources={"limits": {"memory": "512Mi"}})
    eventually(lambda: all(is_ready(pod) for pod in ensemble.pods().values()), what="every pod")
    ensemble.await_ready()


def test_the_ensemble_returns_without_the_operator(running, operator):
    with running.client() as client:
        client.create("/survivor", b"still here")
    version = running.report("demo-0")["membershipVersion"]
    with operator.stopped():
        running.restart(*running.pods())
        with running.client() as client:
            assert client.get("/survivor")[0] == b"still here"
        assert running.report("demo-0")["membershipVersion"] == version
    # The spec is changed so that a Ready condition from before cannot pass for a new one.
    running.patch(sessionTimeout={"max": "26s"})
    running.await_ready()


def test_a_wiped_voter_copies_from_the_leader(running):
    with running.client() as client:
        client.create("/copied/child", makepath=True)
    volume = running.report("demo-1")["volumeId"]
    with writing(running):
        running.wipe("demo-1")
        running.await_pods("demo-1")
    assert running.report("demo-1")["volumeId"] != volume
    assert running.children_on("demo-1", "/copied") == {"child"}


@pytest.mark.slow
def test_without_a_quorum_pods_go_unready_and_none_is_restarted(three):
    before = three.uids()
    with three.namespace.frozen("demo-1", "demo-2"):
        three.namespace.kubectl("rollout", "restart", "statefulset/demo")
        assert three.await_state("NoQuorum")["Available"]["status"] == "False"
        eventually(lambda: not is_ready(three.pods()["demo-0"]), what="the survivor to go unready")
        assert (three.uids()["demo-0"], three.namespace.container("demo-0")["restartCount"]) == (before["demo-0"], 0)
    three.await_ready()


@pytest.mark.slow
def test_servers_that_start_before_their_names_exist_join_with_no_restart(three, operator):
    pods = list(three.pods())
    with operator.stopped():
        three.namespace.kubectl("delete", "service", *pods)
        three.namespace.kubectl("delete", "pod", *pods)
        three.namespace.kubectl("wait", "--for=create", "pod", *pods)
        three.namespace.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "pod", *pods, "--timeout=2m")
        assert not [pod for pod in three.pods().values() if is_ready(pod)]
    three.await_ready()
    assert [three.namespace.container(pod)["restartCount"] for pod in pods] == [0, 0, 0]


@pytest.mark.slow
def test_deleting_and_applying_the_resource_again_keeps_the_data(running):
    with running.client() as client:
        client.create("/kept", b"across resources")
    spec = running.namespace.get("zk", "demo")["spec"]
    running.delete()
    assert running.namespace.names("statefulsets,pods,services,pdb") == []
    running.apply(**spec)
    running.await_ready()
    with running.client() as client:
        assert client.get("/kept")[0] == b"across resources"
