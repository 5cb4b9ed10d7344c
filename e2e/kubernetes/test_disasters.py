"""The procedures of docs/disasters.md, command by command."""

import subprocess

import pytest

from .ensemble import Ensemble, is_ready
from .kube import E2E, CommandFailed, eventually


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
    eventually("demo-2 to let its clients go", lambda: not is_ready(running.pods()["demo-2"]))
    with pytest.raises(CommandFailed, match="Server 3 has more data(?s:.*)--accept-data-loss"):
        running.namespace.kubectl("exec", "demo-0", "--", "zabra", "restore")
    running.namespace.kubectl("exec", "demo-2", "--", "zabra", "rebuild", "--accept-data-loss")
    assert_whole(running, "/survived", {"child"}, last_zxid)


@pytest.mark.slow
def test_a_cluster_that_lost_every_volume_is_restored_in_place(three, tmp_path):
    last_zxid = back_up(three, tmp_path / "backup")
    three.wipe(*three.pods())
    three.await_state("DataLost", mentioning="empty: demo-0, demo-1, demo-2")
    with (tmp_path / "backup").open("rb") as backup:
        zabra(three, "demo-0", "restore", stdin=backup)
    assert_whole(three, "/saved", {"child"}, last_zxid)
