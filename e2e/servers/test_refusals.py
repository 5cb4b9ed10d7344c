"""Each way of refusing a client shows in the metrics, under its own cause and under no other."""

import contextlib
import socket
import struct

from support.servers import pki, raw
from support.servers.cli import zabra
from support.servers.ensemble import HOST, PORTS
from support.servers.raw import RawClient
from support.waiting import eventually

AUTH = 100
GET_ACL = 6
NO_AUTH = -102


def refusals(server):
    samples = (line.split() for line in server.http("/metrics")[1].splitlines() if line.startswith("zabra_"))
    return {name.removeprefix("zabra_"): int(value) for name, value in samples if "_total" in name}


@contextlib.contextmanager
def counted(server, series, count=1):
    """What happens in the block adds `count` to the series, which was there before, and nothing to the others."""
    expected = refusals(server)
    expected[series] += count
    yield
    eventually(lambda: refusals(server)[series] >= expected[series], what=series)
    assert refusals(server) == expected


def refused(cause):
    return f'refused_requests_total{{cause="{cause}"}}'


def test_connections_past_a_limit(make):
    server = make("zabra", maxClientCnxns="2", maxCnxns="3")[1]
    server.start()
    # A four-letter word would take up a connection.
    eventually(lambda: server.role() == "leader")
    admitted = [RawClient(server), RawClient(server)]
    with counted(server, 'refused_connections_total{cause="address_limit"}', 3):
        for _ in range(3):
            socket.create_connection((HOST, server.client_port)).close()
    with (
        socket.create_connection((HOST, server.client_port), source_address=("127.0.0.2", 0)),
        counted(server, 'refused_connections_total{cause="total_limit"}'),
    ):
        socket.create_connection((HOST, server.client_port), source_address=("127.0.0.3", 0)).close()
    assert all(client.timeout for client in admitted)


def test_failed_handshakes_but_not_health_checks(make, tmp_path):
    authority = pki.self_signed(tmp_path, "authority")
    own = pki.issue(authority, "server", "IP:127.0.0.1")
    tls = pki.settings("ssl", own, authority) | pki.settings("ssl.quorum", own, authority)
    port = next(PORTS)
    server = make("zabra", "zabra", secureClientPort=port, secureClientPortAddress=HOST, sslQuorum="true", **tls)[1]
    server.start()
    eventually(lambda: server.role() not in (None, "loading"))
    for name, number in (("client", port), ("peer", server.election_port)):
        with counted(server, f'failed_tls_handshakes_total{{port="{name}"}}'):
            socket.create_connection((HOST, number)).close()
            with socket.create_connection((HOST, number), 60) as plain:
                plain.sendall(b"not a handshake")
                plain.recv(1)


def test_failed_and_missing_logins(make, tmp_path):
    (jaas := tmp_path / "jaas.conf").write_text('Server { DigestLoginModule required user_app="a"; };')
    server = make("zabra", sessionRequireClientSASLAuth="true", **{"java.security.auth.login.config": jaas}).start()
    with counted(server, "failed_logins_total", 2):
        zabra(server, "ls", "--sasl", "app:a")
        zabra(server, "ls", "--sasl", "app:wrong", code=4)
        RawClient(server).ask(raw.request(-4, AUTH, bytes(4) + raw.buffer("unknown") + raw.buffer("a")))
    with counted(server, refused("unauthenticated")):
        RawClient(server).ask(raw.read(1, raw.EXISTS, "/"))


def test_requests_that_an_acl_a_quota_or_a_length_forbids(make):
    server = make("zabra", enforceQuota="true").start()
    client = RawClient(server)
    zabra(server, "create", "/closed", "--acl", "sasl:other:cdrwa")
    read, write = raw.read(1, raw.GET_DATA, "/closed"), raw.set_data(1, "/closed", b"")
    with counted(server, refused("acl"), 6):
        client.ask(raw.read(1, raw.GET_DATA, "/missing"))
        for request in (read, write, raw.request(1, GET_ACL, raw.buffer("/closed"))):
            assert client.ask(request).error == NO_AUTH
        client.ask(raw.multi(1, [write, write]))
        client.ask(raw.multi(1, [read, read], raw.MULTI_READ))
        # This read travels with the second write, and is answered by another thread than the rest.
        client.send(raw.create(1, "/q"), read, raw.create(1, "/big", bytes(1_000_000)))
        assert [client.reply().error for _ in range(3)] == [0, NO_AUTH, 0]
    zabra(server, "quota", "set", "/q", "--hard-nodes", 1)
    with counted(server, refused("quota"), 2):
        client.ask(raw.create(1, "/q/a"))
        client.ask(raw.multi(1, [raw.create(0, "/q/a")]))
    with counted(server, refused("too_large"), 2):
        assert server.word("GET /") == ""
        client.ask(raw.multi(1, [raw.read(0, raw.GET_DATA, "/big")] * 20, raw.MULTI_READ))
        client.send(struct.pack(">i", 2 << 20))


def test_writes_in_a_read_only_session(make):
    ensemble = make("zabra", "zabra", **{"readonlymode.enabled": "true"})
    ensemble.start()
    ensemble[2].stop()
    eventually(lambda: ensemble[1].word("isro") == "ro")
    client = ensemble.client(ensemble[1], read_only=True)
    with counted(ensemble[1], refused("read_only")):
        client.create_async("/no")
