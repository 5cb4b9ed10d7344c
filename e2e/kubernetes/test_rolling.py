"""Pods restart one at a time while clients write, whatever else goes on."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.kubernetes.history import watching
from support.kubernetes.kube import cluster
from support.kubernetes.load import writing
from support.waiting import eventually

PODS = ["demo-0", "demo-1", "demo-2", "demo-observer-0"]
BAD_IMAGE = "localhost/no-such-image:1"


def drain_every_node_at_once(ensemble):
    """Drains all nodes at once. Volumes are local, so each node is uncordoned as soon as it is empty."""
    kubectl = ensemble.namespace.kubectl
    servers = f"--pod-selector=scenario={ensemble.namespace.name}"

    def drain(node):
        try:
            kubectl("drain", node, servers, "--timeout=4m")
        finally:
            kubectl("uncordon", node)

    nodes = {pod["spec"]["nodeName"] for pod in ensemble.pods().values() if "nodeName" in pod["spec"]}
    with ThreadPoolExecutor() as pool:
        list(pool.map(drain, nodes))


def test_a_new_image_restarts_each_pod_once_and_changes_the_leader_once(running, second_image):
    leader = running.in_role("leader")
    epoch = running.report(leader)["epoch"]
    with writing(running), watching(running) as history:
        running.patch(image=second_image)
        running.await_ready()
    assert (history.stopped[0], history.stopped[-1], sorted(history.stopped)) == ("demo-observer-0", leader, PODS)
    assert history.most_voters_out() == 1
    assert running.report(leader)["epoch"] == epoch + 1
    assert {pod["spec"]["containers"][0]["image"] for pod in running.pods().values()} == {second_image}


def test_rollout_restart_gives_one_roll_although_the_operator_is_killed(running, operator):
    with writing(running), watching(running) as history:
        running.namespace.kubectl("rollout", "restart", "statefulset/demo")
        eventually(lambda: history.stopped, what="the roll to begin")
        operator.crash()
        eventually(lambda: len(history.stopped) >= 3, what="the roll to go on")
        running.await_ready()
    assert (sorted(history.stopped), history.most_voters_out()) == (PODS[:3], 1)


@pytest.mark.slow
def test_drains_and_a_roll_share_one_budget(running):
    with writing(running), watching(running) as history:
        running.patch(syncLimit=6)
        eventually(lambda: len(history.stopped) >= 2, what="the roll to reach a voter")
        drain_every_node_at_once(running)
        running.await_ready()
    assert history.most_voters_out() == 1


def test_a_bad_image_stops_at_one_voter_and_a_revert_heals_it(three, operator):
    with writing(three), watching(three) as history:
        three.patch(image=BAD_IMAGE)
        conditions = three.await_state("MemberFailing", mentioning=f"cannot pull {BAD_IMAGE}")
        assert [conditions[kind]["status"] for kind in ("Available", "Degraded")] == ["True", "True"]
        with operator.stopped():
            three.patch(sessionTimeout={"max": "50s"})
        eventually(lambda: three.status().get("sessionTimeout", {}).get("max") == "50s", what="the new operator's work")
        three.patch(image=None)
        three.await_ready()
    assert history.stopped == [history.stopped[0]] * 2


@pytest.mark.slow
def test_a_roll_waits_for_a_partitioned_node(running, operator):
    # The last node is partitioned, because the first node carries the tests' own traffic to Services.
    nodes = {name: pod["spec"]["nodeName"] for name, pod in running.pods().items() if "observer" not in name}
    leader = max(nodes, key=nodes.get)
    operator.move_off(nodes[leader])
    running.make_leader(leader)
    others = [pod for pod in nodes if pod != leader]
    with writing(running), watching(running) as history:
        cluster("partition", nodes[leader])
        try:
            running.namespace.kubectl("rollout", "restart", "statefulset/demo")
            eventually(lambda: any(running.report(pod)["role"] == "leader" for pod in others), what="a new leader")
            with running.client(running.pod_address(others[0])) as client:
                client.create("/during-the-partition")
            running.await_state("Restarting", mentioning=f"{leader} does not answer")
            assert history.stopped == []
        finally:
            cluster("mend", nodes[leader])
        running.await_ready()
    assert running.children_on(leader, "/during-the-partition") == set()


@pytest.mark.slow
def test_a_setting_that_no_server_accepts_restarts_no_pod(running):
    with writing(running), watching(running) as history:
        running.patch(config={"snapCount": "many"})
        running.await_state("InvalidSpec", mentioning="snapCount")
        # A pod that is made again meanwhile starts on the old zoo.cfg, and not on the bad one.
        running.restart("demo-1")
        running.patch(config=None)
        running.await_ready()
    assert history.stopped == ["demo-1"]


@pytest.mark.slow
def test_drains_during_scaling_leave_a_quorum(three):
    with writing(three), watching(three) as history:
        for voters in (5, 3):
            three.scale(voters)
            drain_every_node_at_once(three)
            three.await_ready()
    assert history.most_voters_out(among=3) == 1
