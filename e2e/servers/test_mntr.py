"""The series of mntr: that they count what happens, and that they are Apache's."""

import json
import re
import socket
import ssl
import struct

import pytest
from kazoo.exceptions import QuotaExceededError

from support.servers import pki, raw
from support.servers.cli import zabra
from support.servers.ensemble import HOST, PORTS
from support.servers.raw import RawClient
from support.waiting import eventually

AUTH = 100
SUMMARY_FIELD = re.compile(r"^(avg|min|max|cnt|sum|p50|p95|p99|p999)_")
# Apache's series that Zabra does not have, by the reason. A summary is named without the start of its fields' names.
LEFT_OUT = {
    "They describe Java and Netty": "jvm_pause_time_ms netty_queued_buffer_capacity socket_closing_time",
    "They describe the queues and the threads of Apache's request processors": """
        close_session_prep_time commit_commit_proc_req_queued commit_process_time
        concurrent_request_processing_in_commit_processor learner_request_processor_queue_size
        local_write_committed_time_ms outstanding_changes_queued outstanding_changes_removed pending_session_queue_size
        prep_process_time prep_processor_queue_size prep_processor_queue_time_ms prep_processor_request_queued
        proposal_process_time read_commit_proc_issued read_commit_proc_req_queued read_commitproc_time_ms
        read_final_proc_time_ms reads_after_write_in_session_queue reads_issued_from_session_queue request_commit_queued
        request_throttle_queue_time_ms requests_in_session_queue requests_not_forwarded_to_commit_processor
        server_write_committed_time_ms session_queues_drained skip_learner_request_to_next_processor_count
        stale_requests sync_process_time sync_processor_queue_and_flush_time_ms sync_processor_queue_size
        sync_processor_queue_time_ms sync_processor_request_queued time_waiting_empty_pool_in_commit_processor_read_ms
        write_batch_time_in_commit_processor write_commit_proc_issued write_commit_proc_req_queued
        write_commitproc_time_ms write_final_proc_time_ms learner_handler_qp_size learner_handler_qp_time_ms""",
    "They describe Apache's cache of replies, and its cleaner of watchers": """
        response_packet_cache_hits response_packet_cache_misses response_packet_get_children_cache_hits
        response_packet_get_children_cache_misses add_dead_watcher_stall_time dead_watchers_cleaner_latency
        dead_watchers_cleared dead_watchers_queued""",
    "They count refusals by Apache's throttles, where Zabra lets the caller wait": """
        connection_drop_probability connection_token_deficit large_requests_rejected throttled_ops
        tls_handshake_exceeded restore_rate_limited_count snapshot_rate_limited_count""",
    "No follower serves observers": "om_commit_process_time_ms om_proposal_process_time_ms",
    "They count one of Apache's own reasons to give up leading": "quit_leading_due_to_disloyal_voter",
    "A restore and an unrecoverable error both end the process, and its counts with it": """
        restore_time restore_error_count unrecoverable_error_count""",
    "They name every busy path, on pages that are open": "read_per_namespace write_per_namespace",
    "Only the whole load is timed, as dbinittime": "startup_snap_load_time startup_txns_load_time",
    "Plain connections to an HTTP port that also has TLS are not counted": "insecure_admin_count",
}


def mntr(server):
    return {name.removeprefix("zk_"): value for name, value in server.metrics().items()}


def reaches(server, **expected):
    """Waits until each series has its value, and names those that do not."""
    wanted = {(name, str(value)) for name, value in expected.items()}
    try:
        eventually(lambda: wanted <= mntr(server).items())
    except TimeoutError:
        found = mntr(server)
        pytest.fail(f"not as expected: {[(name, found.get(name)) for name, _ in wanted - found.items()]}")


def ping(client):
    return client.ask(raw.request(-2, raw.PING))


def use_watches(server):
    """Three sessions watch one node through its life, and one of them its parent too. Returns the sessions."""
    writer, *watchers = sessions = [RawClient(server) for _ in range(4)]
    watchers[0].ask(raw.read(1, raw.GET_CHILDREN, "/", watch=True))
    for change in (raw.create(1, "/a", b"x" * 100), raw.set_data(2, "/a", b"y" * 5000), raw.delete(3, "/a")):
        for watcher in watchers:
            watcher.ask(raw.read(2, raw.EXISTS, "/a", watch=True))
        assert writer.ask(change).error == 0
        writer.ask(raw.read(4, raw.GET_DATA, "/a"))
        for watcher in watchers:
            watcher.send(raw.request(-2, raw.PING))
            while watcher.reply().xid == raw.EVENT_XID:
                pass
    return sessions


WATCH_COUNTS = {
    **{f"{field}_node_{kind}_watch_count": 3 for field in ("min", "sum") for kind in ("created", "changed", "deleted")},
    **{f"cnt_node_{kind}_watch_count": 1 for kind in ("created", "changed", "deleted", "children")},
    "watch_bytes": 9 * 30 + 29,
    "min_client_response_size": 16,
    "max_client_response_size": 16 + 4 + 5000 + 68,
    "last_client_response_size": 16,
}


def test_clients_are_counted_across_threads(make):
    server = make("zabra", maxClientCnxns="8", minSessionTimeout="200").start()
    reaches(server, last_client_response_size=-1, cnt_dbinittime=1, sum_startup_txns_loaded=0)
    sessions = use_watches(server)
    reaches(server, **WATCH_COUNTS, connection_request_count=4, cnt_updatelatency=3, cnt_readlatency=13)
    reaches(server, connection_drop_count=0, connection_rejected=0)
    synced = int(mntr(server)["sum_sync_processor_batch_size"])
    sessions[0].send(*(raw.create(1, f"/{number}") for number in range(50)))
    assert not any(sessions[0].reply().error for _ in range(50))
    reaches(server, sum_sync_processor_batch_size=synced + 50)

    before = int(mntr(server)["bytes_received_count"])
    ping(sessions[0])
    assert int(mntr(server)["bytes_received_count"]) == before + 12 + len("mntr")

    sessions[0].close()
    reaches(server, connection_drop_count=1, num_alive_connections=4)
    sessions[0] = RawClient(server, resume=sessions[0])
    silent = RawClient(server, timeout=1000)
    reaches(server, connection_revalidate_count=1, stale_sessions_expired=1, non_mtls_remote_conn_count=0)
    silent.close()

    crowd = [socket.create_connection((HOST, server.client_port)) for _ in range(6)]
    eventually(lambda: json.loads(server.http("/commands/mntr")[1])["connection_rejected"] >= 2)
    for connection in crowd:
        connection.close()

    server.stop()
    server.start()
    eventually(lambda: int(mntr(server).get("sum_startup_txns_loaded", 0)) >= 57)


def test_consensus_is_counted_on_each_side(make):
    ensemble = make("zabra", "zabra", "zabra", observers=["zabra"])
    leader = ensemble.start()
    follower, other = ensemble.followers()
    observer = ensemble[4]
    reaches(leader, learners=3, pending_syncs=0)
    eventually(lambda: mntr(leader)["cnt_leader_unavailable_time"] != "0")
    before = {server: mntr(server) for server in ensemble.servers}

    def has_grown(server, **growth):
        reaches(server, **{name: int(before[server][name]) + more for name, more in growth.items()})

    first = RawClient(leader)
    first.ask(raw.create(1, "/a", b"x" * 1000))
    moved = RawClient(follower, resume=first)
    has_grown(leader, proposal_count=3, commit_count=3, cnt_quorum_ack_latency=3, revalidate_count=1)
    has_grown(leader, cnt_proposal_ack_creation_latency=3, cnt_propagation_latency=3, learner_commit_received_count=0)
    has_grown(follower, learner_proposal_received_count=3, learner_commit_received_count=3, proposal_count=0)
    has_grown(follower, cnt_proposal_latency=3, cnt_commit_propagation_latency=3, connection_revalidate_count=1)
    has_grown(observer, learner_proposal_received_count=0, learner_commit_received_count=3)
    reaches(observer, observer_master_id=leader.myid, cnt_follower_sync_time=0)
    assert mntr(observer)["cnt_observer_sync_time"] != "0"
    sizes = [mntr(leader)[f"{which}_proposal_size"] for which in ("last", "min", "max")]
    assert 1000 < int(sizes[2]) < 1200 and leader.word("srvr").endswith(f"last/min/max: {'/'.join(sizes)}\n")
    leader.word("srst")
    assert leader.word("srvr").endswith("Proposal sizes last/min/max: -1/-1/-1\n")

    other.stop()
    reaches(leader, learners=2)
    moved.ask(raw.create(2, "/b"))
    other.start()
    has_grown(leader, diff_count=1, snap_count=0, learners=0)
    reaches(other, cnt_follower_sync_time=1, cnt_election_time=1, looking_count=1, learner_commit_received_count=0)


def test_connections_with_and_without_tls_are_told_apart(make, tmp_path):
    own = pki.self_signed(tmp_path, "own")
    port = next(PORTS)
    settings = {"secureClientPort": port, "secureClientPortAddress": HOST, "ssl.clientAuth": "none"}
    server = make("zabra", **settings, **pki.settings("ssl", own, own)).start()
    plain = int(mntr(server)["non_mtls_local_conn_count"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((HOST, port), 60)):
        eventually(lambda: json.loads(server.http("/commands/cons")[1])["secure_connections"])
        assert json.loads(server.http("/commands/cons")[1])["connections"] == []
    assert mntr(server)["non_mtls_local_conn_count"] == str(plain + 1), "only this word has come without TLS"
    with socket.create_connection((HOST, port), 60) as stranger:
        reaches(server, outstanding_tls_handshake=1, unsuccessful_handshake=0)
        stranger.sendall(b"not a handshake")
        reaches(server, outstanding_tls_handshake=0, unsuccessful_handshake=1, auth_failed_count=1)


def test_clients_that_name_an_ensemble_are_counted(make):
    provider = "org.apache.zookeeper.server.auth.EnsembleAuthenticationProvider"
    server = make("zabra", ensembleAuthName="blue", **{"authProvider.1": provider}).start()
    for name in ("blue", "red", "red", "", "", ""):
        client = RawClient(server)
        client.send(raw.request(-4, AUTH, bytes(4) + raw.buffer("ensemble") + raw.buffer(name)))
        client.frame()
    reaches(server, ensemble_auth_success=1, ensemble_auth_fail=2, ensemble_auth_skip=3)


@pytest.mark.parametrize("kind", ["zabra", pytest.param("apache", marks=[pytest.mark.apache, pytest.mark.slow])])
def test_quotas_are_summed_for_each_top_level_node(make, kind):
    ensemble = make(kind, enforceQuota="true")
    server = ensemble.start()
    client = ensemble.client()
    for path, limit in [("/app/a", "--hard-nodes"), ("/app/b", "--soft-nodes"), ('/a "b\\', "--soft-nodes")]:
        client.create(path, b"four", makepath=True)
        zabra(server, "quota", "set", path, limit, 1, "--server", server.address)
    with pytest.raises(QuotaExceededError):
        client.create("/app/a/more")
    expected = {"count_limit": "2", "bytes_limit": "-2", "count_usage": "2", "bytes_usage": "8", "exceeded_error": "1"}
    assert {name: server.metrics()[f"zk_app_quota_{name}_per_namespace"] for name in expected} == expected
    if kind == "zabra":
        assert server.metrics()["zk_a__b__quota_count_limit_per_namespace"] == "1"
        page = server.http("/metrics")[1]
        assert 'quota_exceeded_error_per_namespace{key="app"} 1\n' in page
        assert r'quota_count_limit_per_namespace{key="a \"b\\"} 1' in page


def test_mntr_and_monitor_and_metrics_have_the_same_series(one):
    server = one[1]
    fields = mntr(server)
    assert json.loads(server.http("/commands/monitor")[1]).keys() - {"command", "error"} == fields.keys()
    types = dict(re.findall(r"^# TYPE (?!zabra_|process_)(\w+) (\w+)", server.http("/metrics")[1], re.MULTILINE))
    summaries = {name for name, kind in types.items() if kind == "summary"}
    series = {stem if (stem := SUMMARY_FIELD.sub("", name)) in summaries else name for name in fields}
    assert series - {"version", "server_state"} == {name for name in types if not name.endswith("_per_namespace")}
    # This is how Telegraf and OpenTelemetry's collector read a line. One that does not match fails the whole scrape.
    assert all(re.match(r"zk_\w+\s+[\w.\-]+", line) for line in server.word("mntr").splitlines())


@pytest.mark.slow
def test_a_server_without_a_quorum_counts_its_read_only_sessions_and_those_that_it_turns_away(make):
    ensemble = make("zabra", "zabra", **{"readonlymode.enabled": "true"})
    leader = ensemble.start()
    ensemble.followers()[0].stop()
    reaches(leader, server_state="read-only", local_sessions=0)
    with socket.create_connection((HOST, leader.client_port)) as connection:
        connection.sendall(raw.buffer(struct.pack(">iqiq", 0, 0, 20000, 0) + raw.buffer(bytes(16)) + b"\1"))
        reaches(leader, local_sessions=1)
    with socket.create_connection((HOST, leader.client_port)):
        reaches(leader, local_sessions=0, sessionless_connections_expired=1)
    leader.stop()
    leader.start()
    eventually(lambda: leader.word("ruok"))
    assert RawClient(leader).timeout is None
    assert "\ncnxn_closed_without_zk_server_running 1\n" in leader.http("/metrics")[1]


@pytest.mark.slow
@pytest.mark.apache
def test_every_series_of_every_role_is_apaches_or_is_left_out_for_a_reason(make):
    def series_by_role(kind):
        found = {}
        for ensemble in (make(kind), make(kind, kind, observers=[kind])):
            ensemble.start()
            for server in ensemble.servers:
                use_watches(server)
            found |= {server.mode(): mntr(server) for server in ensemble.servers}
            ensemble.stop()
        return found

    apache, zabra = series_by_role("apache"), series_by_role("zabra")
    assert apache.keys() == zabra.keys() == {"standalone", "leader", "follower", "observer"}
    missing = set()
    for role, ours in zabra.items():
        theirs = apache[role]
        assert ours.keys() <= theirs.keys(), role
        for name, value in ours.items():
            assert ("." in value) == ("." in theirs[name]), f"{name} is a number of another type"
        for name in theirs.keys() - ours.keys():
            # The series of one learner or one path have its name in front.
            missing.add(re.sub(r"^(\d+|a|zookeeper)_", "", SUMMARY_FIELD.sub("", name)))
    assert missing == {name for names in LEFT_OUT.values() for name in names.split()}


@pytest.mark.slow
@pytest.mark.apache
def test_the_same_requests_count_the_same_as_on_apache(make):
    counts = {}
    for kind in ("apache", "zabra"):
        server = make(kind).start()
        before = mntr(server)
        sessions = use_watches(server)
        after = mntr(server)
        totals = ["bytes_received_count", "response_bytes", "packets_received", "connection_request_count"]
        counts[kind] = {name: int(after[name]) - int(before[name]) for name in totals}
        reaches(server, **WATCH_COUNTS)
        sessions[0].close()
        reaches(server, connection_drop_count=1)
    assert counts["zabra"] == counts["apache"]
