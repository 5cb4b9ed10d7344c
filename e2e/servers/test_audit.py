"""The audit log."""

import json
import re
import signal
import struct
import subprocess
import threading

import pytest
from kazoo.security import make_digest_acl

from support.servers import raw
from support.servers.ensemble import SUPER_USER
from support.servers.raw import RawClient
from support.waiting import eventually

AUDIT = {"audit.enable": "true"}
EPHEMERAL_DELETION = "ephemeralZNodeDeletionOnSessionCloseOrExpire"
SET_ACL = 7


def events(server):
    """The fields of each line, in their order."""
    lines = re.findall(r"(?:audit:|Slf4jAuditLogger -) (.*)", server.log.read_text())
    return [dict(field.split("=", 1) for field in line.split("\t")) for line in lines]


def outline(server):
    return [(event["operation"], event.get("znode"), event["result"]) for event in events(server)]


def test_a_write_is_audited_by_its_clients_server_and_the_end_of_an_ephemeral_by_all(make, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "off")
    ensemble = make("zabra", "zabra", "zabra", reconfigEnabled="true", **AUDIT)
    leader = ensemble.start()
    server, leaving = ensemble.followers()
    client = ensemble.client(server, auth_data=[("digest", SUPER_USER)])
    session = f"{client.client_id[0]:#x}"
    client.create("/e", ephemeral=True)
    acl = make_digest_acl("amy", "secret", all=True)
    client.set_acls("/e", [acl])
    client.reconfig(joining=None, leaving=str(leaving.myid), new_members=None)
    client.stop()
    eventually(lambda: len(events(leader)) == 2)
    server.stop(signal.SIGTERM)

    started, deleted = ("serverStart", None, "success"), (EPHEMERAL_DELETION, "/e", "success")
    assert outline(leader) == [started, deleted]
    writes = [("create", "/e", "success"), ("setAcl", "/e", "success"), ("reconfig", "/zookeeper/config", "success")]
    assert outline(server) == [started, *writes, deleted, ("serverStop", None, "invoked")]
    _, create, set_acl, _, deletion, _ = events(server)
    assert (create["session"], create["user"], create["ip"]) == (session, "127.0.0.1,super", "127.0.0.1")
    assert deletion["session"] == session and "ip" not in deletion
    assert set_acl["acl"] == "digest:amy:x:cdrwa" and acl.id.id not in server.log.read_text()

    member = {"id": leaving.myid, "address": leaving.member}
    change = {"fromVersion": leader.status()["membershipVersion"], "change": {"add": member}}
    server.start()
    eventually(lambda: leader.http("/members", change)[0] < 300)
    eventually(lambda: outline(leader)[2:] == [("reconfig", "/zookeeper/config", "success")])


def test_the_audit_log_is_off_by_default_and_is_json_among_json(make, monkeypatch):
    monkeypatch.setenv("ZABRA_LOG_FORMAT", "json")
    for settings, count in (({}, 0), (AUDIT, 3)):
        server = make("zabra", **settings).start()
        assert RawClient(server).ask(raw.create(1, '/a"\n')).error
        server.stop(signal.SIGTERM)
        lines = [json.loads(line) for line in server.log.read_text().splitlines()]
        audited = [line for line in lines if line.get("target") == "audit"]
        assert len(audited) == count
    assert audited[1]["level"] == "ERROR" and '\tznode=/a"\\n\t' in audited[1]["message"]


def test_a_failed_start_is_audited_and_another_class_is_refused(make, one):
    taken = make("zabra", clientPort=str(one[1].client_port), **AUDIT)[1]
    foreign = make("zabra", **AUDIT, **{"audit.impl.class": "com.example.Audit"})[1]
    for server in (taken, foreign):
        server.start()
        assert server.process.wait(60) == 1
    assert outline(taken) == [("serverStart", None, "failure")]
    assert "audit.impl.class: Zabra loads no Java class" in foreign.log.read_text()


@pytest.mark.slow
def test_a_stuck_reader_holds_up_no_write_and_learns_how_many_lines_it_has_missed(make):
    writes = 100
    ensemble = make("zabra", **AUDIT)
    server = ensemble[1]
    server.process = subprocess.Popen([server.binary(), "serve", server.config], stderr=subprocess.PIPE)
    client = RawClient(ensemble.leader())
    for xid in range(writes):
        assert client.ask(raw.delete(xid, "/" + "x" * 200_000)).error
    metric = r"^zabra_lost_audit_lines_total ([1-9]\d*)"
    eventually(lambda: re.search(metric, server.http("/metrics")[1], re.MULTILINE))

    lines = []
    threading.Thread(target=lambda stream: lines.extend(stream), args=[server.process.stderr], daemon=True).start()
    eventually(lambda: b"auditLinesLost" in lines[-1] if lines else False)
    lost = int(re.findall(metric, server.http("/metrics")[1], re.MULTILINE)[0])
    assert f"\tcount={lost}\t".encode() in lines[-1]
    assert sum(b"operation=delete" in line for line in lines) == writes - lost


@pytest.mark.slow
def test_every_ephemeral_of_a_session_that_ends_in_steps_is_audited(make):
    server = make("zabra", **AUDIT).start()
    client = RawClient(server)
    paths = [f"/{number}" for number in range(30_000)]
    for start in range(0, len(paths), 1000):
        creates = (raw.create(0, path, flags=raw.EPHEMERAL) for path in paths[start : start + 1000])
        assert client.ask(raw.multi(1, creates)).error == 0
    before = client.ask(raw.read(2, raw.EXISTS, "/")).zxid
    assert client.ask(raw.request(3, raw.CLOSE_SESSION)).zxid > before + 2, "the session has ended in steps"
    server.stop(signal.SIGTERM)
    deletions = [event for event in events(server) if event["operation"] == EPHEMERAL_DELETION]
    assert sorted(event["znode"] for event in deletions) == sorted(paths)
    assert {event["session"] for event in deletions} == {f"{client.session:#x}"}


@pytest.mark.slow
@pytest.mark.apache
def test_the_same_requests_make_the_same_lines_as_on_apache(make):
    def set_acl(path):
        return raw.request(1, SET_ACL, raw.buffer(path) + raw.OPEN_ACL + struct.pack(">i", -1))

    requests = [
        *(raw.create(1, "/a", flags=flags) for flags in (0, 0, raw.SEQUENTIAL, raw.EPHEMERAL | raw.SEQUENTIAL)),
        *(change for path in ("/a", "/none") for change in (raw.set_data(1, path, b""), set_acl(path))),
        raw.read(1, raw.GET_DATA, "/a"),
        raw.multi(1, [raw.create(0, "/m"), raw.set_data(0, "/m", b""), raw.delete(0, "/m")]),
        raw.multi(1, [raw.create(0, "/m"), raw.create(0, "/m")]),
        raw.delete(1, "/a"),
        raw.delete(1, "/a"),
        raw.request(1, raw.CLOSE_SESSION),
    ]
    lines = {}
    for kind in ("apache", "zabra"):
        server = make(kind, **AUDIT).start()
        client = RawClient(server)
        for request in requests:
            client.ask(request)
        server.stop(signal.SIGTERM)
        session = f"{client.session:#x}"
        lines[kind] = [[(key, value.replace(session, "S")) for key, value in event.items()] for event in events(server)]
    assert lines["zabra"] == lines["apache"] and len(lines["zabra"]) == 17
