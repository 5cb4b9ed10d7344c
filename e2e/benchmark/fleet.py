"""Stand-ins for all that lies between the operator's StatefulSets and its servers' reports.

They make the pods and claims that the StatefulSet controller and the kubelets would, and answer `GET /status` at each
pod's address. The addresses are on loopback, so this needs a network namespace of its own.
"""

import asyncio
import base64
import hashlib
import http.client
import itertools
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.kubernetes.ensemble import manifest
from support.kubernetes.kube import Json
from support.waiting import eventually

ADMIN_PORT = 8080
MYIDS = (1, 2, 3)
NAMESPACE = "fleet"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
STATEFUL_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets"
RESOURCES = f"/apis/zabra.dev/v1alpha1/namespaces/{NAMESPACE}/zookeeperclusters"
REVISION = "only"

zxids = itertools.count(1)


class ApiServer:
    """One connection to the API server. Running kubectl for each request would take most of the machine."""

    def __init__(self, kubeconfig: Path):
        settings = json.loads(kubeconfig.read_text())
        cluster = settings["clusters"][0]["cluster"]
        trust = ssl.create_default_context(cafile=kubeconfig.with_name(cluster["certificate-authority"]))
        self.connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=trust)
        self.token = settings["users"][0]["user"]["token"]

    def request(self, method: str, path: str, body: Json | None = None) -> Any:
        """Returns None for an object that does not exist."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)
        reply = self.connection.getresponse()
        content = reply.read()
        if method == "GET" and reply.status == http.HTTPStatus.NOT_FOUND:
            return None
        assert reply.status < http.HTTPStatus.BAD_REQUEST, content
        return json.loads(content)

    def create(self, path: str, body: Json, status: Json) -> None:
        self.request("POST", path, body)
        self.request("PATCH", f"{path}/{body['metadata']['name']}/status", {"status": status})

    def await_object(self, path: str) -> Json:
        found: Json = eventually(lambda: self.request("GET", path), 300, what=path)
        return found


@dataclass
class Cluster:
    """Three voters that take writes."""

    number: int
    ensemble_id: str = ""
    certificates: Json = field(default_factory=dict)
    leader: int = 1
    # A dead server closes its connections, and a silent one leaves them open.
    dead: set[int] = field(default_factory=set)
    silent: set[int] = field(default_factory=set)

    @property
    def name(self) -> str:
        return f"cluster{self.number}"

    def address(self, myid: int) -> str:
        return f"127.{myid}.{self.number // 250}.{self.number % 250 + 1}"

    def status(self, api: ApiServer) -> Json:
        status: Json = api.request("GET", f"{RESOURCES}/{self.name}").get("status", {})
        return status

    def is_ready(self, api: ApiServer) -> bool:
        return any(it["type"] == "Ready" and it["status"] == "True" for it in self.status(api).get("conditions", []))

    def create(self, api: ApiServer) -> None:
        api.request("POST", RESOURCES, manifest(self.name))
        voters, observers = (api.await_object(f"{STATEFUL_SETS}/{self.name}{end}") for end in ("", "-observer"))
        self.ensemble_id = secret_text(api.await_object(f"{CORE}/secrets/{self.name}-ensemble"), "ensembleId")
        keyring = api.await_object(f"{CORE}/secrets/{self.name}-peer-tls")
        self.certificates = {"own": fingerprint(keyring, "tls.crt"), "trusted": [fingerprint(keyring, "ca.crt")]}
        for myid in MYIDS:
            self.create_pod(api, voters, myid)
        for each in (voters, observers):
            status = {"observedGeneration": each["metadata"]["generation"], "updateRevision": REVISION}
            api.request("PATCH", f"{STATEFUL_SETS}/{each['metadata']['name']}/status", {"status": status})
        eventually(lambda: self.is_ready(api), 300, what=f"{self.name} to be Ready")

    def create_pod(self, api: ApiServer, owner: Json, myid: int) -> None:
        name = f"{self.name}-{myid - 1}"
        [claim] = owner["spec"]["volumeClaimTemplates"]
        volume = {"name": claim["metadata"]["name"]}
        claim_name = f"{volume['name']}-{name}"
        metadata = claim["metadata"] | {"name": claim_name, "labels": owner["spec"]["selector"]["matchLabels"]}
        bound = {"phase": "Bound", "capacity": claim["spec"]["resources"]["requests"]}
        api.create(f"{CORE}/persistentvolumeclaims", {"metadata": metadata, "spec": claim["spec"]}, bound)

        template = owner["spec"]["template"]
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": self.name, "uid": owner["metadata"]["uid"]}
        metadata = template["metadata"] | {
            "name": name,
            "labels": template["metadata"]["labels"] | {"controller-revision-hash": REVISION},
            "ownerReferences": [reference | {"controller": True}],
        }
        volumes = [*template["spec"]["volumes"], volume | {"persistentVolumeClaim": {"claimName": claim_name}}]
        spec = template["spec"] | {"nodeName": f"node{myid}", "volumes": volumes}
        running = {"phase": "Running", "podIP": self.address(myid), "conditions": [{"type": "Ready", "status": "True"}]}
        api.create(f"{CORE}/pods", {"metadata": metadata, "spec": spec}, running)

    def report(self, myid: int) -> Json:
        zxid = next(zxids)
        followers = [it for it in MYIDS if it != self.leader and it not in self.dead | self.silent]
        return {
            "id": myid,
            "version": "stand-in",
            "ensembleId": self.ensemble_id,
            "volumeId": f"volume{myid}",
            "role": "leader" if myid == self.leader else "follower",
            "leader": self.leader,
            "epoch": self.leader,
            "zxid": zxid,
            "lastLogged": zxid,
            "voters": MYIDS,
            "members": [{"id": it, "address": f"{self.name}-{it - 1}.{NAMESPACE}.svc:2888:3888"} for it in MYIDS],
            "learners": [{"id": it, "observer": False, "lag": zxid % 9} for it in followers if myid == self.leader],
            "diskTotalBytes": 10 << 30,
            "diskFreeBytes": (9 << 30) - zxid,
            "tickTimeMs": 2000,
            "minSessionTimeoutMs": 4000,
            "maxSessionTimeoutMs": 40000,
            "nodes": zxid,
            "sessions": 10,
            "connections": 3,
            "digest": zxid,
            "digestMismatches": 0,
            "peerCertificates": self.certificates,
        }


def secret_text(secret: Json, key: str) -> str:
    return base64.b64decode(secret["data"][key]).decode()


def fingerprint(secret: Json, key: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(secret_text(secret, key).strip())).hexdigest()


@contextmanager
def serving_reports(clusters: list[Cluster]) -> Iterator[None]:
    """One listener answers for every pod, and tells them apart by the address that was dialled."""
    servers = {cluster.address(myid): (cluster, myid) for cluster in clusters for myid in MYIDS}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        cluster, myid = servers[writer.get_extra_info("sockname")[0]]
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n") and myid not in cluster.dead:
                if myid not in cluster.silent:
                    body = json.dumps(cluster.report(myid)).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        writer.close()

    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(asyncio.start_server(answer, "0.0.0.0", ADMIN_PORT, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(listener.close)
