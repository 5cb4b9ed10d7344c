"""Member lists as Apache takes them: large ids, groups, several addresses, and reconfigs that move a running member."""

import re
import socket

import pytest
from kazoo.exceptions import BadArgumentsError, UnimplementedError

from support.servers.cli import zabra
from support.servers.ensemble import PORTS, SUPER_USER
from support.servers.raw import RawClient
from support.waiting import eventually

DYNAMIC = {"reconfigEnabled": "true", "standaloneEnabled": "false"}
WITH_APACHE = [pytest.mark.apache, pytest.mark.slow]
MIXES = [
    pytest.param(["zabra"] * 3, id="zabra"),
    pytest.param(["apache", "zabra", "zabra"], id="zabra-leads", marks=WITH_APACHE),
    pytest.param(["zabra", "apache", "apache"], id="apache-leads", marks=WITH_APACHE),
]


def admin_of(ensemble, *servers):
    return ensemble.client(*servers, auth_data=[("digest", SUPER_USER)])


def lines_of(*servers):
    return "\n".join(f"server.{server.myid}={server.member}" for server in servers)


def is_open(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.mark.parametrize("kinds", MIXES)
def test_servers_with_large_ids_serve_and_their_sessions_move(make, kinds):
    ensemble = make(*kinds)
    for server in ensemble.servers:
        server.myid += 1000
        (server.data / "myid").write_text(f"{server.myid}\n")
    for server in ensemble.servers:
        server.configure(ensemble.servers, {})
    ensemble.start()
    first, second, third = ensemble.servers
    client = RawClient(second)
    assert client.session >> 56 & 0xFF == 1002 % 256 and RawClient(first, resume=client).timeout
    ensemble.client(third).create("/owned", ephemeral=True)
    assert "/owned" in ensemble.assert_identical()


@pytest.mark.parametrize("kinds", MIXES)
def test_weights_decide_the_quorum_and_a_server_without_weight_never_leads(make, kinds):
    ensemble = make(*kinds, "zabra", **{"group.1": "1:2:3:4", "weight.2": "2", "weight.4": "0"})
    assert ensemble.start().myid != 4
    ensemble.client(ensemble[4]).create("/before")
    ensemble[3].stop()
    ensemble[4].stop()
    ensemble.leader()
    ensemble.client(ensemble[1]).create("/by-two-of-four")

    ensemble[3].start()
    ensemble[4].start()
    ensemble.leader()
    assert "/by-two-of-four" in ensemble.assert_identical()
    assert len({ensemble.client(server).get("/zookeeper/config")[0] for server in ensemble.servers}) == 1
    ensemble[2].stop()
    eventually(lambda: not any(server.mode() for server in ensemble.running()), what="three of four to stop serving")


@pytest.mark.parametrize("kinds", MIXES)
def test_a_reconfig_brings_groups_and_they_outlive_a_restart(make, kinds):
    ensemble = make(*kinds, **DYNAMIC)
    ensemble.start()
    admin = admin_of(ensemble)
    admin.reconfig(None, None, f"{lines_of(*ensemble.servers)}\ngroup.1=1:2:3\nweight.2=3\n")
    with pytest.raises(BadArgumentsError):
        admin.retry(admin.reconfig, None, "3", None)
    eventually(lambda: any("weight.2=3" in path.read_text() for path in ensemble[2].home.glob("zoo.cfg.dynamic.*")))
    ensemble.stop()
    ensemble[2].start()
    assert ensemble.leader() is ensemble[2]


def test_a_server_that_is_removed_or_not_yet_added_serves_its_clients(make):
    ensemble = make("zabra", "zabra", "zabra", **DYNAMIC)
    leader = ensemble.start()
    leaver = ensemble.followers()[0]
    admin = admin_of(ensemble, leaver)
    states = []
    admin.add_listener(states.append)
    assert f"server.{leaver.myid}=".encode() not in admin.reconfig(None, str(leaver.myid), None)[0]
    assert f"server.{leader.myid}=".encode() not in admin.reconfig(None, str(leader.myid), None)[0]
    admin.create("/through-the-removed")
    assert not states

    joiner = ensemble.add()
    joiner.start()
    for server in (leaver, leader, joiner):
        eventually(lambda server=server: (server.mode(), server.role()) == ("follower", "standby"))
        assert server.http("/readyz")[0] == 503
    assert ensemble.client(joiner).exists("/through-the-removed")


@pytest.mark.parametrize("kinds", MIXES)
def test_a_reconfig_moves_every_port_of_every_member(make, kinds):
    ensemble = make(*kinds, **DYNAMIC)
    ensemble.start()
    early = ensemble.client(ensemble[2])
    early.create("/before", ephemeral=True)
    for server in ensemble.servers:
        admin = admin_of(ensemble, *(other for other in ensemble.servers if other is not server))
        old_ports = [server.client_port, server.quorum_port, server.election_port]
        server.client_port, server.quorum_port, server.election_port = next(PORTS), next(PORTS), next(PORTS)
        admin.retry(admin.reconfig, lines_of(server), None, None)
        ensemble.leader()
        if server.kind == "zabra":
            eventually(lambda old_ports=old_ports: not any(map(is_open, old_ports)))
            assert f"clientPort={server.client_port}\n" in server.word("conf")
    if "apache" not in kinds:
        assert early.exists("/before").ephemeralOwner == early.client_id[0]

    # An election needs the new ports, and a restart must find them.
    leader = ensemble.leader()
    eventually(lambda: any(leader.member in path.read_text() for path in leader.home.glob("zoo.cfg.dynamic.*")))
    leader.stop()
    ensemble.leader()
    leader.start()
    ensemble.leader()
    ensemble.client(leader).create("/after")


def test_a_server_whose_weight_decides_nothing_is_not_rebuilt(make):
    ensemble = make("zabra", "zabra", "zabra", **{"group.1": "1:2:3", "weight.1": "3", "weight.3": "0"})
    ensemble.start()
    ensemble.client().create("/a")
    ensemble.assert_identical()
    ensemble.stop()
    rebuild = ("rebuild", "--offline", "--accept-data-loss")
    for myid in (2, 3):
        assert b"too little weight" in zabra(ensemble[myid], *rebuild, code=1).stderr
    assert b"quorum of the groups" in zabra(ensemble[1], *rebuild).stderr


@pytest.mark.parametrize("kinds", MIXES)
def test_with_reconfig_on_the_members_move_to_a_dynamic_file_at_the_first_quorum(make, kinds):
    ensemble = make(*kinds)
    for server in ensemble.servers:
        repeated = {"clientPort": server.client_port, "clientPortAddress": server.host, "peerType": "participant"}
        server.configure(ensemble.servers, DYNAMIC | repeated)
    typed = [server.config.read_text() for server in ensemble.servers]
    ensemble.start()
    *lines, version = ensemble.client().get("/zookeeper/config")[0].decode().split()
    for server, text in zip(ensemble.servers, typed, strict=True):
        dynamic_file = eventually(server.dynamic_file)
        assert dynamic_file.name == f"zoo.cfg.dynamic.{version.removeprefix('version=')}"
        assert dynamic_file.read_text().split() == lines
        assert (server.home / "zoo.cfg.bak").read_text() == text
        assert not re.search(r"^(server\.|clientPort|peerType)", server.config.read_text(), re.MULTILINE)

    ensemble.client().create("/before")
    ensemble.stop()
    ensemble.start()
    assert "/before" in ensemble.assert_identical()


def test_a_standalone_server_says_that_it_cannot_be_reconfigured(make):
    ensemble = make("zabra", reconfigEnabled="true")
    server = ensemble.start()
    with pytest.raises(UnimplementedError):
        admin_of(ensemble).reconfig(None, "1", None)
    server.stop()
    assert server.dynamic_file() is None


def test_a_port_that_is_taken_is_opened_once_it_is_free(make):
    ensemble = make("zabra", **DYNAMIC)
    server = ensemble.start()
    admin = admin_of(ensemble)
    server.client_port = next(PORTS)
    with socket.create_server((server.host, server.client_port)):
        admin.reconfig(lines_of(server), None, None)
        server.await_message(f"cannot listen on {server.address}")
        admin.create("/meanwhile")
    eventually(server.mode)


def test_a_host_that_the_machine_lacks_does_not_close_the_port(make):
    ensemble = make("zabra", **DYNAMIC)
    server = ensemble.start()
    admin_of(ensemble).reconfig(f"server.1={server.member.replace(';127.0.0.1', ';192.0.2.1')}", None, None)
    server.await_message("cannot listen on 192.0.2.1")
    assert server.mode() == "leader"


@pytest.mark.parametrize("kinds", MIXES)
def test_members_with_several_addresses_use_whichever_works(make, kinds):
    ensemble = make(*kinds)
    # Each server lists the others on an address where nothing listens, and on one of their own two.
    for server in ensemble.servers:
        lines = {"multiAddress.enabled": "true", "multiAddress.reachabilityCheckEnabled": "false"}
        for member in ensemble.servers:
            ports = f"{member.quorum_port}:{member.election_port}"
            first = "127.0.0.1" if member is server else "127.0.0.2"
            lines[f"server.{member.myid}"] = f"{first}:{ports}|127.0.0.3:{ports};{member.address}"
        server.configure(ensemble.servers, lines)
    ensemble.start().stop()
    ensemble.leader()
    ensemble.client(*ensemble.running()).create("/after")


def test_a_reconfig_that_apache_left_unfinished_is_carried_out_once(make):
    ensemble = make("zabra", "zabra", "zabra", **DYNAMIC)
    for server in ensemble.servers:
        dynamic = server.home / "zoo.cfg.dynamic.100000000"
        dynamic.write_text(lines_of(*ensemble.servers))
        server.lists_client_port = False
        server.configure([], {**DYNAMIC, "dynamicConfigFile": dynamic})
        server.lists_client_port = True
    ensemble.start()
    ensemble.client().create("/before")
    ensemble.stop()

    for myid in (1, 2):
        (ensemble[myid].home / "zoo.cfg.dynamic.next").write_text(
            f"{lines_of(ensemble[1], ensemble[3])}\nversion=100000009"
        )
        ensemble[myid].start()
    # Servers 1 and 2 are a majority of the old voters, and not of the new.
    ensemble[1].await_message("does not hear from server 3")
    assert not ensemble[1].mode()
    ensemble[2].stop()
    (ensemble[3].home / "zoo.cfg.dynamic.next").write_text((ensemble[1].home / "zoo.cfg.dynamic.next").read_text())
    ensemble.start()
    eventually(lambda: all(server.status()["voters"] == [1, 3] for server in ensemble.servers))
    eventually(lambda: not list(ensemble.root.glob("*/zoo.cfg.dynamic.next")))
    assert "/before" in ensemble.assert_identical()
