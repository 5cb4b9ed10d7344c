"""Pods and volumes go, and the data stays."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from kazoo.exceptions import ConnectionLoss
from kazoo.protocol.states import KazooState

from .ensemble import Ensemble
from .kube import eventually


@contextmanager
def writing(client, parent, writers=4):
    """Creates children of `parent` until the block ends. Yields the names of those that were acknowledged."""
    acknowledged = []
    numbers = itertools.count()
    stop = threading.Event()

    def write():
        while not stop.wait(0.005):
            name = str(next(numbers))
            try:
                client.create_async(f"{parent}/{name}").get(timeout=60)
            except ConnectionLoss:
                continue
            acknowledged.append(name)

    client.create(parent)
    with ThreadPoolExecutor(writers) as pool:
        results = [pool.submit(write) for _ in range(writers)]
        try:
            yield acknowledged
        finally:
            stop.set()
    for result in results:
        result.result()


def await_more(acknowledged):
    target = len(acknowledged) + 200
    eventually("more writes", lambda: len(acknowledged) >= target)


def children_on(ensemble, pod, path):
    with ensemble.client(f"{ensemble.pod_ip(pod)}:2181") as client:
        client.sync(path)
        return set(client.get_children(path))


@pytest.mark.parametrize("fault", [Ensemble.restart, Ensemble.crash], ids=["deleted", "killed"])
def test_losing_the_leader_under_load_loses_no_write_and_no_session(running, fault):
    load, alive = f"/load-{fault.__name__}", f"/alive-{fault.__name__}"
    leader = running.status()["leader"]
    epoch = running.report(leader)["epoch"]
    states = []
    # Starting on the leader makes sure that the session has to move.
    with running.client(running.service_address(leader)) as client:
        client.set_hosts(running.voter_addresses())
        client.add_listener(states.append)
        session = client.client_id[0]
        client.create(alive, ephemeral=True)
        with writing(client, load) as acknowledged:
            await_more(acknowledged)
            fault(running, leader)
            await_more(acknowledged)

        assert KazooState.SUSPENDED in states and KazooState.LOST not in states
        assert client.client_id[0] == client.exists(alive).ephemeralOwner == session

    running.await_ready()
    assert running.report(leader)["epoch"] > epoch
    for pod in running.pods():
        assert set(acknowledged) <= children_on(running, pod, load), pod


def test_the_ensemble_returns_without_the_operator(running, operator):
    with running.client() as client:
        client.create("/survivor", b"still here")
    with operator.stopped():
        running.restart(*running.pods())
        with running.client() as client:
            assert client.get("/survivor")[0] == b"still here"
    running.await_ready()


def test_a_wiped_voter_copies_from_the_leader(running):
    with running.client() as client:
        client.create("/copied/child", makepath=True)
    volume = running.report("demo-1")["volumeId"]
    running.wipe("demo-1")
    running.await_pods("demo-1")
    running.await_ready()
    assert running.report("demo-1")["volumeId"] != volume
    assert children_on(running, "demo-1", "/copied") == {"child"}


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
