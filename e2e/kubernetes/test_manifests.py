"""Bad manifests are rejected at once where the API server can tell, and reported where only the operator can."""

import pytest

from support.commands import CommandFailed
from support.kubernetes.ensemble import Ensemble, manifest
from support.paths import REPOSITORY

LONGEST_NAME = "n" * 43
CLOSE_PORTS = {"client": 30181, "clientTls": 30183}

REJECTED = [
    (manifest("demo", replicas=0), "greater than or equal to 1"),
    (manifest("demo", replicas=10), "less than or equal to 9"),
    (manifest("demo", observers={"replicas": 155}), "less than or equal to 154"),
    (manifest("demo", tickTime=2000), "a duration with a unit, such as 2s"),
    (manifest("demo", sessionTimeout={"min": 4000, "max": "9s"}), "a duration with a unit, such as 4s"),
    (manifest("demo", tickTime="2000"), "a duration with a unit, such as 2s"),
    (manifest("demo", tickTime="1ms"), "from 100ms to 60s"),
    (manifest("demo", tickTime="2s\nskipACL=yes"), "a duration with a unit"),
    (manifest("demo", sessionTimeout={"min": "4000"}), "a duration with a unit, such as 4s"),
    (manifest("demo", sessionTimeout={"max": "25h"}), "at most 24h"),
    (manifest("demo", sessionTimeout={"min": "1m", "max": "30s"}), "min must not exceed max"),
    (manifest("demo", sessionTimeout={"min": "1s"}), "sessionTimeout.min must be at least one tick"),
    (manifest("demo", tickTime="5s", sessionTimeout={"max": "4s"}), "sessionTimeout.max must be at least one tick"),
    (manifest("demo", storage={"size": "10"}), "a size with a unit"),
    (manifest("demo", storage={"size": "10GB"}), "a size with a unit"),
    (manifest("demo", resources={"limits": {"memory": "lots"}}), "spec.resources.limits.memory"),
    (manifest("demo", config={"tickTime": "100"}), "tickTime: use the spec's tickTime"),
    (manifest("demo", config={"server.4": "elsewhere:2888:3888"}), "server.4: the operator sets members"),
    (manifest("demo", config={"zookeeper.dataDir": "/tmp"}), "leave out the prefix"),
    (manifest("demo", config={"ssl.keyStore.password": "x"}), "no place for a secret"),
    (manifest("demo", config={"snapCount": "9\nskipACL=yes"}), "spec.config.snapCount in body should match"),
    (manifest("demo", config={"snapCount": "9\\"}), "spec.config.snapCount in body should match"),
    (manifest("demo", config={"a\nskipACL": "yes"}), "a key may hold only"),
    (manifest("demo", pod={"labels": {"app.kubernetes.io/name": "mine"}}), "the operator sets app.kubernetes.io/name"),
    (manifest("demo", config={"sslQuorum": "false"}), "use the spec's clients and peers"),
    (manifest("demo", clients={"requireAuthentication": True}), "would lock every client out"),
    (manifest("demo", clients={"sasl": {"secretName": "a\nskipACL=yes"}}), "spec.clients.sasl.secretName"),
    (manifest("demo", image=""), "spec.image"),
    (manifest("demo", resources={"limits": {"memory": "512m"}}), "512Mi"),
    (manifest("demo", resources={"requests": {"memory": 512}}), "512 means bytes"),
    (manifest("demo", resources={"limits": {"cpu": "two"}}), "spec.resources.limits.cpu"),
    (manifest("demo", limits={"requestBytes": "1Gi"}), "from 1Ki to 512Mi"),
    (manifest("demo", stopped=True, storage={"ephemeral": True}), "stopped would lose the data"),
    (manifest("demo", storage={"ephemeral": True, "log": {}}), "no claim for the log"),
    (manifest("demo", commonLabels={"app.kubernetes.io/instance": "x"}), "the operator sets app.kubernetes.io/name"),
    (manifest("demo", commonAnnotations={"zabra.dev/hash": "x"}), "annotations that start with zabra.dev/"),
    (manifest("demo", service={"nodePorts": {"client": 30181}}), "need the type NodePort or LoadBalancer"),
    (manifest("demo", service={"type": "NodePort", "loadBalancerSourceRanges": []}), "need the type LoadBalancer"),
    (manifest("demo", outside={"service": {}}), "set type to NodePort or LoadBalancer"),
    (manifest("demo", outside={"service": {"type": "NodePort", "nodePorts": CLOSE_PORTS}}), "must be 9 apart"),
    (manifest("demo", outside={"service": {"type": "NodePort"}, "host": "example.org:2181"}), "leave out the port"),
    (manifest("demo", commonLabels={"team": "a b"}), "spec.commonLabels.team"),
    (manifest("demo", commonAnnotations={"bad key": "x"}), "a key must be a name"),
    (manifest("demo", pod={"labels": {"a/b/c": "x"}}), "a key must be a name"),
    (manifest(LONGEST_NAME + "n"), "at most 43 characters"),
    (manifest("my.demo"), "hold no dot"),
    (manifest("1demo"), "start with a letter"),
    (manifest("demo-observer"), "must not end in -observer"),
]


def test_bad_manifests_are_rejected_with_advice(namespace, subtests):
    for bad, advice in REJECTED:
        with subtests.test(str(bad.get("spec", bad["metadata"]))):
            with pytest.raises(CommandFailed, match=advice) as rejection:
                namespace.apply(bad, "--dry-run=server")
            assert "evaluating rule" not in str(rejection.value)


def test_the_examples_and_a_bare_name_are_accepted(namespace):
    namespace.apply(manifest("bare"), "--dry-run=server")
    accepted = namespace.kubectl("apply", "--dry-run=server", "--filename", REPOSITORY / "examples")
    assert len(accepted.splitlines()) == len(list(REPOSITORY.glob("examples/*.yaml")))


def test_values_are_taken_as_people_write_them(ensemble, namespace):
    ensemble.apply(
        replicas=1,
        resources={"requests": {"cpu": 0.05}, "limits": {"cpu": 2}},
        config={"snapCount": 10000, "extendedTypeEnabled": "true"},
        log={"level": "info", "format": "json"},
        limits={"requestBytes": "4Mi"},
    )
    caution = ensemble.await_state("Ready")["Degraded"]
    assert (caution["reason"], "extendedTypeEnabled" in caution["message"]) == ("KeysIgnored", True)
    resources = ensemble.pods()["demo-0"]["spec"]["containers"][0]["resources"]
    assert resources == {"requests": {"cpu": "50m"}, "limits": {"cpu": "2"}}
    with ensemble.client() as client:
        client.create("/large", bytes(3 << 20))
        assert "clientPort=2181" in ensemble.four_letter_word("demo-0", "conf")
    assert namespace.names("zabra") == ["zookeepercluster.zabra.dev/demo"]


@pytest.mark.slow
def test_pods_that_kubernetes_refuses_are_explained(ensemble, namespace):
    ensemble.apply(replicas=1, pod={"securityContext": {"runAsUser": 0}})
    conditions = ensemble.await_state("PodsRefused", mentioning="violates PodSecurity")
    assert conditions["Degraded"]["status"] == "True"
    ensemble.apply(replicas=1)
    ensemble.await_ready()


@pytest.mark.slow
def test_a_taken_name_stalls_only_its_own_cluster(ensemble, namespace):
    namespace.kubectl("create", "service", "clusterip", "demo-client", "--tcp=80")
    theirs = namespace.get("service", "demo-client")
    ensemble.apply(replicas=1)
    ensemble.await_state("NameTaken", mentioning="Service demo-client")

    longest = Ensemble(namespace, LONGEST_NAME)
    longest.apply(replicas=1, observers={"replicas": 1})
    longest.await_ready()
    assert namespace.get("service", "demo-client") == theirs

    namespace.kubectl("delete", "service", "demo-client")
    ensemble.await_ready()


def test_anothers_claims_are_left_alone(ensemble, namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-demo-0"}, "spec": spec}
    )
    ensemble.apply()
    conditions = ensemble.await_state("NameTaken", mentioning="data-demo-0")
    assert "delet" not in conditions["Ready"]["message"]
    assert namespace.names("secrets,statefulsets") == []


@pytest.mark.slow
def test_a_refused_write_is_quoted_and_retried(ensemble, namespace):
    namespace.kubectl("create", "quota", "tight", "--hard=services=1")
    ensemble.apply(replicas=1)
    ensemble.await_state("StepFailed", mentioning="exceeded quota: tight")
    # A Service for clients that is refused holds back no other kind of object.
    assert len(namespace.names("statefulsets")) == 2
    namespace.kubectl("delete", "quota", "tight")
    ensemble.await_ready()


def test_a_missing_image_is_named(ensemble):
    ensemble.apply(replicas=1, image="localhost/no-such-image:1")
    ensemble.await_state("MemberFailing", mentioning="demo-0 cannot pull localhost/no-such-image:1")
