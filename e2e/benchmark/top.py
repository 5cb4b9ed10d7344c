"""What `zabra top` costs a server that works at full speed."""

import statistics
import subprocess
from collections.abc import Iterator

from support.servers.cli import environment
from support.servers.ensemble import Server, optimised

from .harness import load, unstarted
from .instructions import WORK

PAIRS = 40
# A run is as long as a round of `top` is by default.
SECONDS = 2


def cpu_alone(server: Server, work: str) -> float:
    return float(load([server], f"mix {work} --seconds {SECONDS}")["cpu"])


def cpu_during_top(server: Server, work: str) -> float:
    command = [optimised(), "top", "--interval", str(SECONDS)]
    with subprocess.Popen(command, env=environment(server), stdout=subprocess.DEVNULL) as top:
        cpu = cpu_alone(server, work)
    assert top.returncode == 0
    return cpu


def at_full_speed() -> Iterator[str]:
    # No snapshot may fall into some runs and not into others.
    with unstarted("zabra", 1, settings={"snapCount": "1000000000"}) as ensemble:
        ensemble.start()
        server = ensemble[1]
        load([server], "create")
        for name, work in WORK.items():
            # The machine's speed drifts, so each run is compared only with the one that follows it.
            percents = [100 * (cpu_during_top(server, work) / cpu_alone(server, work) - 1) for _ in range(PAIRS)]
            error = statistics.stdev(percents) / PAIRS**0.5
            yield f"{name}: {statistics.mean(percents):+.1f}% CPU for each request (standard error {error:.1f})"
