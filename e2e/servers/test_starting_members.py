"""`zabra restore` beside a member that starts while it is being asked, as the pods of a new cluster do."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from .cli import files, zabra
from .ensemble import OWN_HOSTS, eventually

NOT_OPEN = None
LOADING = {"role": "loading", "lastLogged": 0}


def on_own_hosts(make, lists_client_port=True):
    ensemble = make("zabra", "zabra", "zabra")
    for server, host in zip(ensemble.servers, OWN_HOSTS, strict=True):
        server.host, server.lists_client_port = host, lists_client_port
    for server in ensemble.servers:
        server.configure(ensemble.servers, {"admin.serverAddress": server.host})
    return ensemble


@contextlib.contextmanager
def starting(member, asker, at_first):
    """Runs `member`, behind a relay on the HTTP port that `asker` tries. The relay fixes when each stage is seen.

    The first requests find the stages in `at_first`, and the later ones get the member's own status.
    """
    member.start()
    eventually(lambda: member.word("ruok"))
    stages = iter(at_first)

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            stage = next(stages, {})
            if stage is NOT_OPEN:
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(member.status() | stage).encode())

    with HTTPServer((member.host, asker.admin_port), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            relay.shutdown()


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


def test_a_member_that_falls_silent_while_it_loads_stops_a_restore(make, one):
    backup = zabra(one[1], "backup").stdout
    ensemble = on_own_hosts(make, lists_client_port=False)
    with starting(ensemble[3], ensemble[1], at_first=[LOADING] + [NOT_OPEN] * 1000):
        refusal = zabra(ensemble[1], "restore", "--offline", stdin=backup, code=6).stderr
    assert b"Server 3 is still loading" in refusal
