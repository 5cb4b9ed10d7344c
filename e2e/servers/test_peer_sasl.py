"""DIGEST-MD5 between servers."""

import socket
import struct

import pytest

from support.servers import pki, raw
from support.servers.ensemble import HOST, QUICK_JVM, java
from support.servers.pki import is_answered, observer_info

STEPS = ["quorum.auth.enableSasl", "quorum.auth.learnerRequireSasl", "quorum.auth.serverRequireSasl"]
MAGIC = struct.pack(">q", 0x5F24_3501_3501_EDCC)


def jaas(path, password="pässword"):
    module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
    path.write_text(
        f'QuorumServer {{ {module} user_zk="{password}"; }};\n'
        f'QuorumLearner {{ {module} username="zk" password="{password}"; }};\n'
    )
    return path


def sasl(file, steps=3):
    return {"java.security.auth.login.config": file, **dict.fromkeys(STEPS[:steps], "true")}


def tls(directory):
    own = pki.self_signed(directory, HOST)
    return {"sslQuorum": "true", **pki.settings("ssl.quorum", own, own)}


def opening(myid, port=0):
    return struct.pack(">qq", -65536, myid) + raw.buffer(f"{HOST}:{port}")


def notification(myid):
    """The vote of a server that looks for a leader, which any server that hears it answers."""
    return raw.buffer(struct.pack(">iqqqqi", 0, myid, 0, 1, 0, 2) + raw.buffer(""))


def is_let_in(leader):
    """Whether a caller that does not log in is answered on the quorum port, and on the election port."""
    return [
        is_answered(leader.quorum_port, "plain", observer_info(50)),
        is_answered(leader.election_port, "plain", opening(51) + notification(51)),
    ]


def turn_on_step_by_step(ensemble, file, others):
    """Yields the leader after each of the three rolling restarts."""
    for server in ensemble.servers:
        server.jvm_options = [*QUICK_JVM, f"-Djava.security.auth.login.config={file}", "-Dzookeeper.fips-mode=false"]
    ensemble.start()
    client = ensemble.client()
    for steps in (1, 2, 3):
        for server in ensemble.servers:
            server.stop()
            ensemble.leader()
            server.configure(ensemble.servers, others | sasl(file, steps))
            leader = ensemble.start()
            client.retry(client.create, "/write-", sequence=True)
        yield leader
    ensemble.assert_identical()


def test_three_rolling_restarts_turn_sasl_on(make, tmp_path):
    rounds = turn_on_step_by_step(make("zabra", "zabra", "zabra"), jaas(tmp_path / "jaas.conf"), {})
    assert [is_let_in(leader) for leader in rounds] == [[True, True], [True, True], [False, False]]


def test_a_server_with_another_password_stays_out(make, tmp_path):
    secured = tls(tmp_path)
    ensemble = make("zabra", "zabra", "zabra", **secured, **sasl(jaas(tmp_path / "jaas.conf")))
    ensemble.start()
    ensemble[3].stop()
    ensemble[3].configure(ensemble.servers, secured | sasl(jaas(tmp_path / "other.conf", "hunter2")))
    ensemble[3].start()
    ensemble.leader(among=ensemble.servers[:2])
    ensemble[3].await_message("it refuses this server's user or password")
    assert ensemble[3].mode() is None and "hunter2" not in ensemble[3].log.read_text()


def test_a_caller_that_has_not_logged_in_gets_nothing_done(make, tmp_path):
    ensemble = make("zabra", "zabra", **sasl(jaas(tmp_path / "jaas.conf")))
    leader = ensemble.start()
    start = MAGIC + struct.pack(">i", 0) + raw.buffer(b"")
    with socket.create_server((HOST, 0)) as trap:
        # A caller with a lower id would be dialled at the address in its opening.
        invitation = opening(0, trap.getsockname()[1])
        for port, message in [
            (leader.election_port, invitation + notification(0)),
            (leader.election_port, invitation + start + start),
            (leader.quorum_port, start + observer_info(50)),
            (leader.quorum_port, MAGIC + struct.pack(">ii", 0, 1 << 30)),
        ]:
            with socket.create_connection((HOST, port), 30) as connection:
                connection.sendall(message)
                answer = connection.makefile("rb").read()
            assert answer == b"" or answer.startswith(MAGIC)
        ensemble.client().create("/after")
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_a_server_believes_no_other_that_lacks_the_password(make, tmp_path):
    ensemble = make("zabra", "zabra", **sasl(jaas(tmp_path / "jaas.conf")))
    with socket.create_server((HOST, ensemble[1].election_port)) as impostor:
        impostor.settimeout(30)
        ensemble[2].start()
        with impostor.accept()[0] as connection:
            challenge = MAGIC + struct.pack(">i", 0) + raw.buffer('nonce="1"')
            connection.sendall(challenge + MAGIC + struct.pack(">i", 1) + raw.buffer("rspauth=0"))
            ensemble[2].await_message("it does not know this server's password")


@pytest.mark.slow
@pytest.mark.apache
@pytest.mark.parametrize(
    ("kinds", "has_tls"), [(["zabra", "apache", "zabra"], False), (["apache", "zabra", "apache"], True)]
)
def test_a_mixed_ensemble_turns_sasl_on_and_either_kind_leads(make, tmp_path, kinds, has_tls):
    java()
    others = tls(tmp_path) if has_tls else {}
    ensemble = make(*kinds, **others)
    list(turn_on_step_by_step(ensemble, jaas(tmp_path / "jaas.conf"), others))
    leaders = set()
    while len(leaders) < 2:
        leaders.add((leader := ensemble.start()).kind)
        ensemble.client(*ensemble.followers()).create("/write-", sequence=True)
        ensemble.assert_identical()
        leader.stop()
        ensemble.leader()
