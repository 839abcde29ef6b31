"""Judges whether a run shows any sign of life besides its output.

A run that stays quiet for long may be stopped, so whatever cannot be measured counts as life. The
costlier measurements are made only while the cheaper ones show nothing.

Two things carry on when the program is deadlocked, and so are no sign of life: the helper process
of an experiment tracker such as wandb, and a launcher such as torchrun that polls its own server.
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

# CPU use from this level up is a sign of life. A loop of 1 ms sleeps stays below it.
BUSY_CPU_PERCENT = 5.0
# Reads up to this rate are ignored while processes come and go. Starting a program reads a few
# kilobytes, and a shell loop around `sleep` starts programs all the time.
STARTING_BYTES_PER_SECOND = 1 << 16
# I/O up to this rate is ignored for a process that is using a TCP connection within the run, as its
# I/O counters include some of that traffic. torchrun's polling comes to 500 bytes a second.
POLLING_BYTES_PER_SECOND = 1 << 12
# An experiment tracker (wandb) with more traffic than this is transferring an artifact, for which
# the program may be waiting.
TRACKER_BYTES_PER_SECOND = 1 << 15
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
    # Bytes sent or due to be sent to storage, including changed pages of memory-mapped files.
    stored: int = 0


class _Traffic(NamedTuple):
    """The bytes that TCP connections have carried."""

    # By socket inode: the program's connections that leave the run, and experiment trackers' ones.
    outer: dict[int, int]
    trackers: dict[int, int]
    # By pid, the total for connections that have both ends in the run.
    inner: dict[int, int]


class _Traces(NamedTuple):
    """A snapshot of everything that activity would change, to compare between two samples."""

    counters: dict[int, _Counters]
    file_sizes: dict[str, int]
    traffic: _Traffic
    # Each runnable thread's id and its count of voluntary context switches (sleeps).
    runnable: set[tuple[str, bytes]]


class _UnmeasurableError(Exception):
    """The run is doing something, or may be, whose progress cannot be seen."""


class Life:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._before: _Traces | None = None

    def shows(
        self,
        cpu_percent: float | None,
        seconds: float,
        *,
        gpu_may_be_working: bool,
        is_gpu_measured: bool,
    ) -> bool:
        """Whether there was a sign of life in the `seconds` since the last call."""
        before, self._before = self._before, None
        if cpu_percent is not None and cpu_percent >= BUSY_CPU_PERCENT:
            return True
        trackers = self._family.trackers()
        pids = [pid for pid in self._family.members if pid not in trackers]
        held = {pid: it for pid, it in self._family.open_files().items() if pid not in trackers}
        names = {name for files in held.values() for name in files.values()}
        if self._family.is_any_hidden or any(map(UNMEASURED_DEVICES.match, names)):
            return True
        holds_gpu = any(name.startswith(NVIDIA_DEVICES) for name in names)
        if holds_gpu and (gpu_may_be_working or not is_gpu_measured):
            return True
        # Without `/dev/nvidiactl`, open files cannot show whether this run is the GPU's user.
        if gpu_may_be_working and not os.path.exists(NVIDIA_CONTROL):
            return True
        try:
            runnable, traffic = _runnable_threads(pids), self._traffic(trackers)
            now = _Traces(self._counters(pids), _file_sizes(held, traffic), traffic, runnable)
        except _UnmeasurableError:
            return True
        self._before = now
        return (
            before is None
            or cpu_percent is None
            or _has_used_network(before.traffic, now.traffic, seconds)
            or any(before.file_sizes.get(name, it) != it for name, it in now.file_sizes.items())
            # On a busy machine a working thread may get little CPU time. Unlike one that polls, it
            # is runnable at both samples and has not slept in between.
            or bool(now.runnable & before.runnable)
            or _has_moved_data(before, now, held, seconds)
        )

    def _counters(self, pids: list[int]) -> dict[int, _Counters]:
        counters: dict[int, _Counters] = {}
        if sys.platform == "linux":
            for pid in pids:
                process = self._family.members[pid]
                try:
                    io = process.io_counters()
                except (AttributeError, ValueError, RuntimeError, OSError, psutil.Error):
                    if descendants.is_alive(process):
                        raise _UnmeasurableError from None
                    continue
                moved = (io.read_chars, io.read_count, io.write_chars, io.write_count)
                counters[pid] = _Counters(*moved, stored=io.write_bytes)
        return counters

    def _traffic(self, trackers: set[int]) -> _Traffic:
        if sys.platform == "linux":
            with suppress(OSError):
                return _tcp_traffic(self._family.open_files(), trackers)
        # Without per-socket byte counts, an experiment tracker's upload looks like its heartbeat,
        # so any outgoing connection counts as life.
        if sockets.has_called_out(list(self._family.members.values())):
            raise _UnmeasurableError
        return _Traffic({}, {}, {})


def _runnable_threads(pids: list[int]) -> set[tuple[str, bytes]]:
    """The runnable threads of `pids`. Empty on macOS, which reports nearly all as runnable."""
    runnable = set()
    most = max(MOST_THREADS // max(len(pids), 1), 1)
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task")[:most]:
                status = THREAD_STATUS.search(disk.content(f"/proc/{pid}/task/{thread}/status"))
                if status and status[1] == b"D":  # Uninterruptible wait for a disk or a driver.
                    raise _UnmeasurableError
                if status and status[1] == b"R":
                    runnable.add((thread, status[2]))
    return runnable


def _tcp_traffic(held: dict[int, dict[str, str]], trackers: set[int]) -> _Traffic:
    holders = {
        (pid, int(name[len("socket:[") : -1]))
        for pid, files in held.items()
        for name in files.values()
        if name.startswith("socket:[")
    }
    connections = sockets.connections({inode for _, inode in holders}) if holders else {}
    own_ends = {(it.local, it.remote) for it in connections.values()}
    traffic = _Traffic({}, {}, {})
    for pid, inode in holders:
        connection = connections.get(inode)
        if connection is None:
            continue
        if (connection.remote, connection.local) in own_ends:
            traffic.inner[pid] = traffic.inner.get(pid, 0) + connection.carried_bytes
        elif pid in trackers:
            traffic.trackers[inode] = connection.carried_bytes
        else:
            traffic.outer[inode] = connection.carried_bytes
    return traffic


def _has_used_network(before: _Traffic, now: _Traffic, seconds: float) -> bool:
    by_trackers = sum(size - before.trackers.get(inode, 0) for inode, size in now.trackers.items())
    return now.outer != before.outer or by_trackers > TRACKER_BYTES_PER_SECOND * seconds


def _file_sizes(held: dict[int, dict[str, str]], traffic: _Traffic) -> dict[str, int]:
    """The sizes of open files, for processes whose I/O counters may not show a small write.

    Elsewhere Linux's counters are used, as a size also changes when another process writes to a
    shared file, such as the Jupyter server's log.
    """
    sizes: dict[str, int] = {}
    for pid, files in held.items():
        if sys.platform != "linux" or pid in traffic.inner:
            for path, name in files.items():
                with suppress(OSError):
                    if name.startswith("/"):
                        sizes[name] = os.path.getsize(path)
    return sizes


def _has_moved_data(
    before: _Traces, now: _Traces, held: dict[int, dict[str, str]], seconds: float
) -> bool:
    has_same_processes = now.counters.keys() == before.counters.keys()
    starting = 0 if has_same_processes else STARTING_BYTES_PER_SECOND * seconds
    for pid, counters in now.counters.items():
        earlier = before.counters.get(pid, _Counters())
        moved = _Counters(*(new - old for new, old in zip(counters, earlier)))
        read, written = moved.read, moved.written
        # Threads that wake each other through an eventfd, as an idle kernel's do, move no data.
        if EVENTFD in held.get(pid, {}).values():
            read = 0 if _are_wakeups(read, moved.reads) else read
            written = 0 if _are_wakeups(written, moved.writes) else written
        has_polled = now.traffic.inner.get(pid) != before.traffic.inner.get(pid)
        polling = POLLING_BYTES_PER_SECOND * seconds if has_polled else 0
        if read > starting + polling or written > polling or moved.stored:
            return True
    return False


def _are_wakeups(size: int, calls: int) -> bool:
    return size % WAKEUP_BYTES == 0 and size <= WAKEUP_BYTES * calls
