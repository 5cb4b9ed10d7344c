"""Changing the client addresses in /zookeeper/config, as the operator does where they would mislead clients."""

import json
import subprocess

import pytest

from support.servers import curator, raw
from support.servers.cli import zabra
from support.servers.ensemble import HOST, released_binary
from support.servers.load import writing
from support.servers.operations import MANAGED, bootstrap, change_members, hand_over
from support.waiting import eventually


def line(server, client):
    return server.member.split(";")[0] + (f";{client}" if client else "")


def hidden(server):
    return line(server, None)


def advertised(server):
    return line(server, f"0.0.0.0:{server.client_port}")


def from_outside(server):
    return line(server, f"zk.example.org:{32000 + server.myid}")


def configure(ensemble, server, listed):
    """Writes zoo.cfg as the operator does: with `clientPort`, whatever the lines say."""
    lines = {f"server.{each.myid}": listed(each) for each in ensemble.servers}
    server.configure([], MANAGED | lines | {"clientPortAddress": HOST})


def start(make, *kinds, listed=(advertised,) * 3):
    ensemble = make(*(kinds or ["zabra"] * 3), **MANAGED)
    for server, lines in zip(ensemble.servers, listed, strict=True):
        configure(ensemble, server, lines)
    bootstrap(ensemble)
    return ensemble


def call(server, addresses, version=None):
    voters = [{"id": myid, "address": address} for myid, address in addresses]
    version = server.status()["membershipVersion"] if version is None else version
    return server.http("/members", {"fromVersion": version, "change": {"setClientAddresses": {"voters": voters}}})


def lines_of(servers, address):
    return [(server.myid, address(server)) for server in servers]


def reported_by(server):
    return [(member["id"], member["address"]) for member in server.status()["members"]]


def set_addresses(ensemble, address):
    wanted = lines_of(ensemble.servers, address)
    assert call(ensemble.leader(), wanted) == (204, "")
    eventually(lambda: all(reported_by(each) == wanted for each in ensemble.servers))
    eventually(lambda: not any(each.status()["reconfiguring"] for each in ensemble.servers))


def shown(reply):
    lines = [each.removeprefix("server.").split("=") for each in reply.data().decode().splitlines()[:-1]]
    return [(int(myid), address) for myid, address in lines]


def assert_no_edit_was_seen(ensemble):
    for server in ensemble.servers:
        assert "obstacle" not in server.status()
        for words in ("edited", "voters have changed", "previous voters", "is ignored", "set aside"):
            assert words not in server.log.read_text()


@pytest.mark.parametrize("followers", ["zabra", pytest.param("released", marks=pytest.mark.slow)])
def test_all_addresses_change_in_one_transaction_and_nothing_drops(make, followers):
    if followers == "released" and not released_binary():
        pytest.skip("this clone lacks the released commit")
    ensemble = start(make, followers, followers, "zabra")

    def let_the_third_lead():
        if (leader := ensemble.leader()) is not ensemble[3]:
            hand_over(leader, ensemble[3])
            ensemble.leader()

    let_the_third_lead()
    assert [each.status().get("setsClientAddresses", False) for each in ensemble.servers] == [
        each.kind == "zabra" for each in ensemble.servers
    ]
    epoch = ensemble[3].status()["epoch"]
    watchers = [raw.RawClient(server) for server in ensemble.servers]
    read = raw.read(1, raw.GET_DATA, "/zookeeper/config")
    for watcher in watchers:
        # This watch is persistent, so it fires once for each transaction.
        assert watcher.ask(raw.request(1, raw.ADD_WATCH, raw.buffer("/zookeeper/config") + bytes(4))).error == 0
        assert shown(watcher.ask(read)) == lines_of(ensemble.servers, advertised)
    with writing(ensemble.client(ensemble[1])) as writer:
        for address in (hidden, advertised, from_outside, hidden):
            set_addresses(ensemble, address)
            for watcher in watchers:
                assert watcher.reply().event()[1] == "/zookeeper/config"
                assert shown(watcher.ask(read)) == lines_of(ensemble.servers, address)
    assert writer.lost_connections == 0 and ensemble[3].status()["epoch"] == epoch

    for listed, stored in [(advertised, hidden), (hidden, advertised)]:
        if stored is advertised:
            let_the_third_lead()
            set_addresses(ensemble, stored)
        version = ensemble[3].status()["membershipVersion"]
        ensemble.stop()
        # One zoo.cfg agrees with the volume, as while the kubelets bring in a new file.
        for server in ensemble.servers:
            configure(ensemble, server, stored if server.myid == 2 else listed)
        ensemble.start()
        for server in ensemble.servers:
            assert shown(raw.RawClient(server).ask(read)) == lines_of(ensemble.servers, stored)
            assert server.status()["membershipVersion"] == version
    assert_no_edit_was_seen(ensemble)


def test_an_observer_that_no_line_lists_follows_the_change(make):
    ensemble = start(make, "zabra", listed=[advertised])
    voter = ensemble[1]
    observer = ensemble.add()
    observer.configure([], MANAGED | {"server.1": advertised(voter), "peerType": "observer"})
    ensemble.start()
    read = raw.read(1, raw.GET_DATA, "/zookeeper/config")
    client = raw.RawClient(observer)
    assert call(voter, [(1, hidden(voter))])[0] == 204
    eventually(lambda: shown(client.ask(read)) == [(1, hidden(voter))])

    observer.stop()
    eventually(lambda: call(voter, [(1, from_outside(voter))])[0] == 204)
    ensemble.start()
    eventually(lambda: shown(raw.RawClient(observer).ask(read)) == [(1, from_outside(voter))])
    assert observer.role() == "observer"
    assert_no_edit_was_seen(ensemble)


@pytest.mark.apache
def test_curator_keeps_its_own_connection_string_until_it_is_shown_an_address(make):
    ensemble = start(make)
    set_addresses(ensemble, hidden)
    entrance = ensemble.followers()[0]
    command = ["timeout", "120", *curator.command("ConnectionString.java", entrance.address)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:

        def session_and_servers():
            print(file=program.stdin, flush=True)
            session, servers = program.stdout.readline().split()
            return session, set(servers.split(","))

        session, servers = session_and_servers()
        assert servers == {entrance.address}
        set_addresses(ensemble, hidden)
        entrance.stop()
        ensemble.start()
        assert session_and_servers() == (session, {entrance.address})

        # Once Curator has moved, removing the addresses does not bring it back.
        for address in (advertised, hidden):
            set_addresses(ensemble, address)
            assert session_and_servers() == (session, {server.address for server in ensemble.servers})


def test_a_call_that_would_change_anything_else_is_refused(make):
    ensemble = start(make)
    leader = ensemble.leader()
    version = leader.status()["membershipVersion"]
    first, *others = good = lines_of(ensemble.servers, hidden)
    for addresses, reason in [
        (others, "each of the voters [1, 2, 3] once"),
        ([*good, first], "each of the voters"),
        ([*good, (4, "d:1:2")], "each of the voters"),
        ([(1, first[1].replace(HOST, "localhost")), *others], "server.1: only the client address may differ"),
        ([(1, first[1].replace("participant", "observer")), *others], "server.1: only the client address"),
        ([(1, f"{first[1]};2181,server.4=d:1:2"), *others], "server.1: "),
    ]:
        code, text = call(leader, addresses)
        assert code == 400 and reason in text
    for server, stale in [(leader, version - 1), (leader, 2**64 - 1), (ensemble.followers()[0], version)]:
        assert call(server, good, stale)[0] == 409
    assert leader.status()["membershipVersion"] == version


def test_without_the_operator_a_server_keeps_its_port(make):
    ensemble = make("zabra", reconfigEnabled="true", standaloneEnabled="false")
    server = ensemble.start()
    code, text = call(server, [(1, from_outside(server))])
    assert code == 400 and "does not move" in text
    set_addresses(ensemble, hidden)
    server.await_message("zoo.cfg now names the current membership")
    server.stop()
    assert reported_by(ensemble.start()) == [(1, hidden(server))]


def test_voters_whose_lists_differ_in_client_addresses_bootstrap_one_ensemble(make):
    ensemble = start(make, listed=(hidden, hidden, advertised))
    assert all(reported_by(each) == reported_by(ensemble.leader()) for each in ensemble.servers)
    assert_no_edit_was_seen(ensemble)


def test_status_rebuild_and_restore_need_no_client_address(make):
    ensemble = start(make)
    set_addresses(ensemble, hidden)
    ensemble.client().create("/kept")
    leader = ensemble.leader()
    rows = json.loads(zabra(leader, "status", "--json").stdout)["members"]
    assert sorted(row["role"] for row in rows) == ["follower", "follower", "leader"]
    backup = zabra(leader, "backup").stdout

    for command, line_after in [(["rebuild", "--accept-data-loss"], hidden), (["restore"], advertised)]:
        ensemble.stop()
        for server in ensemble.servers:
            if server is not leader or command == ["restore"]:
                server.wipe()
        leader.start()
        eventually(lambda: leader.role() in ("electing", "empty"))
        zabra(leader, *command, stdin=backup)
        # A rebuild keeps the line on the volume. An empty volume has none, so a restore takes the line in zoo.cfg.
        assert reported_by(leader) == [(leader.myid, line_after(leader))]
        (joiner := next(each for each in ensemble.servers if each is not leader)).start()
        add = {"add": {"id": joiner.myid, "address": hidden(joiner)}}
        change_members(ensemble, add, sorted([leader.myid, joiner.myid]))
        assert ensemble.client(joiner).exists("/kept")
