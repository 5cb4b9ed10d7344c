"""An admission webhook that sends images to a mirror, as many platforms have."""

import base64
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ..servers.pki import issue, self_signed
from .kube import Namespace, cluster_network


@contextmanager
def rewriting_images(namespace: Namespace, image: str, directory: Path) -> Iterator[None]:
    """Gives every StatefulSet that is written in the namespace this image. It listens on the API server's loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]
            review["response"] = {
                "uid": review.pop("request")["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    authority = self_signed(directory, "authority")
    credential = issue(authority, "webhook")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(credential.certificate, credential.key)
    with cluster_network():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    written = {"operations": ["CREATE", "UPDATE"], "apiGroups": ["apps"], "apiVersions": ["v1"]}
    webhook = {
        "name": "mirror.example.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "rules": [written | {"resources": ["statefulsets"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(authority.certificate.read_bytes()).decode(),
        },
    }
    kind = "MutatingWebhookConfiguration"
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace.name}}
    with server:
        try:
            namespace.apply({**header, "webhooks": [webhook]})
            yield
        finally:
            namespace.kubectl("delete", kind, namespace.name, "--ignore-not-found")
            server.shutdown()
