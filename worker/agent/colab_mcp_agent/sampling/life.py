"""Judges whether a run shows any sign of life besides its output.

A run that is judged quiet for long may be stopped, so whatever cannot be measured counts as life.
The dearer measurements are made only while the cheaper ones show nothing.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..common import descendants, disk
from . import sockets
from .family import Family
from .writes import WAKEUP_BYTES

# A loop that sleeps for a millisecond at a time stays below this.
BUSY_CPU_PERCENT = 5.0
# Starting a program reads a few kilobytes, which a shell's loop around `sleep` does all the time.
STARTING_BYTES_PER_SECOND = 1 << 16
MOST_THREADS = 400
# TPUs and AMD's GPUs, whose use is not measured.
UNMEASURED_DEVICES = re.compile(r"/dev/(accel|vfio/|kfd)")
NVIDIA_CONTROL, NVIDIA_DEVICES = "/dev/nvidiactl", ("/dev/nvidia", "/dev/dxg")
EVENTFD = "anon_inode:[eventfd]"
THREAD_STATUS = re.compile(rb"State:\s(\S).*?\nvoluntary_ctxt_switches:\s(\d+)", re.DOTALL)


class _Counters(NamedTuple):
    read: int = 0
    reads: int = 0
    written: int = 0
    writes: int = 0
    # What reached a disk or was marked to, which includes the pages of mapped files.
    stored: int = 0


class _Traces(NamedTuple):
    """All that activity would change between two samples."""

    counters: dict[int, _Counters]
    file_sizes: dict[str, int]
    socket_bytes: dict[int, int]
    # How often each runnable thread has gone to sleep.
    runnable: set[tuple[str, bytes]]


class _UnmeasurableError(Exception):
    """The run is doing something, or may be, whose progress cannot be seen."""


class Life:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._before: _Traces | None = None

    def shows(self, cpu_percent: float | None, gpu_may_be_working: bool, seconds: float) -> bool:
        """Whether there was a sign of life in the `seconds` since the last call."""
        before, self._before = self._before, None
        if cpu_percent is not None and cpu_percent >= BUSY_CPU_PERCENT:
            return True
        held = self._family.open_files()
        names = {name for files in held.values() for name in files.values()}
        if self._family.is_any_hidden or any(map(UNMEASURED_DEVICES.match, names)):
            return True
        # Where the driver's devices are files, a run that holds none cannot be using a GPU.
        holds_gpu = any(name.startswith(NVIDIA_DEVICES) for name in names)
        if gpu_may_be_working and (holds_gpu or not os.path.exists(NVIDIA_CONTROL)):
            return True
        try:
            runnable = self._runnable_threads()
            now = _Traces(self._counters(), _file_sizes(held), self._socket_bytes(names), runnable)
        except _UnmeasurableError:
            return True
        self._before = now
        return (
            before is None
            or cpu_percent is None
            or now.socket_bytes != before.socket_bytes
            or any(before.file_sizes.get(name, it) != it for name, it in now.file_sizes.items())
            # On a busy machine a working thread may get little CPU time. Unlike one that polls, it
            # is runnable at both samples and has not slept in between.
            or bool(now.runnable & before.runnable)
            or _has_moved_data(before.counters, now.counters, held, seconds)
        )

    def _counters(self) -> dict[int, _Counters]:
        counters: dict[int, _Counters] = {}
        if sys.platform == "linux":
            for pid, process in self._family.members.items():
                try:
                    io = process.io_counters()
                except (AttributeError, ValueError, RuntimeError, OSError, psutil.Error):
                    if descendants.is_alive(process):
                        raise _UnmeasurableError from None
                    continue
                moved = (io.read_chars, io.read_count, io.write_chars, io.write_count)
                counters[pid] = _Counters(*moved, stored=io.write_bytes)
        return counters

    def _runnable_threads(self) -> set[tuple[str, bytes]]:
        """Empty on macOS, which calls nearly every process runnable."""
        runnable = set()
        most = max(MOST_THREADS // max(len(self._family.members), 1), 1)
        for pid in self._family.members:
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task")[:most]:
                    status = THREAD_STATUS.search(disk.content(f"/proc/{pid}/task/{thread}/status"))
                    if status and status[1] == b"D":  # It waits for a disk or a driver.
                        raise _UnmeasurableError
                    if status and status[1] == b"R":
                        runnable.add((thread, status[2]))
        return runnable

    def _socket_bytes(self, names: set[str]) -> dict[int, int]:
        inodes = {int(name[len("socket:[") : -1]) for name in names if name.startswith("socket:[")}
        if sys.platform == "linux":
            with suppress(OSError):
                return sockets.tcp_bytes(inodes) if inodes else {}
        if sockets.has_called_out(list(self._family.members.values())):
            raise _UnmeasurableError
        return {}


def _file_sizes(held: dict[int, dict[str, str]]) -> dict[str, int]:
    """Linux's counters tell more, and leave out others' writes, as to the Jupyter server's log."""
    sizes: dict[str, int] = {}
    if sys.platform != "linux":
        for name in {name for files in held.values() for name in files.values()}:
            with suppress(OSError):
                sizes[name] = os.path.getsize(name)
    return sizes


def _has_moved_data(
    before: dict[int, _Counters],
    now: dict[int, _Counters],
    held: dict[int, dict[str, str]],
    seconds: float,
) -> bool:
    read_allowance = STARTING_BYTES_PER_SECOND * seconds if now.keys() != before.keys() else 0
    for pid, counters in now.items():
        moved = _Counters(*(new - old for new, old in zip(counters, before.get(pid, _Counters()))))
        read, written = moved.read, moved.written
        # Threads that wake each other through an eventfd, as an idle kernel's do, move no data.
        if EVENTFD in held.get(pid, {}).values():
            read = 0 if _are_wakeups(read, moved.reads) else read
            written = 0 if _are_wakeups(written, moved.writes) else written
        if read > read_allowance or written or moved.stored:
            return True
    return False


def _are_wakeups(size: int, calls: int) -> bool:
    return size % WAKEUP_BYTES == 0 and size <= WAKEUP_BYTES * calls
