"""Servers with default settings, the load generator, and what the kernel says of a process."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from support.servers.ensemble import Ensemble, Kind, Server, optimised
from support.servers.heavy_load import DEFAULTS, report_of, start_load
from support.waiting import eventually

MILLION = "--root /million --nodes 1000000 --parents 1000"


@contextlib.contextmanager
def unstarted(kind: Kind, size: int = 3, heap: str = "4g", settings: Mapping[str, str] = {}) -> Iterator[Ensemble]:
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Ensemble(Path(directory), [kind] * size, [], {**DEFAULTS, **settings})) as made,
    ):
        for server in made.servers:
            server.jvm_options = [f"-Xmx{heap}"]
            server.binary = optimised
        yield made


@contextlib.contextmanager
def ensemble(kind: Kind, size: int = 3, heap: str = "4g") -> Iterator[Ensemble]:
    with unstarted(kind, size, heap) as made:
        made.start()
        yield made


def load(servers: Sequence[Server], arguments: str) -> dict[str, Any]:
    """The generator's report, with the microseconds of CPU that all the servers spent on a request."""
    before = sum(map(cpu_seconds, servers))
    report = report_of(start_load(servers, arguments))
    return report | {"cpu": (sum(map(cpu_seconds, servers)) - before) * 1e6 / report.get("requests", 1)}


def cpu_seconds(server: Server) -> float:
    return cpu_seconds_in(server.proc("stat"))


def cpu_seconds_in(stat: Path) -> float:
    user, system = stat.read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def seconds_to_serve(server: Server) -> float:
    start = time.monotonic()
    server.start()
    eventually(server.mode, 300)
    return time.monotonic() - start
