"""Wakes another process when something on disk has changed.

A bell is a named pipe, which unlike a socket has no limit on its path. It only saves time: a
listener also looks for itself now and then, so a lost ring loses nothing.
"""

from __future__ import annotations

import os


class Bell:
    def __init__(self, path: str) -> None:
        if not os.path.exists(path):
            os.mkfifo(path, 0o600)
        # Opened for writing too, or the pipe would read as ended between rings.
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def hear(self) -> set[str]:
        """The words rung since the last call."""
        try:
            return set(os.read(self.descriptor, 1 << 16).decode(errors="replace").split())
        except BlockingIOError:
            return set()


def ring(path: str, word: str) -> None:
    """Never blocks or fails: a bell that is full, missing or deaf has nobody to hurry."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, f"{word}\n".encode())
        finally:
            os.close(descriptor)
    except OSError:
        return
