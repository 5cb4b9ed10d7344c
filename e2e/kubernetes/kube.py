"""The test cluster, as e2e/cluster offers it."""

import base64
import ctypes
import functools
import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

E2E = Path(__file__).resolve().parents[1]
CLONE_NEWNET = 0x40000000

namespace_numbers = itertools.count(1)

T = TypeVar("T")
Json = dict[str, Any]


class CommandFailed(Exception):
    """Holds what the command wrote to stderr."""


def run(*command: str | Path, stdin: str = "", timeout: float | None = 300) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    if done.returncode != 0:
        raise CommandFailed(done.stderr or done.stdout)
    return done.stdout.strip()


def cluster(*arguments: str | Path, stdin: str = "", timeout: float | None = 300) -> str:
    return run(E2E / "cluster", *arguments, stdin=stdin, timeout=timeout)


def eventually(what: str, probe: Callable[[], T | None], timeout: float = 90) -> T:
    """The first truthy result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.25)
    return result


def address(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


@functools.cache
def network_namespace(*node: str) -> str:
    return cluster("netns", *node)


@contextmanager
def cluster_network(*node: str) -> Iterator[None]:
    """Sockets, threads and processes made inside reach pods and Services, for as long as they live.

    With the name of a node, they do so from there.
    """
    libc = ctypes.CDLL(None, use_errno=True)

    def enter(descriptor: int) -> None:
        if libc.setns(descriptor, CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with open("/proc/thread-self/ns/net") as home, open(network_namespace(*node)) as inside:
        enter(inside.fileno())
        try:
            yield
        finally:
            enter(home.fileno())


def process_of(container_id: str) -> int:
    """The id, on this machine, of a container's only process. Its cgroup is named after the container."""
    name = container_id.partition("://")[2]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if name and name in (process / "cgroup").read_text():
                return int(process.name)
    raise LookupError(f"no process belongs to {container_id}")


@dataclass
class Namespace:
    name: str

    def create(self) -> None:
        """Enforces the strictest Pod Security level, so every scenario also shows that the pods meet it."""
        metadata = {"name": self.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return cluster("run", "kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, manifest: Json, *options: str) -> str:
        return self.kubectl("apply", "--filename=-", *options, stdin=json.dumps(manifest))

    def create_objects(self, items: list[Json]) -> None:
        self.kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    def get(self, *arguments: str) -> Json:
        found: Json = json.loads(self.kubectl("get", *arguments, "--output=json"))
        return found

    def secret(self, name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in self.get("secret", name)["data"].items()}

    def write_secret(self, name: str, files: dict[str, str]) -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files})

    def container(self, pod: str) -> Json:
        status: Json = self.get("pod", pod)["status"]["containerStatuses"][0]
        return status

    def process_of(self, pod: str) -> int:
        return process_of(self.container(pod)["containerID"])

    def crash(self, pod: str) -> None:
        """Kills the pod's process with no chance to tidy up, which even a forced deletion would give it."""
        restarts = self.container(pod)["restartCount"]
        os.kill(self.process_of(pod), signal.SIGKILL)
        eventually(f"{pod} to restart", lambda: self.container(pod)["restartCount"] > restarts)

    @contextmanager
    def frozen(self, *pods: str) -> Iterator[None]:
        """Stops the pods' processes for the time of the block."""
        processes = [self.process_of(pod) for pod in pods]
        for process in processes:
            os.kill(process, signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGCONT)

    def names(self, kinds: str) -> list[str]:
        return self.kubectl("get", kinds, "--output=name").split()


@contextmanager
def new_namespace() -> Iterator[Namespace]:
    namespace = Namespace(f"scenario-{next(namespace_numbers)}")
    namespace.create()
    yield namespace
    if not os.environ.get("ZABRA_KEEP_CLUSTER"):
        namespace.kubectl("delete", "zk", "--all", "--wait=false")
        namespace.kubectl("delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found")
