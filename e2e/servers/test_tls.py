"""TLS between servers and for clients."""

import ssl
import subprocess

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import make_acl

from support.servers import pki
from support.servers.ensemble import HOST, PORTS, java
from support.servers.pki import is_answered, observer_info
from support.waiting import eventually


@pytest.fixture
def authority(tmp_path):
    return pki.self_signed(tmp_path, "authority")


def peer_tls(own, authority, kind="pem"):
    return {"sslQuorum": "true", **pki.settings("ssl.quorum", own, authority, kind)}


def secured(make, authority, kind="pem", **settings):
    """One server, whose `address` is its TLS port."""
    port = next(PORTS)
    own = pki.settings("ssl", pki.issue(authority, "server", "IP:127.0.0.1,DNS:localhost"), authority, kind)
    ensemble = make("zabra", secureClientPort=port, secureClientPortAddress=HOST, **own, **settings)
    ensemble.start().client_port = port
    return ensemble


def as_client(holder, authority):
    return {"use_ssl": True, "ca": authority.certificate, "certfile": holder.certificate, "keyfile": holder.key}


def test_only_a_members_certificate_gets_a_copy_of_the_data(make, authority, tmp_path):
    member = pki.issue(authority, "member")
    ensemble = make("zabra", "zabra", "zabra", **peer_tls(member, authority))
    port = ensemble.start().quorum_port
    other = pki.self_signed(tmp_path, "other")
    outsiders = [
        "plain",
        None,
        other,
        pki.issue(other, "foreign"),
        pki.issue(other, HOST, hosts=None),
        pki.issue(authority, "elsewhere", "DNS:elsewhere.example.org", subject=f"/CN={HOST}"),
        pki.issue(authority, "expired", days=-1),
        pki.issue(member, "signed-by-a-member"),
    ]
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        assert is_answered(port, member, observer_info(50), version)
        for outsider in outsiders:
            for myid in (50, ensemble.followers()[0].myid):
                assert not is_answered(port, outsider, observer_info(myid), version), outsider


def test_one_member_cannot_pose_as_another(make, authority):
    by_address = pki.issue(authority, "address")
    by_name = pki.issue(authority, "name", "DNS:localhost")
    ensemble = make("zabra", "zabra", "zabra")
    ensemble[3].host = "localhost"
    for server in ensemble.servers:
        server.configure(ensemble.servers, peer_tls(by_name if server.myid == 3 else by_address, authority))
    ensemble.start()
    ensemble[3].stop()
    port = ensemble.leader().quorum_port
    assert not is_answered(port, by_address, observer_info(3))
    assert is_answered(port, by_name, observer_info(3))


@pytest.mark.parametrize("client_auth", ["want", "none"])
def test_servers_may_be_told_to_need_no_certificate_from_callers(make, authority, client_auth):
    settings = {"ssl.quorum.clientAuth": client_auth, "admin.needClientAuth": "true"}
    member = pki.issue(authority, "member")
    leader = make("zabra", "zabra", **peer_tls(member, authority), **settings).start()
    leader.await_message("can pose as a member")
    assert is_answered(leader.quorum_port, None, observer_info(50))
    assert not is_answered(leader.quorum_port, "plain", observer_info(51))
    # A certificate that is asked for and shown is still checked.
    elsewhere = pki.issue(authority, "elsewhere", "DNS:elsewhere.example.org")
    assert is_answered(leader.quorum_port, elsewhere, observer_info(52)) == (client_auth == "none")
    # The HTTP port has the same stores, and a demand of its own.
    request = b"GET /status HTTP/1.0\r\n\r\n"
    assert is_answered(leader.admin_port, member, request) and not is_answered(leader.admin_port, None, request)


def test_the_names_of_callers_are_checked_as_zoo_cfg_says(make, authority):
    member = pki.issue(authority, "member")
    elsewhere = pki.issue(authority, "elsewhere", "DNS:elsewhere.example.org")
    lenient = {"ssl.quorum.clientHostnameVerification": "false"}
    port = make("zabra", "zabra", **peer_tls(member, authority), **lenient).start().quorum_port
    assert is_answered(port, elsewhere, observer_info(50)) and not is_answered(port, None, observer_info(51))

    port = secured(make, authority, **{"ssl.clientHostnameVerification": "true"})[1].client_port
    assert is_answered(port, member, b"ruok") and not is_answered(port, elsewhere, b"ruok")


def test_a_client_port_can_be_held_to_tls_1_3(make, authority):
    port = secured(make, authority, **{"ssl.protocol": "TLSv1.3"})[1].client_port
    client = pki.issue(authority, "client")
    assert is_answered(port, client, b"ruok") and not is_answered(port, client, b"ruok", ssl.TLSVersion.TLSv1_2)


def test_the_authority_is_replaced_without_a_restart(make, authority, tmp_path):
    own = tmp_path / "own.pem"
    trusted = tmp_path / "trusted.pem"
    successor = pki.self_signed(tmp_path, "successor")
    old = pki.issue(authority, "old")
    new = pki.issue(successor, "new")
    stores = {"ssl.quorum.keyStore.location": own, "ssl.quorum.trustStore.location": trusted}
    ensemble = make("zabra", "zabra", "zabra", sslQuorum="true", **stores)
    epochs = set()
    for holder, authorities in [(old, [authority]), (old, [authority, successor]), (new, [successor])]:
        own.write_text(holder.store("pem").read_text())
        trusted.write_text("".join(each.certificate.read_text() for each in authorities))
        leader = ensemble.start()
        expected = {"own": holder.fingerprint(), "trusted": [each.fingerprint() for each in authorities]}
        eventually(lambda now=expected: all(each.status()["peerCertificates"] == now for each in ensemble.servers))
        epochs.add(leader.status()["epoch"])
    assert len(epochs) == 1 and not is_answered(leader.quorum_port, old, observer_info(50))
    own.write_text(old.key.read_text() + new.certificate.read_text())
    eventually(lambda: all("the key is not that of" in each.log.read_text() for each in ensemble.servers))
    leader.stop()
    ensemble.client(ensemble.leader()).create("/after")


def test_a_store_is_renewed_together_with_its_password(make, authority, tmp_path):
    store = tmp_path / "own.p12"
    password = tmp_path / "password"
    files = {
        "keyStore.location": store,
        "keyStore.passwordPath": password,
        "trustStore.location": authority.certificate,
    }
    ensemble = make("zabra", "zabra", sslQuorum="true", **{f"ssl.quorum.{key}": path for key, path in files.items()})
    for name in ("first", "second"):
        holder = pki.issue(authority, name)
        store.write_bytes(holder.store("p12", name).read_bytes())
        password.write_text(f"{name}\r\n")
        ensemble.start()
        eventually(lambda own=holder: ensemble[1].status()["peerCertificates"]["own"] == own.fingerprint())


def test_a_large_snapshot_and_large_replies_pass_through_tls(make, authority):
    ensemble = make("zabra", "zabra", "zabra", **peer_tls(pki.issue(authority, "member"), authority))
    client = ensemble.client(ensemble.start())
    for index in range(20):
        client.create(f"/{index}", bytes([index]) * 900_000)
    (follower := ensemble.followers()[0]).stop()
    follower.wipe()
    ensemble.start()
    ensemble.assert_identical()

    client = secured(make, authority).client(**as_client(pki.issue(authority, "client"), authority))
    client.create("/big", data := bytes(range(256)) * 3000)
    assert all(read.get()[0] == data for read in [client.get_async("/big") for _ in range(30)])


@pytest.mark.apache
@pytest.mark.parametrize("kind", ["p12", "jks"])
def test_apache_and_zabra_lead_each_other_over_tls(make, authority, kind):
    java()
    # The JKS stores hold one self-signed certificate, which has only a common name.
    own = pki.issue(authority, "member") if kind == "p12" else pki.self_signed(authority.key.parent, HOST)
    ensemble = make("zabra", "zabra", "apache", **peer_tls(own, authority if kind == "p12" else own, kind))
    leaders = set()
    while len(leaders) < 2:
        leaders.add((leader := ensemble.start()).kind)
        ensemble.client(*ensemble.followers()).create("/write-", sequence=True)
        ensemble.assert_identical()
        leader.stop()
        ensemble.leader()


def test_port_unification_moves_an_ensemble_to_tls(make, authority):
    tls = peer_tls(pki.issue(authority, "member"), authority)
    ensemble = make("zabra", "zabra", "zabra")
    ensemble.start()
    client = ensemble.client()
    client.create("/kept", ephemeral=True)
    for step in [{"sslQuorum": "false", "portUnification": "true"}, {"portUnification": "true"}, {}]:
        for server in ensemble.servers:
            server.stop()
            server.configure(ensemble.servers, tls | step)
            leader = ensemble.start()
    assert client.retry(client.exists, "/kept") and not is_answered(leader.quorum_port, "plain", observer_info(50))


@pytest.mark.parametrize("kind", ["pem", "encrypted.pem"])
def test_a_certificates_subject_is_an_identity(make, authority, kind):
    ensemble = secured(make, authority, kind, **{"X509AuthenticationProvider.superUser": "CN=root"})
    holders = [
        pki.issue(authority, "app", None, "/O=A, B/CN=app"),
        *(pki.issue(authority, n) for n in ("other", "root")),
    ]
    app, other, root = (ensemble.client(**as_client(holder, authority)) for holder in holders)
    app.create("/mine", b"private", [make_acl("auth", "", all=True)])
    assert app.get_acls("/mine")[0] == [make_acl("x509", r"CN=app,O=A\, B", all=True)]
    assert root.get("/mine")[0] == b"private"
    with pytest.raises(NoAuthError):
        other.get("/mine")


@pytest.mark.parametrize(("client_auth", "anonymous"), [("need", False), ("want", True), ("none", True)])
def test_client_auth_decides_who_needs_a_certificate(make, authority, client_auth, anonymous):
    port = secured(make, authority, **{"ssl.clientAuth": client_auth})[1].client_port
    assert is_answered(port, None, b"ruok") == anonymous
    assert is_answered(port, pki.issue(authority, "client"), b"ruok") and not is_answered(port, "plain", b"ruok")


@pytest.mark.apache
def test_the_java_client_uses_tls_and_sasl(make, authority, tmp_path):
    *options, class_path = java()
    module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
    (jaas := tmp_path / "jaas.conf").write_text(
        f'Server {{ {module} user_app="pässword"; }};\nClient {{ {module} username="app" password="pässword"; }};\n'
    )
    required = {"java.security.auth.login.config": jaas, "sessionRequireClientSASLAuth": "true"}
    server = secured(make, authority, "jks", **required)[1]
    properties = pki.settings("ssl", pki.issue(authority, "client", subject="/O=A, B/CN=app"), authority, "p12")
    properties |= {"client.secure": "true", "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty"}
    command = [*options, class_path, f"-Djava.security.auth.login.config={jaas}"]
    command += [f"-Dzookeeper.{key}={value}" for key, value in properties.items()]
    command += ["org.apache.zookeeper.ZooKeeperMain", "-server", server.address]
    script = "create /mine data auth::cdrwa\ngetAcl /mine\nquit\n"
    result = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120)
    assert "'sasl,'app" in result.stdout and r"'x509,'CN=app%2CO=A\%2C B" in result.stdout, result.stderr


def test_a_store_that_cannot_be_used_stops_the_start(make, authority):
    own = pki.settings("ssl", pki.issue(authority, "server"), authority) | {"secureClientPort": next(PORTS)}
    for change, expected in [
        ({"ssl.keyStore.location": authority.store("p12"), "ssl.keyStore.password": "hunter2"}, "another password"),
        ({"ssl.keyStore.location": authority.certificate}, "holds no private key"),
        ({"ssl.trustStore.location": ""}, "ssl.trustStore.location: is not set"),
        ({"ssl.enabledProtocols": "TLSv1"}, "lists none of TLSv1.3, TLSv1.2"),
        ({"ssl.crl": "true"}, "revocation"),
    ]:
        (server := make("zabra", **own | change)[1]).start()
        assert server.process.wait(60) == 1
        assert expected in (log := server.log.read_text()) and "hunter2" not in log
