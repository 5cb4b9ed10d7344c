"""Clients that cannot use the voters' plain ports under their inside names: those with TLS, and those outside."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from support.kubernetes.ensemble import open_session
from support.kubernetes.kube import address, cluster_network
from support.kubernetes.secrets import certified, voter_hosts
from support.paths import E2E
from support.servers import curator
from support.servers.pki import self_signed
from support.waiting import eventually

pytestmark = pytest.mark.slow


class Curator:
    def __init__(self, process):
        self.process = process

    def state(self):
        """The session and the connection string, once Curator has been through a round trip."""
        print(file=self.process.stdin, flush=True)
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(self.process.stdout.readline)
            try:
                session, servers = answer.result(timeout=120).split()
            except TimeoutError:
                self.process.kill()
                pytest.fail("Curator stays disconnected")
        return session, servers


@contextmanager
def running_curator(servers, *properties, with_cluster_dns):
    java, *arguments = curator.command("ConnectionString.java", servers)
    launcher = [E2E / "cluster", "run"] if with_cluster_dns else []
    command = [*launcher, java, *(f"-Dzookeeper.{each}" for each in properties), *arguments]
    with cluster_network():
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            yield Curator(process)
        finally:
            process.kill()


def advertised(ensemble):
    """The client addresses in /zookeeper/config."""
    config = ensemble.namespace.kubectl("exec", "demo-0", "--", "zabra", "get", "/zookeeper/config")
    return [line.partition(";")[2] for line in config.splitlines() if ";" in line]


@pytest.mark.lab("the client needs the cluster's DNS")
def test_curator_keeps_its_session_through_a_roll_with_client_tls(three, namespace, tmp_path):
    assert len(advertised(three)) == 3
    authority = self_signed(tmp_path, "ca")
    namespace.write_secret("tls", certified(authority, *voter_hosts(three)))
    three.patch(clients={"tls": {"secretName": "tls"}})
    three.await_ready()

    servers = three.status()["connectionString"]
    tls = ["client.secure=true", "clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty"]
    tls.append(f"ssl.trustStore.location={authority.certificate}")
    with running_curator(servers, *tls, with_cluster_dns=True) as client:
        session, _ = client.state()
        three.roll()
        three.scale(4)
        three.await_ready()
        assert client.state() == (session, servers)

    three.patch(clients=None)
    three.await_ready()
    assert len(advertised(three)) == 4


def test_curator_outside_keeps_its_session_through_a_roll_and_returns_after_an_expiry(ensemble):
    service = {"type": "NodePort", "nodePorts": {"client": 30181}, "externalTrafficPolicy": "Local"}
    ensemble.apply(outside={"service": service})
    ensemble.await_ready()
    servers = ensemble.status()["outsideConnectionString"]
    nodes = [pod["status"]["hostIP"] for pod in ensemble.pods().values()]
    assert servers == ",".join(address(node, 30181 + ordinal) for ordinal, node in enumerate(nodes))

    with running_curator(servers, with_cluster_dns=False) as client:
        session, _ = client.state()
        ensemble.roll()
        assert client.state() == (session, servers)

        client.process.send_signal(signal.SIGSTOP)
        eventually(lambda: ensemble.report("demo-0")["sessions"] == 0, seconds=120, what="the session to expire")
        client.process.send_signal(signal.SIGCONT)
        eventually(lambda: ensemble.report("demo-0")["sessions"] == 1, what="a new session")
        new_session, new_servers = client.state()
        assert new_session != session and new_servers == servers

    ensemble.patch(outside=None)
    ensemble.await_ready()
    assert not [name for name in ensemble.namespace.names("services") if "outside" in name]
    assert len(advertised(ensemble)) == 3


def test_three_hundred_sessions_share_one_node_port(ensemble, namespace):
    ensemble.apply(replicas=1, service={"type": "NodePort"})
    ensemble.await_ready()
    port = namespace.get("service", "demo-client")["spec"]["ports"][0]["nodePort"]
    node = ensemble.pods()["demo-0"]["status"]["hostIP"]
    with ensemble.client(address(node, port)), ExitStack() as stack, cluster_network():
        for _ in range(299):
            connection = stack.enter_context(socket.create_connection((node, port), timeout=10))
            assert open_session(connection, 40_000) == 40_000
        assert ensemble.report("demo-0")["sessions"] == 300
    assert advertised(ensemble) == []


def test_each_load_balancer_is_asked_for_once_and_its_address_is_reported(ensemble, namespace):
    balancer = {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]}
    named = balancer | {"annotations": {"example.org/hostname": "zk-{ordinal}.example.org"}}
    ensemble.apply(replicas=2, service=balancer, outside={"service": named})
    ensemble.await_state("AwaitingAddress", mentioning="demo-0-outside, demo-1-outside")
    services = {found["metadata"]["name"]: found for found in namespace.get("services")["items"]}
    balanced = [name for name, found in services.items() if found["spec"]["type"] == "LoadBalancer"]
    assert balanced == ["demo-0-outside", "demo-1-outside", "demo-client"]
    assert services["demo-1-outside"]["metadata"]["annotations"]["example.org/hostname"] == "zk-1.example.org"
    assert services["demo-1-outside"]["spec"]["loadBalancerSourceRanges"] == ["192.0.2.0/24"]

    # The test stands in for a cloud's controller.
    for name, ingress in zip(balanced, [{"ip": "192.0.2.7"}, {"hostname": "b.example.org"}], strict=False):
        status = json.dumps({"status": {"loadBalancer": {"ingress": [ingress]}}})
        namespace.kubectl("patch", "service", name, "--subresource=status", "--patch", status)
    ensemble.await_ready()
    assert ensemble.status()["outsideConnectionString"] == "192.0.2.7:2181,b.example.org:2181"
