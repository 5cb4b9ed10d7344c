"""`kubectl zabra`, through a real kubectl."""

import json
import os
import pty
import re
import signal
import tarfile

import pytest

from support.kubernetes.ensemble import is_ready
from support.kubernetes.history import watching
from support.kubernetes.load import writing
from support.kubernetes.plugin import Plugin
from support.paths import REPOSITORY
from support.servers.pki import issue, self_signed
from support.waiting import eventually

from .test_security import JAAS, PASSWORD, certified

USAGE, UNAVAILABLE, DENIED, NO_NODE, CONFLICT, DAMAGED, DEGRADED = range(2, 9)


@pytest.fixture
def zabra(namespace, tmp_path):
    return Plugin(namespace, tmp_path)


def back_up_and_write_on(ensemble, zabra):
    """Leaves `demo.snapshot`, which has /saved/child and lacks /saved/too-late."""
    ensemble.write("/saved/child")
    zabra.run("backup", "demo", "demo.snapshot")
    ensemble.write("/saved/too-late")


def uids(namespace, kinds):
    return {item["metadata"]["uid"] for item in namespace.get(kinds)["items"]}


def saved_files(zabra):
    return sorted(zabra.directory.glob("*-before-restore-*"))


def test_the_everyday_commands(running, tmp_path):
    zabra = Plugin(running.namespace, tmp_path)
    status = zabra.json("status")
    assert sorted(member["role"] for member in status["members"]) == ["follower", "follower", "leader", "observer"]
    assert status["leader"] == running.in_role("leader")

    data = bytes(range(256)) * 2000
    (tmp_path / "data").write_bytes(data)
    assert zabra.run("create", "demo", "--parents", "/app/config", "--file=data") == "/app/config"
    with running.client(running.pod_address("demo-observer-0")) as client:
        client.sync("/app")
        assert client.get("/app/config")[0] == data
        assert [row["server"] for row in zabra.json("clients")["connections"]] == [101]
    zabra.run("set", "demo", "/app/config", "colour=red")
    assert zabra.run("get", "/app/config") == "colour=red"
    assert "/absent" in zabra.refusal(NO_NODE, "ls", "/absent")

    successor = running.in_role("follower")
    assert zabra.run("handover", f"--to={successor}") == f"{successor} leads."
    assert running.report(successor)["role"] == "leader"

    zabra.run("backup", "demo.snapshot")
    assert b"colour=red" in (tmp_path / "demo.snapshot").read_bytes()


@pytest.mark.slow
def test_acls_quotas_watches_and_top(running, tmp_path):
    zabra = Plugin(running.namespace, tmp_path)
    zabra.run("create", "demo", "/private", "mine")
    zabra.run("acl", "set", "demo", "/private", "auth::cdrwa", "--auth=app:secret")
    zabra.refusal(DENIED, "get", "/private")
    assert zabra.run("get", "/private", "--auth=app:secret") == "mine"

    zabra.run("create", "demo", "/busy")
    zabra.run("quota", "set", "demo", "/busy", "--hard-nodes=7")
    with running.client(running.pod_address("demo-observer-0")) as client:
        client.sync("/")
        assert b"countHardLimit=7" in client.get("/zookeeper/quota/busy/zookeeper_limits")[0]

        def while_writing(*arguments):
            command = zabra.start(*arguments, "--json")
            eventually(lambda: client.set("/busy", b"") and command.poll() is not None, what=f"{arguments} to end")
            return json.loads(zabra.finish(command)[0])

        assert while_writing("watch", "/busy", "--count=1")["path"] == "/busy"
        top = while_writing("top", "--interval=1")
    assert (top["servers"], top["leftOut"]) == ([1, 2, 3, 101], [])
    assert (top["sessions"][0]["server"], top["paths"][0]["path"]) == (101, "/busy")
    assert zabra.json("top", "--interval=1", "--pod=demo-1")["servers"] == [2]


@pytest.mark.slow
def test_a_restart_returns_only_when_every_pod_is_new_and_ready(running, tmp_path):
    zabra = Plugin(running.namespace, tmp_path)
    with writing(running), watching(running) as history:
        old = set(running.uids().values())
        assert zabra.run("restart", "demo") == "demo is restarted, and Ready."
        pods = running.pods().values()
        assert [pod["metadata"]["uid"] not in old and is_ready(pod) for pod in pods] == [True] * 4
    assert (len(history.stopped), history.most_voters_out()) == (4, 1)


@pytest.mark.slow
def test_a_cluster_that_cannot_do_as_asked_says_why(three, zabra):
    assert "namespace " + three.namespace.name + " has demo" in zabra.refusal(USAGE, "status", "other")
    follower = three.in_role("follower")
    with three.namespace.frozen(follower):
        assert f"{follower} cannot be asked" in zabra.refusal(DEGRADED, "status")
        assert "of 3 pods are new" in zabra.refusal(1, "restart", "demo", "--timeout=3s")
    three.patch(config={"snapCount": "many"})
    three.await_state("InvalidSpec")
    assert "snapCount" in zabra.refusal(CONFLICT, "restart", "demo")
    three.patch(paused=True, config=None)
    assert "spec.paused" in zabra.refusal(CONFLICT, "restart", "demo")
    three.patch(paused=False, stopped=True)
    eventually(lambda: not three.pods(), what="the pods to end")
    assert "demo is stopped" in zabra.refusal(UNAVAILABLE, "ls")
    assert "demo is stopped" in zabra.refusal(UNAVAILABLE, "ls", "--pod=demo-0")
    assert "demo is stopped" in zabra.refusal(UNAVAILABLE, "status")
    assert "spec.stopped" in zabra.refusal(CONFLICT, "restart", "demo")


@pytest.mark.slow
def test_a_restore_in_place_keeps_the_services_and_a_client_finds_its_way_back(ensemble, zabra):
    namespace = ensemble.namespace
    ensemble.apply(observers={"replicas": 1}, storage={"log": {}}, service={"type": "NodePort"})
    ensemble.await_ready()
    back_up_and_write_on(ensemble, zabra)

    def addresses():
        services = namespace.get("services")["items"]
        return [(it["metadata"]["uid"], it["spec"]["clusterIP"], it["spec"]["ports"]) for it in services]

    services, claims = addresses(), uids(namespace, "pvc")
    with ensemble.client() as client:
        client.create("/saved/lock", ephemeral=True)
        session = client.client_id[0]
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"demo\n")
        assert zabra.run("restore", "demo", "demo.snapshot", stdin=terminal) == "demo is restored, and Ready."
        assert [is_ready(pod) for pod in ensemble.pods().values()] == [True] * 4
        eventually(lambda: client.connected and client.client_id[0] != session, what="a new session")
        assert client.get_children("/saved") == ["child"]
    ensemble.assert_children("/saved", {"child"})
    assert addresses() == services
    assert (len(claims), claims & uids(namespace, "pvc")) == (8, set())

    # The file that the restore has saved undoes it.
    [saved] = saved_files(zabra)
    with saved.open("rb") as file:
        zabra.run("restore", "demo", "--accept-data-loss", "--no-save", stdin=file)
    ensemble.assert_children("/saved", {"child", "too-late"})
    assert saved_files(zabra) == [saved]


@pytest.mark.slow
def test_a_restore_that_may_not_go_on_changes_nothing(three, zabra):
    back_up_and_write_on(three, zabra)
    before = uids(three.namespace, "pods,pvc")
    backup = (zabra.directory / "demo.snapshot").read_bytes()
    for bad in (b"", b"tickTime=2000\n", backup[:-1], backup.replace(b"child", b"chill")):
        (zabra.directory / "bad.snapshot").write_bytes(bad)
        assert "nothing was changed" in zabra.refusal(DAMAGED, "restore", "demo", "bad.snapshot", "--accept-data-loss")

    restore = ["restore", "demo", "demo.snapshot"]
    assert "deletes every volume of demo" in zabra.refusal(USAGE, *restore)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"yes\n")
    assert "nothing was changed" in zabra.refusal(USAGE, *restore, stdin=terminal)
    assert "cannot be saved" in zabra.refusal(1, *restore, "--accept-data-loss", "--save-to=absent")
    with three.namespace.frozen(*three.pods()):
        errors = zabra.refusal(1, *restore, "--accept-data-loss", "--timeout=12s")
    assert "nothing was changed" in errors and "cannot be read yet" in errors

    three.await_ready()
    three.assert_children("/saved", {"child", "too-late"})
    assert uids(three.namespace, "pods,pvc") == before
    assert not [claim for claim in three.namespace.get("pvc")["items"] if "deletionTimestamp" in claim["metadata"]]


@pytest.mark.slow
@pytest.mark.parametrize("storage", [{}, {"ephemeral": True}], ids=["claims", "ephemeral"])
def test_an_interrupted_restore_has_saved_the_data_and_is_finished_by_another(ensemble, zabra, storage):
    ensemble.apply(storage=storage)
    ensemble.await_ready()
    back_up_and_write_on(ensemble, zabra)
    last_zxid = ensemble.report(ensemble.in_role("leader"))["zxid"]

    restore = ["restore", "demo", "demo.snapshot", "--accept-data-loss"]
    for step in ("Emptying demo-1", "Waiting for empty servers"):
        command = zabra.start(*restore)
        assert any(line.startswith(step) for line in command.stderr)
        command.kill()
        zabra.finish(command, -signal.SIGKILL)
    assert any(b"too-late" in file.read_bytes() for file in saved_files(zabra))

    zabra.run(*restore)
    ensemble.assert_children("/saved", {"child"})
    assert ensemble.report("demo-2")["zxid"] > last_zxid


@pytest.mark.slow
def test_a_new_cluster_is_restored_without_a_question(running, ensemble, zabra):
    back_up_and_write_on(running, Plugin(running.namespace, zabra.directory))
    ensemble.apply(awaitRestore=True)
    zabra.run("restore", "demo", "demo.snapshot")
    ensemble.assert_children("/saved", {"child"})
    assert saved_files(zabra) == []


@pytest.mark.slow
def test_a_rebuild_finds_the_survivor(three, zabra):
    three.write("/survived/child")
    three.assert_children("/survived", {"child"})
    assert "has a quorum" in zabra.refusal(CONFLICT, "rebuild", "demo", "--accept-data-loss")
    three.make_leader("demo-0")
    three.wipe("demo-0", "demo-2")
    three.await_state("DataLost", mentioning="demo-1 has the most")
    eventually(lambda: not is_ready(three.pods()["demo-1"]), what="demo-1 to let its clients go")

    assert "add --accept-data-loss" in zabra.refusal(USAGE, "rebuild", "demo")
    assert zabra.json("rebuild", "demo", "--accept-data-loss")["survivor"] == "demo-1"
    assert [is_ready(pod) for pod in three.pods().values()] == [True] * 3
    three.assert_children("/survived", {"child"})


@pytest.mark.slow
def test_a_cluster_that_demands_tls_and_authentication(ensemble, zabra, tmp_path):
    authority = self_signed(tmp_path, "ca")
    ensemble.namespace.write_secret("tls", certified(authority, "demo-client"))
    ensemble.namespace.write_secret("users", {"jaas.conf": JAAS})
    tls = {"secretName": "tls", "clientCertificates": "Required"}
    ensemble.apply(replicas=1, clients={"tls": tls, "sasl": {"secretName": "users"}, "requireAuthentication": True})
    ensemble.await_ready()

    assert "--sasl" in zabra.refusal(DENIED, "ls")
    zabra.refusal(DENIED, "ls", "--sasl=alice:wrong")
    zabra.run("create", "demo", "/alice", "hers", "--acl=sasl:alice:cdrwa", "--sasl=alice")
    assert zabra.run("get", "/alice", f"--sasl=alice:{PASSWORD}") == "hers"

    bob = issue(authority, "bob", "DNS:bob", usages="clientAuth")
    as_bob = [f"--cert={bob.certificate}", f"--key={bob.key}"]
    zabra.run("create", "demo", "/bob", "his", "--acl=x509:CN=bob:cdrwa", *as_bob)
    assert zabra.run("get", "/bob", *as_bob) == "his"
    zabra.refusal(DENIED, "get", "/alice", *as_bob)
    stranger = issue(self_signed(tmp_path, "other"), "stranger", "DNS:bob", usages="clientAuth")
    assert "refuses the certificate" in zabra.refusal(
        DENIED, "ls", f"--cert={stranger.certificate}", f"--key={stranger.key}"
    )

    # These need no session.
    assert zabra.json("status")["leader"] == "demo-0"
    assert zabra.json("clients")["servers"] == [1]
    zabra.run("backup", "demo.snapshot")


def documented_rules():
    """The rules of each row in the page's table of permissions, by the row's first command."""
    page = (REPOSITORY / "docs/reference/plugin.md").read_text()
    table = page.partition("\n## Permissions\n")[2].partition("\n## ")[0]
    rules = {}
    for command, cell in re.findall(r"^\| `?(\w+)[^|]*\| (`.*) \|$", table, re.MULTILINE):
        grants = [re.findall("`([^`]+)`", part) for part in cell.split(";")]
        rules[command] = [
            {"apiGroups": ["*"], "verbs": verbs.split(","), "resources": kinds} for verbs, *kinds in grants
        ]
    return rules


@pytest.mark.slow
def test_the_documented_permissions_suffice_and_a_missing_one_is_named(three, zabra):
    rules = documented_rules()

    def user_with(name, *rows):
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
        three.namespace.apply(role | {"rules": [rule for row in ("Every", *rows) for rule in rules[row]]})
        three.namespace.kubectl("create", "rolebinding", name, f"--role={name}", f"--user={name}")
        return f"--as={name}"

    viewer = user_with("viewer")
    assert zabra.json("status", viewer)["serversAsked"] is False
    assert "pods/portforward" in zabra.refusal(DENIED, "ls", viewer)
    assert "pods/exec" in zabra.refusal(DENIED, "backup", "demo.snapshot", viewer)
    assert 'cannot patch resource "statefulsets"' in zabra.refusal(DENIED, "restart", "demo", viewer)
    assert "zookeeperclusters" in zabra.refusal(DENIED, "status", "--as=nobody")

    zabra.run("create", "demo", "/kept", user_with("client", "ls"))
    zabra.run("backup", "demo.snapshot", user_with("archivist", "backup"))
    administrator = user_with("administrator", "handover")
    zabra.run("handover", administrator)
    missing = zabra.json("report", user_with("reporter", "report"))["missing"]
    assert list(missing) == ["operator/pods.json"]

    before = uids(three.namespace, "pods,pvc")
    restore = ["restore", "demo", "demo.snapshot", "--accept-data-loss"]
    assert "nothing was changed: you may not delete" in zabra.refusal(DENIED, *restore, administrator)
    assert uids(three.namespace, "pods,pvc") == before
    zabra.run(*restore, user_with("restorer", "restore"))
    zabra.run("restart", "demo", user_with("restarter", "restart"))


@pytest.mark.slow
def test_a_report_has_what_a_helper_needs_and_no_secret(ensemble, zabra, tmp_path):
    namespace = ensemble.namespace
    certificate = certified(self_signed(tmp_path, "ca"), "demo-client")
    namespace.write_secret("tls", certificate)
    namespace.write_secret("users", {"jaas.conf": JAAS})
    namespace.write_secret("agent", {"key": "planted-in-a-secret"})
    variables = [
        {"name": "LITERAL", "value": "planted-in-a-variable"},
        {"name": "REFERENCE", "valueFrom": {"secretKeyRef": {"name": "agent", "key": "key"}}},
    ]
    sidecar = {
        "name": "agent",
        "image": "localhost/busybox:lab",
        "command": ["sh", "-c", "trap exit TERM; env; echo planted-in-a-command; sleep 3600 & wait"],
        "env": variables,
        # The kubelet quotes a failed probe's output in an Event.
        "livenessProbe": {"exec": {"command": ["sh", "-c", "echo $REFERENCE; false"]}, "failureThreshold": 1000},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    server = {"name": "zabra", "env": [{"name": "TOKEN", "value": "planted-beside-the-server"}]}
    ensemble.apply(
        replicas=1,
        clients={"tls": {"secretName": "tls"}, "sasl": {"secretName": "users"}},
        pod={"annotations": {"key": "planted-on-a-pod"}, "overrides": {"spec": {"containers": [server, sidecar]}}},
        commonAnnotations={"example.org/key": "planted-on-everything"},
        log={"level": "Debug"},
    )
    ensemble.await_ready()
    zabra.run("create", "demo", "/node", "planted-in-a-node", "--auth=app:planted-in-a-login", "--sasl=alice")
    eventually(lambda: "planted-in-a-secret" in namespace.kubectl("get", "events"), what="the probe to fail")

    assert zabra.json("report", "--output=report.tar.gz")["missing"] == {}
    assert "exists" in zabra.refusal(CONFLICT, "report", "--output=report.tar.gz")
    with tarfile.open(tmp_path / "report.tar.gz") as archive:
        files = {entry.name.partition("/")[2]: archive.extractfile(entry).read().decode() for entry in archive}

    keys = [pem.splitlines()[1] for pem in (certificate["tls.key"], namespace.secret("demo-peer-tls")["tls.key"])]
    secrets = ["planted", PASSWORD, ensemble.record()["adminToken"], *keys]
    assert [(name, secret) for name, text in files.items() for secret in secrets if secret in text] == []

    assert json.loads(files["servers/demo-0/status.json"])["role"] == "leader"
    assert json.loads(files["resource.json"])[0]["status"]["leader"] == "demo-0"
    for name, text in [
        ("servers/demo-0/current.log", "INFO"),
        ("servers/demo-0/metrics.txt", "# TYPE"),
        ("objects/configmaps.json", "tickTime=2000"),
        ("objects/pods.json", "localhost/busybox:lab"),
        ("events.json", "Unhealthy"),
    ]:
        assert text in files[name], name
    assert any(name.startswith("operator/") and namespace.name in text for name, text in files.items())
