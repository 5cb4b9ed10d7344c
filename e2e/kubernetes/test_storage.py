"""The volumes: a second one for the log, none at all, and classes and sizes that must be mended."""

import pytest

from support.commands import CommandFailed
from support.kubernetes.load import writing
from support.waiting import eventually


def test_a_class_can_be_mended_only_until_a_volume_is_bound(ensemble):
    ensemble.apply(replicas=1, storage={"className": "misspelt"})
    ensemble.await_state("Founding", mentioning="claim data-demo-0, of storage class misspelt")
    ensemble.apply(replicas=1, storage={"size": "2Gi"})
    ensemble.await_ready()

    for storage, advice in [
        ({"size": "1Gi"}, "cannot shrink: storage.size must be at least 2Gi"),
        ({"className": "fast"}, "keep storage.className as it was"),
        ({"log": {}}, "cannot be added or removed"),
        ({"ephemeral": True}, "ephemeral cannot be changed"),
    ]:
        with pytest.raises(CommandFailed, match=advice):
            ensemble.patch(storage=storage)


@pytest.mark.slow
def test_a_size_that_cannot_be_reached_is_taken_back(ensemble, namespace):
    ensemble.apply(replicas=1)
    ensemble.await_ready()
    before = ensemble.uids()
    ensemble.patch(storage={"size": "100Ti"})
    eventually(lambda: ensemble.conditions().get("Ready", {}).get("reason") in ("Resizing", "StepFailed"))
    ensemble.patch(storage={"size": "10Gi"})
    ensemble.await_ready()
    assert ensemble.uids() == before


@pytest.mark.slow
def test_the_log_has_a_volume_of_its_own_and_either_volume_may_be_lost(ensemble, namespace):
    ensemble.apply(storage={"size": "1Gi", "log": {"size": "2Gi"}})
    with writing(ensemble):
        claims = {claim["metadata"]["name"]: claim["spec"]["resources"] for claim in namespace.get("pvc")["items"]}
        assert [claims[f"{name}-demo-2"]["requests"]["storage"] for name in ("data", "log")] == ["1Gi", "2Gi"]
        for lost in ("log", "data"):
            namespace.kubectl("delete", f"pvc/{lost}-demo-1", "pod/demo-1")
            ensemble.await_pods("demo-1")
    assert "dataLogDir=/var/lib/zabra-log/" in ensemble.four_letter_word("demo-0", "conf")

    ensemble.delete()
    ensemble.apply(storage={"size": "1Gi"})
    ensemble.await_state("StorageDiffers")
    assert namespace.names("statefulsets") == []


@pytest.mark.slow
def test_an_ephemeral_cluster_has_no_claims_survives_a_roll_and_leaves_nothing(ensemble, namespace):
    ensemble.apply(storage={"ephemeral": True})
    with writing(ensemble):
        ensemble.roll()
    assert namespace.names("pvc") == []

    ensemble.delete()
    assert namespace.names("secrets") == []
    ensemble.apply(replicas=1, storage={"ephemeral": True})
    ensemble.await_ready()
    ensemble.assert_children("/", {"zookeeper"})
