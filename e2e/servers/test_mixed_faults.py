"""Where a real Apache peer behaves in ways that the simulator does not know of."""

import shutil

import pytest
from kazoo.security import make_acl, make_digest_acl

from support.servers.ensemble import SUPER_USER
from support.servers.releases import each_release
from support.waiting import eventually

pytestmark = pytest.mark.apache


@each_release
def test_an_acl_that_apache_writes_as_invalid_utf8_is_taken(make, apache):
    ensemble = make("zabra", apache, apache)
    acl = [make_digest_acl("bob😀", "pw", all=True), make_acl("world", "anyone", read=True)]
    ensemble.client(ensemble.start()).create("/emoji", b"data", acl=acl)
    for _ in ("from the log", "from a snapshot"):
        client = ensemble.client(ensemble[1])
        client.sync("/")
        assert client.get("/emoji")[0] == b"data"
        client.stop()
        ensemble[1].stop()
        ensemble[1].wipe()
        ensemble.start()


@each_release
def test_an_apache_follower_loses_what_only_it_logged_after_a_snapshot(make, apache, tmp_path):
    ensemble = make(apache, "zabra", "zabra")
    theirs, *ours = ensemble.servers
    ensemble.start()
    theirs.stop()
    theirs.wipe()
    client = ensemble.client(ensemble.leader(), timeout=30)
    client.create("/kept")
    leader = ensemble.start()
    eventually(lambda: ours[0].status()["zxid"] == ours[1].status()["zxid"])

    # Putting the Zabra servers' disks back leaves the next write on Apache's disk alone, as a well-timed crash would.
    for server in ours:
        shutil.copytree(server.data, tmp_path / f"before-{server.myid}")
    client.create("/ghost")
    eventually(lambda: any(b"/ghost" in log.read_bytes()[:4096] for log in theirs.data.glob("version-2/log.*")))
    for server in ensemble.servers:
        server.stop()
    for server in ours:
        shutil.rmtree(server.data)
        shutil.copytree(tmp_path / f"before-{server.myid}", server.data)
        server.start()
    assert ensemble.leader().kind == leader.kind == "zabra"

    for _ in ("as it rejoins", "after its restart"):
        ensemble.start()
        assert {"/kept", "/ghost"} & ensemble.assert_identical().keys() == {"/kept"}
        theirs.stop()


@each_release
def test_an_apache_leader_can_be_removed(make, apache):
    ensemble = make("zabra", "zabra", apache, reconfigEnabled="true", standaloneEnabled="false")
    for _ in range(8):
        if (leader := ensemble.start()).kind == apache:
            break
        leader.stop()
        ensemble.leader()
    client = ensemble.client(ensemble[3], auth_data=[("digest", SUPER_USER)])
    assert ensemble.leader() is ensemble[3]
    client.reconfig_async(None, "3", None, -1)
    assert ensemble.leader(among=ensemble.servers[:2]).status()["voters"] == [1, 2]
    ensemble.client(ensemble[1]).create("/after")
