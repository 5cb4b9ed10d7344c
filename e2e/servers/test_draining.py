"""An observer that is scaled away gets SIGTERM, and must pass its clients on."""

import signal

from support.servers import raw
from support.servers.operations import MANAGED, bootstrap
from support.waiting import eventually

SESSIONS = 100


def test_a_stopped_observer_turns_unready_and_every_session_moves_on(make):
    ensemble = make("zabra", **MANAGED)
    voter = bootstrap(ensemble)
    observer = ensemble.add()
    observer.configure([], MANAGED | {"server.1": voter.member, "peerType": "observer"})
    ensemble.start()
    clients = [raw.RawClient(observer) for _ in range(SESSIONS)]
    for client in clients:
        client.send(raw.create(1, f"/{client.session}", flags=raw.EPHEMERAL))
    assert not any(client.reply().error for client in clients)

    # With the voter paused, this write stays in flight. Its connection must wait for the answer, and so keeps the
    # observer running for as long as the test looks at it.
    writer = clients[0]
    assert observer.http("/readyz")[0] == 200
    with voter.paused():
        writer.send(raw.create(2, "/in-flight"))
        eventually(lambda: observer.metrics()["zk_outstanding_requests"] == "1")
        observer.send(signal.SIGTERM)
        eventually(lambda: observer.status()["draining"])
        assert (observer.http("/readyz")[0], observer.http("/livez")[0]) == (503, 200)
    assert writer.reply().error == 0

    for client in clients:
        assert client.frame() == b""
        moved = raw.RawClient(voter, resume=client)
        assert moved.timeout and moved.ask(raw.read(1, raw.EXISTS, f"/{client.session}")).error == 0
    assert observer.process.wait(60) == 0
