"""The procedures of docs/how-to/recover-on-kubernetes.md, without the plugin."""

import os
import signal
import subprocess

import pytest

from support.commands import CommandFailed, run
from support.kubernetes.copies import copy_all_but_the_resource, copy_resource, volume_of
from support.kubernetes.ensemble import Ensemble, is_ready
from support.paths import E2E
from support.waiting import eventually


def zabra(ensemble, pod, *arguments, **streams):
    kubectl = [E2E / "cluster", "run", "kubectl", "--namespace", ensemble.namespace.name]
    subprocess.run([*kubectl, "exec", "-i", pod, "--", "zabra", *arguments], check=True, timeout=120, **streams)


def back_up(ensemble, path):
    with ensemble.client() as client:
        client.create("/saved/child", makepath=True)
        with path.open("wb") as file:
            zabra(ensemble, ensemble.in_role("leader"), "backup", stdin=subprocess.DEVNULL, stdout=file)
        client.create("/saved/too-late")
        return client.last_zxid


def assert_whole(ensemble, path, children, last_zxid):
    ensemble.await_ready()
    assert ensemble.status()["replicas"] == 3
    for pod in ensemble.pods():
        assert ensemble.children_on(pod, path) == children, pod
        assert (ensemble.report(pod)["voters"], ensemble.report(pod)["zxid"] > last_zxid) == ([1, 2, 3], True)


def test_a_backup_is_restored_as_a_new_cluster(running, tmp_path):
    last_zxid = back_up(running, tmp_path / "backup")
    restored = Ensemble(running.namespace, "restored")
    restored.apply(awaitRestore=True)
    restored.await_state("AwaitingRestore", mentioning="kubectl exec -i restored-0 -- zabra restore")
    with (tmp_path / "backup").open("rb") as backup:
        zabra(restored, "restored-0", "restore", stdin=backup)
    assert_whole(restored, "/saved", {"child"}, last_zxid)
    restored.namespace.kubectl("delete", "zk", "restored", "--wait=false")


def test_a_cluster_is_rebuilt_from_its_last_voter(running):
    with running.client(running.pod_address("demo-2")) as client:
        client.create("/survived/child", makepath=True)
        last_zxid = client.last_zxid
    with pytest.raises(CommandFailed, match="has a quorum"):
        running.namespace.kubectl("exec", "demo-2", "--", "zabra", "rebuild", "--accept-data-loss")
    running.wipe("demo-0", "demo-1")
    running.await_state("DataLost", mentioning="zabra rebuild")
    eventually(lambda: not is_ready(running.pods()["demo-2"]), what="demo-2 to let its clients go")
    with pytest.raises(CommandFailed, match="Server 3 has more data(?s:.*)--accept-data-loss"):
        running.namespace.kubectl("exec", "demo-0", "--", "zabra", "restore")
    running.namespace.kubectl("exec", "demo-2", "--", "zabra", "rebuild", "--accept-data-loss")
    assert_whole(running, "/survived", {"child"}, last_zxid)


@pytest.mark.slow
def test_a_cluster_that_lost_every_volume_is_restored_in_place(three, tmp_path):
    last_zxid = back_up(three, tmp_path / "backup")
    # At the second restore the clock has hardly moved on, and only the operator knows the first restore's epoch.
    for _ in range(2):
        three.wipe(*three.pods())
        three.await_state("DataLost", mentioning="empty: demo-0, demo-1, demo-2")
        with (tmp_path / "backup").open("rb") as backup:
            zabra(three, "demo-0", "restore", stdin=backup)
        assert_whole(three, "/saved", {"child"}, last_zxid)
        last_zxid = three.report("demo-0")["zxid"]


def give_up_history(ensemble, pod, message, backup):
    """Does what the message of HistoryConflict says."""
    kubectl = f"kubectl -n {ensemble.namespace.name}"
    assert f"{kubectl} exec {pod} -- zabra backup --offline" in message
    assert f"{kubectl} delete pvc/data-{pod} pod/{pod}" in message
    with backup.open("wb") as file:
        zabra(ensemble, pod, "backup", "--offline", stdin=subprocess.DEVNULL, stdout=file)
    ensemble.wipe(pod)
    ensemble.await_ready()


def test_a_voter_that_is_rebuilt_beside_a_majority_is_not_taken_for_the_ensemble(three, tmp_path):
    three.write("/split/before")
    record = three.record()
    with three.namespace.frozen("demo-1", "demo-2"):
        eventually(lambda: three.report("demo-0")["role"] == "electing", what="demo-0 to lose its quorum")
        three.namespace.kubectl("exec", "demo-0", "--", "zabra", "rebuild", "--accept-data-loss")
    three.namespace.kubectl("exec", "demo-0", "--", "zabra", "create", "/split/alone")
    three.await_state("HistoryConflict", mentioning="demo-0 leads a history of its own")
    eventually(lambda: three.status().get("leader") in ("demo-1", "demo-2"), what="the majority's leader")

    def endpoints(service):
        return three.namespace.get("endpointslices", f"--selector=kubernetes.io/service-name={service}")["items"]

    def pods_behind(service):
        return [end["targetRef"]["name"] for part in endpoints(service) for end in part["endpoints"] or []]

    eventually(
        lambda: pods_behind("demo-client") in (["demo-1"], ["demo-2"]), what="the clients' Service to leave demo-0 out"
    )
    assert 2181 not in [port["port"] for part in endpoints("demo-0") for port in part["ports"]]
    with three.client(three.pod_address("demo-1")) as client:
        client.create("/split/majority")
    assert three.record() == record

    give_up_history(three, "demo-0", three.conditions()["Degraded"]["message"], tmp_path / "backup")
    three.assert_children("/split", {"before", "majority"})
    assert b"/split/alone" in (tmp_path / "backup").read_bytes()
    assert len(pods_behind("demo-client")) == 3


@pytest.mark.slow
def test_a_voter_with_the_volume_of_a_copy_stays_out_until_a_person_chooses(three, elsewhere, tmp_path):
    three.write("/mixed/before")
    copy_all_but_the_resource(three, elsewhere)
    copy = copy_resource(three, elsewhere)
    copy.await_ready()
    copy.write("/mixed/in-the-copy")
    copy.assert_children("/mixed", {"before", "in-the-copy"})
    three.write("/mixed/in-the-original")

    three.make_leader("demo-0")
    volume = volume_of(three.namespace, "demo-2")
    process = three.namespace.process_of("demo-2")
    with three.namespace.frozen("demo-2"):
        run("rm", "--recursive", volume / "data")
        run("cp", "--archive", volume_of(elsewhere, "demo-2") / "data", volume)
        os.kill(process, signal.SIGKILL)
    uids = three.uids()
    conditions = three.await_state("HistoryConflict", mentioning="demo-2 stays out")
    assert (conditions["Available"]["status"], three.uids()) == ("True", uids)

    give_up_history(three, "demo-2", conditions["Degraded"]["message"], tmp_path / "backup")
    three.assert_children("/mixed", {"before", "in-the-original"})
    assert b"/mixed/in-the-copy" in (tmp_path / "backup").read_bytes()
