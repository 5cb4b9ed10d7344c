"""Nobody gets in where they do not belong, and no secret gets out."""

import hashlib
import json
import socket
import ssl

import pytest
from kazoo.exceptions import (
    AuthFailedError,
    ConnectionClosedError,
    ConnectionLoss,
    NoAuthError,
    SessionClosedRequireSaslError,
)
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.security import make_acl

from support.commands import CommandFailed
from support.kubernetes.history import watching
from support.kubernetes.kube import cluster_network
from support.kubernetes.load import writing
from support.kubernetes.rogue_servers import kept_out
from support.kubernetes.secrets import certified, nudge_pods, voter_hosts
from support.servers.pki import issue, self_signed
from support.waiting import eventually

PASSWORD = "correct-horse-battery"
JAAS = f'Server {{ org.apache.zookeeper.server.auth.DigestLoginModule required user_alice="{PASSWORD}"; }};'
# If the refusal comes before start() returns, kazoo calls it a time-out.
LOGIN_REFUSED = (AuthFailedError, ConnectionClosedError, ConnectionLoss, KazooTimeoutError)


def fingerprint(certificate):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def await_renewal(ensemble, old):
    """Returns the new fingerprint, once every server shows it and trusts nothing else."""

    def is_done():
        nudge_pods(ensemble)
        state = ensemble.status().get("peerCertificate", {"fingerprint": old})
        if state["fingerprint"] == old or "renewal" in state:
            return None
        authority = fingerprint(ensemble.namespace.secret(f"{ensemble.name}-peer-tls")["ca.crt"])
        wanted = {"own": state["fingerprint"], "trusted": [authority]}
        return all(ensemble.report(pod)["peerCertificates"] == wanted for pod in ensemble.pods()) and wanted["own"]

    return eventually(is_done, seconds=180, what="the renewal")


def reconnect_the_servers(ensemble):
    ensemble.make_leader(ensemble.in_role("follower"))


def assert_secrets_are_kept(ensemble, operator):
    namespace = ensemble.namespace
    public = namespace.kubectl("get", "zk,configmaps,statefulsets,pods,events", "--output=json")
    public += operator.logs() + "".join(namespace.kubectl("logs", pod) for pod in ensemble.pods())
    public += "".join(ensemble.admin("demo-0", "GET", path)[1].decode() for path in ("/status", "/commands/conf"))
    key = namespace.secret("demo-peer-tls")["tls.key"].splitlines()[1]
    assert [
        secret for secret in (ensemble.record()["adminToken"], key, "PRIVATE KEY", PASSWORD) if secret in public
    ] == []


def test_an_ordinary_pod_cannot_join_reconfigure_move_leadership_or_fetch_a_snapshot(running, tmp_path):
    leader = running.in_role("leader")
    before = running.report(leader)
    forged = certified(self_signed(tmp_path, "forger"), *voter_hosts(running))
    forged["ca.crt"] = running.namespace.secret("demo-peer-tls")["ca.crt"]
    with kept_out(running, {"plain": None, "forged": forged}):
        with pytest.raises(CommandFailed, match="token"):
            running.namespace.kubectl(
                "exec", "plain", "--", "zabra", "backup", f"--admin={running.pod_address(leader, 8080)}"
            )
        removal = {"fromVersion": before["membershipVersion"], "change": {"remove": {"id": 3}}}
        for method, path, body in [
            ("POST", "/members", removal),
            ("POST", "/handover", {"epoch": before["epoch"]}),
            ("POST", "/rebuild", {"volumeId": before["volumeId"], "lastLogged": before["lastLogged"]}),
            ("POST", "/restore", None),
            ("GET", "/backup", None),
            ("GET", "/commands/snapshot", None),
        ]:
            assert [running.admin(leader, method, path, body, token)[0] for token in ("", "a-guess")] == [401, 401], (
                path
            )
        with running.client() as client:
            with pytest.raises(NoAuthError):
                client.reconfig(joining=None, leaving="3", new_members=None)
            with pytest.raises(NoAuthError):
                client.set_acls("/zookeeper/config", [make_acl("world", "anyone", all=True)])
    after = running.report(leader)
    assert [after[field] for field in ("role", "epoch", "voters")] == ["leader", before["epoch"], [1, 2, 3]]


def test_the_certificate_and_its_authority_are_renewed_with_no_restart(running, operator):
    old = running.report("demo-0")["peerCertificates"]
    with writing(running), watching(running) as history:
        running.namespace.kubectl("patch", "secret/demo-peer-tls", "--patch=stringData: {issued: 2020-01-01T00:00:00Z}")
        await_renewal(running, old["own"])
        reconnect_the_servers(running)
    assert running.report("demo-0")["peerCertificates"]["trusted"] != old["trusted"]
    assert history.stopped == []
    assert_secrets_are_kept(running, operator)


@pytest.mark.slow
def test_a_users_certificate_is_checked_and_then_taken_up_with_no_restart(three, tmp_path):
    namespace = three.namespace
    hosts = voter_hosts(three)
    shown = three.status()["peerCertificate"]["fingerprint"]
    first = self_signed(tmp_path, "first")
    second = self_signed(tmp_path, "second")
    with writing(three), watching(three) as history:
        three.patch(peers={"tls": {"secretName": "mine"}})
        three.await_state("SecretUnusable", mentioning="does not exist")
        for unusable, why in [
            (certified(first, *hosts[:3]), f"not valid for {hosts[3]}"),
            (certified(first, *hosts, usages="serverAuth"), "both usages"),
        ]:
            namespace.write_secret("mine", unusable)
            three.await_state("SecretUnusable", mentioning=why)
        assert three.report("demo-0")["peerCertificates"]["own"] == shown

        # Another issuer, a routine renewal, and a new authority.
        for authority in (first, first, second):
            certificate = certified(authority, *hosts)
            namespace.write_secret("mine", certificate)
            shown = await_renewal(three, shown)
            assert shown == fingerprint(certificate["tls.crt"])
            reconnect_the_servers(three)
        three.await_ready()
        with kept_out(three, {"neighbour": certified(second, f"other-0.{namespace.name}.svc")}):
            pass

        three.patch(peers=None)
        await_renewal(three, shown)
        reconnect_the_servers(three)
    assert history.stopped == []


@pytest.mark.slow
def test_a_users_certificate_serves_from_the_first_start(ensemble, tmp_path):
    ensemble.apply(replicas=2, peers={"tls": {"secretName": "mine"}})
    ensemble.await_state("SecretUnusable")
    certificate = certified(self_signed(tmp_path, "ca"), f"*.{ensemble.namespace.name}.svc")
    ensemble.namespace.write_secret("mine", certificate)
    ensemble.await_ready()
    assert ensemble.report("demo-1")["peerCertificates"]["own"] == fingerprint(certificate["tls.crt"])


# kazoo hands the refusal to the caller, and its own thread also dies of that exception.
@pytest.mark.filterwarnings("ignore:(?s).*SessionClosedRequireSaslError:pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.lab("kind enforces the NetworkPolicy, which shuts out the test's client")
def test_clients_need_tls_and_a_password_or_a_certificate(ensemble, operator, tmp_path):
    namespace = ensemble.namespace
    authority = self_signed(tmp_path, "ca")
    namespace.write_secret("tls", certified(authority, "demo-client"))
    namespace.write_secret("users", {"jaas.conf": JAAS})
    bobs = issue(authority, "bob", "DNS:bob", usages="clientAuth")
    tls = {"secretName": "tls", "clientCertificates": "Optional"}
    clients = {"tls": tls, "sasl": {"secretName": "users"}, "requireAuthentication": True}
    ensemble.apply(replicas=1, clients=clients, networkPolicy={}, log={"format": "JSON"})
    ensemble.await_ready()
    assert ensemble.status()["connectionString"] == f"demo-0.{namespace.name}.svc:2281"

    def client(**options):
        address = ensemble.service_address("demo-client", port=2281)
        return ensemble.client(address, use_ssl=True, ca=str(authority.certificate), **options)

    def sasl(password):
        return {"mechanism": "DIGEST-MD5", "username": "alice", "password": password}

    with client(sasl_options=sasl(PASSWORD)) as alice:
        alice.create("/alice", b"hers", acl=[make_acl("sasl", "alice", all=True)])
        alice.create("/bob", b"his", acl=[make_acl("x509", "CN=bob", all=True)])
    with client(certfile=str(bobs.certificate), keyfile=str(bobs.key)) as bob:
        assert bob.get("/bob")[0] == b"his"
        with pytest.raises(NoAuthError):
            bob.get("/alice")
    with pytest.raises((SessionClosedRequireSaslError, ConnectionLoss)), client() as nobody:
        nobody.exists("/")
    with pytest.raises(LOGIN_REFUSED), client(sasl_options=sasl("wrong")) as guesser:
        guesser.exists("/")
    address = (ensemble.pod_ip("demo-0"), 2181)
    # Nothing may listen on the pod's address at all, because a mesh's sidecar calls that address from loopback.
    with cluster_network(), pytest.raises(ConnectionRefusedError):
        socket.create_connection(address, timeout=10).close()

    assert namespace.kubectl("exec", "demo-0", "--", "zabra", "get", "--sasl=alice", "/alice") == "hers"
    assert all(json.loads(line)["level"] for line in namespace.kubectl("logs", "demo-0").splitlines())
    assert namespace.get("networkpolicy", "demo-ensemble")["spec"]["ingress"][-1]["ports"][0]["port"] == 2281
    assert not [event for event in ensemble.events() if event.startswith("undo an edit")]
    assert_secrets_are_kept(ensemble, operator)


@pytest.mark.slow
def test_a_changed_password_and_a_separate_authority_for_clients_hold_with_no_restart(ensemble, tmp_path):
    namespace = ensemble.namespace
    public, own = self_signed(tmp_path, "public"), self_signed(tmp_path, "own-ca")
    # A public authority's Secret has no ca.crt.
    namespace.write_secret("tls", {key: text for key, text in certified(public, "demo").items() if key != "ca.crt"})
    namespace.write_secret("authority", {"ca.crt": own.certificate.read_text()})
    namespace.write_secret("users", {"jaas.conf": JAAS})
    tls = {"secretName": "tls", "clientCertificates": "Required", "clientAuthority": {"secretName": "authority"}}
    ensemble.apply(replicas=1, clients={"tls": tls, "sasl": {"secretName": "users"}})
    ensemble.await_ready()
    before = ensemble.uids()
    bobs = issue(own, "bob", "DNS:bob", usages="clientAuth")

    def log_in(password):
        files = {"ca": str(public.certificate), "certfile": str(bobs.certificate), "keyfile": str(bobs.key)}
        sasl = {"mechanism": "DIGEST-MD5", "username": "alice", "password": password}
        with ensemble.client(ensemble.pod_address("demo-0", 2281), use_ssl=True, sasl_options=sasl, **files) as alice:
            alice.create("/hers-", sequence=True, acl=[make_acl("auth", "", all=True)])

    def is_accepted(password):
        nudge_pods(ensemble)
        try:
            log_in(password)
        except LOGIN_REFUSED:
            return False
        return True

    log_in(PASSWORD)
    namespace.write_secret("users", {"jaas.conf": JAAS.replace(PASSWORD, "changed")})
    eventually(lambda: is_accepted("changed"), seconds=180, what="the new password to hold")
    assert not is_accepted(PASSWORD) and ensemble.uids() == before


@pytest.mark.slow
def test_a_running_cluster_gains_client_tls_and_its_certificate_is_renewed(three, tmp_path):
    authority = self_signed(tmp_path, "ca")

    def is_shown(certificate):
        nudge_pods(three)
        with cluster_network():
            shown = [ssl.get_server_certificate((three.pod_ip(pod), 2281), timeout=10) for pod in three.pods()]
        return set(map(fingerprint, shown)) == {fingerprint(certificate["tls.crt"])}

    with writing(three), watching(three) as history:
        three.patch(clients={"tls": {"secretName": "tls", "allowPlaintext": True}})
        three.await_state("SecretUnusable", mentioning="Secret tls")
        volumes = three.namespace.get("sts", "demo")["spec"]["template"]["spec"]["volumes"]
        assert ("client-tls" in [volume["name"] for volume in volumes], history.stopped) == (False, [])
        for certificate in (certified(authority, "demo-client") for _ in range(2)):
            three.namespace.write_secret("tls", certificate)
            three.await_ready()
            eventually(lambda certificate=certificate: is_shown(certificate), what="the servers to show it")
        address = three.service_address("demo-client", port=2281)
        with three.client(address, use_ssl=True, ca=str(authority.certificate)) as client:
            client.create("/over-tls")
    assert (len(history.stopped), history.most_voters_out()) == (3, 1)
