"""SolrCloud, started as docs/how-to/run-solr.md says, indexes while its ensemble is scaled and rolled."""

import os
import signal

import pytest

from support import solr
from support.docs import blocks
from support.kubernetes.kube import cluster, cluster_network


@pytest.fixture
def nodes(three, tmp_path):
    preamble = f"""
        set -euo pipefail
        cd '{tmp_path}'
        export PATH='{solr.installation()}/bin':$PATH SOLR_PID_DIR=$PWD SOLR_LOGS_DIR=$PWD/logs
        export SOLR_HOST=localhost SOLR_ULIMIT_CHECKS=false
        kubectl() {{ command kubectl --namespace {three.namespace.name} "$@"; }}
        # The lab runs as root, which Solr's script allows only with a flag.
        solr() {{ if [[ $1 == start ]]; then command solr "$@" --force; else command solr "$@"; fi; }}
    """
    try:
        cluster("run", "bash", "-c", preamble + "".join(blocks("how-to/run-solr.md", "sh")), timeout=900)
        yield [solr.Node(port, cluster_network) for port in (8983, 8984)]
    finally:
        for pid_file in tmp_path.glob("solr-*.pid"):
            os.kill(int(pid_file.read_text()), signal.SIGKILL)


def sessions(ensemble):
    with ensemble.client() as client:
        return solr.sessions(client)


@pytest.mark.lab("Solr needs the cluster's DNS")
@pytest.mark.slow
def test_solr_indexes_through_a_scale_and_a_roll(three, nodes):
    status = nodes[0].ask("admin/zookeeper/status")["zkStatus"]
    assert (status["status"], status["ensembleSize"], status.get("errors")) == ("green", 3, None)
    before = sessions(three)
    assert len(before) == 2

    with solr.indexing(nodes, "books"):
        three.scale(5)
        three.await_ready()
        assert nodes[0].ask("admin/zookeeper/status")["zkStatus"]["status"] == "yellow"
        three.roll()
        three.scale(3)
        three.await_ready()
    assert sessions(three) == before
    nodes[1].ask("admin/collections?action=CREATE&name=after&numShards=2")
