"""Servers with default settings, the load generator, and what the kernel says of a process."""

import contextlib
import functools
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from servers.ensemble import E2E, Ensemble, Kind, Server, eventually

SETTINGS = {"tickTime": "2000", "initLimit": "30", "syncLimit": "5", "maxSessionTimeout": "40000"}
RELEASE = E2E.parent / "target" / "release"
MILLION = "--root /million --nodes 1000000 --parents 1000"


@functools.cache
def generator() -> Path:
    subprocess.run(["cargo", "build", "-q", "--release", "-p", "zabra", "-p", "zabra-bench"], cwd=E2E, check=True)
    os.environ["ZABRA_BINARY"] = str(RELEASE / "zabra")
    return RELEASE / "zabra-bench"


@contextlib.contextmanager
def ensemble(kind: Kind, size: int = 3, heap: str = "4g") -> Iterator[Ensemble]:
    generator()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Ensemble(Path(directory), [kind] * size, [], SETTINGS)) as made,
    ):
        for server in made.servers:
            server.jvm_options = [f"-Xmx{heap}"]
        made.start()
        yield made


def start_load(servers: Sequence[Server] | str, arguments: str) -> subprocess.Popen[str]:
    addresses = servers if isinstance(servers, str) else ",".join(server.address for server in servers)
    command = [str(generator()), "--servers", addresses, *arguments.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def report_of(running: subprocess.Popen[str]) -> dict[str, Any]:
    output = running.communicate()[0]
    assert running.returncode == 0, running.args
    return dict(json.loads(output))


def load(servers: Sequence[Server], arguments: str) -> dict[str, Any]:
    """The generator's report, with the microseconds of CPU that all the servers spent on a request."""
    before = sum(map(cpu_seconds, servers))
    report = report_of(start_load(servers, arguments))
    return report | {"cpu": (sum(map(cpu_seconds, servers)) - before) * 1e6 / report.get("requests", 1)}


def proc(server: Server, name: str) -> Path:
    assert server.process
    return Path(f"/proc/{server.process.pid}/{name}")


def cpu_seconds(server: Server) -> float:
    user, system = proc(server, "stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def mebibytes(server: Server, field: str = "VmRSS") -> float:
    """`VmHWM` is the most that it has ever had resident."""
    fields = dict(line.split(":", 1) for line in proc(server, "status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024


def seconds_to_serve(server: Server) -> float:
    start = time.monotonic()
    server.start()
    eventually(server.mode, 300)
    return time.monotonic() - start
