"""Clients and peers that ask too much. Each server runs under a memory cap, so unbounded growth kills it."""

import contextlib
import os
import resource
import signal
import socket
import struct
import time

import pytest

from . import raw
from .ensemble import HOST, eventually
from .raw import Raw

MEGABYTE = b"x" * 1_000_000


@pytest.fixture
def capped(make):
    def capped(servers, mebibytes):
        ensemble = make(*["zabra"] * servers, syncLimit="120")
        for server in ensemble.servers:
            server.launcher = ["prlimit", f"--data={mebibytes << 20}"]
        ensemble.start()
        return ensemble

    return capped


def assert_still_serves(server):
    assert Raw(server).ask(raw.create(1, "/still-", flags=2)).error == 0


GET_BIG = raw.read(2, raw.GET_DATA, "/big")
SET = raw.set_data(3, "/", b"")
GREEDY = {
    "reads": GET_BIG * 2000,
    "reads between writes": (SET + GET_BIG * 250) * 8,
    "multiRead": raw.multi(4, [GET_BIG] * 2000, raw.MULTI_READ) * 4,
}


@pytest.mark.parametrize("requests", GREEDY)
def test_clients_that_never_read_cost_bounded_memory(capped, requests):
    server = capped(1, 200)[1]
    Raw(server).ask(raw.create(1, "/big", MEGABYTE))
    greedy = [Raw(server) for _ in range(4)]
    for client in greedy:
        client.send(GREEDY[requests])
    for _ in range(20):
        assert_still_serves(server)


def test_a_client_that_reads_late_gets_every_reply(capped):
    client = Raw(capped(1, 200)[1])
    client.ask(raw.create(1, "/big", MEGABYTE))
    client.send(SET + GET_BIG * 250 + SET)
    assert [len(client.reply().body) // len(MEGABYTE) for _ in range(252)] == [0] + [1] * 250 + [0]


def test_endless_watches_end_the_connection(capped):
    server = capped(1, 450)[1]
    client = Raw(server)
    with pytest.raises((OSError, struct.error)):
        for number in range(600):
            client.ask(raw.read(1, raw.EXISTS, f"/{number}" + "x" * 1_000_000, watch=True))
    assert_still_serves(server)


def test_a_frame_past_the_limit_is_refused_by_its_length_alone(one):
    client = Raw(one[1])
    client.send(struct.pack(">i", 1 << 20))
    assert client.frame() == b""


def test_a_flood_of_unfinished_handshakes_costs_bounded_memory(capped):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ensemble = capped(3, 200)
    leader = ensemble.leader()
    epoch = leader.status()["epoch"]
    with contextlib.ExitStack() as flood:
        for port in [leader.client_port, leader.quorum_port, leader.election_port] * 1000:
            flood.enter_context(socket.create_connection((HOST, port), 60)).sendall(b"\0\0\0\x40\0")
        assert_still_serves(leader)
    assert leader.status()["epoch"] == epoch


def test_one_address_gets_only_its_share_of_connections(make):
    server = make("zabra", maxClientCnxns="3").start()
    clients = [eventually(lambda: (client := Raw(server)).timeout and client) for _ in range(3)]
    assert Raw(server).timeout is None
    clients[0].close()
    eventually(lambda: Raw(server).timeout)


def test_a_stalled_follower_costs_the_leader_bounded_memory(capped):
    ensemble = capped(3, 800)
    leader, stalled = ensemble.leader(), ensemble.followers()[0]
    client = Raw(leader)
    stalled.send(signal.SIGSTOP)
    for _ in range(1000):
        assert client.ask(raw.set_data(1, "/", MEGABYTE)).error == 0
    stalled.send(signal.SIGCONT)
    eventually(lambda: stalled.status().get("zxid") == leader.status()["zxid"])


def test_auth_entries_cannot_blow_up_a_multi(capped):
    server = capped(1, 200)[1]
    client = Raw(server)
    assert client.ask(raw.request(-4, 100, bytes(4) + raw.buffer("digest") + raw.buffer("u" * 16000))).error == 0
    acl = struct.pack(">i", 32) + b"".join(struct.pack(">ii4si", perms, 4, b"auth", 0) for perms in range(32))
    create = raw.request(0, raw.CREATE, raw.buffer("/n") + raw.buffer("") + acl + struct.pack(">i", raw.SEQUENTIAL))
    client.ask(raw.multi(1, [create] * 1800))
    assert server.status()["nodes"] == 4
    assert_still_serves(server)


def test_a_client_that_reads_its_backlog_slowly_is_alive(one):
    client = Raw(one[1], timeout=3000)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    assert client.ask(raw.create(1, "/big", MEGABYTE)).error == 0
    client.send(GET_BIG * 100)
    for _ in range(100):
        time.sleep(0.04)
        assert client.reply().data() == MEGABYTE


def test_idle_http_connections_cannot_use_up_the_servers_files(one):
    server = one[1]
    with contextlib.ExitStack() as held:
        for _ in range(600):
            held.enter_context(socket.create_connection((HOST, server.admin_port), 30))
        assert server.http("/livez")[0] == 200
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 330
