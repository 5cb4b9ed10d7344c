"""SASL, the settings of ACLs, required authentication, and the passwords of sessions."""

import signal
import struct
from base64 import b64encode
from hashlib import sha3_256
from types import SimpleNamespace

import pytest
from kazoo.exceptions import InvalidACLError, NoAuthError
from kazoo.security import CREATOR_ALL_ACL, make_acl

from support.servers import raw
from support.servers.cli import files, zabra
from support.servers.ensemble import TOKEN
from support.servers.raw import RawClient, apache_password
from support.waiting import eventually

AUTH = 100
SASL = 102
AUTH_FAILED = -115
AUTH_REQUIRED = -124
NULL_TOKEN = struct.pack(">i", -1)
PROVIDERS = "org.apache.zookeeper.server.auth"
# The runs on Apache show that what these tests expect is what Apache does.
BOTH_KINDS = ["zabra", pytest.param("apache", marks=[pytest.mark.apache, pytest.mark.slow])]


@pytest.fixture
def jaas(tmp_path):
    users = 'user_app="a" user_other="b" user_admin="c"'
    (path := tmp_path / "jaas.conf").write_text(f"Server {{ DigestLoginModule required {users}; }};")
    return {"java.security.auth.login.config": path}


def test_sasl_users_are_identities_on_every_server(make, jaas):
    ensemble = make("zabra", "zabra", "zabra", superUser="admin", **jaas)
    ensemble.start()
    app, other, admin = (
        ensemble.client(server, sasl_options={"mechanism": "DIGEST-MD5", "username": user, "password": password})
        for server, user, password in zip(ensemble.servers, ["app", "other", "admin"], "abc", strict=True)
    )
    app.create("/mine", b"", [make_acl("sasl", "app", all=True)])
    app.set("/mine", b"mine")
    assert admin.set("/mine", b"admin's").version == 2
    with pytest.raises(NoAuthError):
        other.set("/mine", b"")


def test_a_changed_jaas_file_holds_for_new_logins_and_a_broken_one_changes_nothing(make, tmp_path):
    def mount(version, text):
        """Replaces the file as the kubelet does, by swapping a link to its directory."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "jaas.conf").write_text(text)
        (tmp_path / "..draft").symlink_to(version)
        (tmp_path / "..draft").rename(tmp_path / "..data")

    def assert_logins(**codes):
        for login, code in codes.items():
            zabra(server, "ls", "--server", server.address, "--sasl", login.replace("_", ":"), code=code)

    mount("first", 'Server { DigestLoginModule required user_app="old" user_gone="old"; };')
    (tmp_path / "jaas.conf").symlink_to("..data/jaas.conf")
    settings = {"java.security.auth.login.config": tmp_path / "jaas.conf"}
    ensemble = make("zabra", **settings, **{"SASLAuthenticationProvider.superPassword": "kept"})
    server = ensemble.start()
    early = ensemble.client(sasl_options={"mechanism": "DIGEST-MD5", "username": "app", "password": "old"})
    early.create("/mine", b"", [make_acl("sasl", "app", all=True)])

    mount("second", 'Server { DigestLoginModule required user_app="new"; };')
    server.await_message("new logins use the changed SASL users")
    assert_logins(app_new=0, super_kept=0, app_old=4, gone_old=4)
    early.set("/mine", b"still mine")

    for version, text, cause in [
        ("cut", 'Server { M required user_app="hush', "has no end"),
        ("empty", "", "no section"),
    ]:
        mount(version, text)
        server.await_message(cause)
        assert_logins(app_new=0, app_hush=4)
    assert "hush" not in server.log.read_text() and server.log.read_text().count("changed SASL users") == 1


@pytest.mark.parametrize(("required", "error"), [("false", AUTH_FAILED), ("true", AUTH_REQUIRED)])
def test_a_failed_sasl_exchange_ends_the_connection(make, jaas, required, error):
    client = RawClient(make("zabra", sessionRequireClientSASLAuth=required, **jaas).start())
    assert b"nonce=" in client.ask(raw.request(1, SASL, raw.buffer(""))).data()
    refusal = client.ask(raw.request(2, SASL, raw.buffer('username="app",response=0')))
    assert (refusal.error, refusal.body) == (error, NULL_TOKEN)
    assert client.frame() == b""


def add_auth(scheme, credential):
    return raw.request(-4, AUTH, bytes(4) + raw.buffer(scheme) + raw.buffer(credential))


def test_the_entry_for_any_sasl_user_lets_in_all_who_have_logged_in(make, jaas):
    ensemble = make("zabra", letAnySaslUserDoX="anyone", **jaas)
    ensemble.start()
    user = ensemble.client(sasl_options={"mechanism": "DIGEST-MD5", "username": "other", "password": "b"})
    user.create("/shared", b"x", [make_acl("sasl", "anyone", read=True), make_acl("sasl", "app", all=True)])
    assert user.get("/shared")[0] == b"x"
    for refused in (lambda: user.set("/shared", b""), lambda: ensemble.client().get("/shared")):
        with pytest.raises(NoAuthError):
            refused()
    with pytest.raises(InvalidACLError):
        user.create("/malformed", b"", [make_acl("sasl", "a/b/c@REALM", all=True)])


@pytest.mark.parametrize("kind", BOTH_KINDS)
def test_a_client_that_asks_for_another_ensemble_is_hung_up_on_and_keeps_its_session(make, kind):
    provider = {"authProvider.1": f"{PROVIDERS}.EnsembleAuthenticationProvider"}
    server = make(kind, ensembleAuthName="blue, green", **provider).start()
    client = RawClient(server)
    assert client.ask(add_auth("ensemble", "green")).error == 0
    client.send(add_auth("ensemble", "red"))
    assert client.frame() == b"" and RawClient(server, resume=client).timeout


@pytest.mark.parametrize("kind", BOTH_KINDS)
def test_the_digest_scheme_can_have_another_hash_or_be_off(make, kind):
    ensemble = make(kind, **{"DigestAuthenticationProvider.digestAlg": "SHA3-256"})
    ensemble.start()
    client = ensemble.client(auth_data=[("digest", "app:pw")])
    client.create("/mine", acl=CREATOR_ALL_ACL)
    assert client.get_acls("/mine")[0][0].id.id == "app:" + b64encode(sha3_256(b"app:pw").digest()).decode()

    ensemble = make(kind, **{"DigestAuthenticationProvider.enabled": "false"})
    assert RawClient(ensemble.start()).ask(add_auth("digest", "app:pw")).error == AUTH_FAILED
    with pytest.raises(InvalidACLError):
        ensemble.client().create("/mine", acl=[make_acl("digest", "app:hash", all=True)])


@pytest.mark.parametrize("kind", BOTH_KINDS)
def test_with_skip_acl_anyone_reads_writes_and_reconfigures(make, kind):
    ensemble = make(kind, kind, kind, skipACL="yes", reconfigEnabled="true")
    ensemble.start()
    used, leaver = ensemble.followers()
    client = ensemble.client(used)
    foreign = [make_acl("digest", "someone:hash", all=True)]
    client.create("/locked", b"", foreign)
    events = []
    client.get("/locked", events.append)
    # The read travels with the write behind it.
    replies = [client.set_async("/locked", b"a"), client.get_async("/locked"), client.set_async("/locked", b"b")]
    assert replies[1].get()[0] == b"a" and replies[2].get().version == 2
    assert client.get_acls("/locked")[0] == foreign and eventually(lambda: events)
    assert f"server.{leaver.myid}=".encode() not in client.reconfig(None, str(leaver.myid), None)[0]
    if kind == "zabra":
        used.await_message("skipACL: ACLs are off")


@pytest.mark.parametrize("first", [raw.read(1, raw.GET_DATA, "/"), raw.create(1, "/no")], ids=["read", "write"])
def test_required_authentication_comes_before_any_request(make, first):
    server = make("zabra", **{"enforce.auth.enabled": "true", "enforce.auth.schemes": "x509, digest"}).start()
    stranger = RawClient(server)
    known = RawClient(server)
    assert stranger.ask(first).error == AUTH_REQUIRED and stranger.frame() == b""
    known.send(add_auth("digest", "a:b"))
    assert known.reply().error == 0 and known.ask(first).error == 0


def test_a_session_cannot_be_taken_by_its_id(make):
    ensemble = make("zabra", "zabra", "zabra", snapCount="4")
    leader = ensemble.start()
    owner = RawClient(leader, timeout=30000)
    for index in range(20):
        assert owner.ask(raw.create(index, f"/{index}", flags=1)).error == 0
    (wiped := ensemble.followers()[0]).stop()
    wiped.wipe()
    ensemble.start()
    for restarts in (False, True):
        if restarts:
            for server in ensemble.servers:
                server.stop()
            ensemble.start()
        for server in ensemble.servers:
            guess = SimpleNamespace(session=owner.session, password=apache_password(owner.session))
            assert RawClient(server, resume=guess).timeout == 0
            assert RawClient(server, resume=owner).password == owner.password
    for server in ensemble.servers:
        server.stop()
        stored = b"".join(files(server).values())
        assert struct.pack(">q", owner.session) in stored and owner.password not in stored


def test_a_server_that_lags_does_not_call_a_new_session_expired(three):
    leader = three.leader()
    follower = three.followers()[0]
    for _ in range(10):
        follower.send(signal.SIGSTOP)
        owner = RawClient(leader)
        follower.send(signal.SIGCONT)
        assert RawClient(follower, resume=owner).session == owner.session


@pytest.mark.apache
def test_an_ensemble_that_began_with_apache_keeps_the_formula_until_told(make):
    ensemble = make("apache")
    before = RawClient(server := ensemble.start(), timeout=30000)
    server.stop()
    server.start("zabra")
    during = RawClient(ensemble.leader(), timeout=30000)
    assert (before.password, during.password) == (apache_password(before.session), apache_password(during.session))
    server.stop()
    server.configure([], {"zabra.secretSessionPasswords": "true"})
    after = RawClient(ensemble.start())
    assert after.password != apache_password(after.session)
    assert all(eventually(lambda old=old: RawClient(server, resume=old).timeout) for old in (before, during))


def test_the_admin_token_can_be_replaced_while_the_server_runs(one):
    (one[1].home / "token").write_text("another\n")
    bounds = {"generation": 1, "minMs": 1000, "maxMs": 2000}
    assert [one[1].http("/session-bounds", bounds, token)[0] for token in (TOKEN, "another")] == [401, 204]
