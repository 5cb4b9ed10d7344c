"""Directories as old versions of Apache and people leave them. A start either serves one, or changes nothing in it."""

import os
import shutil
import socket
import struct
import subprocess

import pytest

from support.servers.ensemble import HOST, zabra_binary
from support.servers.old_files import (
    CLOSE_SESSION,
    CREATE_SESSION,
    EPOCH,
    SET_DATA,
    create,
    empty_snapshot,
    log,
    put,
    sized,
    transaction,
)
from support.servers.writes import assert_kept, write
from support.waiting import eventually

TRUST = {"snapshot.trust.empty": "true"}
SOUND = {"snapshot.0": empty_snapshot(), "log.1": log([create(1, "/old", b"x")])}
OLD_FORMS = [
    create(1, "/old", b"x"),
    create(2, "/old/a", b""),
    create(3, "/old/b", b"", parent_cversion=-1),
    transaction(4, CREATE_SESSION, struct.pack(">i", 30000)),
    create(5, "/old/gone", b"", ephemeral=True),
    transaction(6, CLOSE_SESSION, b""),
]


def state_of(server):
    """The name, the time of change and the bytes of all that is in the server's home, apart from its output."""
    paths = (path for path in server.home.rglob("*") if path != server.log)
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def refusal(server):
    """Starts the server, checks that it is refused and changes nothing, and returns its last line."""
    before = state_of(server)
    command = [zabra_binary(), "serve", server.config]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1, result.stderr
    assert state_of(server) == before
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("kind", ["zabra", pytest.param("apache", marks=[pytest.mark.slow, pytest.mark.apache])])
@pytest.mark.parametrize("first", [{"snapshot.0": empty_snapshot()}, {}], ids=["snapshot", "trust"])
def test_the_records_of_apache_3_3_are_read(make, kind, first):
    one = make(kind, **({} if first else TRUST))
    put(one[1].data, first | {"log.1": log(OLD_FORMS)})
    one.start()
    client = one.client()
    data, stat = client.get("/old")
    assert (data, stat.cversion, stat.pzxid, sorted(client.get_children("/old"))) == (b"x", 4, 6, ["a", "b"])
    assert client.create("/old/n", sequence=True) == "/old/n0000000003"


def test_an_ensemble_without_snapshots_or_epoch_files_needs_trust_only_once(make):
    three = make("zabra", "zabra", "zabra")
    for server in three.servers:
        server.configure(three.servers, TRUST | {"dataLogDir": server.home / "logs"})
        put(server.data_log, {"log.100000001": log([create(EPOCH + 1, "/old", b"x", 1)])})
    acknowledged = write(three.start(), "acknowledged", 3)
    three.stop()
    for server in three.servers:
        server.configure(three.servers, {"dataLogDir": server.home / "logs"})
    three.start()
    assert_kept(three.servers, acknowledged)
    assert three.client().get("/old")[0] == b"x"
    assert not list(three.root.rglob("damaged.*"))


def test_what_lies_about_beside_a_history_is_left_alone(make):
    one = make("zabra")
    strays = ["log.1.bak", "log.old", "snapshot.zz", "snapshot.ffffffffffffffff", "currentEpoch.tmp"]
    put(one[1].data, SOUND | dict.fromkeys(strays, empty_snapshot()) | {"log.2": b"", "snapshot.1": b"ZKSN"})
    history = one[1].data / "version-2"
    (history / "lost+found").mkdir(mode=0)
    (history / "latest").symlink_to("nowhere")
    one.start()
    assert one.client().get("/old")[0] == b"x"
    assert all((history / name).exists() for name in strays)


def after_sound(record):
    return SOUND | {"log.2": log([record])}


# Each case has the files, the settings, and the file that the refusal names.
UNUSABLE = {
    "unknown-record": (after_sound(transaction(2, 77, b"")), {}, "log.2"),
    "short-record": (after_sound(transaction(2, SET_DATA, sized(b"/old"))), {}, "log.2"),
    "negative-zxid": (after_sound(create(-EPOCH + 1, "/b", b"")), {}, "log.2"),
    "gap": (SOUND | {"log.5": log([create(5, "/b", b"")])}, {}, "log.5"),
    "no-snapshot": ({"log.1": SOUND["log.1"]}, {}, "log.1"),
    "trusted-middle": ({"log.9": log([create(9, "/b", b"")])}, TRUST, "log.9"),
    "trusted-later-epoch": ({"log.700000001": log([create(7 * EPOCH + 1, "/b", b"")])}, TRUST, "log.700000001"),
    "trusted-wrong-digest": ({"log.1": log([create(1, "/b", b"", 1) + struct.pack(">iq", 2, 5)])}, TRUST, "log.1"),
    "half-a-snapshot": (SOUND | {"snapshot.200000000": empty_snapshot()[:99]}, {}, "snapshot.200000000"),
    "renamed-log": (SOUND | {"log.2.bak": log([create(2, "/b", b"")])}, {}, "log.2.bak"),
    "huge-epoch": (SOUND | {"acceptedEpoch": b"5000000000"}, {}, "acceptedEpoch"),
}


@pytest.mark.parametrize("voters", [1, 3])
@pytest.mark.parametrize("case", UNUSABLE)
def test_files_of_apaches_that_cannot_be_used_are_named_and_not_set_aside(make, case, voters):
    files, settings, name = UNUSABLE[case]
    server = make(*["zabra"] * voters, **settings)[1]
    put(server.data, files | {"zabra.draft": b""})
    (server.data / "initialize").touch()
    assert f"version-2/{name}" in refusal(server)


def test_a_member_on_whose_files_apache_would_not_start_either_copies_the_leader(make):
    three = make("zabra", "zabra", "zabra")
    for server in three.servers:
        put(server.data, {"snapshot.0": empty_snapshot(), "log.100000001": log([create(EPOCH + 1, "/old", b"x")])})
    rotten = three[3].data / "version-2/log.100000001"
    rotten.write_bytes(rotten.read_bytes().replace(b"/old", b"/odd"))
    three.start()
    assert three.client(three[3]).get("/old")[0] == b"x"
    assert rotten.with_name(f"damaged.{rotten.name}").exists()


@pytest.mark.parametrize("files", [SOUND, None], ids=["apaches", "new"])
@pytest.mark.parametrize("port", ["client_port", "quorum_port", "election_port"])
def test_a_taken_port_stops_the_start_before_any_change(make, port, files):
    server = make("zabra", "zabra", "zabra")[1]
    if files:
        put(server.data, files)
    (server.data / "initialize").touch()
    with socket.create_server((HOST, getattr(server, port))):
        assert f"cannot listen on {HOST}:{getattr(server, port)}" in refusal(server)


def test_a_slow_load_answers_probes_keeps_no_caller_waiting_and_loses_its_port_without_a_change(make):
    server = make("zabra", "zabra", "zabra")[1]
    put(server.data, SOUND)
    # The load waits for this pipe.
    os.mkfifo(pipe := server.data / "version-2/acceptedEpoch")
    before = state_of(server)
    server.start()
    with pipe.open("w") as epoch:
        assert server.role() == "loading"
        with socket.create_connection((HOST, server.quorum_port), 10) as connection:
            assert connection.recv(1) == b""
        for port in (server.client_port, server.election_port):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((HOST, port), 10)
        with socket.create_server((HOST, server.client_port)):
            epoch.write("1")
            epoch.close()
            assert server.process.wait(30) == 1
    assert "cannot listen" in server.log.read_text()
    assert state_of(server) | {pipe: None} == before | {pipe: None}


@pytest.mark.parametrize(
    ("name", "make_entry", "words"),
    [
        ("version-2", lambda path: path.touch(), "is not a directory"),
        ("version-2", lambda path: path.symlink_to("/no/such/disk"), "is a link to /no/such/disk"),
        ("version-2/log.2", lambda path: path.symlink_to("/no/such/disk"), "is a link to /no/such/disk"),
        ("version-2/snapshot.1", lambda path: path.mkdir(), "is a directory"),
        ("version-2/zabra.draft", lambda path: path.mkdir(), "is a directory"),
        ("initialize", lambda path: path.mkdir(), "is a directory"),
    ],
)
def test_an_entry_of_the_wrong_kind_is_named(make, name, make_entry, words):
    server = make("zabra")[1]
    if name != "version-2":
        put(server.data, SOUND)
    make_entry(server.data / name)
    assert f"{name} {words}" in refusal(server)


@pytest.mark.parametrize(
    ("in_data", "in_logs", "words"),
    [(["log.1"], ["snapshot.0"], "swap dataDir and dataLogDir"), ([], ["snapshot.0"], "holds snapshots")],
)
def test_files_in_the_other_directory_are_refused(make, in_data, in_logs, words):
    server = make("zabra")[1]
    server.configure([], {"dataLogDir": server.home / "logs"})
    put(server.data, {name: SOUND[name] for name in in_data})
    put(server.data_log, {name: SOUND[name] for name in in_logs})
    assert words in refusal(server)


def test_a_key_store_that_cannot_be_read_changes_nothing(make):
    server = make("zabra", secureClientPort="1", **{"ssl.keyStore.location": "/no/such.pem"})[1]
    put(server.data, SOUND)
    assert "ssl." in refusal(server)


@pytest.mark.parametrize(
    ("name", "mode", "words"), [("log.1", 0o444, "write to"), ("snapshot.0", 0, "read"), ("", 0o555, "write to")]
)
def test_a_file_that_this_user_may_not_use_is_named(make, name, mode, words):
    server = make("zabra")[1]
    put(server.data, SOUND)
    path = server.data / "version-2" / name
    before = state_of(server)
    path.chmod(mode)
    # Without these two capabilities, root is bound by a file's mode as any owner is.
    if os.geteuid() == 0:
        server.launcher = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    server.start()
    assert server.process.wait(30) == 1
    path.chmod(0o755)
    assert f"may not {words} {path}" in server.log.read_text()
    assert state_of(server) == before


@pytest.mark.slow
@pytest.mark.apache
@pytest.mark.parametrize("voters", [1, 3])
def test_a_start_beside_a_running_apache_leaves_its_directory_untouched(make, voters):
    ensemble = make(*["apache"] * voters)
    acknowledged = write(ensemble.start(), "acknowledged", 10)
    with ensemble[1].paused():
        assert "stop it first" in refusal(ensemble[1])
    assert_kept(ensemble.servers, acknowledged)


@pytest.mark.slow
@pytest.mark.apache
def test_apaches_digests_show_that_a_log_of_a_later_epoch_holds_the_whole_history(make):
    three = make("apache", "apache", "apache", **TRUST)
    for server in three.servers:
        put(server.data, {"acceptedEpoch": b"6", "currentEpoch": b"6"})
    acknowledged = write(leader := three.start(), "acknowledged", 10)
    eventually(lambda: list(leader.data.glob("version-2/log.*")))
    three.stop()

    one = make("zabra", **TRUST)
    put(one[1].data, {})
    [whole] = leader.data.glob("version-2/log.*")
    assert int(whole.suffix[1:], 16) > 6 * EPOCH
    shutil.copy(whole, one[1].data / "version-2")
    assert_kept([one.start()], acknowledged)
