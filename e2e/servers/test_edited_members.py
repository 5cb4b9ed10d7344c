"""Changing the members on purpose, by editing files."""

import signal

import pytest

from support.servers.ensemble import PORTS
from support.servers.writes import assert_kept, write, write_everywhere
from support.waiting import eventually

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


def restart_with(server, members):
    server.stop()
    server.configure(members, {})
    server.start()


def test_a_dead_voter_is_replaced_by_a_rolling_restart(three):
    acknowledged = write_everywhere(three.servers, "acknowledged", 10)
    three[3].stop()
    three.leader()
    members = [three[1], three[2], three.add()]
    restart_with(three[4], members)
    three.leader()
    three[1].stop()
    eventually(lambda: not three[2].mode() and not three[4].mode())
    # Server 2 is paused so that server 1 hears the newcomer first. Server 2's list does not let it vote for the
    # newcomer.
    three[2].send(signal.SIGSTOP)
    restart_with(three[1], members)
    eventually(lambda: three[1].status().get("obstacle"))
    three[2].send(signal.SIGCONT)
    three.leader()
    restart_with(three[2], members)
    assert_serve_as_the_voters(three, [1, 2, 4], acknowledged)


def test_a_voter_becomes_an_observer_by_a_rolling_restart(make):
    four = make("zabra", "zabra", "zabra", "zabra")
    four.start()
    acknowledged = write_everywhere(four.servers, "acknowledged", 10)
    four[4].observer = True
    restart_with(four[4], four.servers)
    four.leader()
    four[1].stop()
    # By the old list of four, two servers are no majority.
    eventually(lambda: not four[2].mode() and not four[3].mode())
    restart_with(four[1], four.servers)
    for myid in (2, 3):
        four.leader()
        restart_with(four[myid], four.servers)
    assert_serve_as_the_voters(four, [1, 2, 3], acknowledged)


def test_a_server_whose_list_lacks_the_leader_says_so(three):
    leader = three.leader()
    (odd, other) = three.followers()
    restart_with(odd, [odd, other])
    said = eventually(lambda: odd.status().get("obstacle"))
    assert said["reason"] == "VotersMissing"
    assert f"server {leader.myid}, which its member list lacks" in said["message"]


def members_in(servers):
    return "".join(f"server.{server.myid}={server.member}\n" for server in servers)


@pytest.fixture
def stopped(make):
    """Three voters that have run on a dynamic file, and the writes that they acknowledged."""
    ensemble = make("zabra", "zabra", "zabra")
    for server in ensemble.servers:
        server.configure([], DYNAMIC | {"dynamicConfigFile": server.home / "zoo.cfg.dynamic"})
        server.dynamic_file().write_text(members_in(ensemble.servers))
    ensemble.start()
    acknowledged = write_everywhere(ensemble.servers, "acknowledged", 1000)
    ensemble.stop()
    return ensemble, acknowledged


def test_all_move_to_the_ports_in_an_edited_dynamic_file(stopped):
    ensemble, acknowledged = stopped
    for server in ensemble.servers:
        server.quorum_port = next(PORTS)
        server.election_port = next(PORTS)
    moved = members_in(ensemble.servers)
    for server in ensemble.servers:
        server.dynamic_file().write_text(moved)
    ensemble.start()
    assert_serve_as_the_voters(ensemble, [1, 2, 3], acknowledged)

    ensemble.stop()
    assert [server.dynamic_file().read_text() for server in ensemble.servers] == [moved] * 3
    leader = ensemble.start()
    assert [member["address"] for member in leader.status()["members"]] == [s.member for s in ensemble.servers]


def test_a_dynamic_file_cut_down_to_one_survivor_is_obeyed(stopped):
    ensemble, acknowledged = stopped
    survivor = ensemble[1]
    alone = members_in([ensemble[1]])
    survivor.dynamic_file().write_text(alone)
    survivor.start()
    assert_serve_as_the_voters(ensemble, [1], acknowledged)
    assert survivor.dynamic_file().read_text() == alone
    survivor.await_message("without a majority of its previous voters")


@pytest.mark.parametrize("edited", [[3], [1, 2]], ids=["by one", "by two"])
def test_a_line_that_is_dropped_counts_only_if_a_majority_has_dropped_it(stopped, edited):
    ensemble, acknowledged = stopped
    kept = [2, 3] if edited == [3] else [1, 2]
    for myid in edited:
        ensemble[myid].dynamic_file().write_text(members_in(ensemble[myid] for myid in kept))
    for myid in kept:
        ensemble[myid].start()
    leader = ensemble.leader()
    assert leader.status()["voters"] == ([1, 2, 3] if edited == [3] else kept)
    assert_kept(ensemble.running(), acknowledged)
