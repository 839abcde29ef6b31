"""Wakes another process when something on disk has changed.

It uses a named pipe, which unlike a socket has no limit on its path. A wake-up only saves time:
the reader also checks the disk now and then, so a lost one loses nothing.
"""

from __future__ import annotations

import os

# Running keepers of earlier versions use these names too, so they cannot change.
KEEPER_PIPE = "bell"  # In the keeper's folder.
AGENT_PIPES = "bells"  # A folder with one pipe for each agent.


class WakeupPipe:
    """The reading end."""

    def __init__(self, path: str) -> None:
        if not os.path.exists(path):
            os.mkfifo(path, 0o600)
        # Opened for writing too, or the pipe would read as ended whenever it has no writer.
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def drain(self) -> set[str]:
        """Returns the words that were sent since the last call."""
        try:
            return set(os.read(self.descriptor, 1 << 16).decode(errors="replace").split())
        except BlockingIOError:
            return set()


def send(path: str, word: str) -> None:
    """Never blocks or fails. If the pipe is full, missing or unread, nobody is waiting on it."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, f"{word}\n".encode())
        finally:
            os.close(descriptor)
    except OSError:
        return
