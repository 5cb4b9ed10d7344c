"""Instructions for each request, as callgrind counts them. Unlike times, these hardly vary with the machine's mood."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from support.commands import require_file, run
from support.servers.cli import environment
from support.servers.ensemble import Server, executable_built_by
from support.servers.heavy_load import report_of, start_load

from .harness import unstarted

SECONDS = 15
WORK = {
    "reads": "--percent-reads 100",
    "updates": "--percent-reads 0",
    "reads, one in flight": "--percent-reads 100 --depth 1",
}


@functools.cache
def measurable() -> str:
    """A release build that valgrind can run. By default rustix looks for the kernel's vDSO, which valgrind unmaps."""
    build = ["cargo", "build", "--quiet", "--release", "--package", "zabra", "--features", "rustix/use-libc-auxv"]
    return os.environ.get("ZABRA_BINARY") or executable_built_by(build)


def count(server: Server, work: str) -> str:
    """The instructions of all the server's threads, outside the kernel, for each request of one run."""
    assert server.process
    control = ["callgrind_control", str(server.process.pid)]
    run(*control, "--zero")
    requests: int = report_of(start_load([server], f"mix {work} --seconds {SECONDS}"))["requests"]
    run(*control, "--dump")
    dump = max(server.home.glob("callgrind.*"), key=lambda path: path.stat().st_mtime)
    instructions = int(re.findall(r"^summary: (\d+)", dump.read_text(), re.MULTILINE)[0])
    return f"{instructions / requests:.0f} for each of {requests} requests"


def count_during_top(server: Server, work: str) -> str:
    """One round covers the whole run, which under callgrind has fewer requests than a real round of 2 s."""
    command = [measurable(), "top", "--interval", str(SECONDS)]
    with subprocess.Popen(command, env=environment(server), stdout=subprocess.DEVNULL) as top:
        instructions = count(server, work)
    assert top.returncode == 0
    return instructions


def for_each_request() -> Iterator[str]:
    require_file(shutil.which("valgrind"), "valgrind")
    # No snapshot may fall into some runs and not into others.
    with unstarted("zabra", 1, settings={"snapCount": "1000000000"}) as ensemble:
        server = ensemble[1]
        server.binary = measurable
        output = f"--callgrind-out-file={server.home}/callgrind"
        server.launcher = ["valgrind", "--tool=callgrind", "--fair-sched=yes", output]
        ensemble.start()
        report_of(start_load([server], "create"))
        has_top = "\n  top " in run(measurable(), "--help")
        for name, work in WORK.items():
            yield f"{name}: {count(server, work)}"
            if has_top:
                yield f"{name}, during top: {count_during_top(server, work)}"
