"""What applications and machines do on a bad day. Each takes an ensemble of either kind that is not yet started.

The tests judge what comes of these, and the benchmark times them beside Apache.
"""

import contextlib
import signal
import socket
import ssl
import time
from collections.abc import Iterator

from . import raw
from .bystanders import PING, Harm, bystanders
from .crowd import LONGEST_TIMEOUT, allow_many_files, connections, read_at_once, steady_writes, write_all
from .ensemble import HOST, PORTS, Ensemble, Server, eventually
from .pki import run
from .raw import Raw
from .slow_disk import SlowDisk

MEGABYTE = 1_000_000


@contextlib.contextmanager
def noting_growth(server: Server, harm: Harm) -> Iterator[None]:
    before = server.mebibytes()
    server.forget_peak()
    yield
    harm.figures["MiB more"] = max(0, server.mebibytes("VmHWM") - before)


def snapshots_sent(leader: Server) -> int:
    if leader.kind == "zabra":
        return leader.log.read_text().count("method=Snap")
    return int(leader.metrics()["zk_snap_count"])


def node_count(server: Server) -> int:
    return int(server.metrics().get("zk_znode_count", 1 << 60))


def herd(ensemble: Ensemble, size: int, request: bytes) -> Harm:
    """All ask the leader at once, and are a second late in reading."""
    leader = ensemble.leader()
    length = 4 + 16 + len(Raw(leader).ask(request).body)
    with bystanders(ensemble.servers) as harm, connections(leader, size) as clients, noting_growth(leader, harm):
        for client in clients:
            client.send(request)
        time.sleep(1)
        harm.figures["of the herd cut off"] = read_at_once(clients, length)
    return harm


def herd_lists_many_children(ensemble: Ensemble) -> Harm:
    """2,000 clients each list 100,000 children once"""
    client = Raw(ensemble.start())
    client.ask(raw.create(1, "/parent"))
    write_all(client, [raw.create(0, "/parent/", flags=raw.SEQUENTIAL)] * 100_000)
    return herd(ensemble, 2000, raw.read(1, raw.GET_CHILDREN, "/parent"))


def herd_reads_a_long_value(ensemble: Ensemble) -> Harm:
    """1,500 clients read one 1 MB node"""
    Raw(ensemble.start()).ask(raw.create(1, "/long", bytes(MEGABYTE)))
    return herd(ensemble, 1500, raw.read(1, raw.GET_DATA, "/long"))


def with_slow_disks(ensemble: Ensemble) -> dict[Server, SlowDisk]:
    disks = {server: SlowDisk(server.home) for server in ensemble.servers}
    for server, disk in disks.items():
        server.launcher = disk.launcher
    return disks


def leaders_disk_stalls(ensemble: Ensemble, seconds: float = 9) -> Harm:
    """One 9 s fsync on the leader alone, under 20 MB/s"""
    disks, leader = with_slow_disks(ensemble), ensemble.start()
    with steady_writes(ensemble.servers, 20), bystanders(ensemble.servers) as harm:
        time.sleep(1)
        disks[leader].set(stall_seconds=seconds)
        client = Raw(ensemble.followers()[0])
        time.sleep(seconds - 2)
        before = client.ask(PING).zxid
        time.sleep(1)
        harm.figures["writes in its last second"] = client.ask(PING).zxid - before
        time.sleep(3)
    return harm


def slow_follower_returns(ensemble: Ensemble) -> Harm:
    """A follower away for 2 s; 320 MB tree, 18 MB/s of writes, a 20 MB/s disk"""
    disks, leader = with_slow_disks(ensemble), ensemble.start()
    away, other = ensemble.followers()
    with steady_writes([leader, other], 18, nodes=3200), bystanders([leader, other]) as harm:
        time.sleep(1)
        before = snapshots_sent(leader)
        away.stop()
        disks[away].set(bytes_per_second=20 * MEGABYTE)
        time.sleep(2)
        began = time.monotonic()
        away.start()
        eventually(lambda: away.mode() and Raw(away).timeout, 120)
        harm.figures["s to rejoin"] = time.monotonic() - began
        harm.figures["snapshots"] = snapshots_sent(leader) - before
    return harm


def follower_pauses(ensemble: Ensemble) -> Harm:
    """A follower paused for 2.5 s under 20 MB/s"""
    leader = ensemble.start()
    paused, other = ensemble.followers()
    with steady_writes([leader, other], 20, nodes=1000), bystanders([leader, other]) as harm:
        before, clients = snapshots_sent(leader), [Raw(paused) for _ in range(10)]
        with noting_growth(paused, harm):
            paused.send(signal.SIGSTOP)
            for client in clients:
                client.send(raw.set_data(1, "/", b""))
            time.sleep(2.5)
            paused.send(signal.SIGCONT)
            harm.figures["of its clients cut off"] = sum(not client.frame() for client in clients)
            eventually(lambda: Raw(paused).timeout)
        harm.figures["snapshots"] = snapshots_sent(leader) - before
    return harm


def fill_sessions(server: Server, sessions: int, ephemerals: int, timeout: int = LONGEST_TIMEOUT) -> list[Raw]:
    """Opens sessions that share that many ephemerals."""
    clients = [Raw(server, timeout) for _ in range(sessions)]
    assert clients[0].ask(raw.create(1, "/owned")).error == 0
    for _ in range(ephemerals // sessions // 2000):
        for client in clients:
            write_all(client, [raw.create(0, "/owned/", flags=raw.EPHEMERAL | raw.SEQUENTIAL)] * 2000, 2000)
    return clients


def ephemerals_expire(ensemble: Ensemble, sessions: int = 1) -> Harm:
    """2.5 million ephemerals expire"""
    leader = ensemble.start()
    owners = fill_sessions(leader, sessions, 2_500_000, timeout=10_000)
    with bystanders(ensemble.servers) as harm:
        for owner in owners:
            owner.close()
        eventually(lambda: all(node_count(server) < 100 for server in ensemble.servers), 120)
    return harm


def most_values_are_deleted(ensemble: Ensemble, keep_every: int = 100) -> Harm:
    """99% of 400 MB of values are deleted"""
    client = Raw(ensemble.start(), LONGEST_TIMEOUT)
    paths = [f"/value-{index}" for index in range(100_000)]
    write_all(client, (raw.create(0, path, bytes(4000)) for path in paths), 200)
    doomed = [path for index, path in enumerate(paths, 1) if index % keep_every]
    allowed = 2 * (len(paths) - len(doomed)) * 4000 / 2**20 + 64
    with bystanders(ensemble.servers) as harm:
        write_all(client, (raw.delete(0, path) for path in doomed))
        with contextlib.suppress(TimeoutError):
            eventually(lambda: all(server.mebibytes() < allowed for server in ensemble.servers), 60)
        harm.figures["MiB resident"] = max(server.mebibytes() for server in ensemble.servers)
    return harm


def clients_ping_late(ensemble: Ensemble) -> Harm:
    """Clients that ping at two thirds of their timeout, or a little later"""
    ensemble.start()
    with bystanders(ensemble.servers) as harm:
        clients = [Raw(server, 4000) for server in ensemble.servers]
        for pause in (2.67, 3.0):
            time.sleep(pause)
            for client in clients:
                with contextlib.suppress(OSError):
                    client.send(PING)
            clients = [client for client in clients if client.frame()]
        harm.figures["of them cut off"] = len(ensemble.servers) - len(clients)
    return harm


def listings_between_writes(ensemble: Ensemble) -> Harm:
    """100 pipelined listings of 200 long names between two writes"""
    client = Raw(ensemble.start())
    client.ask(raw.create(1, "/parent"))
    write_all(client, (raw.create(0, f"/parent/{index:01000}") for index in range(200)))
    with bystanders(ensemble.servers) as harm:
        write = raw.set_data(1, "/", b"")
        client.send(write, *[raw.read(2, raw.GET_CHILDREN, "/parent")] * 100, write)
        harm.figures["replies missing"] = sum(not client.frame() for _ in range(102))
    return harm


TTL_SETTINGS = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": "1000"}


def short_ttl_beside_many(ensemble: Ensemble) -> Harm:
    """A 100 ms TTL beside 100,000 other TTL nodes, checked each second"""
    client = Raw(ensemble.start(), LONGEST_TIMEOUT)
    for start in range(0, 100_000, 200):
        client.send(*(raw.create_with_ttl(1, f"/lasting-{start + index}", 3_600_000) for index in range(200)))
        assert [client.reply().error for _ in range(200)] == [0] * 200
    # Bystanders would wake the leader, which is part of what is measured.
    lives, outlived = [], 0
    for path in ("/a-brief-one", "/z-brief-one"):
        began = time.monotonic()
        assert client.ask(raw.create_with_ttl(1, path, 100)).error == 0
        with contextlib.closing(Raw(ensemble.leader(), 4000)) as abandoned:
            assert abandoned.ask(raw.create(1, f"{path}-rival", flags=raw.EPHEMERAL)).error == 0
        while client.ask(raw.read(1, raw.EXISTS, path)).error == 0 and time.monotonic() < began + 60:
            time.sleep(0.05)
        lives.append(time.monotonic() - began)
        outlived += client.ask(raw.read(1, raw.EXISTS, f"{path}-rival")).error != 0
    return Harm(figures={"s it lasts": max(lives), "times it outlives a 4 s session": outlived})


def client_hello() -> bytes:
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname="localhost").do_handshake()
    return outgoing.read()


def has_answer(caller: socket.socket) -> bool:
    caller.setblocking(False)
    try:
        return bool(caller.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return False


def many_tls_handshakes(ensemble: Ensemble) -> Harm:
    """2,000 TLS handshakes at once"""
    key, certificate, store = (ensemble.root / name for name in ("key.pem", "certificate.pem", "store.pem"))
    new_key = ["-newkey", "rsa:3072", "-nodes", "-subj", "/CN=localhost"]
    run("openssl", "req", "-x509", *new_key, "-keyout", key, "-out", certificate)
    store.write_text(key.read_text() + certificate.read_text())
    ports = {server: next(PORTS) for server in ensemble.servers}
    for server, port in ports.items():
        tls = {
            "secureClientPort": str(port),
            "secureClientPortAddress": HOST,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": str(store),
            "ssl.clientAuth": "none",
        }
        server.configure(ensemble.servers, {**ensemble.settings, **tls})
    leader, hello = ensemble.start(), client_hello()
    allow_many_files()
    with bystanders(ensemble.servers) as harm, contextlib.ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection((HOST, ports[leader]), 60)) for _ in range(2000)]
        for caller in callers:
            caller.sendall(hello)
        began = time.monotonic()
        assert leader.word("ruok") == "imok"
        harm.figures["s for a probe"] = time.monotonic() - began
        harm.figures["handshakes before it"] = sum(map(has_answer, callers))
        eventually(lambda: all(map(has_answer, callers)))
    return harm
