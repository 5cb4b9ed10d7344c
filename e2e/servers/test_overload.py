"""Clients and peers that ask too much. Where a server runs under a memory cap, unbounded growth kills it."""

import contextlib
import os
import resource
import signal
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.servers import raw
from support.servers.bad_days import fill_sessions, measuring_memory_growth, node_count
from support.servers.bystanders import PING, Impact, bystanders
from support.servers.ensemble import HOST, zabra_binary
from support.servers.heavy_load import connections, read_at_once, write_all
from support.servers.raw import RawClient
from support.waiting import eventually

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
    assert RawClient(server).ask(raw.create(1, "/still-", flags=2)).error == 0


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
    RawClient(server).ask(raw.create(1, "/big", MEGABYTE))
    greedy = [RawClient(server) for _ in range(4)]
    for client in greedy:
        client.send(GREEDY[requests])
    for _ in range(20):
        assert_still_serves(server)


def test_a_client_that_reads_late_gets_every_reply(capped):
    client = RawClient(capped(1, 200)[1])
    client.ask(raw.create(1, "/big", MEGABYTE))
    client.send(SET + GET_BIG * 250 + SET)
    assert [len(client.reply().body) // len(MEGABYTE) for _ in range(252)] == [0] + [1] * 250 + [0]


def test_endless_watches_end_the_connection(capped):
    server = capped(1, 450)[1]
    client = RawClient(server)
    with pytest.raises((OSError, struct.error)):
        for number in range(600):
            client.ask(raw.read(1, raw.EXISTS, f"/{number}" + "x" * 1_000_000, watch=True))
    assert_still_serves(server)


def test_a_frame_past_the_limit_is_refused_by_its_length_alone(one):
    client = RawClient(one[1])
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
    clients = [eventually(lambda: (client := RawClient(server)).timeout and client) for _ in range(3)]
    assert RawClient(server).timeout is None
    clients[0].close()
    eventually(lambda: RawClient(server).timeout)


@pytest.mark.slow
def test_a_stalled_follower_costs_the_leader_bounded_memory(capped):
    ensemble = capped(3, 800)
    leader = ensemble.leader()
    stalled = ensemble.followers()[0]
    client = RawClient(leader)
    stalled.send(signal.SIGSTOP)
    for _ in range(1000):
        assert client.ask(raw.set_data(1, "/", MEGABYTE)).error == 0
    stalled.send(signal.SIGCONT)
    eventually(lambda: stalled.status().get("zxid") == leader.status()["zxid"])


def test_auth_entries_cannot_blow_up_a_multi(capped):
    server = capped(1, 200)[1]
    client = RawClient(server)
    assert client.ask(raw.request(-4, 100, bytes(4) + raw.buffer("digest") + raw.buffer("u" * 16000))).error == 0
    acl = struct.pack(">i", 32) + b"".join(struct.pack(">ii4si", perms, 4, b"auth", 0) for perms in range(32))
    create = raw.request(0, raw.CREATE, raw.buffer("/n") + raw.buffer("") + acl + struct.pack(">i", raw.SEQUENTIAL))
    client.ask(raw.multi(1, [create] * 1800))
    assert server.status()["nodes"] == 4
    assert_still_serves(server)


def test_a_client_that_reads_its_backlog_slowly_is_alive(one):
    client = RawClient(one[1], timeout=3000)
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


def test_many_long_writes_at_once_cost_little_memory(make_fast):
    ensemble = make_fast(**{"zabra.memoryLimit": "1Gi"})
    ensemble.start()
    follower = ensemble.followers()[0]
    write = raw.set_data(1, "/", MEGABYTE)
    with (
        bystanders(ensemble.servers) as impact,
        connections(follower, 400) as clients,
        measuring_memory_growth(follower, impact),
        ThreadPoolExecutor(len(clients)) as pool,
    ):
        assert {reply.error for reply in pool.map(lambda client: client.ask(write), clients)} == {0}
    print(impact)
    assert impact.is_harmless() and impact.figures["MiB more"] < 150


@pytest.mark.parametrize("length, depth", [(1000, 300), (30_000, 10), (1_000_000, 1)])
def test_a_herd_that_reads_different_nodes_costs_little_memory(make_fast, length, depth):
    ensemble = make_fast("zabra")
    server = ensemble.start()
    write_all(RawClient(server), (raw.create(0, f"/{index}", bytes(length)) for index in range(200)), 1)
    with bystanders([server]) as impact, connections(server, 1000) as clients, measuring_memory_growth(server, impact):
        for index, client in enumerate(clients):
            client.send(raw.read(1, raw.GET_DATA, f"/{index % 200}") * depth)
        time.sleep(0.5)
        assert read_at_once(clients, (4 + 16 + 4 + length + 68) * depth) == 0
    print(impact)
    assert impact.is_harmless() and impact.figures["MiB more"] < 64


def test_clients_that_sit_on_long_replies_or_requests_give_way(make_fast):
    server = make_fast("zabra").start()
    client = RawClient(server)
    write_all(client, (raw.create(0, f"/{index}", MEGABYTE) for index in range(41)), 1)
    with connections(server, 40) as readers, connections(server, 20) as writers:
        for index, reader in enumerate(readers):
            reader.send(raw.read(1, raw.GET_DATA, f"/{index}") * 20)
        for writer in writers:
            writer.send(raw.set_data(1, "/", MEGABYTE)[:1000])
        assert_still_serves(server)
        assert client.ask(raw.read(1, raw.GET_DATA, "/40")).data() == MEGABYTE
        assert client.ask(raw.set_data(1, "/40", MEGABYTE)).error == 0
    for reason in ("does not read a long reply", "does not finish a long request"):
        eventually(lambda reason=reason: reason in server.log.read_text())


def test_watchers_that_read_no_events_cost_bounded_memory(make_fast):
    ensemble = make_fast("zabra", **{"zabra.memoryLimit": "256Mi"})
    server = ensemble.start()
    with bystanders([server]) as impact, connections(server, 300) as watchers:
        assert RawClient(server).ask(raw.create(1, "/watched")).error == 0
        watch_recursively(watchers, "/watched")
        write_all(RawClient(server), [raw.create(0, "/watched/" + "x" * 200, flags=raw.SEQUENTIAL)] * 40_000, 2000)
    print(impact)
    assert impact.is_harmless() and server.mebibytes("VmHWM") < 256


def test_millions_of_watches_are_hung_up_on(make_fast):
    ensemble = make_fast()
    leader = ensemble.start()
    with bystanders(ensemble.servers) as impact:
        with connections(leader, 60) as clients:
            for index, client in enumerate(clients):
                set_watches(client, (f"/{index}-{number}" for number in range(50_000)))
            eventually(lambda: leader.metrics()["zk_watch_count"] == "3000000")
        eventually(lambda: leader.metrics()["zk_watch_count"] == "0")
        eventually(lambda: leader.mebibytes() < 64)
    print(impact)
    assert impact.is_harmless()


def test_a_log_that_nobody_reads_holds_nothing_up(make):
    server = make("zabra", minSessionTimeout="50")[1]
    server.process = subprocess.Popen([zabra_binary(), "serve", server.config], stderr=subprocess.PIPE)
    eventually(server.mode)
    # Each expiry logs a line, and a pipe holds about 800 such lines.
    for _ in range(2000):
        RawClient(server, 200).close()
    eventually(lambda: server.status().get("sessions") == 0)
    assert_still_serves(server)


def watch_recursively(clients, path):
    for client in clients:
        assert client.ask(raw.request(1, raw.ADD_WATCH, raw.buffer(path) + struct.pack(">i", 1))).error == 0


def test_reads_and_pings_overtake_the_events_of_one_large_transaction(make_fast):
    ensemble = make_fast("zabra")
    server = ensemble.start()
    writer = RawClient(server)
    reader = RawClient(server)
    watcher = RawClient(server)
    assert writer.ask(raw.create(1, "/app")).error == 0
    watcher.ask(raw.read(1, raw.EXISTS, "/elsewhere", watch=True))
    with bystanders([server]) as impact, connections(server, 2000) as crowd, ThreadPoolExecutor(1) as pool:
        watch_recursively(crowd, "/app")
        event_length = 4 + 16 + 8 + 4 + len("/app/0000000000")
        hung_up = pool.submit(read_at_once, crowd, 4000 * event_length)
        sent_before = int(server.metrics()["zk_packets_sent"])
        writer.send(raw.multi(1, [raw.create(0, "/app/", flags=raw.SEQUENTIAL)] * 4000))
        while (reply := reader.ask(raw.read(1, raw.EXISTS, "/app/0000000000"))).error:
            pass
        assert watcher.ask(PING).zxid < reply.zxid
        assert int(server.metrics()["zk_packets_sent"]) - sent_before < 2000 * 4000
        assert hung_up.result() == 0
    print(impact)
    assert impact.is_harmless()


def set_watches(client, paths):
    held = struct.pack(">q", 0) + raw.strings() + raw.strings(*paths) + raw.strings()
    assert client.ask(raw.request(-8, raw.SET_WATCHES, held)).error == 0


def test_one_client_may_have_most_of_the_watches_that_a_server_has_room_for(make_fast):
    server = make_fast("zabra", **{"zabra.memoryLimit": "256Mi"}).start()
    greedy = RawClient(server)
    modest = RawClient(server)
    set_watches(modest, ["/changed"])
    for batch in range(25):
        set_watches(greedy, (f"/{batch}-{number}" for number in range(10_000)))
    # The long answer to `wchp` is never read. It must not use up the budget of clients that wait for an event.
    with socket.create_connection((HOST, server.client_port)) as asker:
        asker.sendall(b"wchp")
        time.sleep(0.5)
        assert greedy.ask(raw.create(1, "/changed")).error == 0
        assert modest.reply().event() == (1, "/changed")
    with pytest.raises((OSError, struct.error)):
        for batch in range(25, 1000):
            set_watches(greedy, (f"/{batch}-{number}" for number in range(10_000)))
    assert modest.ask(PING).error == 0


def test_long_reads_between_writes_wait_for_room_like_any_other(make_fast):
    server = make_fast("zabra").start()
    write_all(RawClient(server), (raw.create(0, f"/{index}", MEGABYTE) for index in range(300)), 1)
    with connections(server, 300) as clients, measuring_memory_growth(server, impact := Impact()):
        for index, client in enumerate(clients):
            client.send(SET, raw.read(1, raw.GET_DATA, f"/{index}"), SET)
        time.sleep(0.5)
        assert read_at_once(clients, 2 * (4 + 16 + 68) + 4 + 16 + 4 + len(MEGABYTE) + 68) == 0
    assert impact.figures["MiB more"] < 64, impact


def test_many_large_sessions_close_at_once(make_fast):
    ensemble = make_fast()
    leader = ensemble.start()
    owners = fill_sessions(leader, 500, 1_000_000)
    writer = RawClient(leader)
    with bystanders(ensemble.servers) as impact, measuring_memory_growth(leader, impact):
        for owner in owners:
            owner.send(raw.request(2, raw.CLOSE_SESSION))
        stat = writer.ask(raw.set_data(1, "/owned", b"")).body
        assert int.from_bytes(stat[-12:-8]) > 0, "a bystander's write has waited until no child was left"
        assert {owner.reply().error for owner in owners} == {0}
    print(impact)
    assert impact.is_harmless() and node_count(leader) < 100


def test_events_that_were_read_do_not_count_against_later_replies(make_fast):
    server = make_fast("zabra", **{"zabra.memoryLimit": "128Mi"}).start()
    writer = RawClient(server)
    name = "/app/" + "x" * 990
    assert writer.ask(raw.create(1, "/app", MEGABYTE)).error == 0
    with connections(server, 300) as watchers:
        for some in range(0, len(watchers), 10):
            watch_recursively(watchers[some : some + 10], f"/app/{some}")
            assert writer.ask(raw.create(1, f"/app/{some}")).error == 0
            path = name.replace("/app", f"/app/{some}")
            write_all(writer, [raw.create(0, path, flags=raw.SEQUENTIAL)] * 400)
            length = 32 + len(f"/app/{some}") + 400 * (32 + len(path) + 10)
            assert read_at_once(watchers[some : some + 10], length) == 0
        for watcher in watchers:
            watcher.send(raw.read(1, raw.GET_DATA, "/app"))
        time.sleep(1)
        assert read_at_once(watchers, 4 + 16 + 4 + len(MEGABYTE) + 68) == 0
