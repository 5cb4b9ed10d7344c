"""An API server on loopback, with no nodes. It shows what a version of Kubernetes admits, and whom it authorises."""

import json
import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..chart import tool
from ..commands import CommandFailed, require_file, run
from ..paths import FETCH
from ..waiting import eventually


@dataclass
class ControlPlane:
    kubeconfig: Path

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        cache = self.kubeconfig.with_name("cache")
        return run(tool("kubectl"), "--kubeconfig", self.kubeconfig, "--cache-dir", cache, *arguments, stdin=stdin)

    def helm(self, *arguments: str | Path) -> str:
        return run(tool("helm"), "--kubeconfig", self.kubeconfig, *arguments)

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.kubectl(*arguments)
        except CommandFailed:
            return False
        return True


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def background(log: Path, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent) as process:
        try:
            yield process
        finally:
            process.kill()


def issue_credentials(directory: Path, port: int) -> Path:
    """Writes the server's certificate and its list of tokens, and returns the path of a kubeconfig."""
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", str(directory / "tls.key")]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    # The operator's TLS library refuses a server whose certificate is an authority's.
    no_authority = ["-addext", "basicConstraints=critical,CA:FALSE"]
    run("openssl", "req", "-x509", *key, *names, *no_authority, "-out", directory / "tls.crt")
    token = secrets.token_hex()
    (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls.crt"}
    settings = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    kubeconfig = directory / "kubeconfig"
    kubeconfig.write_text(json.dumps(settings))
    os.chmod(kubeconfig, 0o600)
    return kubeconfig


@contextmanager
def control_plane(version: str, directory: Path) -> Iterator[ControlPlane]:
    """Its only controller aggregates roles. The logs are in `directory`."""
    require_file(shutil.which("etcd"), package="etcd-server")
    programs = Path(run(FETCH / "kubernetes", version, timeout=None))
    port, *etcd_ports = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{it}" for it in etcd_ports)
    plane = ControlPlane(issue_credentials(directory, port))
    etcd = ["etcd", f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    etcd += [f"--listen-peer-urls={peers}"]
    api_server = [
        f"{programs}/kube-apiserver",
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        # Endpoints cannot name a loopback address.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--service-account-key-file=tls.key",
        "--service-account-signing-key-file=tls.key",
        "--service-account-issuer=https://kubernetes.default.svc",
    ]
    controllers = [f"{programs}/kube-controller-manager", "--controllers=clusterrole-aggregation"]
    controllers += [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    log = directory / "api-server.log"

    with background(directory / "etcd.log", *etcd), background(log, *api_server) as server:
        eventually(lambda: server.poll() is not None or plane.succeeds("get", "--raw=/readyz"), what="the API server")
        assert server.poll() is None, log.read_text()[-2000:]
        with background(directory / "controllers.log", *controllers):
            yield plane
