"""A mistake that is made on every server at once is harmless once it has been undone."""

import re

import pytest

from support.servers.cli import zabra
from support.servers.operations import await_verdict
from support.servers.writes import assert_kept, write, write_everywhere
from support.waiting import eventually


def move(pattern, source, target):
    target.mkdir(parents=True, exist_ok=True)
    for file in source.glob(pattern):
        file.rename(target / file.name)


def start_without(pattern, ensemble):
    ensemble.stop()
    for server in ensemble.servers:
        move(pattern, server.data / "version-2", server.home / "away")
        server.start()
    for server in ensemble.servers:
        assert not await_verdict(server, "NoLeaderToCopy")


@pytest.mark.parametrize("pattern", ["log.*", "snapshot.*"])
def test_files_that_were_away_for_one_start_can_be_put_back(three, pattern):
    acknowledged = write_everywhere(three.servers, "acknowledged", 100)
    start_without(pattern, three)
    three.stop()
    for server in three.servers:
        move(pattern, server.home / "away", server.data / "version-2")
    three.start()
    assert_kept(three.servers, acknowledged)


def test_the_advice_for_logs_that_are_gone_everywhere_leads_to_what_the_snapshots_hold(make):
    three = make("zabra", "zabra", "zabra", snapCount="20")
    three.start()
    early = write_everywhere(three.servers, "early", 10)
    for batch in range(5):
        write_everywhere(three.servers, f"later-{batch}", 20)
    for server in three.servers:
        eventually(lambda server=server: len(list(server.data.glob("version-2/snapshot.*"))) > 1)
    start_without("log.*", three)
    assert "remove zabra.ledger and zabra.synced.*" in three[1].status()["obstacle"]["remedy"]

    three.stop()
    for server in three.servers:
        for pattern in ("zabra.ledger", "zabra.synced.*"):
            move(pattern, server.data / "version-2", server.home / "away")
    three.start()
    assert_kept(three.servers, early)


def test_a_running_server_with_damaged_files_takes_a_restore(three):
    acknowledged = write_everywhere(three.servers, "acknowledged", 10)
    backup = zabra(three[1], "backup").stdout
    start_without("snapshot.*", three)
    zabra(three[1], "restore", stdin=backup)
    assert any(three[1].data.glob("version-2/damaged.log.*"))
    assert not await_verdict(three[1], "VotersMissing")
    assert "`initialize`" in three[1].status()["obstacle"]["remedy"]

    for server in three.servers[1:]:
        server.stop()
        server.wipe()
    (three[2].data / "initialize").touch()
    three.start()
    assert_kept(three.servers, acknowledged)


def test_a_start_on_the_wrong_data_directory_leaves_the_logs_alone(make):
    three = make("zabra", "zabra", "zabra")
    for server in three.servers:
        server.configure(three.servers, {"dataLogDir": server.home / "logs"})
    acknowledged = write(three.start(), "acknowledged", 10)
    three.stop()

    for server in three.servers:
        move("version-2", server.data, server.home / "unmounted")
        server.start()
        assert server.process.wait(60) == 1
        assert re.search("has no snapshot for them.*dataDir", server.log.read_text().splitlines()[-1])
        server.stop()
        assert not (server.data / "version-2").exists()
        move("version-2", server.home / "unmounted", server.data)
    three.start()
    assert_kept(three.servers, acknowledged)
