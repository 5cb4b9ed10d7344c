"""Kubernetes' own autoscaler owns the number of observers. The autoscaler is that of the docs."""

import json
from contextlib import ExitStack

import pytest

from support.docs import blocks
from support.kubernetes.history import watching
from support.waiting import eventually


@pytest.mark.slow
def test_an_autoscaler_adds_and_removes_observers_and_no_session_expires(ensemble, namespace):
    ensemble.apply(replicas=1, observers={"replicas": 1, "autoscaled": True})
    ensemble.await_ready()
    autoscaler = next(block for block in blocks("how-to/autoscale-observers.md", "yaml") if "Autoscaler" in block)
    namespace.kubectl("apply", "--filename=-", stdin=autoscaler)
    metric = namespace.get("hpa", "demo-observer")["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert f"\n{metric} " in ensemble.admin("demo-observer-0", "GET", "/metrics")[1].decode()

    def settle_on(observers):
        # The lab has no metrics API. Without one, the autoscaler still keeps to its bounds.
        bounds = {"spec": {"minReplicas": observers, "maxReplicas": observers}}
        namespace.kubectl("patch", "hpa", "demo-observer", "--patch", json.dumps(bounds))
        eventually(lambda: len(ensemble.pods()) == 1 + observers == 1 + ensemble.status().get("readyObservers", 0))
        ensemble.await_ready()

    with watching(ensemble) as history:
        settle_on(3)
        ensemble.patch(sessionTimeout={"max": "50s"})
        ensemble.await_ready()
        assert (len(ensemble.pods()), history.stopped) == (4, [])

    service = ensemble.service_address("demo-observer")
    with ExitStack() as stack:
        clients = [stack.enter_context(ensemble.client(ensemble.pod_address("demo-observer-2"))) for _ in range(20)]
        for number, client in enumerate(clients):
            client.set_hosts(service)
            client.create(f"/held/{number}", ephemeral=True, makepath=True)
        sessions = [client.client_id[0] for client in clients]
        settle_on(1)
        for number, client in enumerate(clients):
            assert client.retry(client.exists, f"/held/{number}").ephemeralOwner == sessions[number]
    assert not [event for event in ensemble.events() if event.startswith("undo an edit")]
