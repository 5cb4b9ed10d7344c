"""`zabra top` and `zabra clients`: who is doing what."""

import contextlib
import itertools
import json
import socket
import subprocess
import time

import pytest

from support.servers import raw
from support.servers.cli import environment, zabra
from support.servers.ensemble import HOST, OWN_HOSTS, TOKEN, zabra_binary
from support.servers.raw import RawClient
from support.waiting import eventually

HOSTILE = "\x1b[2J\n\u202e"


def top_during(server, work, *arguments, code=0):
    """Calls `work` again and again while `zabra top` runs. Returns what that printed, and its notes."""
    command = [zabra_binary(), "top", "--interval", "1", *map(str, arguments)]
    with subprocess.Popen(command, env=environment(server), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as top:
        while top.poll() is None:
            work()
            time.sleep(0.02)
        printed, notes = top.communicate()
    assert top.returncode == code, notes
    return printed.decode(), notes.decode()


def by(key, rows):
    return {row[key]: row for row in rows}


def log_in(client, credential):
    assert client.ask(raw.request(-4, 100, bytes(4) + raw.buffer("digest") + raw.buffer(credential))).error == 0


def test_top_names_the_busiest_sessions_and_paths(one):
    server = one[1]
    reader, writer, idler = RawClient(server), RawClient(server), RawClient(server)
    log_in(writer, "app:secret")
    for path in ("/hot", "/a", "/b"):
        writer.ask(raw.create(1, path, bytes(1000)))
    passers_by = set()

    def work():
        for _ in range(3):
            reader.ask(raw.read(1, raw.GET_DATA, "/hot"))
        writer.ask(raw.multi(1, [raw.set_data(0, "/a", bytes(20_000)), raw.set_data(0, "/b", b"")]))
        idler.ask(raw.request(-2, raw.PING))
        with contextlib.closing(RawClient(server)) as passing:
            passing.ask(raw.multi(1, [raw.read(0, raw.GET_DATA, "/b")], raw.MULTI_READ))
            passers_by.add(hex(passing.session))

    printed, notes = top_during(server, work, "--json", "--count", 2, "--limit", 100)
    rounds = [json.loads(line) for line in printed.splitlines()]
    assert len(rounds) == 2 and notes == ""
    for found in rounds:
        sessions, paths = by("session", found["sessions"]), by("path", found["paths"])
        reads, writes = sessions.pop(hex(reader.session)), sessions.pop(hex(writer.session))
        assert found["sessions"][0] == reads and found["paths"][0]["path"] == "/hot"
        assert reads["address"] == f"{HOST}:{reader.socket.getsockname()[1]}"
        assert (reads["writes"], reads["identities"], writes["reads"]) == (0, [], 0)
        assert writes["identities"] == ["digest:app"]
        assert sessions and set(sessions) <= passers_by
        assert found["total"]["reads"] == reads["reads"] + len(sessions) and found["sampledOneIn"] == 1
        assert paths["/hot"]["reads"] == reads["reads"] and paths["/b"]["reads"] == len(sessions)
        assert paths["/a"]["writes"] == paths["/b"]["writes"] == writes["writes"] == found["total"]["writes"]
        assert 1000 * reads["reads"] < paths["/hot"]["bytesOut"] < reads["bytesOut"] < 1100 * reads["reads"]

    found = json.loads(top_during(server, work, "--json", "--sort", "bytes", "--limit", 1)[0])
    assert [*by("session", found["sessions"]), *by("path", found["paths"])] == [hex(writer.session), "/a"]


def test_top_samples_a_flood_of_distinct_paths_and_adds_them_up_by_depth(one):
    client = RawClient(one[1])
    numbers = itertools.count()

    def flood():
        paths = ["/rare" if number % 4 == 0 else f"/locks/{number}" for number in itertools.islice(numbers, 2000)]
        client.send(*(raw.read(1, raw.EXISTS, path) for path in paths))
        for _ in paths:
            client.reply()

    found = json.loads(top_during(one[1], flood, "--json", "--depth", 1)[0])
    assert [row["path"] for row in found["paths"]] == ["/locks", "/rare"] and found["sampledOneIn"] > 1
    assert found["paths"][0]["reads"] == pytest.approx(0.75 * found["total"]["reads"], rel=0.15)


def test_clients_shows_each_connection_and_no_text_steers_a_terminal(one):
    server = one[1]
    owner, stuck = RawClient(server, timeout=7000), RawClient(server)
    log_in(owner, f"{HOSTILE}:secret")
    log_in(stuck, f"{'é' * 5000}:secret")
    owner.ask(raw.create(1, "/mine", bytes(500_000), raw.EPHEMERAL))
    for path in ("/mine", "/other"):
        owner.ask(raw.read(1, raw.EXISTS, path, watch=True))
    stuck.send(*[raw.read(1, raw.GET_DATA, "/mine")] * 100)

    def listed(*arguments):
        return json.loads(zabra(server, "clients", "--json", *arguments).stdout)

    with socket.create_connection((HOST, server.client_port)):
        eventually(lambda: listed()["count"] == 3 and listed("--sort", "unsent")["connections"][0]["unsentBytes"])
        rows = by("session", listed()["connections"])
    assert set(rows) == {hex(owner.session), hex(stuck.session), None}
    expected = {"server": 1, "timeoutMs": 7000, "identities": [f"digest:{HOSTILE}"], "watches": 2, "ephemerals": 1}
    assert (expected | {"reads": 3, "writes": 1, "queued": 0}).items() <= rows[hex(owner.session)].items()
    assert rows[hex(stuck.session)]["waitingBytes"] > 0 and len(rows[hex(stuck.session)]["identities"][0]) < 300
    for order, first in (("watches", owner), ("ephemerals", owner), ("unsent", stuck)):
        assert list(by("session", listed("--sort", order, "--limit", 1)["connections"])) == [hex(first.session)]

    table = zabra(server, "clients").stdout.decode()
    top, _ = top_during(server, lambda: owner.ask(raw.read(1, raw.EXISTS, f"/{HOSTILE}")))
    assert top.startswith("Server 1, over 1 s.") and top.count(r"\u{1b}[2J\n\u{202e}") == 2
    for printed in (table, top):
        assert r"digest:\u{1b}[2J\n\u{202e}" in printed and not {"\x1b", "\u202e"} & set(printed)
        assert "secret" not in printed and "=" not in printed, "neither a password nor its hash is shown"


def test_the_calls_need_the_token_and_a_caller_that_hangs_up_frees_its_place(one):
    server = one[1]
    for name in ("top", "clients"):
        assert server.http(f"/{name}", token=None)[0] == 401
        zabra(server, name, "--admin", f"{HOST}:{server.admin_port}", code=4)
    for bad in ("/top?seconds=0", "/top?seconds=301", "/top?sort=size", "/top?second=1", "/clients?limit=10001"):
        assert server.http(bad)[0] == 400

    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection((HOST, server.admin_port))) for _ in range(5)]
        for caller in callers:
            caller.sendall(
                f"GET /top?seconds=300 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
            )
        eventually(lambda: server.http("/top?seconds=1")[0] == 503)
    eventually(lambda: server.http("/top?seconds=1")[0] == 200)


def test_all_adds_the_members_up_and_whoever_is_left_out_is_named(make):
    ensemble = make("zabra", "zabra", "zabra")
    for server in ensemble.servers:
        server.host = OWN_HOSTS[server.myid - 1]
        server.admin_port = ensemble[1].admin_port
    for server in ensemble.servers:
        server.configure(ensemble.servers, {"admin.serverAddress": server.host})
    ensemble.start()
    clients = [ensemble.client(server) for server in ensemble.servers]

    printed, _ = top_during(ensemble[1], lambda: [client.exists("/shared") for client in clients], "--all", "--json")
    found = json.loads(printed)
    assert (found["servers"], found["leftOut"], set(by("server", found["sessions"]))) == ([1, 2, 3], [], {1, 2, 3})
    assert [(row["path"], row["reads"]) for row in found["paths"]] == [("/shared", found["total"]["reads"])]

    alone = zabra(ensemble[2], "clients")
    assert b"Server 2 only" in alone.stderr and b"Servers 1, 3: not asked. --all" in alone.stderr
    assert hex(clients[1].client_id[0]) in alone.stdout.decode()
    assert hex(clients[0].client_id[0]) not in alone.stdout.decode()

    ensemble[3].stop()
    partial = zabra(ensemble[1], "clients", "--all", "--json", code=8)
    assert b"Server 3 is left out" in partial.stderr
    assert {"servers": [1, 2], "leftOut": [3]}.items() <= json.loads(partial.stdout).items()


def test_all_does_not_count_one_server_as_another_on_the_same_host(three):
    result = zabra(three[1], "clients", "--all", "--json", code=8)
    assert json.loads(result.stdout)["servers"] == [1] and b"another server holds port" in result.stderr
