"""Wakes another process when something on disk has changed.

It uses a named pipe, as a Unix socket's path has a length limit. A wake-up only saves time: the
reader also polls the disk, so a lost wake-up does no harm.
"""

from __future__ import annotations

import os

# Processes started by earlier versions of the agent use these file names, so they cannot change.
KEEPER_PIPE = "bell"  # In the keeper's folder.
AGENT_PIPES = "bells"  # A folder with one pipe for each agent.


class WakeupPipe:
    """The reading end of a wake-up pipe."""

    def __init__(self, path: str) -> None:
        if not os.path.exists(path):
            os.mkfifo(path, 0o600)
        # Opened for writing too, or reads would return end-of-file whenever the pipe has no writer.
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def drain(self) -> set[str]:
        """Returns the words, usually run ids, that were sent since the last call."""
        try:
            return set(os.read(self.descriptor, 1 << 16).decode(errors="replace").split())
        except BlockingIOError:
            return set()


def send(path: str, word: str) -> None:
    """Sends a wake-up without blocking. Errors are ignored: they mean that nobody is waiting."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, f"{word}\n".encode())
        finally:
            os.close(descriptor)
    except OSError:
        return
