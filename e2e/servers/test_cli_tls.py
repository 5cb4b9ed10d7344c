"""The command line over TLS, on the client port and on the HTTP port."""

import json
import subprocess

import pytest

from support.servers import pki
from support.servers.cli import environment, zabra
from support.servers.ensemble import HOST, OWN_HOSTS, PORTS, zabra_binary
from support.waiting import eventually


@pytest.fixture
def authority(tmp_path):
    return pki.self_signed(tmp_path, "authority")


def showing(holder):
    return ["--tls-cert", holder.certificate, "--tls-key", holder.key]


def failure(server, *arguments, code=3):
    return zabra(server, *arguments, code=code).stderr.decode()


def start_with_secure_port(make, authority, kind="zabra", **settings):
    """Returns the server, and the address of its port for TLS. Its certificate names only `zk.example.org`."""
    stores = pki.settings("ssl", pki.issue(authority, "server", "DNS:zk.example.org"), authority)
    port = next(PORTS)
    server = make(kind, secureClientPort=port, secureClientPortAddress=HOST, **stores, **settings).start()
    return server, f"{HOST}:{port}"


def start_on_own_hosts(make, authority, **settings):
    """Three members with one HTTP port number, as in pods. Each certificate names only its member's host."""
    ensemble = make("zabra", "zabra", "zabra")
    for server, host in zip(ensemble.servers, OWN_HOSTS, strict=True):
        server.host, server.admin_port = host, ensemble[1].admin_port
    for server in ensemble.servers:
        stores = pki.settings(
            "ssl.quorum", pki.issue(authority, f"member{server.myid}", f"IP:{server.host}"), authority
        )
        server.configure(ensemble.servers, stores | settings | {"admin.serverAddress": server.host})
    ensemble.start()
    return ensemble


def test_commands_on_nodes_speak_tls_and_show_a_certificate(make, authority):
    server, secure = start_with_secure_port(make, authority)
    trust = ["--server", secure, "--tls-ca", authority.certificate, "--tls-name", "zk.example.org"]
    app = [*trust, *showing(pki.issue(authority, "app"))]
    other = [*trust, "--tls-cert", pki.issue(authority, "other").store("pem")]
    zabra(server, "create", "/mine", "--acl", "x509:CN=app:cdrwa", *app)
    data = bytes(range(256)) * 3500
    zabra(server, "set", "/mine", "--file", "-", *app, stdin=data)
    assert zabra(server, "get", "/mine", "--raw", *app).stdout == data
    zabra(server, "get", "/mine", *other, code=4)

    command = ["timeout", "60", zabra_binary(), "watch", "/mine", "--count", "1", *app]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(server)) as watch:
        eventually(lambda: zabra(server, "set", "/mine", "x", *app) and watch.poll() is not None)
        assert watch.returncode == 0 and b"/mine" in watch.stdout.read()


def test_each_mistake_on_the_client_port_is_named(make, authority, tmp_path):
    server, secure = start_with_secure_port(make, authority)
    stranger = pki.self_signed(tmp_path, "stranger")
    app = showing(pki.issue(authority, "app"))
    trust, name = ["--tls-ca", authority.certificate], ["--tls-name", "zk.example.org"]
    for address, flags, code, words in [
        (secure, [], 3, "speaks only TLS, which --tls-ca turns on"),
        (server.address, trust, 3, "may speak no TLS"),
        (secure, ["--tls-ca", stranger.certificate, *name, *app], 3, "no trusted authority has signed it"),
        (secure, [*trust, *app], 3, "does not have the expected name. --tls-ca gives"),
        (secure, [*trust, *name], 3, "needs a client certificate"),
        (secure, [*trust, *name, *showing(stranger)], 3, "does not trust the authority of the client certificate"),
        (secure, [*trust, *app[:3], stranger.key], 1, "the key is not that of the first certificate"),
        (secure, ["--tls-ca", authority.key], 1, "holds no certificate"),
        (secure, [*trust, *app[2:]], 2, "--tls-key needs --tls-cert"),
        (secure, [*trust, "--tls-name", "no name"], 2, "neither a DNS name nor an IP address"),
        (server.address, app, 2, "--tls-ca must say whom to believe"),
    ]:
        assert words in failure(server, "ls", "--server", address, *flags, code=code)


def test_beside_a_server_the_stores_come_from_zoo_cfg(make, authority):
    server, _ = start_with_secure_port(make, authority, **{"ssl.clientAuth": "want"})
    app = showing(pki.issue(authority, "app"))
    zabra(server, "create", "/mine", "--acl", "x509:CN=app:r", "--acl", "x509:CN=server:r")
    zabra(server, "get", "/mine", *app)
    assert "no TLS" in failure(server, "status", *app, code=2)

    lines = server.config.read_text().splitlines(keepends=True)
    server.config.write_text("".join(line for line in lines if not line.startswith("clientPort")))
    assert b"mine" in zabra(server, "ls").stdout
    # The session does not borrow the server's identity.
    zabra(server, "get", "/mine", code=4)


@pytest.mark.apache
@pytest.mark.slow
def test_commands_on_nodes_speak_tls_to_apache(make, authority):
    netty = {"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory"}
    server, secure = start_with_secure_port(make, authority, "apache", **netty)
    flags = ["--tls-ca", authority.certificate, "--tls-name", "zk.example.org", *showing(pki.issue(authority, "app"))]
    assert zabra(server, "ls", "--server", secure, *flags).stdout == b"zookeeper\n"
    assert "TLS" in failure(server, "ls", "--server", secure)


def test_with_https_forced_the_admin_commands_need_no_flag(make, authority, tmp_path):
    ensemble = start_on_own_hosts(make, authority, **{"admin.forceHttps": "true", "admin.needClientAuth": "true"})
    server = ensemble[1]
    zabra(server, "create", "/kept")
    assert json.loads(zabra(server, "clients", "--all", "--json").stdout)["servers"] == [1, 2, 3]

    named = ["backup", "--admin", f"{HOST}:{server.admin_port}", "--token-file", server.home / "token"]
    trust, app = ["--tls-ca", authority.certificate], showing(pki.issue(authority, "app"))
    for flags, words in [
        ([], "may speak only TLS"),
        (["--tls-ca", pki.self_signed(tmp_path, "stranger").certificate, *app], "no trusted authority"),
        ([*trust, *app, "--tls-name", "zk.example.org"], "does not have the expected name"),
        (trust, "needs a client certificate"),
    ]:
        assert words in failure(server, *named, *flags)
    backup = zabra(server, *named, *trust, *app).stdout

    # Only its HTTP port can tell that a member without a quorum has data.
    ensemble.stop()
    server.wipe()
    for member in ensemble.servers[:2]:
        member.start()
        eventually(lambda member=member: member.word("ruok"))
    for offline in ([], ["--offline"]):
        assert "zxid" in failure(server, "restore", *offline, code=6)
        server.stop()
    ensemble.stop()
    server.start()
    eventually(lambda: server.word("ruok"))
    zabra(server, "restore", stdin=backup)
    assert b"kept" in zabra(server, "backup", "--offline").stdout


def test_the_token_goes_to_other_members_only_over_tls(make, authority):
    ensemble = start_on_own_hosts(make, authority, sslQuorum="true")
    assert json.loads(zabra(ensemble[1], "clients", "--all", "--json").stdout)["servers"] == [1, 2, 3]
    (plain := ensemble[3]).stop()
    plain.config.write_text(plain.config.read_text() + "admin.portUnification=false\n")
    ensemble.start()
    result = zabra(ensemble[1], "clients", "--all", "--json", code=8)
    assert json.loads(result.stdout)["leftOut"] == [3] and b"speaks no TLS" in result.stderr
    zabra(ensemble[1], "status")
