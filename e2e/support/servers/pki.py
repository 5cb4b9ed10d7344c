"""Certificates and key stores, made with openssl and keytool as people make them."""

import hashlib
import socket
import ssl
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..commands import run
from . import raw
from .ensemble import HOST

PASSWORD = "store-secret"


def new_key(kind: str) -> list[str]:
    """The options that make openssl generate a key: on a curve such as `P-256`, or of a kind such as `rsa:2048`."""
    algorithm = ["ec", "-pkeyopt", f"ec_paramgen_curve:{kind}"] if kind.startswith(("P-", "secp")) else [kind]
    return ["-newkey", *algorithm, "-nodes"]


@dataclass
class Credential:
    """A certificate and its private key, as PEM files."""

    certificate: Path
    key: Path

    def fingerprint(self) -> str:
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.certificate.read_text())).hexdigest()

    def store(self, kind: str, password: str = PASSWORD) -> Path:
        """A key store: `pem`, `encrypted.pem`, `p12` or `jks`."""
        path = self.key.with_suffix(f".{kind}")
        if kind == "pem":
            path.write_text(self.key.read_text() + self.certificate.read_text())
        elif kind == "encrypted.pem":
            run("openssl", "pkcs8", "-topk8", "-in", self.key, "-out", path, "-passout", f"pass:{PASSWORD}")
            path.write_text(path.read_text() + self.certificate.read_text())
        elif kind == "p12":
            files: list[str | Path] = ["-in", self.certificate, "-inkey", self.key, "-out", path]
            run("openssl", "pkcs12", "-export", *files, "-passout", f"pass:{password}")
        else:
            source: list[str | Path] = ["-srckeystore", self.store("p12"), "-srcstorepass", PASSWORD]
            run(
                "keytool",
                "-importkeystore",
                *source,
                "-destkeystore",
                path,
                "-deststoretype",
                "JKS",
                "-storepass",
                PASSWORD,
            )
        return path

    def trust_store(self, kind: str) -> Path:
        if kind.endswith("pem"):
            return self.certificate
        path = self.key.with_suffix(f".trust.{kind}")
        if not path.exists():
            store: list[str | Path] = ["-keystore", path, "-storetype", {"p12": "PKCS12", "jks": "JKS"}[kind]]
            run("keytool", "-importcert", "-noprompt", "-file", self.certificate, *store, "-storepass", PASSWORD)
        return path


def self_signed(directory: Path, name: str, key: str = "P-256") -> Credential:
    made = Credential(directory / f"{name}-certificate.pem", directory / f"{name}.key")
    run("openssl", "req", "-x509", *new_key(key), "-subj", f"/CN={name}", "-keyout", made.key, "-out", made.certificate)
    return made


def issue(
    authority: Credential,
    name: str,
    hosts: str | None = "IP:127.0.0.1",
    subject: str = "",
    days: int = 2,
    usages: str = "",
    key: str = "P-256",
    is_authority: bool = False,
    signing: Sequence[str] = (),
) -> Credential:
    """Issues a certificate. `signing` has options for the signature, such as `-sha512`.

    Without hosts and usages it has no extensions, so OpenSSL before 3.2 makes it X.509 version 1.
    """
    directory = authority.key.parent
    made = Credential(directory / f"{name}-certificate.pem", directory / f"{name}.key")
    request = directory / f"{name}.csr"
    names = ["-addext", f"subjectAltName={hosts}"] if hosts else []
    names += ["-addext", f"extendedKeyUsage={usages}"] if usages else []
    names += ["-addext", "basicConstraints=CA:TRUE"] if is_authority else []
    run(
        "openssl", "req", *new_key(key), "-subj", subject or f"/CN={name}", *names, "-keyout", made.key, "-out", request
    )
    signer: list[str | Path] = ["-CA", authority.certificate, "-CAkey", authority.key, "-days", str(days), *signing]
    run("openssl", "x509", "-req", "-in", request, *signer, "-copy_extensions", "copy", "-out", made.certificate)
    return made


def settings(prefix: str, own: Credential, authority: Credential, kind: str = "pem") -> dict[str, str]:
    stores = {"keyStore": own.store(kind), "trustStore": authority.trust_store(kind)}
    locations = {f"{prefix}.{name}.location": str(path) for name, path in stores.items()}
    return locations | {f"{prefix}.{name}.password": PASSWORD for name in stores if kind != "pem"}


def is_answered(
    port: int,
    holder: Credential | Literal["plain"] | None,
    message: bytes,
    version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3,
) -> bool:
    """Whether the port answers a caller that shows `holder`, or no certificate, or that speaks no TLS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.maximum_version = version
    # The server is the judge of weak certificates, so openssl must be willing to show them.
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    with socket.create_connection((HOST, port), 30) as connection:
        try:
            if holder != "plain":
                if holder:
                    context.load_cert_chain(holder.certificate, holder.key)
                connection = context.wrap_socket(connection)
            connection.sendall(message)
            return connection.recv(1) not in (b"", b"\x15")
        except (ssl.SSLError, ConnectionError):
            return False


def observer_info(myid: int) -> bytes:
    """The first packet of an observer, which a leader answers only if it lets the caller in."""
    return struct.pack(">iq", 16, 0) + raw.buffer(struct.pack(">qiq", myid, 0x10000, 0)) + struct.pack(">i", -1)
