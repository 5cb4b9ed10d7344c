"""Four-letter words and /commands."""

import json
import re
import socket
import struct

import pytest

from support.servers.ensemble import HOST
from support.servers.raw import EXISTS, GET_DATA, PING, RawClient, create, read, request
from support.waiting import eventually

GUARDED = ["cons", "crst", "dump", "srst", "stat", "wchc", "wchp"]
# Apache's fields that describe its own machinery.
LEFT_OUT = {
    "all_host_strings",
    "all_ports",
    "all_reachable_addresses",
    "all_reachable_addresses_or_all",
    "reachable_address",
    "reachable_or_one",
    "wildcard_addresses",
    "expiry_time_to_session_ids",
    "provider_null",
}


def command(server, name, **options):
    return json.loads(server.http(f"/commands/{name}", **options)[1])


def watching(server, name):
    session = RawClient(server)
    assert session.ask(create(1, name, flags=1)).error == 0
    assert session.ask(read(2, GET_DATA, name, watch=True)).error == 0
    return session


def test_reports_cover_the_connections_of_every_thread(one):
    server = one[1]
    sessions = [watching(server, f"/{number}") for number in range(4)]
    assert server.word("wchs") == "4 connections watching 4 paths\nTotal watches:4\n"
    for number, session in enumerate(sessions):
        port = session.socket.getsockname()[1]
        sid = f"{session.session:#x}"
        assert f" /127.0.0.1:{port}[1](queued=0,recved=3,sent=3,sid={sid},lop=GETD," in server.word("cons")
        assert f"{sid}\n\t/{number}\n" in server.word("wchc") and f"/{number}\n\t{sid}\n" in server.word("wchp")
        assert f"{sid}:\n\t/{number}\n" in server.word("dump")
        assert command(server, "wchp")["path_to_session_ids"][f"/{number}"] == [session.session]

    # As in Apache, each word counts as a packet too.
    server.word("srst")
    for session in sessions:
        session.ask(request(-2, PING))
    assert server.metrics()["zk_packets_received"] == "5"
    server.word("crst")
    assert "recved=4" not in server.word("stat") and server.word("cons").count("lop=NA,") == 4
    assert one.client().server_version() == (3, 9, 5)


def test_an_idle_client_keeps_its_last_xid_and_a_word_leaves_no_connection_behind(one):
    server = one[1]
    for _ in range(20):
        assert server.word("ruok") == "imok" and server.metrics()["zk_num_alive_connections"] == "1"
    session = RawClient(server)
    session.ask(read(1, EXISTS, "/"))
    session.ask(request(-2, PING))
    assert re.search(r",lop=PING,est=\d+,to=\d+,lcxid=0x1,lzxid=0x", server.word("cons"))


def test_the_trace_mask_is_kept_and_setting_it_is_guarded(make, one):
    server = one[1]
    assert server.word("gtmk") == "306"
    with socket.create_connection((HOST, server.client_port), 60) as connection:
        mask = struct.pack(">q", -2)
        connection.sendall(b"stmk" + mask[:3])
        eventually(lambda: server.metrics()["zk_num_alive_connections"] == "2")
        connection.sendall(mask[3:])
        assert connection.makefile().read() == "-2"
    with socket.create_connection((HOST, server.client_port), 60) as connection:
        connection.sendall(b"stmk\0")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile().read() == ""
    assert command(server, "gtmk", token=None) == {"command": "get_trace_mask", "error": None, "tracemask": -2}
    assert command(server, "stmk?traceMask=x")["error"] == "setTraceMask requires long traceMask argument, got x"

    guarded = make("zabra", **{"4lw.commands.whitelist": "gtmk"}).start()
    for word in ("stmk", "stmk" + "\0" * 8):
        assert guarded.word(word) == "stmk is not executed because it is not in the whitelist.\n"
    assert guarded.http("/commands/set_trace_mask?traceMask=1", token=None)[0] == 401 and guarded.word("gtmk") == "306"
    assert command(guarded, "set_trace_mask?traceMask=4")["tracemask"] == 4 and guarded.word("gtmk") == "4"


def test_what_reveals_or_changes_anything_needs_the_token_or_the_allow_list(make, one):
    server = make("zabra", **{"4lw.commands.whitelist": "dump"}).start()
    for name in GUARDED:
        assert (server.http(f"/commands/{name}", token=None)[0] == 200) == (name == "dump")
        assert (server.http(f"/commands/{name}", token="wrong")[0] == 200) == (name == "dump")
        assert ("not in the whitelist" not in server.word(name)) == (name == "dump")
        assert command(server, name)["error"] is None
    assert command(server, "mntr", token=None)["server_state"] == "standalone"
    assert command(server, "nothing") == {"command": "nothing", "error": "Unknown command: nothing"}
    assert one[1].http("/commands/icfg", token=None)[0] == 401
    assert "superDigest" in command(one[1], "icfg")["initial_configuration"]


def test_a_server_without_a_leader_says_so(make):
    server = make("zabra", "zabra", "zabra")[1]
    server.start()
    eventually(lambda: server.word("ruok") == "imok")
    assert server.word("isro") == "null" and "not currently serving" in server.word("stat")
    assert "not currently serving" in command(server, "ruok")["error"]
    assert "zookeeper.version=3.9." in server.word("envi") and command(server, "envi")["error"] is None


def shape(value):
    """The field names and types of a JSON value. Digits in keys are masked, because session ids and paths are keys."""
    if isinstance(value, dict):
        return {re.sub(r"\d+", "N", key): shape(field) for key, field in value.items() if key not in LEFT_OUT}
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    return type(value).__name__


def layout(text):
    lines = (re.sub(r"0x[0-9a-f]+|-?\d+(\.\d+)?", "N", line) for line in text.splitlines())
    return {line for line in lines if not line.startswith("Zookeeper version: ")}


@pytest.mark.apache
def test_reports_are_laid_out_as_apaches_are(make):
    ensemble = make("apache", "zabra", "zabra", **{"admin.enableServer": "true"})
    ensemble.start()
    apache, zabra = ensemble.followers()
    assert (apache.kind, zabra.kind) == ("apache", "zabra")
    _sessions = [watching(server, f"/{server.myid}") for server in (apache, zabra)]

    def sessions_only(text):
        return "\n".join(line for line in text.splitlines() if "sid=" in line)

    for word in ("ruok", "isro", "srvr", "conf", "dirs", "gtmk", "wchs", "wchc", "wchp"):
        assert layout(zabra.word(word)) == layout(apache.word(word)), word
    assert layout(sessions_only(zabra.word("cons"))) == layout(sessions_only(apache.word("cons")))
    for word in ("stat", "dump"):
        assert layout(zabra.word(word)) <= layout(apache.word(word)), word
    ours, theirs = (set(re.findall(r"^(.*?)=", server.word("envi"), re.MULTILINE)) for server in (zabra, apache))
    assert theirs ^ ours == {"os.memory.free", "os.memory.max", "os.memory.total"}
    assert zabra.metrics().keys() <= apache.metrics().keys()

    names = set(re.findall(r">(\w+)</a>", eventually(lambda: apache.http("/commands")[1])))
    served = set(re.findall(r">(\w+)</a>", zabra.http("/commands")[1]))
    absent = {"system_properties", "observer_connection_stat_reset"}
    assert names - served == absent | {"snapshot", "restore"}
    for name in sorted(served):
        theirs = shape(command(apache, name, token=None))
        ours = shape(command(zabra, name))
        if name in ("environment", "monitor"):
            assert ours.keys() <= theirs.keys(), name
        # Apache records a digest only every 128 writes, and its followers forget their initial configuration.
        elif name not in ("hash", "initial_configuration"):
            assert ours == theirs, name
