"""Zabra and Apache ZooKeeper in one ensemble. Apache checks our digest after every write, and we check its."""

import signal
import subprocess

import pytest

from .ensemble import eventually, java
from .load import write_one_of_everything, writing

pytestmark = pytest.mark.apache


def exercise(ensemble, name):
    for server in ensemble.running():
        write_one_of_everything(ensemble.client(server), f"/{name}-{server.myid}")
        leaver = ensemble.client(server)
        leaver.create(f"/{name}-{server.myid}/gone", ephemeral=True)
        leaver.stop()
    nodes = ensemble.assert_identical()
    assert f"/{name}-{server.myid}/private" in nodes and f"/{name}-{server.myid}/gone" not in nodes


def depose_until(ensemble, kind):
    for _ in range(8):
        if (leader := ensemble.leader()).kind == kind:
            return leader
        leader.stop(signal.SIGTERM)
        ensemble.leader()
        ensemble.start()
    raise AssertionError(f"no {kind} server was elected")


def test_follows_two_apache_servers(make):
    ensemble = make("zabra", "apache", "apache", observers=["zabra"])
    assert ensemble.start().kind == "apache"
    exercise(ensemble, "first")

    # With one Apache server away, every commit needs our acknowledgement.
    next(server for server in ensemble.followers() if server.kind == "apache").stop()
    exercise(ensemble, "second")


def test_leads_two_apache_servers(make):
    ensemble = make("apache", "apache", "zabra", observers=["apache"])
    ensemble.start()
    depose_until(ensemble, "zabra")
    exercise(ensemble, "first")

    with writing(ensemble.client(ensemble[3])) as writer:
        for lose_data in (False, True):
            ensemble[1].stop()
            if lose_data:
                ensemble[1].wipe()
            writer.await_progress()
            assert ensemble.start() is ensemble[3]
    exercise(ensemble, "second")
    assert "Diff" in ensemble[3].log.read_text() and "Snap" in ensemble[3].log.read_text()


def test_catches_up_from_a_busy_apache_leader(make):
    ensemble = make("zabra", "apache", "apache")
    leader = ensemble.start()
    with writing(ensemble.client(leader)) as writer:
        for lose_data in (False, True):
            ensemble[1].stop()
            if lose_data:
                ensemble[1].wipe()
            writer.await_progress()
            ensemble.start()
    ensemble.assert_identical()


def test_a_live_ensemble_is_swapped_there_and_back(make):
    ensemble = make("apache", "apache", "apache", snapCount="200")
    ensemble.start()
    write_one_of_everything(ensemble.client(timeout=30), "/before")
    with writing(ensemble.client(timeout=30)) as writer:
        for kind in ("zabra", "apache"):
            for server in ensemble.servers:
                server.stop(signal.SIGTERM)
                server.start(kind)
                ensemble.leader()
                writer.await_progress()
    assert any(path.startswith("/before/ephemeral-") for path in ensemble.assert_identical())
    for server in ensemble.servers:
        assert "igests are not matching" not in server.log.read_text()


@pytest.mark.parametrize("compression", ["", "gz", "snappy"])
def test_each_kind_starts_on_the_others_directory(make, compression):
    ensemble = make("apache", snapCount="10", **{"snapshot.compression.method": compression})
    server = ensemble.start()
    owner = ensemble.client(timeout=30)
    for step, kind in enumerate(("zabra", "apache", "zabra")):
        eventually(lambda: owner.connected)
        write_one_of_everything(owner, f"/{step}")
        before = ensemble.dump(server)
        server.stop()
        server.start(kind)
        ensemble.leader()
        assert ensemble.dump(server) == before
    assert any(server.data.glob(f"version-2/snapshot.*{compression}"))


def test_zkcli_reads_writes_and_watches(three):
    script = "create /cli one\nget -w /cli\nset /cli two\nsync /cli\nget -s /cli\nls /\ndeleteall /cli\nquit\n"
    command = [*java(), "org.apache.zookeeper.ZooKeeperMain", "-server", three[1].address, "-waitforconnection"]
    output = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120).stdout
    for expected in ("\none\n", "type:NodeDataChanged path:/cli", "two\n", "dataVersion = 1", "[cli, zookeeper]"):
        assert expected in output
    assert three.client(three[1]).exists("/cli") is None
