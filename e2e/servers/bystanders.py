"""Modest clients on every server, who only note what somebody else's load does to them."""

import contextlib
import multiprocessing
import struct
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from threading import Event

from . import raw
from .ensemble import Server
from .raw import Raw

TIMEOUT = 4000
PING = raw.request(-2, raw.PING)


@dataclass
class Harm:
    elections: int = 0
    expired: int = 0
    cut_off: int = 0
    longest_read: float = 0
    longest_write: float = 0
    # Whatever else a bad day measures.
    figures: dict[str, float] = field(default_factory=dict)

    def is_none(self) -> bool:
        return (self.elections, self.expired, self.cut_off) == (0, 0, 0)


def keep_asking(client: Raw, frame: bytes, pause: float, stopping: Event) -> tuple[float, bool]:
    """Returns the longest wait, and whether the connection was lost."""
    longest = 0.0
    while not stopping.wait(pause):
        began = time.monotonic()
        try:
            client.ask(frame)
        except (OSError, struct.error):
            return longest, True
        longest = max(longest, time.monotonic() - began)
    return longest, False


def epoch_at(server: Server) -> int | None:
    with contextlib.suppress(OSError, struct.error), contextlib.closing(Raw(server)) as client:
        return client.ask(raw.request(1, raw.CLOSE_SESSION)).zxid >> 32
    return None


def watch(servers: Sequence[Server], pipe: Connection) -> None:
    first_epoch, stopping = epoch_at(servers[0]), Event()
    idlers = [Raw(server, TIMEOUT) for server in servers]
    readers, writers = ([Raw(server, 40_000) for server in servers] for _ in range(2))
    path = f"/bystander-{writers[0].session:x}"
    writers[0].ask(raw.create(1, path))
    with ThreadPoolExecutor(3 * len(servers)) as pool:
        idling = [pool.submit(keep_asking, each, PING, TIMEOUT / 3000, stopping) for each in idlers]
        reading = [pool.submit(keep_asking, each, raw.read(1, raw.GET_DATA, path), 0.01, stopping) for each in readers]
        writing = [pool.submit(keep_asking, each, raw.set_data(1, path, b"x"), 0.01, stopping) for each in writers]
        pipe.send("watching")
        pipe.recv()
        stopping.set()
    resumed = [Raw(server, TIMEOUT, resume=idler) for server, idler in zip(servers, idlers, strict=True)]
    last_epoch = epoch_at(servers[0])
    harm = Harm(
        elections=1 if first_epoch is None or last_epoch is None else last_epoch - first_epoch,
        expired=sum(not client.timeout for client in resumed),
        cut_off=sum(run.result()[1] for run in idling + reading + writing),
        longest_read=max(run.result()[0] for run in reading),
        longest_write=max(run.result()[0] for run in writing),
    )
    pipe.send(harm)


@contextlib.contextmanager
def bystanders(servers: Sequence[Server]) -> Iterator[Harm]:
    """The harm is filled in on leaving. They run in a process of their own, so that the load's Python delays none."""
    (ours, theirs), harm = multiprocessing.Pipe(), Harm()
    process = multiprocessing.get_context("fork").Process(target=watch, args=(servers, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield harm
        ours.send("stop")
        vars(harm).update(vars(ours.recv()), figures=harm.figures)
    finally:
        process.kill()
        process.join()
