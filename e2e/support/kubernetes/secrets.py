"""The Secrets that users give to a cluster."""

import time

from ..servers.pki import Credential, issue
from .ensemble import Ensemble


def certified(authority: Credential, *hosts: str, usages: str = "serverAuth,clientAuth") -> dict[str, str]:
    """The content of a Secret, as cert-manager writes it."""
    own = issue(authority, "own", ",".join(f"DNS:{host}" for host in hosts), usages=usages)
    files = {"tls.crt": own.certificate, "tls.key": own.key, "ca.crt": authority.certificate}
    return {key: path.read_text() for key, path in files.items()}


def voter_hosts(ensemble: Ensemble, count: int = 9) -> list[str]:
    return [f"{ensemble.name}-{ordinal}.{ensemble.namespace.name}.svc" for ordinal in range(count)]


def nudge_pods(ensemble: Ensemble) -> None:
    """Makes the kubelet refresh the pods' Secrets. Unless a pod changes, it does that only about once a minute."""
    servers = f"--selector=app.kubernetes.io/instance={ensemble.name}"
    ensemble.namespace.kubectl("annotate", "--overwrite", "pods", servers, f"nudge={time.time()}")
