"""A server's metrics and logs, and the secrets that must not appear in them."""

import base64
import json
import re
import signal
import time

from support.paths import REPOSITORY
from support.servers import raw
from support.servers.cli import zabra
from support.servers.ensemble import HOST, PORTS, SETTINGS, TOKEN
from support.servers.raw import RawClient
from support.waiting import eventually


def scrape(server):
    code, text = server.http("/metrics", token=None)
    assert code == 200
    samples = [line.split() for line in text.splitlines() if not line.startswith("# TYPE ")]
    assert len(samples) == len(dict(samples))
    assert all(re.fullmatch(r'[a-z_]+(\{[a-z]+="[\w.]+"(,le="[\w.+]+")?\})?', name) for name, _ in samples)
    return {name: float(value) for name, value in samples}


def test_metrics_follow_the_ensemble_and_outlast_its_quorum(make):
    ensemble = make("zabra", "zabra", "zabra", snapCount="4")
    leader = ensemble.start()
    (stays, goes) = ensemble.followers()
    client = ensemble.client(leader)
    for number in range(5):
        client.create(f"/{number}", ephemeral=True)
    client.get("/0", watch=print)
    expected = {"znode_count": 10, "ephemerals_count": 5, "watch_count": 1, "synced_followers": 2, "commit_count": 6}
    expected |= {'zabra_role{role="leader"}': 1, f'zabra_learner_lag_transactions{{learner="{goes.myid}"}}': 0}
    eventually(lambda: expected.items() <= scrape(leader).items())
    eventually(lambda: (now := scrape(leader))["snapshottime_count"] and now["fsynctime_count"])
    before = scrape(leader)
    assert before["fsynctime_sum"] >= before['fsynctime{quantile="0.5"}'] > 0
    assert before["process_resident_memory_bytes"] > 1e6 and before["zabra_disk_free_bytes"] > 0

    manual = (REPOSITORY / "docs/reference/monitoring.md").read_text().split("## Logs")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE))
    documented = set(re.findall(r"`(\w+)", cells))
    assert documented == set(re.findall(r"^# TYPE (\w+)", leader.http("/metrics")[1], re.MULTILINE))

    stays.stop()
    goes.stop()
    eventually(lambda: scrape(leader)["zabra_has_leader"] == 0)
    assert scrape(leader)["looking_count"] == before["looking_count"] + 1 and "synced_followers" not in scrape(leader)
    stays.start()
    eventually(lambda: scrape(leader)["election_time_count"] > before["election_time_count"])


def test_a_write_that_waits_for_the_quorum_is_slow_and_so_is_the_read_behind_it(make):
    ensemble = make("zabra", "zabra", **{"zabra.failureTimeout": "60000", "syncLimit": "200"})
    leader = ensemble.start()
    (follower,) = ensemble.followers()
    client = RawClient(leader)
    for _ in range(10):
        client.ask(raw.read(1, raw.EXISTS, "/"))
        client.ask(raw.request(-2, raw.PING))
    with follower.paused():
        client.send(raw.create(1, "/slow"), raw.read(2, raw.EXISTS, "/slow"))
        eventually(lambda: scrape(leader)["outstanding_requests"])
        time.sleep(0.3)
    assert [client.reply().error, client.reply().error] == [0, 0]

    name = "zabra_request_duration_seconds"
    eventually(lambda: scrape(leader)[f'{name}_count{{kind="read"}}'] >= 11)
    found = scrape(leader)
    for kind, count in (("read", 11), ("write", 1)):
        buckets = [value for series, value in found.items() if series.startswith(f'{name}_bucket{{kind="{kind}"')]
        assert buckets == sorted(buckets) and buckets[-1] == found[f'{name}_count{{kind="{kind}"}}'] == count
        assert (
            found[f'{name}_bucket{{kind="{kind}",le="0.25"}}'] < count and found[f'{name}_sum{{kind="{kind}"}}'] > 0.3
        )
    assert found[f'{name}_sum{{kind="read"}}'] > found[f'{name}_sum{{kind="write"}}'], "the quick reads took time too"


def test_the_port_of_apaches_provider_serves_metrics_and_nothing_else(make):
    provider = {"className": "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider", "httpHost": HOST}
    settings = {f"metricsProvider.{key}": value for key, value in (provider | {"httpPort": next(PORTS)}).items()}
    server = make("zabra", **settings).start()
    server.admin_port = settings["metricsProvider.httpPort"]
    assert scrape(server)["znode_count"] == 5 and server.http("/backup")[0] == 404


def messages(server):
    return [json.loads(line)["message"] for line in server.log.read_text().splitlines()]


def test_json_logs_say_why_the_leader_changed(make, monkeypatch):
    monkeypatch.setenv("ZABRA_LOG_FORMAT", "json")
    ensemble = make("zabra", "zabra", "zabra")
    first = ensemble.start()
    first.stop(signal.SIGTERM)
    assert "handing over: this server is stopping, or was asked to" in messages(first)
    second = ensemble.leader()
    (follower,) = ensemble.followers()
    second.stop()
    eventually(lambda: f"starting an election: the connection to leader {second.myid} closed" in messages(follower))

    first.config.write_text("dataDir=\n")
    first.start()
    assert first.process.wait(60) == 1 and "dataDir: is not set" in messages(first)[-1]


def test_no_secret_and_no_data_is_logged_or_shown_without_the_token(make, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "trace")
    ensemble = make("zabra", "zabra", **{"4lw.commands.whitelist": "ruok", "ssl.keyStore.password": "store-password"})
    leader = ensemble.start()
    (server,) = ensemble.followers()
    client = ensemble.client(server, auth_data=[("digest", "user:client-password")])
    client.create("/private-name", b"private-data", ephemeral=True)
    client.get("/private-name", watch=print)
    session, password = client.client_id
    port = client._connection._socket.getsockname()[1]
    assert b"private-data" in zabra(server, "backup").stdout
    server.http("/found", {}, token="mistyped-token")

    names = re.findall(r">(\w+)</a>", server.http("/commands", token=None)[1])
    paths = ["/status", "/metrics", "/livez", "/readyz", "/backup", "/commands/snap"]
    answers = {path: server.http(path, token=None) for path in [*paths, *(f"/commands/{name}" for name in names)]}
    shown = "".join(text for _, text in answers.values())
    logged = leader.log.read_text() + server.log.read_text()
    digest = SETTINGS["DigestAuthenticationProvider.superDigest"].removeprefix("super:")
    secrets = [TOKEN, "mistyped-token", digest, "store-password", "client-password", "private-data"]
    for secret in [*secrets, password.hex(), base64.b64encode(password).decode(), str(list(password))]:
        assert secret not in shown and secret not in logged
    for private in ("private-name", str(session), f"{session:x}"):
        assert private not in shown
    assert not re.search(rf":{port}\b", shown)
    assert {code for code, _ in answers.values()} == {200, 401}
    assert answers["/backup"][0] == answers["/commands/snap"][0] == 401
