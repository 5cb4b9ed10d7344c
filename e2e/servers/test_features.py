"""The parts of the client protocol that depend on time, on a quorum or on a setting."""

import socket
import struct

import pytest
from kazoo.exceptions import NotReadOnlyCallError
from kazoo.protocol.states import KeeperState

from support.servers import protocol
from support.servers.ensemble import HOST, SUPER_USER
from support.servers.protocol import Call, Op, pack
from support.servers.raw import RawClient, buffer, request
from support.waiting import eventually

CREATED = 1
DELETED = 2
CHANGED = 3
UNIMPLEMENTED = -6
QUOTA_EXCEEDED = -125


def ask(session, *calls):
    return [session.ask(request(1, *call)).error for call in calls]


def test_a_new_leader_reaps_used_containers_and_old_ttl_nodes(make):
    ensemble = make("zabra", "zabra", "zabra", extendedTypesEnabled="true", **{"znode.container.checkIntervalMs": "50"})
    leader = ensemble.start()
    session = RawClient(ensemble.followers()[0])
    boxes = [protocol.create_container(path) for path in ("/outer", "/outer/inner", "/unused", "/full")]
    parent = protocol.multi(Op.MULTI, [protocol.create_ttl("/parent", 1), protocol.create("/parent/a")])
    nodes = [protocol.create("/outer/inner/a"), protocol.create("/full/a"), protocol.create_ttl("/long", 3_600_000)]
    assert not any(ask(session, *boxes, parent, *nodes))

    leader.stop()
    client = ensemble.client(ensemble.leader())
    client.delete("/outer/inner/a")
    # These are more TTL nodes than the leader checks in one step.
    many = protocol.multi(Op.MULTI, [protocol.create_ttl("/short-", 1, flags=6)] * 600)
    assert ask(RawClient(ensemble.leader()), many) == [0]
    eventually(lambda: sorted(client.get_children("/")) == ["full", "long", "parent", "unused", "zookeeper"])
    ensemble.assert_identical()


def test_ttls_and_quotas_wait_for_their_settings(make):
    record = "/zookeeper/quota/q"
    limits = protocol.create(f"{record}/zookeeper_limits", b"count=-1,bytes=1=;countHardLimit=2")
    quota = [protocol.create(record), limits, protocol.create(f"{record}/zookeeper_stats")]
    writes = [protocol.create(path, b"x") for path in ("/q", "/q/a", "/q/b")]
    lax = make("zabra").start()
    strict = make("zabra", enforceQuota="true").start()
    assert ask(RawClient(lax), *quota, *writes, protocol.create_ttl("/ttl", 1)) == [0] * 6 + [UNIMPLEMENTED]
    assert ask(RawClient(strict), *quota, *writes) == [0] * 5 + [QUOTA_EXCEEDED]
    strict.await_message("a soft quota is exceeded")


def test_a_recursive_watch_outlives_the_leader(three):
    leader = three.leader()
    (follower, other) = three.followers()
    watcher = RawClient(follower)
    assert ask(watcher, Call(Op.ADD_WATCH, pack("/", 1))) == [0]
    writer = three.client(other)
    writer.create("/a")
    leader.stop()
    three.leader()
    writer.retry(writer.create, "/a/b")
    writer.set("/a/b", b"x")
    writer.delete("/a/b")
    expected = [(CREATED, "/a"), (CREATED, "/a/b"), (CHANGED, "/a/b"), (DELETED, "/a/b")]
    assert [watcher.reply().event() for _ in expected] == expected


def test_a_watcher_that_never_reads_is_cut_off(one):
    watcher = RawClient(one[1], 30000)
    writer = RawClient(one[1])
    path = "/" + "x" * 500_000
    assert ask(watcher, Call(Op.ADD_WATCH, pack("/", 1))) == [0]
    assert not any(ask(writer, protocol.create(path), *[Call(Op.SET_DATA, pack(path, b"", -1))] * 110))
    one[1].await_message("does not keep up with its watch events")
    eventually(lambda: one[1].metrics()["zk_watch_count"] == "0")


def test_a_client_without_the_read_only_flag_is_answered_without_it(one):
    with socket.create_connection((HOST, one[1].client_port), 60) as connection, connection.makefile("rb") as stream:
        connection.sendall(buffer(struct.pack(">iqiq", 0, 0, 9000, 0) + buffer(bytes(16))))
        assert struct.unpack(">iii", stream.read(12)) == (36, 0, 9000)


def test_a_server_without_a_quorum_serves_read_only_clients_until_it_has_one(make):
    ensemble = make("zabra", "zabra", "zabra", **{"readonlymode.enabled": "true"})
    ensemble.start()
    survivor = ensemble[1]
    ensemble.client(survivor).create("/known", b"value")
    ensemble[2].stop()
    ensemble[3].stop()
    eventually(lambda: survivor.word("isro") == "ro")
    assert survivor.mode() == "read-only" and RawClient(survivor).timeout is None

    reader = ensemble.client(survivor, read_only=True)
    assert reader.client_state == KeeperState.CONNECTED_RO and reader.get("/known")[0] == b"value"
    for write in (reader.create, reader.sync):
        with pytest.raises(NotReadOnlyCallError):
            write("/new")

    ensemble[2].start()
    eventually(lambda: reader.client_state == KeeperState.CONNECTED)
    assert reader.create("/new") == "/new" and survivor.word("isro") == "rw"


def test_a_zoo_cfg_that_cannot_be_rewritten_only_earns_a_warning(make):
    ensemble = make("zabra", "zabra", "zabra", reconfigEnabled="true")
    # A directory in the draft's place makes the write fail. Permissions would not stop root.
    (ensemble[1].home / "zoo.cfg.draft").mkdir()
    before = ensemble[1].config.read_text()
    ensemble.start()
    ensemble[3].stop()
    ensemble.leader()
    client = ensemble.client(auth_data=[("digest", SUPER_USER)])
    client.reconfig(None, "3", None)
    eventually(lambda: "zoo.cfg could not be rewritten" in ensemble[1].log.read_text())
    eventually(lambda: ensemble[2].ids_in_dynamic_file() == [1, 2])
    assert ensemble[1].config.read_text() == before

    for myid in (1, 2):
        ensemble[myid].stop()
        ensemble[myid].start()
    assert ensemble.leader().status()["voters"] == [1, 2]
