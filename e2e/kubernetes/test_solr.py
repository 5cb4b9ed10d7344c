"""SolrCloud, started as docs/how-to/run-solr.md says, indexes while its ensemble is scaled and rolled."""

import http.client
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.commands import run
from support.docs import blocks
from support.kubernetes.kube import cluster, cluster_network
from support.paths import FETCH

PORTS = (8983, 8984)
MAX_DOCUMENTS = 5000


def ask(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    with cluster_network(), closing(connection):
        connection.request("POST" if body else "GET", f"/solr/{path}", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        answer = json.load(reply)
    assert reply.status == 200, answer
    return answer


@pytest.fixture
def solr(three, tmp_path):
    preamble = f"""
        set -euo pipefail
        cd '{tmp_path}'
        export PATH='{run(FETCH / "solr", timeout=None)}/bin':$PATH SOLR_PID_DIR=$PWD SOLR_LOGS_DIR=$PWD/logs
        export SOLR_HOST=localhost SOLR_ULIMIT_CHECKS=false
        kubectl() {{ command kubectl --namespace {three.namespace.name} "$@"; }}
        # The lab runs as root, which Solr's script allows only with a flag.
        solr() {{ if [[ $1 == start ]]; then command solr "$@" --force; else command solr "$@"; fi; }}
    """
    try:
        cluster("run", "bash", "-c", preamble + "".join(blocks("how-to/run-solr.md", "sh")), timeout=900)
        yield
    finally:
        for pid_file in tmp_path.glob("solr-*.pid"):
            os.kill(int(pid_file.read_text()), signal.SIGKILL)


def sessions(ensemble):
    with ensemble.client() as client:
        nodes = client.get_children("/solr/live_nodes")
        return {node: client.exists(f"/solr/live_nodes/{node}").ephemeralOwner for node in nodes}


def index_until(stop):
    """Returns how many documents were indexed. A refused one fails the test."""
    for number in range(MAX_DOCUMENTS):
        if stop.wait(0.2):
            return number
        ask(PORTS[number % 2], "books/update", json.dumps([{"id": str(number)}]))
    return MAX_DOCUMENTS


@pytest.mark.lab("Solr needs the cluster's DNS")
@pytest.mark.slow
def test_solr_indexes_through_a_scale_and_a_roll(three, solr):
    status = ask(PORTS[0], "admin/zookeeper/status")["zkStatus"]
    assert (status["status"], status["ensembleSize"], status.get("errors")) == ("green", 3, None)
    before = sessions(three)
    assert len(before) == 2

    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        indexing = pool.submit(index_until, stop)
        try:
            three.scale(5)
            three.await_ready()
            assert ask(PORTS[0], "admin/zookeeper/status")["zkStatus"]["status"] == "yellow"
            three.roll()
            three.scale(3)
            three.await_ready()
        finally:
            stop.set()
    print(f"{indexing.result()} documents")
    assert indexing.result() > 10 and sessions(three) == before

    ask(PORTS[0], "books/update?commit=true")
    for port in PORTS:
        assert ask(port, "books/select?q=*:*&distrib=false")["response"]["numFound"] == indexing.result()
    ask(PORTS[1], "admin/collections?action=CREATE&name=after&numShards=2")
