"""Servers that the operator gives a second volume for the log, when one of the two volumes is lost."""

import shutil

import pytest

from support.servers.cli import zabra
from support.servers.operations import MANAGED, await_verdict, bootstrap
from support.servers.writes import assert_kept, write, write_everywhere

pytestmark = pytest.mark.parametrize("volume", ["data", "logs"])


@pytest.fixture
def three(make):
    """The servers have no `myid` file of the test's making, since a pod gets its myid from its ordinal."""
    ensemble = make("zabra", "zabra", "zabra", **MANAGED)
    for server in ensemble.servers:
        (server.data / "myid").unlink()
        server.launcher = ["env", f"ZABRA_ORDINAL={server.myid - 1}"]
        server.configure(ensemble.servers, MANAGED | {"zabra.firstId": "1", "dataLogDir": server.home / "logs"})
    bootstrap(ensemble)
    return ensemble


def replace(server, volume):
    (server.home / volume).rename(server.home / "lost")


def test_a_voter_does_not_vote_with_the_half_that_is_left_and_copies_from_the_leader(three, volume):
    keeper = three.leader()
    victim, laggard = three.followers()
    write_everywhere(three.servers, "early", 5)
    laggard.stop()
    acknowledged = write(keeper, "acknowledged", 20)
    three.stop()
    replace(victim, volume)
    # Without the ledger, nothing on the data volume shows how far the log had come.
    (victim.data / "version-2/zabra.ledger").unlink(missing_ok=True)

    laggard.start()
    # The second start finds directories that the first start has labelled.
    for _ in range(2):
        victim.stop()
        victim.start()
        assert not await_verdict(victim, "NoLeaderToCopy")
        assert not laggard.mode() and not list(victim.home.glob("*/version-2/damaged.*"))
    three.start()
    assert_kept(three.servers, acknowledged)
    assert list(victim.home.glob("*/version-2/damaged.*"))

    # It votes again, after a restart too.
    three.stop()
    victim.start()
    laggard.start()
    three.leader()
    assert_kept([victim, laggard], acknowledged)


def test_volumes_that_all_voters_have_lost_can_be_put_back(three, volume):
    acknowledged = write(three.leader(), "acknowledged", 20)
    three.stop()
    for server in three.servers:
        replace(server, volume)
        server.start()
    for server in three.servers:
        assert not await_verdict(server, "NoLeaderToCopy")
    three.stop()
    for server in three.servers:
        shutil.rmtree(server.home / volume)
        (server.home / "lost").rename(server.home / volume)
    three.start()
    assert_kept(three.servers, acknowledged)


def test_a_backup_can_be_restored_over_the_half_that_is_left(three, volume):
    acknowledged = write_everywhere(three.servers, "acknowledged", 20)
    backup = zabra(server := three[1], "backup", "--ordinal", 0).stdout
    three.stop()
    replace(server, volume)
    server.start()
    assert not await_verdict(server, "NoLeaderToCopy")
    zabra(server, "restore", "--ordinal", 0, stdin=backup)
    server.stop()
    server.start()
    assert_kept([three.leader()], acknowledged)
