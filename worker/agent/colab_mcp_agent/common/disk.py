"""Reads and writes small JSON files (records) and file locks in the agent's private folder."""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Json = dict[str, Any]

READ_BYTES = 1 << 16
AT_FDCWD, RENAME_EXCHANGE = -100, 2
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)  # Only Linux has it.


def now() -> int:
    """Milliseconds since the epoch."""
    return time.time_ns() // 1_000_000


def encode(value: object) -> bytes:
    """Encodes valid UTF-8 JSON: a lone surrogate becomes a question mark."""
    return _ENCODER.encode(value).encode("utf-8", "replace")


def content(path: str) -> bytes:
    """Reads a whole file.

    A request reads dozens of small files, and `open` costs three times more.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, READ_BYTES), b""))
    finally:
        os.close(descriptor)


def put(path: str, content: bytes) -> None:
    """Writes a file non-atomically, so use it only where no other process can see the file yet."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def read(path: str) -> Json | None:
    try:
        record: Json = json.loads(content(path).decode())
    except FileNotFoundError:
        return None
    return record


def write(path: str, record: Json) -> None:
    """Replaces a JSON file atomically, by way of a temporary file whose name starts with a dot."""
    folder, name = os.path.split(path)
    stage = os.path.join(folder, f".{name}.{os.getpid()}.{threading.get_ident()}")
    put(stage, encode(record))
    _swap(stage, path)


def write_into(reserve: str, path: str, record: Json) -> None:
    """Replaces a JSON file on a full disk, by overwriting the file `reserve` and renaming it.

    If `reserve` were deleted first, another writer could take the freed space.
    """
    with open(os.open(reserve, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(encode(record))
        file.truncate()
    _swap(reserve, path)


def _swap(stage: str, path: str) -> None:
    # ext4 flushes a file before renaming it over another. RENAME_EXCHANGE is atomic too, and
    # quicker.
    places = (AT_FDCWD, os.fsencode(stage), AT_FDCWD, os.fsencode(path))
    if _renameat2 and _renameat2(*places, RENAME_EXCHANGE) == 0:
        os.unlink(stage)
    else:  # The record is new, or this file system cannot swap.
        os.replace(stage, path)


def names(folder: str) -> list[str]:
    """The sorted names in a folder, without hidden (temporary) files. Empty if it is missing."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Waits for a file's lock, and holds it."""
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def try_lock(path: str) -> int | None:
    """Locks a file until every copy of the returned descriptor is closed. None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
