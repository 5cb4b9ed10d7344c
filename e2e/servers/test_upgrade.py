"""This version opens all that the last release wrote, and Apache can still take the result over afterwards."""

import signal

import pytest

from support.servers.cli import zabra
from support.servers.ensemble import released_binary
from support.servers.load import write_one_of_everything, writing
from support.servers.logs import log_with
from support.servers.operations import change_members, restore_on_a_majority, start_empty_voters
from support.servers.raw import RawClient, create
from support.servers.writes import assert_kept, write, write_everywhere
from support.waiting import eventually

# Small enough that every directory has several snapshots and logs.
SNAPSHOTS = {"snapCount": "100"}


@pytest.fixture
def released():
    if binary := released_binary():
        return binary
    pytest.skip("UPGRADES ARE NOT TESTED: this clone lacks the released commit. Try git fetch --unshallow")


@pytest.fixture(params=["stays", pytest.param("goes back to Apache", marks=pytest.mark.apache)])
def goes_back(request):
    return request.param != "stays"


def restart_as(kind, ensemble, number=signal.SIGKILL):
    servers = ensemble.running()
    for server in servers:
        server.stop(number)
    for server in servers:
        server.start(kind)
    ensemble.leader()


def hand_over(ensemble, successor):
    def leads():
        if (leader := ensemble.leader()) is not successor:
            leader.http("/handover", {"epoch": leader.status()["epoch"], "successor": successor.myid})
        return leader is successor

    eventually(leads)


def assert_apache_takes_over(ensemble):
    # Apache cannot resume a session that has a secret password.
    for client in ensemble.clients:
        client.stop()
    before = ensemble.assert_identical()
    restart_as("apache", ensemble)
    assert ensemble.assert_identical() == before
    assert_kept(ensemble.running(), write(ensemble.leader(), "under-apache", 10))


def assert_nothing_was_set_aside(ensemble):
    for server in ensemble.servers:
        assert [*server.data.glob("version-2/damaged.*"), *server.data.glob("version-2/replaced.*")] == []


def standalone(make, released):
    ensemble = make("released", **SNAPSHOTS)
    ensemble.start()
    return ensemble


def static(make, released):
    ensemble = make("released", "released", "released", **SNAPSHOTS)
    ensemble.start()
    return ensemble


def reconfigured(make, released):
    ensemble = make("released", "released", "released", "released", reconfigEnabled="true", **SNAPSHOTS)
    ensemble.start()
    ensemble[4].stop()
    ensemble.leader()
    change_members(ensemble, {"remove": {"id": 4}}, [1, 2, 3])
    eventually(lambda: all(server.dynamic_file() for server in ensemble.running()))
    return ensemble


def restored(make, released):
    source = standalone(make, released)
    write(source[1], "backed-up", 10)
    ensemble = make("released", "released", "released", **SNAPSHOTS)
    backup = zabra(source[1], "backup", binary=released).stdout
    zabra(ensemble[1], "restore", "--offline", stdin=backup, binary=released)
    (ensemble[2].data / "initialize").touch()
    assert ensemble.start().status()["epoch"] > 2**21
    return ensemble


@pytest.mark.parametrize("origin", [standalone, static, reconfigured, restored])
def test_directories_of_the_release_open_whole(make, released, origin, goes_back):
    ensemble = origin(make, released)
    servers = ensemble.running()
    owner = ensemble.client(*servers, timeout=30)
    write_one_of_everything(owner, "/everything")
    session = owner.client_id
    write_everywhere(servers, "before", 300)
    before = ensemble.assert_identical()

    def identities():
        return [(server.status()["volumeId"], server.status()["voters"]) for server in servers]

    known_as = identities()
    restart_as("zabra", ensemble)
    assert ensemble.assert_identical() == before and identities() == known_as
    eventually(lambda: owner.connected)
    assert owner.client_id == session

    # The files that this version adds must agree with the older ones at the next start too.
    acknowledged = write_everywhere(servers, "after", 300)
    restart_as("zabra", ensemble)
    assert_kept(servers, acknowledged)
    assert_nothing_was_set_aside(ensemble)
    if goes_back:
        assert_apache_takes_over(ensemble)


@pytest.mark.parametrize("origin", [standalone, restored])
def test_backups_of_the_release_are_restored_whole(make, released, origin):
    source = origin(make, released)
    client = source.client()
    write_one_of_everything(client, "/everything")
    client.stop()
    before = source.dump(source[1])
    backup = zabra(source[1], "backup", binary=released).stdout
    seen = RawClient(source[1]).ask(create(1, "/lost")).zxid

    copy = make("zabra")
    zabra(copy[1], "restore", "--offline", stdin=backup)
    assert copy.dump(copy.start()) == before
    assert RawClient(copy[1], seen=seen).ask(create(1, "/found")).zxid > seen


def test_the_commands_work_on_a_running_server_of_the_release(make, released):
    source = standalone(make, released)
    acknowledged = write(source[1], "acknowledged", 10)
    assert b"leader" in zabra(source[1], "status").stdout
    copy = start_empty_voters(make, 1, "released")
    zabra(copy[1], "restore", stdin=zabra(source[1], "backup").stdout)
    assert_kept([copy.leader()], acknowledged)


@pytest.mark.parametrize("reconfig", ["false", "true"])
def test_an_ensemble_upgrades_one_server_at_a_time_under_load(make, released, reconfig, goes_back):
    ensemble = make(*["released"] * 3, observers=["released"], reconfigEnabled=reconfig, **SNAPSHOTS)
    ensemble.start()
    with writing(ensemble.client(timeout=30)) as writer:
        for server in (ensemble[1], ensemble[2], ensemble[4], ensemble[3]):
            server.stop(signal.SIGTERM)
            writer.await_progress()
            server.start("zabra")
            # Each version must lead the other, whichever the elections happen to choose.
            for successor in (ensemble[1], ensemble[3]):
                hand_over(ensemble, successor)
                writer.await_progress()
    ensemble.assert_identical()
    assert_nothing_was_set_aside(ensemble)
    if goes_back:
        assert_apache_takes_over(ensemble)


@pytest.mark.apache
def test_apache_starts_beside_files_that_were_set_aside(three):
    backed_up = write_everywhere(three.servers, "backed-up", 10)
    backup = zabra(three[1], "backup").stdout
    write_everywhere(three.servers, "given-up", 10)
    restore_on_a_majority(three, backup)
    three.start()
    assert any(three[3].data.glob("version-2/replaced.*"))

    (path, *_) = write_everywhere(three.servers, "rotten", 10)
    three[2].stop()
    three.leader()
    log = log_with(three[2], path)
    log.write_bytes(log.read_bytes().replace(path.encode(), path.upper().encode()))
    three.start()
    assert any(three[2].data.glob("version-2/damaged.*"))

    assert_apache_takes_over(three)
    assert_kept(three.servers, [*backed_up, path])


def test_two_voters_that_stopped_between_two_epochs_serve(make, released):
    ensemble = make("released", "released")
    ensemble.start()
    acknowledged = write_everywhere(ensemble.servers, "acknowledged", 10)
    ensemble.stop()
    # A leader stores its new epoch before its follower does.
    for server, name in [(1, "acceptedEpoch"), (2, "acceptedEpoch"), (2, "currentEpoch")]:
        (ensemble[server].data / "version-2" / name).write_text("2")
    for server in ensemble.servers:
        server.start("zabra")
    ensemble.leader()
    assert_kept(ensemble.servers, acknowledged)


def test_an_edit_on_the_one_upgraded_server_does_not_overrule_the_others(make, released):
    ensemble = make("released", "released", "zabra", reconfigEnabled="true")
    ensemble.start()
    write_everywhere(ensemble.servers, "acknowledged", 10)
    ensemble.stop()
    ensemble[3].configure([ensemble[1], ensemble[3]], ensemble.settings)
    for myid in (3, 1):
        ensemble[myid].start()
    assert ensemble.leader().status()["voters"] == [1, 2, 3]
