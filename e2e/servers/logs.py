"""Edits a transaction log so that its checksums still hold, which leaves only the digests to show the change."""

import struct
import zlib
from collections.abc import Callable
from pathlib import Path

from .ensemble import Server

FILE_HEADER_LENGTH = 16
# A checksum and a length.
RECORD_HEADER = struct.Struct(">qi")


def log_with(server: Server, path: str) -> Path:
    (log,) = (log for log in server.data.glob("version-2/log.*") if path.encode() in log.read_bytes())
    return log


def edit_records(log: Path, edit: Callable[[bytes], bytes]) -> None:
    """`edit` must keep the length of each record."""
    content, offset = bytearray(log.read_bytes()), FILE_HEADER_LENGTH
    while offset < len(content) and (length := RECORD_HEADER.unpack_from(content, offset)[1]):
        body = slice(offset + RECORD_HEADER.size, offset + RECORD_HEADER.size + length)
        content[body] = edit(bytes(content[body]))
        RECORD_HEADER.pack_into(content, offset, zlib.adler32(content[body]), length)
        # One more byte ends each record.
        offset = body.stop + 1
    log.write_bytes(content)
