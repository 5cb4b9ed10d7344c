"""A manifest becomes an ensemble that real clients can use."""

import queue
import re
import subprocess
import threading

import pytest

from support.commands import run
from support.kubernetes.kube import cluster_network
from support.paths import FETCH
from support.waiting import eventually

MYIDS = {"demo-0": 1, "demo-1": 2, "demo-2": 3, "demo-observer-0": 101}


def test_status_agrees_with_the_members(running):
    status = running.status()
    reports = {pod: running.report(pod) for pod in MYIDS}
    assert {pod: report["id"] for pod, report in reports.items()} == MYIDS
    assert sorted(report["role"] for report in reports.values()) == ["follower", "follower", "leader", "observer"]
    assert status["members"] == [
        {"name": pod, "id": r["id"], "role": r["role"], "lag": 0} for pod, r in reports.items()
    ]
    assert reports[status["leader"]]["role"] == "leader"
    holding = {kind for kind, condition in running.conditions().items() if condition["status"] == "True"}
    assert holding == {"Available", "Ready"}
    row = running.namespace.kubectl("get", "zk", "--no-headers").split()
    assert row[:5] == ["demo", "3", "1", status["leader"], "Ready"]


def test_the_operator_has_recorded_that_the_image_offers_tls(running):
    assert running.record()["tlsImages"].split() == [running.namespace.container("demo-0")["imageID"]]


def test_voters_are_spread_and_budgeted(running):
    assert len({pod["spec"]["nodeName"] for name, pod in running.pods().items() if "observer" not in name}) == 3

    def budget():
        status = running.namespace.get("pdb", "demo")["status"]
        return status["currentHealthy"], status["disruptionsAllowed"]

    eventually(lambda: budget() == (3, 1), what="a budget that spares one of three voters")


def test_argo_cd_is_told_to_keep_the_claims_and_the_record(running):
    assert running.unguarded() == []


def test_kazoo_reads_writes_and_watches_through_the_service(running):
    events = queue.SimpleQueue()
    with running.client() as watcher, running.client() as writer:
        watcher.create("/kazoo", b"one")
        assert watcher.get("/kazoo", watch=events.put)[0] == b"one"
        writer.set("/kazoo", b"two")
        event = events.get(timeout=10)
        assert (event.type, event.path) == ("CHANGED", "/kazoo")
        assert watcher.get("/kazoo")[0] == b"two"


def test_every_member_takes_writes_and_sees_the_others(running):
    for count, pod in enumerate(MYIDS, start=1):
        with running.client(running.pod_address(pod)) as client:
            client.create(f"/members/{pod}", makepath=True)
            assert sorted(client.get_children("/members")) == list(MYIDS)[:count]


@pytest.mark.apache
def test_zkcli_reads_writes_and_watches_through_the_service(running):
    class_path = run(FETCH / "apache-zookeeper", timeout=None)
    command = ["java", "-cp", class_path, "org.apache.zookeeper.ZooKeeperMain", "-server", running.client_address()]
    with cluster_network():
        shell = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    watchdog = threading.Timer(60, shell.kill)
    watchdog.start()

    def expect(text, after=None):
        if after:
            print(after, file=shell.stdin, flush=True)
        for line in shell.stdout:
            print(line, end="")
            if text in line:
                return
        pytest.fail(f"zkCli never printed {text!r}")

    with shell, running.client() as other:
        try:
            expect("Created /zkcli", after="create /zkcli first-value")
            expect("first-value", after="get -w /zkcli")
            other.set("/zkcli", b"second-value")
            expect("type:NodeDataChanged path:/zkcli")
            expect("second-value", after="get /zkcli")
        finally:
            watchdog.cancel()
            shell.kill()


@pytest.mark.parametrize("pod", MYIDS)
def test_timing_reaches_the_server(running, pod):
    assert [running.granted_timeout(pod, asked) for asked in (1, 7000, 3_600_000)] == [3000, 7000, 25_000]
    assert running.report(pod)["tickTimeMs"] == 1000


def test_the_binary_is_on_the_path(running):
    assert running.namespace.kubectl("exec", "demo-0", "--", "zabra", "--version").startswith("zabra ")


def test_a_settled_cluster_causes_no_writes(running):
    # The API server's counters are used because they also count writes that change nothing.
    def requests(resources, verbs):
        metrics = running.namespace.kubectl("get", "--raw=/metrics")
        series = rf'^apiserver_request_total\{{.*,resource="(?:{resources})".*,verb="(?:{verbs})".*\}} (\d+)$'
        return sum(map(int, re.findall(series, metrics, re.MULTILINE)))

    def writes():
        kinds = "zookeeperclusters|configmaps|secrets|services|statefulsets|poddisruptionbudgets|persistentvolumeclaims"
        return requests(kinds, "APPLY|PATCH|POST|PUT")

    def passes():
        return requests("zookeeperclusters", "GET")

    def is_alone():
        return not any("deletionTimestamp" in it["metadata"] for it in running.namespace.get("namespaces")["items"])

    eventually(is_alone, seconds=180, what="earlier scenarios to go, whose writes would count too")
    with running.client() as client:
        before = writes()
        events = running.events()
        for nudge in range(4):
            client.create("/traffic-", sequence=True)
            seen = passes()
            running.namespace.kubectl("annotate", "--overwrite", "pod/demo-0", f"nudge={nudge}")
            eventually(lambda seen=seen: passes() > seen, what="another pass")
        assert writes() == before > 0
        assert running.events() == events
