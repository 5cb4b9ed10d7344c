"""Real servers, Zabra's or Apache's, as processes on loopback."""

import contextlib
import functools
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from kazoo.client import KazooClient

from ..commands import run
from ..paths import E2E, FETCH
from ..waiting import eventually

HOST = "127.0.0.1"
OWN_HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
TOKEN = "test-token"
SUPER_USER = "super:test"
QUICK_JVM = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
SETTINGS = {
    "tickTime": "500",
    "initLimit": "40",
    "syncLimit": "10",
    "maxSessionTimeout": "30000",
    "maxClientCnxns": "0",
    "4lw.commands.whitelist": "*",
    "DigestAuthenticationProvider.superDigest": "super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
}

Kind = Literal["zabra", "released", "apache", "apache-3.9.6", "apache-3.8", "apache-3.7"]

# The argument of fetch/apache-zookeeper for each of Apache's kinds. The version that the server reports starts with it.
APACHE_RELEASES = {"apache": "3.9", "apache-3.9.6": "3.9.6", "apache-3.8": "3.8", "apache-3.7": "3.7"}


def executable_built_by(cargo: list[str], *rustc_arguments: str) -> str:
    command = [*cargo, "--message-format", "json-render-diagnostics", *rustc_arguments]
    messages = subprocess.run(command, cwd=E2E, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return next(str(path) for line in messages if (path := json.loads(line).get("executable")))


@functools.cache
def zabra_binary() -> str:
    if given := os.environ.get("ZABRA_BINARY") or os.environ.get("ZABRA_DEBUG_BINARY"):
        return given
    return executable_built_by(["cargo", "build", "--quiet", "--package", "zabra"])


@functools.cache
def optimised(program: str = "zabra") -> str:
    """Builds the server or the load generator in release mode, for loads that would take a debug build minutes."""
    if program == "zabra" and (given := os.environ.get("ZABRA_BINARY")):
        return given
    if program == "zabra" and os.environ.get("ZABRA_LINK_STATICALLY"):
        # This is the build that e2e/images makes, so whichever comes second finds the work done.
        static = ["cargo", "rustc", "--quiet", "--release", "--package", "zabra", "--bin", "zabra"]
        return executable_built_by(static, "--", "-C", "target-feature=+crt-static")
    return executable_built_by(["cargo", "build", "--quiet", "--release", "--package", program])


@functools.cache
def released_binary() -> str | None:
    """The path of Zabra's last release, or None if this clone's history lacks that commit."""
    result = subprocess.run([FETCH / "released-zabra"], stdout=subprocess.PIPE, text=True)
    if result.returncode == 3:
        return None
    result.check_returncode()
    return result.stdout.strip()


@functools.cache
def java(release: str = "3.9") -> list[str]:
    """The start of a command line that runs Java with Apache ZooKeeper on the class path."""
    return ["java", *QUICK_JVM, "-cp", run(FETCH / "apache-zookeeper", release, timeout=None)]


def _free_ports() -> Iterator[int]:
    # These ports are below the kernel's ephemeral range, so no client can take the port of a stopped server.
    for port in itertools.islice(itertools.cycle(range(20000, 32000)), os.getpid() % 120 * 100, None):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        yield port


PORTS = _free_ports()


class Server:
    """One server: its ports, its directory, and its process while it runs."""

    def __init__(self, root: Path, myid: int, kind: Kind, observer: bool = False) -> None:
        self.myid = myid
        self.kind = kind
        self.observer = observer
        self.client_port, self.quorum_port, self.election_port, self.admin_port = itertools.islice(PORTS, 4)
        self.home = root / str(myid)
        self.data = self.home / "data"
        self.data_log = self.data
        self.config = self.home / "zoo.cfg"
        self.log = self.home / "log"
        self.host = HOST
        # When this is false, the client port is set by `clientPort`, and the other members' zoo.cfg does not name it.
        self.lists_client_port = True
        self.launcher: list[str] = []
        self.binary: Callable[[], str] = zabra_binary
        self.jvm_options = QUICK_JVM
        self.process: subprocess.Popen[bytes] | None = None
        self.data.mkdir(parents=True)
        (self.data / "myid").write_text(f"{myid}\n")
        (self.home / "token").write_text(TOKEN)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.client_port}"

    @property
    def member(self) -> str:
        """The value of this server's `server.N` line."""
        role = "observer" if self.observer else "participant"
        for_peers = f"{self.host}:{self.quorum_port}:{self.election_port}:{role}"
        return f"{for_peers};{self.address}" if self.lists_client_port else for_peers

    def configure(self, members: Sequence["Server"], settings: Mapping[str, str]) -> None:
        """Writes zoo.cfg. With no members, the server is standalone."""
        is_listed = members and self.lists_client_port
        lines = {
            **SETTINGS,
            "dataDir": self.data,
            "admin.serverAddress": HOST,
            "admin.serverPort": self.admin_port,
            "zabra.adminTokenFile": self.home / "token",
            **({} if is_listed else {"clientPort": self.client_port, "clientPortAddress": self.host}),
            **{f"server.{server.myid}": server.member for server in members},
            **settings,
        }
        self.data_log = Path(settings.get("dataLogDir", self.data))
        self.config.write_text("".join(f"{key}={value}\n" for key, value in lines.items()))

    def dynamic_file(self) -> Path | None:
        """The dynamic file that zoo.cfg names at present."""
        named = re.findall(r"^dynamicConfigFile=(.*)$", self.config.read_text(), re.MULTILINE)
        return Path(named[-1]) if named else None

    def ids_in_dynamic_file(self) -> list[int]:
        file = self.dynamic_file()
        return [int(myid) for myid in re.findall(r"^server\.(\d+)=", file.read_text(), re.MULTILINE)] if file else []

    def start(self, kind: Kind | None = None) -> None:
        self.kind = kind or self.kind
        if self.kind == "zabra":
            command = [self.binary(), "serve"]
        elif self.kind == "released":
            command = [str(released_binary()), "serve"]
        else:
            main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            release = APACHE_RELEASES[self.kind]
            if release == "3.7":
                main = f"org.apache.flink.shaded.zookeeper3.{main}"
            jvm = ["java", *self.jvm_options, "-cp", java(release)[-1]]
            command = [*jvm, "-Dzookeeper.admin.enableServer=false", *self.java_properties(), main]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*self.launcher, *command, self.config], stdout=log, stderr=log)

    def java_properties(self) -> list[str]:
        """The settings that Apache takes only from its command line."""
        lines = self.config.read_text().splitlines()
        unprefixed = [f"-D{line}" for line in lines if line.startswith("znode.")]
        return unprefixed + [f"-Dzookeeper.{line}" for line in lines if line.startswith("multiAddress.")]

    def send(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)
        if number == signal.SIGSTOP:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the process from running, so that what happens meanwhile is one step for it."""
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)

    def stop(self, number: int = signal.SIGKILL) -> None:
        if self.process:
            self.process.send_signal(number)
            self.process.wait(60)
            self.process = None

    def wipe(self) -> None:
        """Deletes the server's data, as if its disk had been replaced. `myid` stays."""
        for path in (self.data / "version-2").iterdir():
            path.unlink()

    def await_logged(self, path: str) -> None:
        """Waits until this server's log holds the path.

        An acknowledged write need not be there yet, because the other servers can form the majority.
        """
        eventually(lambda: any(path.encode() in log.read_bytes() for log in self.data_log.glob("version-2/log.*")))

    def await_message(self, text: str, after: int = 0) -> None:
        """Waits until the server's output holds the text, past its first `after` characters.

        A thread of its own writes that output, so a message may come later than the reply that it explains. The wait
        is shorter than the 30 s after which a warning is repeated, so a repeat cannot stand in for the first warning.
        """
        eventually(lambda: text in self.log.read_text()[after:], 20, what=f"server {self.myid} to say: {text}")

    def word(self, word: str) -> str:
        """The answer to a four-letter word, or an empty string if the server cannot be reached."""
        try:
            with socket.create_connection((self.host, self.client_port), 10) as connection:
                connection.sendall(word.encode())
                return connection.makefile().read()
        except OSError:
            return ""

    def proc(self, name: str) -> Path:
        assert self.process
        return Path(f"/proc/{self.process.pid}/{name}")

    def mebibytes(self, field: str = "VmRSS") -> float:
        """The process's resident memory. With `VmHWM`, its peak since the start or since `reset_peak_memory`."""
        fields = dict(line.split(":", 1) for line in self.proc("status").read_text().splitlines())
        return int(fields[field].split()[0]) / 1024

    def reset_peak_memory(self) -> None:
        self.proc("clear_refs").write_text("5")

    def mode(self) -> str | None:
        """The mode that `srvr` reports, such as "leader", or None while the server does not serve."""
        lines = self.word("srvr").splitlines()
        modes = [line.removeprefix("Mode: ") for line in lines if line.startswith("Mode: ")]
        if modes and (release := APACHE_RELEASES.get(self.kind)):
            # Every test waits for a mode, so none can pass against another release than the one that it names.
            assert re.match(rf"Zookeeper version: {re.escape(release)}\b", lines[0]), f"not {release}: {lines[0]}"
        return modes[0] if modes else None

    def metrics(self) -> dict[str, str]:
        return dict(line.split("\t", 1) for line in self.word("mntr").splitlines() if "\t" in line)

    def http(self, path: str, body: object = None, token: str | None = TOKEN) -> tuple[int, str]:
        """Sends a GET, or a POST if there is a body. Returns the status and the body; status 0 means no connection."""
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.host}:{self.admin_port}{path}", data, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def status(self) -> dict[str, Any]:
        code, text = self.http("/status")
        return dict(json.loads(text)) if code == 200 else {}

    def role(self) -> str | None:
        return self.status().get("role")


class Ensemble:
    """Servers that list each other. A single server is standalone, unless the settings have `standaloneEnabled`."""

    def __init__(self, root: Path, kinds: Sequence[Kind], observers: Sequence[Kind], settings: Mapping[str, str]):
        self.root = root
        self.settings = settings
        everyone = enumerate([*kinds, *observers], 1)
        self.servers = [Server(root, myid, kind, myid > len(kinds)) for myid, kind in everyone]
        self.clients: list[KazooClient] = []
        standalone = len(self.servers) == 1 and "standaloneEnabled" not in settings
        for server in self.servers:
            server.configure([] if standalone else self.servers, settings)

    def __getitem__(self, myid: int) -> Server:
        return self.servers[myid - 1]

    def add(self) -> Server:
        """Makes a server whose zoo.cfg lists the whole ensemble.

        The other servers' files do not list the new server.
        """
        self.servers.append(server := Server(self.root, len(self.servers) + 1, "zabra"))
        server.configure(self.servers, self.settings)
        return server

    def running(self) -> list[Server]:
        return [server for server in self.servers if server.process]

    def start(self) -> Server:
        for server in self.servers:
            if not server.process:
                server.start()
        return self.leader()

    def stop(self) -> None:
        for server in self.servers:
            server.stop()

    def leader(self, among: Sequence[Server] | None = None) -> Server:
        """Waits until every running server, or each of `among`, serves under one leader. Returns that leader."""

        def settled() -> Server | None:
            modes = {server: server.mode() for server in among or self.running()}
            leaders = [server for server, mode in modes.items() if mode in ("leader", "standalone")]
            return leaders[0] if len(leaders) == 1 and all(modes.values()) else None

        return eventually(settled)

    def followers(self) -> list[Server]:
        leader = self.leader()
        return [server for server in self.running() if server is not leader and not server.observer]

    def client(self, *servers: Server, timeout: float = 20, **options: Any) -> KazooClient:
        hosts = ",".join(server.address for server in servers or self.servers)
        retry = {"max_tries": -1, "delay": 0.05, "max_delay": 0.2}
        self.clients.append(client := KazooClient(hosts, timeout=timeout, connection_retry=retry, **options))
        client.start(60)
        return client

    def dump(self, server: Server) -> dict[str, Any]:
        """Every node's data, Stat and ACL, except for /zookeeper/config, which each server writes for itself."""
        client = self.client(server, auth_data=[("digest", SUPER_USER)])
        client.sync("/")
        nodes = {}
        level = ["/"]
        while level:
            reads = [(client.get_async(p), client.get_acls_async(p), client.get_children_async(p)) for p in level]
            below = []
            for path, (data, acl, children) in zip(level, reads, strict=True):
                nodes[path] = (data.get(), acl.get()[0])
                below += [f"{path.rstrip('/')}/{name}" for name in children.get()]
            level = [path for path in below if path != "/zookeeper/config"]
        client.stop()
        return nodes

    def assert_identical(self) -> dict[str, Any]:
        first, *others = (self.dump(server) for server in self.running())
        for other in others:
            assert other == first
        for server in self.running():
            assert server.metrics()["zk_digest_mismatches_count"] == "0"
        return first

    def close(self) -> None:
        self.stop()
        for client in self.clients:
            client.stop()
            client.close()
