"""Zabra and Apache ZooKeeper in one ensemble. Each kind checks the other's digest after every write."""

import signal

import pytest

from support.servers import protocol
from support.servers.ensemble import SUPER_USER
from support.servers.load import write_one_of_everything, writing
from support.servers.protocol import Call, Op, pack
from support.servers.raw import RawClient, request
from support.servers.releases import FETCHED_LATE, each_release
from support.servers.writes import assert_kept, write
from support.waiting import eventually

pytestmark = pytest.mark.apache


def exercise(ensemble, name):
    for server in ensemble.running():
        write_one_of_everything(ensemble.client(server), f"/{name}-{server.myid}")
        leaver = ensemble.client(server)
        leaver.create(f"/{name}-{server.myid}/gone", ephemeral=True)
        leaver.stop()
    nodes = ensemble.assert_identical()
    assert f"/{name}-{server.myid}/private" in nodes and f"/{name}-{server.myid}/gone" not in nodes


def depose_until(ensemble, kind):
    for _ in range(8):
        if (leader := ensemble.leader()).kind == kind:
            return leader
        leader.stop(signal.SIGTERM)
        ensemble.leader()
        ensemble.start()
    raise AssertionError(f"no {kind} server was elected")


@each_release
def test_follows_two_apache_servers(make, apache):
    ensemble = make("zabra", apache, apache, observers=["zabra"])
    assert ensemble.start().kind == apache
    exercise(ensemble, "first")

    # With one Apache server away, every commit needs Zabra's acknowledgement.
    next(server for server in ensemble.followers() if server.kind == apache).stop()
    exercise(ensemble, "second")


@each_release
def test_leads_two_apache_servers(make, apache):
    ensemble = make(apache, apache, "zabra", observers=[apache])
    ensemble.start()
    depose_until(ensemble, "zabra")
    exercise(ensemble, "first")

    with writing(ensemble.client(ensemble[3])) as writer:
        for lose_data in (False, True):
            ensemble[1].stop()
            if lose_data:
                ensemble[1].wipe()
            writer.await_progress()
            said_before = len(ensemble[3].log.read_text())
            assert ensemble.start() is ensemble[3]
            ensemble[3].await_message(f"server=1 method={'Snap' if lose_data else 'Diff'}", after=said_before)
    exercise(ensemble, "second")


@each_release
def test_catches_up_from_a_busy_apache_leader(make, apache):
    ensemble = make("zabra", apache, apache)
    leader = ensemble.start()
    with writing(ensemble.client(leader)) as writer:
        for lose_data in (False, True):
            ensemble[1].stop()
            if lose_data:
                ensemble[1].wipe()
            writer.await_progress()
            ensemble.start()
    ensemble.assert_identical()


@pytest.mark.parametrize("apache", ["apache", "apache-3.8", *FETCHED_LATE])
def test_a_live_ensemble_is_swapped_there_and_back(make, apache):
    ensemble = make(apache, apache, apache, snapCount="200")
    ensemble.start()
    write_one_of_everything(ensemble.client(timeout=30), "/before")
    with writing(ensemble.client(timeout=30)) as writer:
        for kind in ("zabra", apache):
            for server in ensemble.servers:
                server.stop(signal.SIGTERM)
                server.start(kind)
                ensemble.leader()
                writer.await_progress()
                write_one_of_everything(ensemble.client(server), f"/{kind}-{server.myid}")
    assert any(path.startswith("/before/ephemeral-") for path in ensemble.assert_identical())
    for server in ensemble.servers:
        assert "igests are not matching" not in server.log.read_text()


# Switches off all that Apache has added to its files since 3.5.
AS_IN_3_5 = {"digest.enabled": "false", "closeSessionTxn.enabled": "false"}


@pytest.mark.parametrize(
    ("apache", "compression", "settings"),
    [
        ("apache", "", {}),
        ("apache", "gz", {}),
        ("apache", "snappy", {}),
        ("apache-3.8", "", AS_IN_3_5),
        *(pytest.param(*release.values, "", {}, marks=release.marks) for release in FETCHED_LATE),
    ],
)
def test_each_kind_starts_on_the_others_directory(make, apache, compression, settings):
    ensemble = make(apache, snapCount="10", **{"snapshot.compression.method": compression}, **settings)
    server = ensemble.start()
    owner = ensemble.client(timeout=30)
    for step, kind in enumerate(("zabra", apache, "zabra")):
        eventually(lambda: owner.connected)
        write_one_of_everything(owner, f"/{step}")
        before = ensemble.dump(server)
        server.stop()
        server.start(kind)
        ensemble.leader()
        assert ensemble.dump(server) == before
    assert any(server.data.glob(f"version-2/snapshot.*{compression}"))


@pytest.mark.parametrize("apache_leads", [True, False], ids=["apache_leads", "zabra_leads"])
@each_release
def test_containers_ttls_and_unreadable_writes_pass_between_the_kinds(make, apache, apache_leads):
    leader_kind, follower_kind = (apache, "zabra") if apache_leads else ("zabra", apache)
    settings = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": "100"}
    ensemble = make(follower_kind, leader_kind, leader_kind, **settings)
    ensemble.start()
    depose_until(ensemble, leader_kind)
    session = RawClient(ensemble[1])
    special = [protocol.create_container("/box"), protocol.create("/box/a"), protocol.create_ttl("/short", 50)]
    for call, error in [
        (protocol.multi(Op.MULTI, special), 0),
        (protocol.create_ttl("/long", 3_600_000), 0),
        (Call(Op.SET_DATA, pack("/long")), -5),
        (Call(Op.SET_ACL, b"x"), -5),
        (Call(Op.DELETE, pack("/box/a", -1)), 0),
    ]:
        assert session.ask(request(1, *call)).error == error
    client = ensemble.client()
    eventually(lambda: client.sync("/") and sorted(client.get_children("/")) == ["long", "zookeeper"])
    ensemble.assert_identical()


@each_release
def test_a_local_session_of_an_apache_follower_writes_and_is_upgraded(make, apache):
    ensemble = make(apache, "zabra", "zabra", localSessionsEnabled="true", localSessionsUpgradingEnabled="true")
    ensemble.start()
    leader = depose_until(ensemble, "zabra")
    client = ensemble.client(ensemble[1])
    client.create("/written")
    assert leader.metrics()["zk_global_sessions"] == "0"
    client.create("/owned", ephemeral=True)
    assert ensemble.assert_identical()["/owned"][0][1].ephemeralOwner == client.client_id[0]


@each_release
def test_both_kinds_show_the_same_membership(make, apache):
    ensemble = make(apache, "zabra", "zabra", observers=["zabra"])
    ensemble.start()
    (theirs, their_stat), (ours, our_stat) = (ensemble.client(ensemble[n]).get("/zookeeper/config") for n in (1, 2))
    assert ours == theirs and f";{ensemble[3].address}".encode() in ours
    assert our_stat._replace(mtime=0) == their_stat._replace(mtime=0)


@each_release
def test_apache_takes_over_a_membership_that_changed_under_zabra(make, apache):
    ensemble = make("zabra", "zabra", "zabra", "zabra", reconfigEnabled="true")
    ensemble.start()
    ensemble[4].stop()
    ensemble.leader()
    members, _ = ensemble.client(auth_data=[("digest", SUPER_USER)]).reconfig(None, "4", None)
    for server in ensemble.running():
        eventually(lambda server=server: server.ids_in_dynamic_file() == [1, 2, 3])
    for server in ensemble.running():
        server.stop()

    # Two servers are a majority of the new membership, and not of the old.
    for myid in (1, 2):
        ensemble[myid].start(apache)
    ensemble.leader()
    assert ensemble.client(ensemble[1]).get("/zookeeper/config")[0].split()[:-1] == members.split()[:-1]


@each_release
def test_a_snapshot_named_for_the_start_of_an_idle_epoch_is_no_conflict(make, apache):
    ensemble = make("zabra", apache, apache)
    for _ in range(2):
        ensemble.stop()
        for myid in (2, 3):
            ensemble[myid].start()
        leader = ensemble.leader()
        if not any(leader.data.glob("version-2/log.*")):
            acknowledged = write(leader, "acknowledged", 5)
    ensemble.start()
    eventually(lambda: any(ensemble[1].data.glob("version-2/snapshot.200000000")))
    ensemble.stop()

    for myid in (2, 3):
        ensemble[myid].start("zabra")
    ensemble.leader()
    ensemble.start()
    assert_kept(ensemble.servers, acknowledged)
