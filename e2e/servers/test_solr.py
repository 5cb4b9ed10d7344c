"""SolrCloud indexes and answers queries while the ensemble's leaders are killed."""

import contextlib
import os

import pytest

from support import solr
from support.commands import run
from support.servers.applications import kill_each_as_leader, running
from support.servers.ensemble import HOST, PORTS
from support.waiting import eventually

pytestmark = [pytest.mark.apache, pytest.mark.slow]


def answers(node):
    with contextlib.suppress(OSError, AssertionError):
        return node.ask("admin/info/health")["status"] == "OK"
    return False


@pytest.fixture
def nodes(three, tmp_path):
    script = solr.installation() / "bin/solr"
    servers = ",".join(server.address for server in three.servers)
    three.client().create("/solr")
    config_set = solr.installation() / "server/solr/configsets/_default"
    run(script, "zk", "upconfig", "--zk-host", f"{servers}/solr", "--conf-name", "plain", "--conf-dir", config_set)

    nodes = [solr.Node(next(PORTS)) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for node in nodes:
            (home := tmp_path / f"solr-{node.port}").mkdir()
            settings = {
                "ZK_HOST": f"{servers}/solr",
                "SOLR_HOST": HOST,
                "SOLR_JETTY_HOST": HOST,
                "STOP_PORT": str(next(PORTS)),
                "SOLR_PID_DIR": home,
                "SOLR_LOGS_DIR": home / "logs",
                "SOLR_HEAP": "384m",
                "GC_TUNE": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
                "SOLR_ULIMIT_CHECKS": "false",
            }
            # Solr's script runs as root only with --force.
            command = [script, "start", "--foreground", "--force", "--port", str(node.port), "--solr-home", home]
            stack.enter_context(running(command, home / "log", env=os.environ | settings))
        eventually(lambda: all(map(answers, nodes)), 300, what="Solr to start")
        yield nodes


def create_collection(node, name):
    """Makes a collection of one shard, with a replica on each node."""
    settings = "collection.configName=plain&numShards=1&replicationFactor=2&waitForFinalState=true"
    assert "failure" not in node.ask(f"admin/collections?action=CREATE&name={name}&{settings}")


def test_solr_indexes_across_kills_of_the_leader(three, nodes):
    assert nodes[0].ask("admin/info/system")["lucene"]["solr-spec-version"].startswith("9.10.")
    create_collection(nodes[0], "books")
    before = solr.sessions(three.client())
    assert len(before) == 2

    with solr.indexing(nodes, "books") as await_progress:
        for killed in kill_each_as_leader(three):
            await_progress()
            create_collection(nodes[0], name := f"after-{killed.myid}")
            nodes[0].ask(f"{name}/update?commit=true", [{"id": "first"}])
            assert nodes[1].documents(name) == {"first"}
    assert solr.sessions(three.client()) == before
    three.assert_identical()
