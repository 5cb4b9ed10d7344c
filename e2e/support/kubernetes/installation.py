"""The operator's Helm release."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..chart import CHART
from ..waiting import eventually
from .kube import Json, Namespace, cluster

RELEASE = "zabra-operator"
DEPLOYMENT = f"deployment/{RELEASE}"


def chart_holding(resource: Json, directory: Path) -> Path:
    """Makes the directory into an application's chart, whose only object is the resource."""
    (directory / "templates").mkdir()
    (directory / "templates/resource.yaml").write_text(json.dumps(resource, indent=2))
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: application, version: 1.0.0}")
    return directory


@dataclass
class Operator:
    namespace: Namespace
    package: Path
    tag: str = "dev"

    @classmethod
    def packaged_in(cls, directory: Path) -> "Operator":
        cluster("run", "helm", "package", CHART, "--destination", directory)
        return cls(Namespace("zabra-system"), next(directory.glob("*.tgz")))

    def install(self, *values: str) -> None:
        settings = [f"--set={value}" for value in (f"image.tag={self.tag}", *values)]
        self._helm("upgrade", "--install", RELEASE, self.package, *settings)
        eventually(lambda: not self._has_stopping_pods(), what="earlier operators to stop")

    def uninstall(self) -> None:
        self._helm("uninstall", RELEASE)
        self._await_stop()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.namespace.kubectl("scale", DEPLOYMENT, "--replicas=0")
        try:
            self._await_stop()
            yield
        finally:
            self.namespace.kubectl("scale", DEPLOYMENT, "--replicas=1")
            self.namespace.kubectl("rollout", "status", DEPLOYMENT, "--timeout=2m")

    def pods(self) -> list[str]:
        return [pod.removeprefix("pod/") for pod in self.namespace.names("pods")]

    def active_pod(self) -> str:
        def holder() -> str | None:
            leases = self.namespace.get("leases")["items"]
            return next((pod for pod in self.pods() for it in leases if it["spec"].get("holderIdentity") == pod), None)

        return eventually(holder, what="an operator to hold the Lease")

    def crash(self) -> None:
        self.namespace.crash(self.active_pod())

    def metrics(self, pod: str) -> str:
        return self.namespace.kubectl(
            "get", f"--raw=/api/v1/namespaces/{self.namespace.name}/pods/{pod}:8080/proxy/metrics"
        )

    def move_off(self, node: str) -> None:
        pod = self.active_pod()
        if self.namespace.get("pod", pod)["spec"]["nodeName"] == node:
            self.namespace.kubectl("cordon", node)
            try:
                self.namespace.kubectl("delete", "pod", pod)
                self.active_pod()
            finally:
                self.namespace.kubectl("uncordon", node)

    def logs(self) -> str:
        return self.namespace.kubectl("logs", DEPLOYMENT)

    def _helm(self, *arguments: str | Path) -> None:
        cluster("run", "helm", *arguments, "--namespace", self.namespace.name, "--wait", "--timeout=2m")

    def _has_stopping_pods(self) -> bool:
        return any("deletionTimestamp" in pod["metadata"] for pod in self.namespace.get("pods")["items"])

    def _await_stop(self) -> None:
        eventually(lambda: not self.namespace.names("pods"), what="the operator to stop")
