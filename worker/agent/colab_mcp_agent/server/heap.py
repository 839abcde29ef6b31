"""Keeps the control kernel from holding on to memory that it has freed.

It does nothing where the C library is not glibc.
"""

from __future__ import annotations

import asyncio
import ctypes

M_MMAP_THRESHOLD = -3
MAPPED_FROM_BYTES = 128 << 10
QUIET_SECONDS = 2.0

_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


class Heap:
    def __init__(self) -> None:
        self._trimming: asyncio.TimerHandle | None = None
        if _is_glibc:
            # Unless the mmap threshold is set, glibc raises it to the size of a transfer's
            # messages. Each pool thread then keeps two messages' memory for good, which
            # `malloc_trim` cannot free.
            _libc.mallopt(M_MMAP_THRESHOLD, MAPPED_FROM_BYTES)

    def trim_when_quiet(self) -> None:
        """Schedules the return of free heap pages to the system. Each call restarts the delay."""
        if self._trimming:
            self._trimming.cancel()
        if _is_glibc:
            loop = asyncio.get_running_loop()
            self._trimming = loop.call_later(QUIET_SECONDS, _libc.malloc_trim, 0)
