"""Logs and snapshots as old versions of Apache wrote them, made byte by byte."""

import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

CREATE, SET_DATA, CREATE_SESSION, CLOSE_SESSION = 1, 5, -10, -11
EPOCH = 1 << 32


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def transaction(zxid: int, op: int, body: bytes, session: int = 7) -> bytes:
    return struct.pack(">qiqqi", session, 1, zxid, 1_300_000_000_000, op) + body


def create(zxid: int, path: str, data: bytes, parent_cversion: int | None = None, ephemeral: bool = False) -> bytes:
    """Without `parent_cversion`, this is the form of Apache 3.3."""
    open_acl = struct.pack(">ii", 1, 31) + sized(b"world") + sized(b"anyone")
    count = b"" if parent_cversion is None else struct.pack(">i", parent_cversion)
    return transaction(zxid, CREATE, sized(path.encode()) + sized(data) + open_acl + bytes([ephemeral]) + count)


def log(transactions: Iterable[bytes]) -> bytes:
    records = (struct.pack(">q", zlib.adler32(each)) + sized(each) + b"B" for each in transactions)
    return b"ZKLG" + struct.pack(">iq", 2, 0) + b"".join(records) + bytes(1000)


def empty_snapshot() -> bytes:
    """The form of Apache 3.4, which has no /zookeeper/config and no digest."""
    paths = [b"", b"/zookeeper", b"/zookeeper/quota"]
    nodes = b"".join(sized(path) + sized(b"") + struct.pack(">q", -1) + bytes(60) for path in paths)
    tree = b"ZKSN" + struct.pack(">iqii", 2, -1, 0, 0) + nodes + sized(b"/")
    return tree + struct.pack(">q", zlib.adler32(tree)) + sized(b"/")


def put(data_dir: Path, files: Mapping[str, bytes]) -> None:
    (data_dir / "version-2").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (data_dir / "version-2" / name).write_bytes(content)
