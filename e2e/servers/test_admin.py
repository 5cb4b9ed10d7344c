"""Reports, and the calls that the operator makes."""

import subprocess

import pytest
from kazoo.exceptions import BadVersionError, NoAuthError

from support.servers.ensemble import SUPER_USER, zabra_binary
from support.servers.load import writing
from support.servers.operations import change_members, hand_over
from support.waiting import eventually

MANAGED = {"zabra.ensembleId": "first", "standaloneEnabled": "false"}
DYNAMIC = {"reconfigEnabled": "true", "standaloneEnabled": "false"}


def test_words_probes_and_status_agree(three):
    leader = three.leader()
    client = three.client(leader)
    _, stat = client.create("/n", ephemeral=True, include_data=True)
    client.get("/n", watch=print)
    assert leader.word("ruok") == "imok"
    assert f"Zxid: {stat.czxid:#x}\nMode: leader\nNode count: 6\n" in leader.word("srvr")
    expected = {"zk_ephemerals_count": "1", "zk_watch_count": "1", "zk_synced_followers": "2"}
    eventually(lambda: expected.items() <= leader.metrics().items())
    assert [leader.http(path)[0] for path in ("/livez", "/readyz")] == [200, 200]
    expected = {"role": "leader", "leader": leader.myid, "zxid": stat.czxid, "voters": [1, 2, 3], "sessions": 1}
    assert expected.items() <= leader.status().items()


def test_a_call_that_changes_anything_needs_the_token(one, make):
    tokenless = make("zabra", **{"zabra.adminTokenFile": ""}).start()
    for path in ("/found", "/members", "/handover", "/session-bounds", "/restore", "/rebuild"):
        assert [one[1].http(path, {}, token)[0] for token in (None, "wrong")] == [401, 401]
        assert tokenless.http(path, {})[0] == 403


def test_a_managed_voter_is_founded_once_and_only_on_call(make):
    server = make("zabra", **MANAGED)[1]
    server.start()
    eventually(lambda: server.role() == "empty")
    call = {"volumeId": server.status()["volumeId"]}
    assert server.http("/found", call)[0] == 204
    eventually(lambda: server.role() == "leader")

    server.stop()
    server.wipe()
    server.start()
    eventually(lambda: server.role() == "empty")
    assert server.http("/found", call)[0] == 409


def refusal(server, *arguments):
    command = [zabra_binary(), "serve", server.config, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


def test_a_directory_that_is_not_this_servers_is_refused(make):
    ensemble = make("zabra", **MANAGED)
    server = ensemble[1]
    server.start()
    eventually(server.role)
    assert "another server is using" in refusal(server)
    server.stop()
    server.configure([server], MANAGED | {"zabra.ensembleId": "second"})
    assert "belongs to another ensemble (first), not to second" in refusal(server)
    server.configure([server], MANAGED | DYNAMIC | {"zabra.firstId": "1", "clientPort": str(server.client_port)})
    assert "belongs to server 1, not to 3" in refusal(server, "--ordinal=2")


def test_leadership_goes_to_the_successor_named(three):
    leader = three.leader()
    (successor, _) = three.followers()
    epoch = leader.status()["epoch"]
    with writing(three.client(leader)) as writer:
        assert leader.http("/handover", {"epoch": epoch - 1, "successor": successor.myid})[0] == 409
        hand_over(leader, successor)
    assert (writer.lost_connections, leader.status()["epoch"]) == (0, epoch + 1)


def test_voters_come_and_go_under_load_and_the_change_outlives_zoo_cfg(make):
    ensemble = make("zabra", **DYNAMIC)
    ensemble.start()
    joiners = [ensemble.add(), ensemble.add()]
    with writing(ensemble.client()):
        for joiner in joiners:
            joiner.start()
            eventually(lambda joiner=joiner: joiner.role() == "standby")
            assert joiner.http("/readyz")[0] == 503
            change_members(
                ensemble, {"add": {"id": joiner.myid, "address": joiner.member}}, list(range(1, joiner.myid + 1))
            )
        assert ensemble.leader() is ensemble[1]
        change_members(ensemble, {"remove": {"id": 1}}, [2, 3])
        eventually(lambda: ensemble[1].role() == "standby")
    for server in ensemble.servers:
        server.stop()
    for joiner in joiners:
        joiner.start()
    assert ensemble.leader().status()["voters"] == [2, 3]


def test_a_voter_that_is_added_without_a_client_address_keeps_its_client_port(make):
    ensemble = make("zabra", **DYNAMIC)
    ensemble.start()
    joiner = ensemble.add()
    joiner.start()
    eventually(lambda: joiner.role() == "standby")
    change_members(ensemble, {"add": {"id": 2, "address": joiner.member.partition(";")[0]}}, [1, 2])
    eventually(joiner.dynamic_file)
    joiner.stop()
    joiner.start()
    eventually(joiner.role)
    assert ensemble.client(joiner).exists("/zookeeper")


def test_only_the_super_user_may_reconfigure_as_a_client(make):
    ensemble = make("zabra", "zabra", "zabra", **DYNAMIC)
    ensemble.start()
    stays, leaves = ensemble.followers()
    with pytest.raises(NoAuthError):
        ensemble.client(stays).reconfig(None, str(leaves.myid), None)
    client = ensemble.client(stays, auth_data=[("digest", SUPER_USER)])
    events = []
    assert client.get("/zookeeper/config", watch=events.append)[0].endswith(b"version=100000000")
    with pytest.raises(BadVersionError):
        client.reconfig(None, str(leaves.myid), None, from_config=7)
    text, stat = client.reconfig(None, str(leaves.myid), None, from_config=1 << 32)
    assert text.endswith(b"version=%x" % stat.mzxid) and b"server.%d" % leaves.myid not in text
    eventually(lambda: events)
