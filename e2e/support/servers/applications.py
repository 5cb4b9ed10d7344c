"""Running a real application against an ensemble whose leaders are killed."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .ensemble import Ensemble, Server
from .operations import hand_over


@contextlib.contextmanager
def running(command: Sequence[str | Path], log: Path, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Runs the program during the block. Then prints the end of its log, which pytest shows if the test failed."""
    with log.open("w") as output:
        process = subprocess.Popen(command, text=True, **{"stdout": output, "stderr": output, **options})
    with process:
        try:
            yield process
        finally:
            process.kill()
            print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-40:], sep="\n")


def kill_each_as_leader(ensemble: Ensemble) -> Iterator[Server]:
    """Makes each server the leader in turn, and kills it. Yields it once the others serve, and then starts it again.

    Elections alone could spare the server to which an application is connected. This way every session has to move.
    """
    for server in ensemble.servers:
        if (leader := ensemble.leader()) is not server:
            hand_over(leader, server)
        server.stop()
        ensemble.leader()
        yield server
        ensemble.start()
