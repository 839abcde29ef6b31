"""Reads file contents: their hashes, their blocks' checksums, and their bytes."""

from __future__ import annotations

import ctypes
import hashlib
import os
import stat
import struct
import time
import zlib
from contextlib import suppress
from typing import BinaryIO, Optional

from ..common.disk import AT_FDCWD

Stamp = tuple[int, int, int, int]
INODE, SIZE, MODIFIED, CHANGED = range(4)  # The places in a stamp.
# Identifies a file's content: size, SHA-256 and executable bit (None unless it is a regular file).
Version = tuple[int, str, Optional[bool]]
EMPTY_FOLDER: Version = (0, "0" * 64, None)

CHUNK_BYTES = 1 << 20
# The read size for hashing, small enough that the allocator maps no new pages for each read.
HASHED_BYTES = 96 << 10
SAMPLE_BYTES = 8 << 10
STRONG_BYTES = 12
HASH_TRIES = 3
HASHES_KEPT = 300_000
# Timestamps can be this coarse, so a file written more recently may change without its times
# changing.
CLOCK_TICK_NANOSECONDS = 2_000_000_000
GZIP = 31
# From statx(2): the mask bit that requests the birth time, that field's offset, and the struct's
# size.
STATX_BTIME, STATX_BTIME_OFFSET, STATX_BYTES = 0x800, 80, 256
_statx = getattr(ctypes.CDLL(None), "statx", None)  # Only Linux has it.

_hashes: dict[str, tuple[Stamp, Version]] = {}


class ChangingError(Exception):
    """The file kept changing while it was being read."""


def open_regular(path: str) -> BinaryIO:
    """Opens a regular file. Fails, without blocking, if a symlink or pipe has replaced it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it is not a regular file")
    return open(descriptor, "rb", buffering=0)


def version(path: str, status: os.stat_result) -> Version:
    known = _hashes.get(path)
    if known and known[0] == stamp(status):
        return known[1]
    for _ in range(HASH_TRIES):
        began, digest, size = time.time_ns(), hashlib.sha256(), 0
        with open_regular(path) as file:
            before = os.fstat(file.fileno())
            while size < before.st_size and (
                chunk := file.read(min(HASHED_BYTES, before.st_size - size))
            ):
                digest.update(chunk)
                size += len(chunk)
            if size != before.st_size or stamp(os.fstat(file.fileno())) != stamp(before):
                continue
        found = (size, digest.hexdigest(), bool(before.st_mode & stat.S_IXUSR))
        if before.st_ctime_ns < began - CLOCK_TICK_NANOSECONDS:
            if len(_hashes) >= HASHES_KEPT:
                _hashes.clear()
            _hashes[path] = (stamp(before), found)
        return found
    raise ChangingError


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def birth_time(path: str) -> int | None:
    """When the file was made, in nanoseconds, if its file system records that."""
    if _statx is None:
        with suppress(OSError):
            return int(getattr(os.stat(path), "st_birthtime", 0) * 1e9) or None
        return None
    answer = ctypes.create_string_buffer(STATX_BYTES)
    if _statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, answer) != 0:
        return None
    (known,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, STATX_BTIME_OFFSET)
    return int(seconds * 1_000_000_000 + nanoseconds) if known & STATX_BTIME else None


def signature(path: str, block: int, count: int) -> bytes:
    """Returns a weak and a strong checksum for each block, or zeros for an unreadable block."""
    sums = bytearray()
    with suppress(OSError), open_regular(path) as file:
        while len(sums) < count * (4 + STRONG_BYTES) and (content := file.read(block)):
            sums += struct.pack(">I", zlib.adler32(content))
            sums += hashlib.sha256(content).digest()[:STRONG_BYTES]
    return bytes(sums.ljust(count * (4 + STRONG_BYTES), b"\0"))


def read(path: str, offset: int, length: int) -> bytes:
    """Returns exactly `length` bytes. Missing content becomes zeros, and fails the hash check."""
    content = b""
    with suppress(OSError), open_regular(path) as file:
        content = os.pread(file.fileno(), length, offset)
    return content.ljust(length, b"\0")


def savings(sample: bytes) -> float:
    """The fraction of the sample's size that compression saves."""
    return max(0.0, 1 - len(zlib.compress(sample, 1)) / max(len(sample), 1))


def sample_offsets(size: int) -> range:
    return range(0, size, max(size // 4 + 1, SAMPLE_BYTES))


def pack(content: bytes, least_savings: float | None) -> bytes | None:
    """The content as gzip, if that saves enough. A negative `least_savings` always compresses."""
    if least_savings is None:
        return None
    sample = b"".join(content[at : at + SAMPLE_BYTES] for at in sample_offsets(len(content)))
    if savings(sample) < least_savings:
        return None
    packer = zlib.compressobj(1, wbits=GZIP)
    packed = packer.compress(content) + packer.flush()
    return packed if least_savings < 0 or len(packed) < len(content) else None


def unpack(packed: bytes) -> bytes:
    return zlib.decompress(packed, GZIP)
