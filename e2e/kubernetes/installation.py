"""The operator's Helm release."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .kube import E2E, Namespace, cluster, eventually

RELEASE = "zabra-operator"
DEPLOYMENT = f"deployment/{RELEASE}"


@dataclass
class Operator:
    namespace: Namespace

    def install(self, *values: str) -> None:
        settings = [f"--set={value}" for value in ("image.tag=dev", *values)]
        self._helm("upgrade", "--install", RELEASE, E2E.parent / "charts/zabra-operator", *settings)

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

    def logs(self) -> str:
        return self.namespace.kubectl("logs", DEPLOYMENT)

    def _helm(self, *arguments: str | Path) -> None:
        cluster("run", "helm", *arguments, "--namespace", self.namespace.name, "--wait", "--timeout=2m")

    def _await_stop(self) -> None:
        eventually("the operator to stop", lambda: not self.namespace.names("pods"))
