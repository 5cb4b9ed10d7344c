"""`helm install --wait` of an application's chart that holds a ZookeeperCluster. Flux judges health in the same way."""

import pytest

from support.commands import CommandFailed
from support.kubernetes.ensemble import manifest
from support.kubernetes.installation import chart_holding
from support.kubernetes.kube import cluster

NOT_READY = "ZookeeperCluster.*demo.*InProgress"


@pytest.fixture
def release(ensemble, tmp_path):
    """A function that installs or upgrades the application, and waits for it."""
    if cluster("run", "helm", "version", "--short").startswith("v3"):
        pytest.skip("Helm 3 does not wait for custom resources")
    chart = chart_holding(manifest(ensemble.name, replicas=1), tmp_path)

    def release(timeout):
        options = ["--namespace", ensemble.namespace.name, "--wait", f"--timeout={timeout}"]
        cluster("run", "helm", "upgrade", "--install", "application", chart, *options)

    return release


def test_helm_returns_once_the_cluster_is_ready(ensemble, release):
    release("3m")
    assert ensemble.conditions().get("Ready", {}).get("status") == "True"


@pytest.mark.slow
def test_helm_waits_while_the_operator_is_down(ensemble, operator, release):
    with operator.stopped(), pytest.raises(CommandFailed, match=NOT_READY):
        release("5s")
    release("3m")
    assert ensemble.conditions().get("Ready", {}).get("status") == "True"


@pytest.mark.slow
def test_helm_waits_while_the_operator_serves_other_namespaces(elsewhere, operator, release):
    operator.install(f"namespaces={{{elsewhere.name}}}")
    try:
        with pytest.raises(CommandFailed, match=NOT_READY):
            release("10s")
    finally:
        operator.install()
