"""`zabra acl` and `zabra quota`, on Zabra's server and on Apache's, and beside Apache's own command line."""

import json
import subprocess

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl_credential

from support.servers import raw
from support.servers.cli import zabra
from support.servers.ensemble import SUPER_USER, Ensemble, java
from support.servers.raw import RawClient

ANN = make_digest_acl_credential("ann", "hers")
AS_ANN = ("--auth", "ann:hers")


@pytest.fixture(scope="module", params=["zabra", pytest.param("apache", marks=pytest.mark.apache)])
def either(request, tmp_path_factory):
    """One server for the module's tests, each of which keeps to its own subtree."""
    ensemble = Ensemble(tmp_path_factory.mktemp("cli"), [request.param], [], {"enforceQuota": "true"})
    try:
        ensemble.start()
        yield ensemble
    finally:
        ensemble.close()


def text(server, *arguments, **options):
    return zabra(server, *arguments, **options).stdout.decode()


def parsed(server, *arguments, **options):
    return json.loads(text(server, *arguments, "--json", **options))


def test_acls_are_read_and_set_on_a_node_or_a_subtree(either):
    server = either[1]
    client = either.client()
    client.ensure_path("/acl/a/b")
    client.create("/acl/c\u202e")
    assert text(server, "acl", "get", "/acl") == "world:anyone:cdrwa\n"
    zabra(server, "acl", "get", "/acl/missing", code=5)
    zabra(server, "acl", "set", "/acl", "world:anyone:cdrwa", "--if-version", 3, code=6)
    for bad in ([], ["world:anyone:x"], ["world:someone:a", "world:anyone:a"], ["auth::a"]):
        zabra(server, "acl", "set", "/acl", *bad, code=2)

    assert parsed(server, "acl", "set", "/acl/a", "auth::cdrwa", "world:anyone:r", "-r", *AS_ANN) == {"changed": 2}
    assert client.get_acls("/acl")[0] == OPEN_ACL_UNSAFE
    with pytest.raises(NoAuthError):
        client.set("/acl/a/b", b"")
    entries = [{"scheme": "digest", "id": ANN, "rights": "cdrwa"}, {"scheme": "world", "id": "anyone", "rights": "r"}]
    assert parsed(server, "acl", "get", "/acl/a/b", *AS_ANN) == {"path": "/acl/a/b", "acl": entries, "version": 1}
    listed = [line.split() for line in text(server, "acl", "get", "-r", "/acl").splitlines()]
    assert listed[1:3] == [["digest:ann:x:cdrwa", "/acl/a"], ["world:anyone:r", "/acl/a"]]
    assert listed[-1] == ["world:anyone:cdrwa", r"/acl/c\u{202e}"]

    assert b"changed 2 of 4" in zabra(server, "acl", "set", "-r", "/acl", "world:anyone:ra", code=4).stderr
    zabra(server, "acl", "set", "/acl/a", f"digest:{ANN}:ra", *AS_ANN)
    assert [node["path"] for node in parsed(server, "acl", "get", "-r", "/acl", code=4)] == ["/acl", "/acl/c\u202e"]
    assert b"nothing was changed" in zabra(server, "acl", "set", "-r", "/acl", "world:anyone:cdrwa", code=4).stderr
    assert text(server, "acl", "get", "/acl") == "world:anyone:ra\n"


def test_an_acl_that_would_lock_the_caller_out_needs_force(either):
    server = either[1]
    zabra(server, "create", "/lock")
    mistyped = make_digest_acl_credential("ann", "her")
    for entry in ("world:anyone:cdrw", f"digest:{mistyped}:cdrwa", "ip:10.0.0.0/8:a", "sasl:ann:a", "auth::rw"):
        assert b"lock you out" in zabra(server, "acl", "set", "/lock", entry, *AS_ANN, code=6).stderr
    for no_hash in ("hers", "x"):
        refused = zabra(server, "acl", "set", "/lock", f"digest:ann:{no_hash}:r", "world:anyone:a", code=2).stderr
        assert b"holds no hash" in refused and b"hers" not in refused
    assert parsed(server, "acl", "get", "/lock")["version"] == 0

    zabra(server, "acl", "set", "/lock", "ip:127.0.0.0/8:a")
    zabra(server, "acl", "set", "/lock", "world:anyone:r", "--force")
    zabra(server, "acl", "set", "/lock", "world:anyone:cdrwa", code=4)
    zabra(server, "acl", "set", "/lock", "ip:10.0.0.1:a", "--auth", SUPER_USER)


def test_securing_the_root_leaves_the_servers_own_nodes_alone(one):
    zabra(one[1], "create", "/zookeepers")
    assert parsed(one[1], "acl", "set", "-r", "/", "auth::cdrwa", *AS_ANN) == {"changed": 2}
    assert one.client().get("/zookeeper/config") and text(one[1], "ls", "/zookeeper") == "config\nquota\n"
    assert b"enforceQuota" in zabra(one[1], "quota", "set", "/zookeepers", "--hard-nodes", 1).stderr


def test_quotas_are_set_enforced_changed_and_removed(either):
    server = either[1]
    client = RawClient(server)
    for path in ("/q", "/q/a", "/q/a/1", "/q/b"):
        client.ask(raw.create(1, path, b"12345"))
    zabra(server, "quota", "set", "/q/missing", "--hard-nodes", 1, code=5)
    for bad in (["/q"], ["/q", "--hard-bytes", "1.5"], ["/q", "--hard-bytes=-1"], ["/", "--hard-nodes", 1]):
        zabra(server, "quota", "set", *bad, code=2)

    quota = parsed(server, "quota", "set", "/q/a", "--hard-nodes", 2, "--soft-bytes", "1Ki")
    assert quota["nodes"] == {"used": 2, "soft": None, "hard": 2}
    assert quota["bytes"] == {"used": 10, "soft": 1024, "hard": None} and not quota["exceeded"]
    assert client.ask(raw.create(1, "/q/a/2")).error == raw.QUOTA_EXCEEDED
    assert parsed(server, "quota", "get", "/q/a/2") == quota
    for nested in ("/q", "/q/a/1"):
        assert b"/q/a has a quota" in zabra(server, "quota", "set", nested, "--hard-nodes", 9, code=6).stderr

    zabra(server, "quota", "set", "/q/a", "--hard-nodes", "none")
    assert client.ask(raw.create(1, "/q/a/2", bytes(2000))).error == 0
    zabra(server, "quota", "set", "/q/b", "--hard-bytes", 5)
    assert client.ask(raw.set_data(1, "/q/b", b"123456")).error == raw.QUOTA_EXCEEDED
    listed = [" ".join(line.split()) for line in text(server, "quota", "list").splitlines() if line.startswith("/q/")]
    assert listed == ["/q/a 3 - - 2010 1024 - exceeded", "/q/b 1 - - 5 - 5"]

    zabra(server, "quota", "delete", "/q/a/1", code=5)
    zabra(server, "quota", "delete", "/q/b")
    assert client.ask(raw.set_data(1, "/q/b", b"123456")).error == 0
    assert text(server, "ls", "/zookeeper/quota/q") == "a\n"
    zabra(server, "quota", "delete", "/q/a")
    assert "q" not in parsed(server, "ls", "/zookeeper/quota")
    zabra(server, "quota", "get", "/q/a", code=5)


@pytest.mark.apache
def test_zkcli_reads_what_zabra_sets_and_the_other_way_round(either):
    server = either[1]
    for path in ("/ours", "/theirs", "/removed"):
        zabra(server, "create", path, "abc")
    limits = ("--soft-nodes", 1, "--hard-nodes", 2, "--soft-bytes", 3, "--hard-bytes", 4)
    zabra(server, "quota", "set", "/ours", *limits)
    zabra(server, "quota", "set", "/removed", "--soft-nodes", 9)
    zabra(server, "acl", "set", "/ours", "world:anyone:ra", f"digest:{ANN}:cw", "ip:10.1.0.0/16:d")

    script = f"""listquota /ours
        getAcl /ours
        delquota /removed
        setquota -n 5 /theirs
        setquota -N 6 /theirs
        setquota -b 7 /theirs
        setquota -B 8 /theirs
        setAcl /theirs world:anyone:ra,digest:{ANN}:cw,ip:10.1.0.0/16:d
        quit
    """
    command = [*java(), "org.apache.zookeeper.ZooKeeperMain", "-server", server.address, "-waitforconnection"]
    printed = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120).stdout
    assert "Output quota for /ours count=1,bytes=3=;byteHardLimit=4;countHardLimit=2\n" in printed
    assert "Output stat for /ours count=1,bytes=3\n" in printed
    assert f"'world,'anyone\n: ra\n'digest,'{ANN}\n: cw\n'ip,'10.1.0.0/16\n: d\n" in printed

    quotas = {quota["path"]: quota for quota in parsed(server, "quota", "list")}
    assert quotas["/theirs"]["nodes"] == {"used": 1, "soft": 5, "hard": 6} and "/removed" not in quotas
    assert quotas["/theirs"]["bytes"] == {"used": 3, "soft": 7, "hard": 8}
    assert text(server, "acl", "get", "/theirs") == f"world:anyone:ra\ndigest:{ANN}:cw\nip:10.1.0.0/16:d\n"
    assert either.client().get_acls("/theirs")[0][0] == make_acl("world", "anyone", read=True, admin=True)
