"""Members that are far behind."""

import signal
import time

import pytest

from support.servers import raw
from support.servers.bad_days import MEGABYTE, fill_sessions, node_count, snapshots_sent, with_slow_disks
from support.servers.bystanders import bystanders
from support.servers.heavy_load import report_of, start_load, steady_writes, write_all
from support.servers.logs import logged_cxids
from support.servers.operations import hand_over
from support.servers.raw import RawClient
from support.servers.slow_disk import SlowDisk
from support.servers.slow_link import slowly_from
from support.waiting import eventually

TREE = "--size 100000 --nodes 2000 --parents 10 --connections 4 --depth 4"


def write_megabytes(server, count):
    client = RawClient(server)
    for _ in range(count):
        assert client.ask(raw.set_data(1, "/zookeeper", bytes(MEGABYTE))).error == 0


def outrun_the_logs(leader, away):
    """Writes until the leader has purged what `away` would need."""
    last = max(int(path.suffix[1:], 16) for path in away.data.glob("version-2/log.*")) + 10_000
    while min(int(path.suffix[1:], 16) for path in leader.data.glob("version-2/log.*")) < last:
        report_of(start_load([leader], f"mix --percent-reads 0 {TREE} --seconds 1"))


@pytest.mark.parametrize("kind", ["zabra", pytest.param("apache", marks=pytest.mark.apache)])
def test_a_gap_that_only_the_leaders_log_covers_needs_no_snapshot(make_fast, kind):
    ensemble = make_fast()
    leader = ensemble.start()
    write_megabytes(leader, 1)
    away = ensemble.followers()[0]
    away.await_logged("/zookeeper")
    away.stop()
    before = snapshots_sent(leader)
    write_megabytes(leader, 50)
    away.start(kind)
    ensemble.leader()
    assert snapshots_sent(leader) == before
    ensemble.assert_identical()


def test_a_new_leader_brings_a_voter_level_that_it_cannot_do_without(make_fast):
    ensemble = make_fast(snapCount="1000000", **{"autopurge.purgeInterval": "0", "zabra.memoryLimit": "512Mi"})
    leader = ensemble.start()
    away, other = ensemble.followers()
    write_megabytes(leader, 1)
    away.await_logged("/zookeeper")
    away.stop()
    write_megabytes(leader, 250)
    leader.stop()
    disk = SlowDisk(away.home)
    disk.set(bytes_per_second=100 * MEGABYTE)
    away.launcher = disk.launcher
    away.start()
    assert ensemble.leader() is other
    assert snapshots_sent(other) == 0
    assert away.mebibytes("VmHWM") < 150
    ensemble.assert_identical()


@pytest.mark.slow
def test_a_wiped_voter_with_a_slow_disk_catches_up_with_one_snapshot(make_fast):
    ensemble = make_fast()
    disks = with_slow_disks(ensemble)
    leader = ensemble.start()
    wiped, other = ensemble.followers()
    wiped.stop()
    wiped.wipe()
    disks[wiped].set(bytes_per_second=50 * MEGABYTE)
    with steady_writes([leader, other], 40, nodes=2000), bystanders([leader, other]) as impact:
        before = snapshots_sent(leader)
        wiped.start()
        eventually(lambda: wiped.role() == "follower" and RawClient(wiped).timeout, 120)
    assert impact.is_harmless() and snapshots_sent(leader) == before + 1


@pytest.fixture
def far_behind(make_fast, request):
    """An ensemble with a tree of 200 MB, and a stopped follower that the leader can bring back only by a snapshot.

    With the parameter "log", the third server keeps all of its logs.
    """
    ensemble = make_fast()
    leader = ensemble.start()
    away, other = ensemble.followers()
    if getattr(request, "param", None) == "log":
        other.stop()
        other.configure(ensemble.servers, {**ensemble.settings, "autopurge.purgeInterval": "0"})
        assert ensemble.start() is leader
    report_of(start_load([away], f"create {TREE}"))
    away.stop()
    outrun_the_logs(leader, away)
    return ensemble, leader, away


def test_installing_a_snapshot_does_not_double_a_server(far_behind):
    ensemble, leader, away = far_behind
    before = snapshots_sent(leader)
    away.start()
    ensemble.leader()
    assert snapshots_sent(leader) == before + 1
    assert away.mebibytes("VmHWM") < 1.5 * 200
    assert away.status()["digest"] == leader.status()["digest"]


@pytest.mark.parametrize("far_behind", ["snapshot", pytest.param("log", marks=pytest.mark.slow)], indirect=True)
def test_a_server_whose_snapshot_is_cut_short_comes_back_by_what_the_next_leader_has(far_behind, request):
    ensemble, leader, away = far_behind
    other = next(server for server in ensemble.running() if server is not leader)
    with slowly_from(leader, away):
        away.start()
        eventually(lambda: "freeing the tree" in away.log.read_text())
        away.send(signal.SIGSTOP)
        hand_over(leader, other)
    away.send(signal.SIGCONT)
    ensemble.leader()
    assert away.status()["digest"] == other.status()["digest"]
    has_restarted = "starting again to load the tree" in away.log.read_text()
    assert has_restarted == (request.node.callspec.params["far_behind"] == "log")


def test_a_leader_whose_disk_stays_stalled_hands_over(make_fast):
    ensemble = make_fast(syncLimit="2")
    disks = with_slow_disks(ensemble)
    leader = ensemble.start()
    followers = ensemble.followers()
    with bystanders(followers) as impact:
        disks[leader].set(stall_seconds=600)
        eventually(lambda: any(server.role() == "leader" for server in followers))
    assert (impact.expired, impact.cut_off) == (0, 0)
    assert not any(
        "starting an election" in server.log.read_text().split("the leader hands over")[1] for server in followers
    )


def test_closing_a_session_with_many_ephemerals_is_answered_once_they_are_gone(make_fast):
    ensemble = make_fast()
    ensemble.start()
    follower = ensemble.followers()[0]
    (owner,) = fill_sessions(follower, 1, 200_000)
    witness = RawClient(follower)
    assert owner.ask(raw.request(2, raw.CLOSE_SESSION)).error == 0
    assert witness.ask(raw.read(1, raw.GET_CHILDREN, "/owned")).body == bytes(4)
    ensemble.assert_identical()


def test_a_session_that_has_lost_some_ephemerals_does_not_outlive_its_leader(make_fast):
    ensemble = make_fast()
    leader = ensemble.start()
    follower = ensemble.followers()[0]
    (owner,) = fill_sessions(leader, 1, 1_000_000)
    whole = eventually(lambda: (count := node_count(follower)) > 1_000_000 and count)
    owner.send(raw.request(2, raw.CLOSE_SESSION))
    eventually(lambda: node_count(follower) < whole)
    leader.stop()
    assert eventually(lambda: (count := node_count(follower)) < whole and count) > 100
    while (timeout := RawClient(follower, resume=owner).timeout) is None:
        time.sleep(0.01)
    assert timeout == 0 and node_count(follower) < 100
    ensemble.assert_identical()


@pytest.mark.apache
@pytest.mark.parametrize("owner_is_on", ["apache", "zabra"])
def test_apache_follows_a_session_that_ends_in_steps(make_fast, owner_is_on):
    ensemble = make_fast()
    leader = ensemble.start()
    apache = ensemble.followers()[0]
    apache.stop()
    apache.start("apache")
    ensemble.leader()
    (owner,) = fill_sessions(apache if owner_is_on == "apache" else leader, 1, 120_000)
    neighbour = RawClient(apache)
    owner.send(raw.request(2, raw.CLOSE_SESSION))
    write_all(neighbour, [raw.set_data(0, "/owned", b"meanwhile")] * 20, 1)
    assert owner.reply().error == 0
    assert not [path for path in ensemble.assert_identical() if path.startswith("/owned/")]
    if owner_is_on == "apache":
        # Apache hangs up at a closeSession that is not the client's own, even before it has sent the reply.
        assert logged_cxids(leader, owner.session, raw.CLOSE_SESSION) == [2]


def test_a_follower_that_its_stalled_disk_holds_up_says_so_and_is_not_ready(make_fast):
    ensemble = make_fast(syncLimit="30", **{"zabra.memoryLimit": "256Mi"})
    disks = with_slow_disks(ensemble)
    leader = ensemble.start()
    stalled = ensemble.followers()[0]
    disks[stalled].set(stall_seconds=600)
    write_megabytes(leader, 30)
    eventually(lambda: stalled.http("/readyz")[0] == 503, 30)
    eventually(lambda: "disk has finished no write" in stalled.log.read_text())
