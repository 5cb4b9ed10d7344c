"""Memory and volumes that run out."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time

import pytest
from kazoo.exceptions import QuotaExceededError, RuntimeInconsistency

from support.servers import raw
from support.servers.bad_days import fill_sessions, snapshots_sent
from support.servers.bystanders import PING, bystanders
from support.servers.ensemble import HOST, TOKEN
from support.servers.heavy_load import connections, report_of, start_load, write_all
from support.servers.raw import RawClient
from support.servers.slow_disk import SlowDisk
from support.servers.slow_link import slowly_from
from support.waiting import eventually

MIB = 1 << 20
VALUE = bytes(100_000)
TREE = "--size 100000 --nodes 1048 --parents 10 --connections 4 --depth 4"


def fill(client, value=VALUE):
    """Creates nodes until the server refuses one. Returns the paths of the nodes that were created."""
    for count in range(10_000):
        if error := client.ask(raw.create(1, f"/filler-{count}", value)).error:
            assert error == raw.QUOTA_EXCEEDED
            return [f"/filler-{index}" for index in range(count)]
    raise AssertionError("nothing was refused")


def await_state(server, resource, state):
    eventually(lambda: server.status()[resource]["state"] == state)


def limit_memory(ensemble, server, limit):
    server.configure(ensemble.servers, {**ensemble.settings, "zabra.memoryLimit": limit})


def test_the_smallest_voter_stops_the_tree_and_a_user_can_dig_out(make_fast):
    ensemble = make_fast()
    ensemble.start()
    small = ensemble.followers()[0]
    small.stop()
    limit_memory(ensemble, small, "200Mi")
    leader = ensemble.start()
    client = RawClient(leader)
    paths = fill(client)
    assert 100 < len(paths) * len(VALUE) / MIB < 120
    await_state(small, "memory", "full")
    assert 'zabra_full{resource="memory"} 1' in small.http("/metrics")[1]
    assert 'zabra_full{resource="memory"} 0' in leader.http("/metrics")[1]
    small.await_message("this server's memory is full")
    leader.await_message(f"the memory of server {small.myid} is full")

    newcomer = RawClient(small)
    assert newcomer.ask(raw.read(1, raw.GET_DATA, paths[0])).data() == VALUE
    assert newcomer.ask(raw.set_data(1, paths[0], VALUE)).error == 0
    assert newcomer.ask(raw.set_data(1, paths[0], VALUE + b"more")).error == raw.QUOTA_EXCEEDED
    counts = leader.http("/metrics")[1]
    assert 'requests_total{cause="quota"} 0' in counts and 'requests_total{cause="full"} 0' not in counts
    write_all(newcomer, (raw.delete(0, path) for path in paths[:50]))
    await_state(small, "memory", "filling")
    assert newcomer.ask(raw.create(1, "/room-again")).error == 0
    ensemble.assert_identical()


@pytest.mark.parametrize(
    "nodes", [pytest.param("--size 10 --nodes 5000000", marks=pytest.mark.slow), "--size 3000 --nodes 200000"]
)
def test_a_flood_of_creates_stays_below_the_memory_limit(make_fast, nodes):
    ensemble = make_fast(**{"zabra.memoryLimit": "256Mi"})
    ensemble.start()
    with start_load(ensemble.servers, f"create {nodes}") as flood:
        assert flood.wait(120) != 0
    for server in ensemble.servers:
        await_state(server, "memory", "full")
        assert 140 < server.mebibytes("VmHWM") < 256


def test_a_memory_limit_that_is_no_size_is_refused(make):
    server = make("zabra", **{"zabra.memoryLimit": "512"})[1]
    server.start()
    assert server.process.wait(60) != 0
    assert "such as 512Mi" in server.log.read_text()


@contextlib.contextmanager
def mounted(directory, mebibytes):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture
def on_volumes(make_fast):
    """Gives each server a file system of its own."""
    with contextlib.ExitStack() as stack:

        def on_volumes(mebibytes, *kinds, **settings):
            ensemble = make_fast(*kinds, **settings)
            for server in ensemble.servers:
                stack.enter_context(mounted(server.data, mebibytes))
                (server.data / "myid").write_text(str(server.myid))
            return ensemble

        yield on_volumes


def snapshots_of(server):
    return sorted(server.data.glob("version-2/snapshot.*"), key=lambda path: int(path.suffix[1:], 16))


def drafts_of(server):
    return list(server.data.glob("version-2/zabra.draft.*"))


def update(servers, megabytes):
    written = 0
    while written < megabytes * 10:
        written += report_of(start_load(servers, f"mix --percent-reads 0 {TREE} --seconds 1"))["requests"]


def take_all_but(server, mebibytes):
    """Fills the server's volume with a file of another program. The server must be stopped or paused."""
    space = os.statvfs(server.data)
    with (server.data / f"foreign-{mebibytes}").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, space.f_bavail * space.f_frsize - mebibytes * MIB)


@pytest.mark.root
@pytest.mark.parametrize("settings", [{}, pytest.param({"autopurge.purgeInterval": "0"}, marks=pytest.mark.slow)])
def test_a_tree_a_quarter_of_its_volume_takes_any_number_of_updates(on_volumes, settings):
    ensemble = on_volumes(400, **settings)
    ensemble.start()
    report_of(start_load(ensemble.servers, f"create {TREE}"))
    with bystanders(ensemble.servers) as impact:
        update(ensemble.servers, 3000)
    print(impact)
    assert impact.is_harmless()
    ensemble.stop()
    ensemble.start()
    ensemble.assert_identical()


@pytest.mark.root
def test_old_snapshots_give_way_at_the_start(on_volumes):
    ensemble = on_volumes(2000, "zabra")
    server = ensemble.start()
    report_of(start_load([server], f"create {TREE}"))
    update([server], 400)
    digest = eventually(lambda: (status := server.status())["sessions"] == 0 and status["digest"])
    server.stop()
    for draft in server.data.glob("version-2/zabra.draft.*"):
        draft.unlink()
    assert len(snapshots_of(server)) >= 3
    take_all_but(server, 0)
    ensemble.start()
    assert server.status()["digest"] == digest
    assert len(snapshots_of(server)) < 3
    assert RawClient(server).ask(raw.set_data(1, "/", b"")).error == 0


@pytest.mark.root
def test_the_tree_stops_at_a_third_of_its_volume(on_volumes):
    server = on_volumes(300, "zabra").start()
    client = RawClient(server)
    paths = fill(client)
    assert 95 < len(paths) * len(VALUE) / MIB < 101
    await_state(server, "volume", "full")
    with connections(server, 8) as writers:
        for start in range(0, 10_000, 100):
            for writer in writers:
                writer.send(*(raw.set_data(1, paths[(start + index) % len(paths)], VALUE) for index in range(10)))
            assert {writer.reply().error for writer in writers for _ in range(10)} == {0}
    assert "no room for a snapshot" not in server.log.read_text()
    write_all(client, (raw.delete(0, path) for path in paths))
    assert client.ask(raw.create(1, "/room-again")).error == 0


@pytest.mark.root
def test_on_a_volume_that_others_have_filled_a_user_can_dig_out(on_volumes):
    server = on_volumes(300, "zabra").start()
    client = RawClient(server, 40_000)
    paths = [f"/value-{index}" for index in range(200)]
    write_all(client, (raw.create(0, path, VALUE) for path in paths), 5)

    with server.paused():
        take_all_but(server, 15)
    server.await_message("this server's volume is full")
    assert client.ask(raw.create(1, "/no-room")).error == raw.QUOTA_EXCEEDED
    assert client.ask(raw.set_data(1, paths[0], VALUE)).error == 0

    with server.paused():
        take_all_but(server, 3)
    server.await_message("down to its reserve")
    assert RawClient(server).ask(raw.set_data(1, paths[0], VALUE)).error == raw.QUOTA_EXCEEDED
    server.await_message("refusing writes that store data")
    write_all(client, (raw.delete(0, path) for path in paths))
    eventually(lambda: client.ask(raw.create(1, "/room-again")).error == 0)


@pytest.mark.root
def test_sessions_go_on_in_the_reserve_of_a_volume_while_a_snapshot_is_written(on_volumes):
    ensemble = on_volumes(300, "zabra", snapCount="100")
    disk = SlowDisk(ensemble[1].home)
    ensemble[1].launcher = disk.launcher
    server = ensemble.start()
    with server.paused():
        take_all_but(server, 3)
    server.await_message("down to its reserve")
    disk.set(holds_drafts=True)
    while not drafts_of(server):
        assert RawClient(server).ask(raw.request(1, raw.CLOSE_SESSION)).error == 0
    for _ in range(10):
        assert RawClient(server).ask(raw.request(1, raw.CLOSE_SESSION)).error == 0
    assert drafts_of(server)


def test_a_refused_multi_has_a_result_for_each_operation(make_fast):
    ensemble = make_fast("zabra", **{"zabra.memoryLimit": "64Mi"})
    fill(RawClient(ensemble.start()))
    multi = ensemble.client().transaction()
    multi.create("/one")
    multi.create("/two")
    assert [type(result) for result in multi.commit()] == [QuotaExceededError, RuntimeInconsistency]


def test_a_stalled_backup_gives_way_to_the_memory_limit(make_fast):
    server = make_fast("zabra", **{"zabra.memoryLimit": "400Mi"}).start()
    client = RawClient(server)
    paths = fill(client)
    with socket.create_connection((HOST, server.admin_port)) as caller:
        caller.sendall(f"GET /backup HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        assert caller.recv(12) == b"HTTP/1.1 200"
        for path in paths:
            assert client.ask(raw.set_data(1, path, VALUE)).error == 0
            time.sleep(0.002)
        assert not caller.makefile("rb").read().endswith(b"0\r\n\r\n")
    assert server.mebibytes("VmHWM") < 400


def test_a_snapshot_on_a_stalled_disk_gives_way_to_the_memory_limit(make_fast):
    ensemble = make_fast("zabra", **{"zabra.memoryLimit": "400Mi"})
    disk = SlowDisk(ensemble[1].home)
    ensemble[1].launcher = disk.launcher
    server = ensemble.start()
    client = RawClient(server)
    paths = fill(client)
    eventually(lambda: not drafts_of(server))
    disk.set(holds_drafts=True)
    for path in paths * 2:
        assert client.ask(raw.set_data(1, path, VALUE)).error == 0
        time.sleep(0.001)
    server.await_message("putting off a snapshot")
    assert server.mebibytes("VmHWM") < 400


def test_a_tree_that_is_past_a_lowered_memory_limit_still_gets_its_snapshots(make_fast):
    ensemble = make_fast("zabra")
    server = ensemble.start()
    report_of(start_load([server], f"create {TREE}"))
    server.stop()
    disk = SlowDisk(server.home)
    server.launcher = disk.launcher
    server.configure([], {**ensemble.settings, "zabra.memoryLimit": "100Mi"})
    ensemble.start()
    disk.set(bytes_per_second=100 * MIB)
    newest = snapshots_of(server)[-1:]
    with start_load([server], "mix --percent-reads 0 --size 100000 --nodes 1 --rate 300 --seconds 60") as load:
        eventually(lambda: snapshots_of(server)[-1:] != newest)
        load.kill()


@pytest.mark.parametrize("value", [VALUE, pytest.param(VALUE[1:], marks=pytest.mark.slow)], ids=["as long", "shorter"])
def test_updates_give_way_to_a_snapshot_that_a_member_is_slow_to_take(make_fast, value):
    ensemble = make_fast(**{"zabra.memoryLimit": "400Mi", "zabra.failureTimeout": "300000"})
    leader = ensemble.start()
    wiped = ensemble.followers()[0]
    wiped.stop()
    wiped.wipe()
    client = RawClient(leader)
    before = snapshots_sent(leader)
    paths = fill(client)
    with slowly_from(leader, wiped):
        wiped.start()
        eventually(lambda: snapshots_sent(leader) > before)
        wiped.send(signal.SIGSTOP)
        assert {client.ask(raw.set_data(1, path, value)).error for path in paths} == {0, raw.QUOTA_EXCEEDED}
        assert leader.mebibytes("VmHWM") < 400
        wiped.send(signal.SIGCONT)
        ensemble.leader()
    eventually(lambda: client.ask(raw.set_data(1, paths[0], value)).error == 0)
    assert snapshots_sent(leader) == before + 1


def update_until(client, paths, condition):
    """Updates the nodes in turn until the condition holds.

    A snapshot in progress keeps each old version, so it soon holds a second tree's worth of memory.
    """
    for path in itertools.islice(itertools.cycle(paths), 30 * len(paths)):
        error = client.ask(raw.set_data(1, path, VALUE)).error
        if condition(error):
            return
        time.sleep(0.001)
    raise AssertionError("the updates did not bring it about")


def hold_a_snapshot_that_must_finish(ensemble, small):
    """Starts the ensemble, and stalls a snapshot on `small` that the server cannot put off.

    A server puts a snapshot off only once, so this stalls two in a row. Returns the slow disk and the nodes' paths.
    """
    limit_memory(ensemble, small, "256Mi")
    disk = SlowDisk(small.home)
    small.launcher = disk.launcher
    client = RawClient(ensemble.start(), 40_000)
    paths = [f"/value-{index:04}" for index in range(1450)]
    for path in paths:
        eventually(lambda path=path: client.ask(raw.create(1, path, VALUE)).error == 0)
    eventually(lambda: small.status()["zxid"] == ensemble.leader().status()["zxid"])
    time.sleep(0.2)
    eventually(lambda: not drafts_of(small))
    disk.set(holds_drafts=True)
    update_until(client, paths, lambda _: "putting off a snapshot" in small.log.read_text())
    disk.set()
    eventually(lambda: not drafts_of(small))
    disk.set(holds_drafts=True)
    update_until(client, paths, lambda _: drafts_of(small))
    return disk, paths


@pytest.mark.parametrize("index", [0, pytest.param(-1, marks=pytest.mark.slow)], ids=["voter", "observer"])
def test_a_member_stays_behind_rather_than_run_out_of_memory_during_a_snapshot(make_fast, index):
    ensemble = make_fast(observers=["zabra"], syncLimit="100")
    small = ensemble.servers[index]
    disk, paths = hold_a_snapshot_that_must_finish(ensemble, small)
    leader = ensemble.leader()
    small.send(signal.SIGSTOP)
    write_all(RawClient(leader), (raw.set_data(0, path, VALUE) for path in paths), 5)
    small.send(signal.SIGCONT)
    eventually(lambda: small.mebibytes() > 230)
    time.sleep(2)
    disk.set()
    eventually(lambda: small.status()["zxid"] == leader.status()["zxid"], 60)
    assert small.mebibytes("VmHWM") < 256


def test_a_snapshot_that_stands_still_does_not_keep_a_voter_behind(make_fast):
    ensemble = make_fast()
    small = ensemble[1]
    _, paths = hold_a_snapshot_that_must_finish(ensemble, small)
    leader = ensemble.leader()
    small.send(signal.SIGSTOP)
    write_all(RawClient(leader), (raw.set_data(0, path, VALUE) for path in paths), 5)
    small.send(signal.SIGCONT)
    eventually(lambda: small.status()["zxid"] == leader.status()["zxid"], 30)
    assert drafts_of(small) and small.mebibytes("VmHWM") < 256


def test_a_voter_whose_snapshot_takes_its_last_memory_joins_a_new_leader(make_fast):
    ensemble = make_fast()
    small = ensemble[1]
    _, paths = hold_a_snapshot_that_must_finish(ensemble, small)
    leader = ensemble.leader()
    assert leader is not small
    client = RawClient(leader, 40_000)

    def stays_refused(error):
        if error == 0:
            return False
        time.sleep(0.5)
        return client.ask(raw.set_data(1, paths[0], VALUE)).error == raw.QUOTA_EXCEEDED

    update_until(client, paths, stays_refused)
    eventually(lambda: len({server.status()["zxid"] for server in ensemble.servers}) == 1)
    leader.stop()
    assert "no quorum has joined" not in ensemble.leader().log.read_text()
    assert RawClient(small).ask(raw.delete(1, paths[0])).error == 0
    assert drafts_of(small)


def test_a_backup_of_a_tree_that_is_past_a_lowered_memory_limit_is_whole(make_fast):
    ensemble = make_fast("zabra")
    server = ensemble.start()
    paths = [f"/value-{index:04}" for index in range(1000)]
    write_all(RawClient(server), (raw.create(0, path, VALUE) for path in paths), 5)
    server.stop()
    server.configure([], {**ensemble.settings, "zabra.memoryLimit": "100Mi"})
    ensemble.start()
    client = RawClient(server)
    with socket.create_connection((HOST, server.admin_port)) as caller:
        headers = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close"
        caller.sendall(f"GET /backup HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert caller.recv(12) == b"HTTP/1.1 200"
        for path in paths[-100:]:
            assert client.ask(raw.set_data(1, path, VALUE)).error == 0
            time.sleep(0.01)
        assert caller.makefile("rb").read().endswith(b"0\r\n\r\n")


@pytest.mark.parametrize("mebibytes, nodes", [(128, 500), (256, 1300)])
@pytest.mark.slow
def test_a_small_server_under_heavy_traffic_stays_below_its_memory_limit(make_fast, mebibytes, nodes):
    ensemble = make_fast(**{"zabra.memoryLimit": f"{mebibytes}Mi"})
    ensemble.start()
    tree = f"--size 100000 --nodes {nodes} --parents 10"
    report_of(start_load(ensemble.servers, f"create {tree} --connections 2 --depth 2"))
    with start_load(ensemble.servers, f"mix --percent-reads 30 {tree} --connections 64 --depth 16 --seconds 6") as load:
        print("the load ended with", load.wait(60))
    peaks = [server.mebibytes("VmHWM") for server in ensemble.servers]
    print(peaks)
    assert max(peaks) < mebibytes


@pytest.mark.slow
def test_memory_follows_ephemerals_down(make_fast):
    server = make_fast("zabra").start()
    (owner,) = fill_sessions(server, 1, 1_400_000)
    write_all(owner, (raw.delete(0, f"/owned/{index:010}") for index in range(1_400_000) if index % 50))
    eventually(lambda: owner.ask(PING).error == 0 and server.mebibytes() < 64)


@pytest.mark.root
@pytest.mark.slow
def test_a_follower_with_a_small_volume_for_its_log_falls_behind_and_lives(make_fast):
    ensemble = make_fast()
    small = ensemble[1]
    others = ensemble.servers[1:]
    (logs := small.home / "logs").mkdir()
    small.configure(ensemble.servers, {**ensemble.settings, "dataLogDir": str(logs)})
    with mounted(logs, 64):
        ensemble.start()
        tree = "--size 100000 --nodes 3000 --parents 10 --connections 4 --depth 16"
        for work in ("create", "mix --percent-reads 0 --seconds 8"):
            with start_load(others, f"{work} {tree}") as load:
                print("the load ended with", load.wait(60))
        assert small.process.poll() is None
        eventually(lambda: small.status()["zxid"] == others[0].status()["zxid"])
