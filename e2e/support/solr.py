"""Talking to SolrCloud, whose ensemble may run on this machine or in a cluster."""

import contextlib
import functools
import http.client
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient

from .commands import run
from .paths import FETCH
from .waiting import eventually

MAX_DOCUMENTS = 5000


@functools.cache
def installation() -> Path:
    """Solr's directory. The first call on a machine downloads it, so only slow tests may ask."""
    return Path(run(FETCH / "solr", timeout=None))


@dataclass
class Node:
    """A Solr node that listens on the loopback address of a network."""

    port: int
    network: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def ask(self, path: str, body: object = None) -> Any:
        """Sends a GET, or a POST if there is a body, and returns the answer. A refusal fails the test."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=240)
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        with self.network(), contextlib.closing(connection):
            connection.request(method, f"/solr/{path}", text, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            answer = reply.read()
        assert reply.status == 200, answer
        return json.loads(answer)

    def documents(self, collection: str) -> set[str]:
        """The ids of the committed documents in this node's own replica."""
        found = self.ask(f"{collection}/select?q=*:*&distrib=false&fl=id&rows={MAX_DOCUMENTS}")["response"]["docs"]
        return {document["id"] for document in found}


def sessions(client: KazooClient) -> dict[str, int]:
    """The session of each live node."""
    nodes = client.get_children("/solr/live_nodes")
    return {node: client.exists(f"/solr/live_nodes/{node}").ephemeralOwner for node in nodes}


@contextlib.contextmanager
def indexing(nodes: Sequence[Node], collection: str) -> Iterator[Callable[[], None]]:
    """Indexes through each node in turn during the block, which gets a function that waits for a few more documents.

    A refused document fails the test. Each node must have a replica of the collection's only shard, and in the end
    each replica must hold exactly the documents that were acknowledged.
    """
    acknowledged: list[str] = []
    stop = threading.Event()

    def index() -> None:
        for number in range(MAX_DOCUMENTS):
            if stop.wait(0.2):
                return
            nodes[number % len(nodes)].ask(f"{collection}/update", [{"id": str(number)}])
            acknowledged.append(str(number))

    def await_progress() -> None:
        wanted = len(acknowledged) + 6
        eventually(lambda: indexer.done() or len(acknowledged) >= wanted, what="Solr to index")
        if indexer.done():
            indexer.result()

    with ThreadPoolExecutor(1) as pool:
        indexer = pool.submit(index)
        try:
            await_progress()
            yield await_progress
            await_progress()
        finally:
            stop.set()
    indexer.result()
    print(f"{len(acknowledged)} documents")
    nodes[0].ask(f"{collection}/update?commit=true")
    for node in nodes:
        assert node.documents(collection) == set(acknowledged)
