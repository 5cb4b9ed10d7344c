"""Changing the members on purpose, by editing files."""

import re
from pathlib import Path

import pytest

from .ensemble import PORTS
from .writes import assert_kept, write, write_everywhere

DYNAMIC = {"reconfigEnabled": "true", "standaloneEnabled": "false"}


def assert_serve_as_the_voters(ensemble, voters, acknowledged):
    leader = ensemble.leader()
    assert_kept(ensemble.running(), acknowledged + write(leader, "afterwards", 10))
    assert [server.status()["voters"] for server in ensemble.running()] == [voters] * len(ensemble.running())


def test_a_standalone_server_grows_to_three(make):
    ensemble = make("zabra", "zabra", "zabra")
    first = ensemble[1]
    first.configure([], {})
    first.start()
    acknowledged = write_everywhere([ensemble.leader()], "acknowledged", 1000)
    first.stop()

    first.configure(ensemble.servers, {})
    ensemble.start()
    assert_serve_as_the_voters(ensemble, [1, 2, 3], acknowledged)
    first.stop()
    ensemble.leader()
    assert_kept(ensemble.running(), acknowledged)


@pytest.mark.parametrize("returning", [3, 2])
def test_three_grow_to_five_once_a_majority_of_the_three_is_back(three, returning):
    acknowledged = write_everywhere(three.servers, "acknowledged", 1000)
    three.stop()
    newcomers = [three.add(), three.add()]
    for server in three.servers:
        server.configure(three.servers, {})
    for server in [*newcomers, *three.servers[:returning]]:
        server.start()
    assert_serve_as_the_voters(three, [1, 2, 3, 4, 5], acknowledged)


def members_in(servers):
    return "".join(f"server.{server.myid}={server.member}\n" for server in servers)


def dynamic_file(server):
    """The one that zoo.cfg names now."""
    return Path(re.findall(r"^dynamicConfigFile=(.*)$", server.config.read_text(), re.MULTILINE)[-1])


@pytest.fixture
def stopped(make):
    """Three voters that have run on a dynamic file, and the writes that they acknowledged."""
    ensemble = make("zabra", "zabra", "zabra")
    for server in ensemble.servers:
        server.configure([], DYNAMIC | {"dynamicConfigFile": server.home / "zoo.cfg.dynamic"})
        dynamic_file(server).write_text(members_in(ensemble.servers))
    ensemble.start()
    acknowledged = write_everywhere(ensemble.servers, "acknowledged", 1000)
    ensemble.stop()
    return ensemble, acknowledged


def test_all_move_to_the_ports_in_an_edited_dynamic_file(stopped):
    ensemble, acknowledged = stopped
    for server in ensemble.servers:
        server.quorum_port, server.election_port = next(PORTS), next(PORTS)
    moved = members_in(ensemble.servers)
    for server in ensemble.servers:
        dynamic_file(server).write_text(moved)
    ensemble.start()
    assert_serve_as_the_voters(ensemble, [1, 2, 3], acknowledged)

    ensemble.stop()
    assert [dynamic_file(server).read_text() for server in ensemble.servers] == [moved] * 3
    leader = ensemble.start()
    assert [member["address"] for member in leader.status()["members"]] == [s.member for s in ensemble.servers]


def test_a_dynamic_file_cut_down_to_one_survivor_is_obeyed(stopped):
    ensemble, acknowledged = stopped
    survivor, alone = ensemble[1], members_in([ensemble[1]])
    dynamic_file(survivor).write_text(alone)
    survivor.start()
    assert_serve_as_the_voters(ensemble, [1], acknowledged)
    assert dynamic_file(survivor).read_text() == alone
    assert "without a majority of its previous voters" in survivor.log.read_text()
