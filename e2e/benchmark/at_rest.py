"""What many settled clusters cost the operator and the API server, and how soon a lost leader shows among them."""

import ctypes
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from support.chart import render
from support.commands import run
from support.kubernetes.control_plane import ControlPlane, background, control_plane
from support.kubernetes.kube import CLONE_NEWNET
from support.paths import FETCH
from support.servers.ensemble import executable_built_by
from support.waiting import eventually

from .fleet import NAMESPACE, ApiServer, Cluster, serving_reports
from .harness import cpu_seconds_in

KUBERNETES = "1.34.3"
CLUSTERS = int(os.environ.get("ZABRA_CLUSTERS", 500))
# Long enough for each cluster to have a routine pass.
REST_SECONDS = max(60, round(1.4 * CLUSTERS))
ROUNDS = min(20, CLUSTERS // 5)
AT_ONCE = CLUSTERS // 10
HEALTH_PORT = 8081


def operator() -> Iterator[str]:
    build = ["cargo", "build", "--quiet", "--profile", "operator", "--package", "zabra-operator"]
    binary = os.environ.get("ZABRA_OPERATOR_BINARY") or executable_built_by(build)
    run(FETCH / "kubernetes", KUBERNETES, timeout=None)
    manifests = render("--namespace=default")
    enter_new_network()

    clusters = [Cluster(number) for number in range(CLUSTERS)]
    with (
        tempfile.TemporaryDirectory() as directory,
        control_plane(KUBERNETES, Path(directory)) as plane,
        serving_reports(clusters),
    ):
        kubeconfig = install(plane, manifests)
        with running(binary, kubeconfig) as process:
            create_all(plane, clusters)
            yield f"Peak memory while {CLUSTERS} clusters are created: {peak_mebibytes(process):.0f} MiB"

        began = time.monotonic()
        with running(binary, kubeconfig) as process:
            eventually(lambda: ready_clusters() == CLUSTERS, 900, what="a first pass over every cluster")
            yield f"From a start to a first pass over every cluster: {time.monotonic() - began:.0f} s"
            yield from rest(plane, process)
            yield from lose_leaders(ApiServer(plane.kubeconfig), clusters)
            yield f"Peak memory since the start: {peak_mebibytes(process):.0f} MiB"


def enter_new_network() -> None:
    """From here on this process and its children have only a loopback interface, which nothing else shares."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace, which needs root")
    run("ip", "link", "set", "lo", "up")


def install(plane: ControlPlane, manifests: str) -> Path:
    """Returns a kubeconfig with the chart's service account. No controller makes a pod for the chart's Deployment."""
    plane.kubectl("apply", "--server-side", "--filename=-", stdin=manifests)
    plane.kubectl("wait", "--for=condition=Established", "crd/zookeeperclusters.zabra.dev")
    plane.kubectl("create", "namespace", NAMESPACE)
    plane.kubectl("create", "serviceaccount", "default", f"--namespace={NAMESPACE}")
    settings = json.loads(plane.kubeconfig.read_text())
    settings["users"][0]["user"]["token"] = plane.kubectl("create", "token", "zabra-operator", "--duration=24h")
    kubeconfig = plane.kubeconfig.with_name("operator-kubeconfig")
    kubeconfig.write_text(json.dumps(settings))
    return kubeconfig


@contextmanager
def running(binary: str, kubeconfig: Path) -> Iterator[subprocess.Popen[bytes]]:
    options = ["--server-image=zabra", "--identity=operator", f"--health-port={HEALTH_PORT}"]
    log = kubeconfig.with_name("operator.log")
    with background(log, "env", f"KUBECONFIG={kubeconfig}", binary, "run", *options) as process:
        yield process
        assert process.poll() is None, log.read_text()[-2000:]


def create_all(plane: ControlPlane, clusters: list[Cluster]) -> None:
    def create(cluster: Cluster) -> None:
        api = ApiServer(plane.kubeconfig)
        with closing(api.connection):
            cluster.create(api)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(create, clusters))


def rest(plane: ControlPlane, process: subprocess.Popen[bytes]) -> Iterator[str]:
    stat = Path(f"/proc/{process.pid}/stat")
    cpu_before, began = cpu_seconds_in(stat), time.monotonic()
    rates = []
    requests, counted_at = requests_so_far(plane), time.monotonic()
    while time.monotonic() - began < REST_SECONDS:
        time.sleep(60)
        earlier, earlier_at = requests, counted_at
        requests, counted_at = requests_so_far(plane), time.monotonic()
        rates.append((requests - earlier) / (counted_at - earlier_at))
    cores = (cpu_seconds_in(stat) - cpu_before) / (time.monotonic() - began)
    assert ready_clusters() == CLUSTERS
    yield f"Requests a second over {len(rates)} minutes: {statistics.mean(rates):.1f}, at most {max(rates):.1f} in one"
    yield f"CPU at rest: {cores * 1000:.0f} millicores, with a load average of {os.getloadavg()[1]:.1f}"


def lose_leaders(api: ApiServer, clusters: list[Cluster]) -> Iterator[str]:
    """No pod changes, so only the servers' answers can tell the operator. Each cluster loses at most one leader."""
    untouched = random.sample(clusters, len(clusters))

    def seconds_to_show(count: int, how: str) -> float:
        victims = [untouched.pop() for _ in range(count)]
        began = time.monotonic()
        for victim in victims:
            (victim.dead if how == "dead" else victim.silent).add(victim.leader)
            victim.leader = 2

        def are_all_shown() -> bool:
            while victims and victims[-1].status(api).get("leader") == f"{victims[-1].name}-1":
                victims.pop()
            return not victims

        eventually(are_all_shown, what="the status to name the new leaders")
        return time.monotonic() - began

    for how in ("dead", "silent"):
        times = [seconds_to_show(1, how) for _ in range(ROUNDS)]
        yield f"A {how} leader shows after: {statistics.median(times):.1f} s, at worst {max(times):.1f} of {ROUNDS}"
    yield f"The last of {AT_ONCE} leaders that fall silent at once: {seconds_to_show(AT_ONCE, 'silent'):.1f} s"


def requests_so_far(plane: ControlPlane) -> float:
    """By the API server's count, which includes watches and the Lease. Only the operator uses a service account."""
    pattern = r'^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="service-accounts".*\} (\S+)$'
    [count] = re.findall(pattern, plane.kubectl("get", "--raw=/metrics"), re.MULTILINE)
    return float(count)


def ready_clusters() -> int:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{HEALTH_PORT}/metrics") as page:
        return len(re.findall(r'condition="Ready"\} 1', page.read().decode()))
    return 0


def peak_mebibytes(process: subprocess.Popen[bytes]) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024
