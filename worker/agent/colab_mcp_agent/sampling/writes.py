"""Tells in microseconds whether a short run may have written a file, by Linux's I/O counters.

A run that wrote nothing needs no search for logs. Unreadable counters count as a write.
"""

from __future__ import annotations

from contextlib import suppress

from ..common import disk

# ZeroMQ wakes its threads by writing this many bytes to an eventfd.
WAKEUP_BYTES = 8


def by_ended_children(output_bytes: int) -> bool:
    """Whether the children that this thread has reaped wrote more than their output."""
    try:
        # A process's counters include those of its reaped children, and a thread's do not.
        return _written("self")[0] - _written("thread-self")[0] != output_bytes
    except (OSError, ValueError, IndexError):
        return True


class KernelWrites:
    def __init__(self) -> None:
        self._last: int | None = None

    def are_new(self, pid: int, history_thread: int | None) -> bool:
        """Whether the kernel wrote since the last call, apart from wake-ups and its history."""
        last, self._last = self._last, None
        with suppress(OSError, ValueError, IndexError):
            size, calls = _written(str(pid))
            self._last = size - WAKEUP_BYTES * calls
            if history_thread:
                size, calls = _written(f"{pid}/task/{history_thread}")
                self._last -= size - WAKEUP_BYTES * calls
        return self._last is None or self._last != last


def _written(task: str) -> tuple[int, int]:
    """The bytes that a process or thread has written, and in how many calls."""
    words = disk.content(f"/proc/{task}/io").split()
    return int(words[words.index(b"wchar:") + 1]), int(words[words.index(b"syscw:") + 1])
