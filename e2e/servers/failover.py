"""Measures the longest write stall that a client of a surviving follower sees when the leader goes.

    cargo build --release -p zabra && cd e2e && ZABRA_BINARY=../target/release/zabra python -m servers.failover

The client redials every 5 ms, so the figure holds none of the back-off that real clients add.
"""

import signal
import statistics
import struct
import tempfile
import time
from pathlib import Path

from . import raw
from .ensemble import Ensemble, Kind, Server

ROUNDS = 7
KINDS: tuple[Kind, ...] = ("zabra", "apache")
SETTINGS = {"tickTime": "2000", "initLimit": "10", "syncLimit": "5"}
WAYS = {"killed": signal.SIGKILL, "stopped": signal.SIGTERM, "silent": signal.SIGSTOP}


def write(client: raw.Raw, server: Server) -> raw.Raw:
    """Returns the connection on which the write was at last acknowledged."""
    for _ in range(10_000):
        try:
            assert client.ask(raw.set_data(1, "/", b"x" * 100)).error == 0
            return client
        except (OSError, struct.error):
            time.sleep(0.005)
            try:
                client = raw.Raw(server, 30000, resume=client)
            except OSError:
                continue
    raise TimeoutError("no write was acknowledged")


def longest_stall(ensemble: Ensemble, how: int) -> float:
    leader, follower = ensemble.start(), ensemble.followers()[0]
    client = raw.Raw(follower, 30000)
    for _ in range(500):
        client = write(client, follower)
    leader.send(how)
    times = [time.monotonic()]
    while len(times) < 100 or times[-1] < times[0] + 1.5:
        client = write(client, follower)
        times.append(time.monotonic())
    leader.stop()
    return max(later - earlier for earlier, later in zip(times, times[1:], strict=False))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        ensembles = {kind: Ensemble(Path(directory, kind), [kind] * 3, [], SETTINGS) for kind in KINDS}
        try:
            for way, how in WAYS.items():
                rounds = 3 if how == signal.SIGSTOP else ROUNDS
                stalls = [[longest_stall(ensembles[kind], how) * 1000 for kind in KINDS] for _ in range(rounds)]
                for kind, own in zip(KINDS, zip(*stalls, strict=True), strict=True):
                    print(f"leader {way}, {kind}: median {statistics.median(own):.0f} ms, worst {max(own):.0f} ms")
        finally:
            for ensemble in ensembles.values():
                ensemble.close()


if __name__ == "__main__":
    main()
