"""TLS on the HTTP port."""

import contextlib
import http.client
import json
import socket
import ssl

import pytest

from support.servers import pki
from support.servers.ensemble import HOST, TOKEN
from support.waiting import eventually


@pytest.fixture
def authority(tmp_path):
    return pki.self_signed(tmp_path, "authority")


def https(server, authority, path, holder=None, body=None):
    """Like `Server.http`, over TLS that only the authority's certificates pass."""
    context = ssl.create_default_context(cafile=authority.certificate)
    if holder:
        context.load_cert_chain(holder.certificate, holder.key)
    connection = http.client.HTTPSConnection(server.host, server.admin_port, timeout=10, context=context)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with contextlib.closing(connection):
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError:
            return 0, ""


def speaks_plain(server):
    """Whether a request without TLS gets a reply in HTTP."""
    with socket.create_connection((server.host, server.admin_port), 10) as connection:
        connection.sendall(b"GET /livez HTTP/1.1\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            return connection.recv(4) == b"HTTP"
    return False


def test_with_ssl_quorum_the_port_speaks_both_and_follows_a_renewal(make, authority, tmp_path):
    own = pki.issue(authority, "member")
    ensemble = make("zabra", "zabra", sslQuorum="true", **pki.settings("ssl.quorum", own, authority))
    (server := ensemble[1]).start()
    assert eventually(server.status)["adminTls"]
    for path, code in [("/livez", 200), ("/readyz", 503), ("/metrics", 200), ("/status", 200)]:
        assert server.http(path)[0] == https(server, authority, path)[0] == code
    ensemble.start()
    assert https(server, authority, "/session-bounds", body={"generation": 7, "minMs": 1000, "maxMs": 9000})[0] == 204
    assert server.status()["maxSessionTimeoutMs"] == 9000

    successor = pki.self_signed(tmp_path, "successor")
    renewed = pki.issue(successor, "renewed")
    own.store("pem").write_text(renewed.store("pem").read_text())
    eventually(lambda: server.status()["peerCertificates"]["own"] == renewed.fingerprint())
    assert (https(server, successor, "/livez")[0], https(server, authority, "/livez")[0]) == (200, 0)


def test_stalled_handshakes_hold_up_no_other_caller(make, authority):
    stores = pki.settings("ssl.quorum", pki.issue(authority, "member"), authority)
    server = make("zabra", **stores, **{"admin.portUnification": "true"}).start()
    with contextlib.ExitStack() as stack:
        # These are more connections than the port serves at once.
        for start in [b"", b"\x16", b"\x16\x03\x01\x02\x00\x01"] * 100:
            stack.enter_context(socket.create_connection((HOST, server.admin_port), 10)).sendall(start)
        assert server.http("/readyz")[0] == https(server, authority, "/readyz")[0] == 200


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {"plain"}),
        ({"sslQuorum": "true", "admin.portUnification": "false"}, {"plain"}),
        ({"admin.portUnification": "true"}, {"plain", "anonymous", "stranger", "holder"}),
        ({"admin.portUnification": "true", "admin.needClientAuth": "true"}, {"plain", "holder"}),
        ({"admin.forceHttps": "true", "ssl.quorum.trustStore.location": ""}, {"anonymous", "stranger", "holder"}),
        ({"admin.forceHttps": "true", "admin.needClientAuth": "true", "sslQuorum": "true"}, {"holder"}),
    ],
)
def test_apaches_keys_decide_who_is_answered(make, authority, tmp_path, keys, expected):
    server = make("zabra", **pki.settings("ssl.quorum", pki.issue(authority, "member"), authority) | keys).start()
    callers = {"anonymous": None, "stranger": pki.self_signed(tmp_path, "other"), "holder": pki.issue(authority, "app")}
    answered = {name for name, holder in callers.items() if https(server, authority, "/livez", holder)[0] == 200}
    assert answered | ({"plain"} if speaks_plain(server) else set()) == expected
    if "plain" in expected:
        assert server.status()["adminTls"] == (expected != {"plain"})
