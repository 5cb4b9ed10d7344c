"""`zabra restore` beside a member that starts while it is being asked, as the pods of a new cluster do."""

import contextlib
import itertools
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.servers.cli import files, zabra
from support.servers.ensemble import OWN_HOSTS, PORTS
from support.waiting import eventually

NOT_OPEN = None
LOADING = {"role": "loading", "lastLogged": 0}


def on_own_hosts(make, lists_client_port=True):
    ensemble = make("zabra", "zabra", "zabra")
    for server, host in zip(ensemble.servers, OWN_HOSTS, strict=True):
        server.host = host
        server.lists_client_port = lists_client_port
    for server in ensemble.servers:
        server.configure(ensemble.servers, {"admin.serverAddress": server.host})
    return ensemble


@contextlib.contextmanager
def starting(member, asker, at_first):
    """Runs `member` behind a proxy, which listens on the HTTP port that `asker` tries.

    The proxy answers the first requests as a server in each stage of `at_first` would, so the timing is fixed. Later
    requests get the member's own status.
    """
    member.start()
    eventually(lambda: member.word("ruok"))
    stages = iter(at_first)

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            stage = next(stages, {})
            if stage is NOT_OPEN:
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(member.status() | stage).encode())

    with HTTPServer((member.host, asker.admin_port), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            proxy.shutdown()


def test_an_empty_member_that_is_first_found_on_a_peer_port_does_not_stop_a_restore(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make, lists_client_port=False)
    with starting(ensemble[3], ensemble[1], at_first=[NOT_OPEN]):
        notes = zabra(ensemble[1], "restore", "--offline", stdin=backup).stderr
    assert b"Server 3" not in notes


def test_an_empty_member_that_is_first_found_loading_does_not_stop_a_restore(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make)
    with starting(ensemble[3], ensemble[1], at_first=[LOADING, LOADING]):
        notes = zabra(ensemble[1], "restore", "--offline", stdin=backup).stderr
    assert b"Server 3" not in notes


def test_a_member_with_data_that_is_first_found_on_its_client_port_stops_a_restore(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make)
    zabra(ensemble[3], "restore", "--offline", stdin=backup)
    with starting(ensemble[3], ensemble[1], at_first=[NOT_OPEN]):
        refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 3 has more data" in refusal
    assert not any("snapshot" in name for name in files(ensemble[1]))


@pytest.mark.parametrize("lists_client_port", [False, True], ids=["altogether", "on its HTTP port"])
def test_a_member_that_falls_silent_while_it_loads_stops_a_restore(make, one, lists_client_port):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make, lists_client_port)
    with starting(ensemble[3], ensemble[1], at_first=[LOADING] + [NOT_OPEN] * 1000):
        refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 3 is still loading" in refusal


def load_for_ever(server):
    """Keeps the server loading for ever, by replacing an epoch file with a pipe that nobody writes to."""
    server.start()
    eventually(lambda: server.word("ruok"))
    server.stop()
    epoch = server.data / "version-2/acceptedEpoch"
    epoch.unlink(missing_ok=True)
    os.mkfifo(epoch)
    server.start()
    eventually(lambda: server.role() == "loading")


def test_a_member_that_loads_stops_a_restore_even_if_its_http_port_is_unknown(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make)
    load_for_ever(ensemble[3])
    refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 3 runs, and cannot be asked" in refusal and b"try again" in refusal
    assert ensemble[3].role() == "loading"


def test_a_member_with_data_that_starts_during_the_wait_for_another_stops_a_restore(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make)
    zabra(ensemble[2], "restore", "--offline", stdin=backup)
    # Server 2 moves to other ports, so that server 1 can find it only through the proxy.
    ensemble[2].client_port, ensemble[2].quorum_port, ensemble[2].election_port = itertools.islice(PORTS, 3)
    ensemble[2].configure(ensemble.servers, {"admin.serverAddress": ensemble[2].host})
    with starting(ensemble[2], ensemble[1], [NOT_OPEN] * 2), starting(ensemble[3], ensemble[1], [LOADING] * 2):
        refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 2 has more data" in refusal


def test_a_restore_says_so_if_there_is_nobody_to_ask(make, one):
    notes = zabra(make("zabra")[1], "restore", "--offline", stdin=zabra(one[1], "backup").stdout).stderr
    assert b"No other member is listed" in notes


@pytest.mark.slow
def test_a_member_whose_client_port_is_open_and_gives_no_answer_stops_a_restore(make, one):
    """An open, silent client port is all that shows of an Apache server while it loads."""
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make)
    with socket.create_server((ensemble[3].host, ensemble[3].client_port)):
        refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 3 runs, and cannot be asked" in refusal
