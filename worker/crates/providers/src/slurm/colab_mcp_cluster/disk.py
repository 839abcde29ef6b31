"""Records and locks on a file system that the nodes share."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

TAIL_BYTES = 2000


def read(path: str) -> Any:
    """The record, or None if there is none."""
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except FileNotFoundError:
        return None


def write(path: str, record: Any) -> None:
    """Writes a record atomically, readable only by this user."""
    descriptor, stage = tempfile.mkstemp(dir=os.path.dirname(path))
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump(record, file)
        os.replace(stage, path)
    except OSError:
        os.remove(stage)
        raise


def names(folder: str) -> "list[str]":
    """Lists a folder. Unlike a check for one file, this makes NFS see other nodes' writes."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def tail(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        start = file.seek(max(0, os.path.getsize(path) - TAIL_BYTES))
        text = file.read(TAIL_BYTES).decode(errors="replace")
        return (text.split("\n", 1)[-1] if start else text).strip()
    return ""


@contextmanager
def locked(path: str) -> "Iterator[int]":
    """Holds a lock. Yields its descriptor, so that a child can keep the lock if we die."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        # Ignore failure, as Lustre may be mounted without locks. The worker's own locks still allow
        # only one request at a time for each allocation key.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
