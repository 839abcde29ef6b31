"""Decides which log files are a run's own, and reads them in turn as they grow."""

from __future__ import annotations

import ctypes
import os
import re
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import psutil

from ..common import disk
from .event_file import EventFile
from .family import Family, descriptors
from .lightning_csv import LightningCsv
from .points import Points
from .search import CSV_NAME
from .subject import Subject

MOST_FILES, MOST_JUDGED = 200, 10_000
# Most writers name their file `events.out.tfevents.TIME.HOST.PID.NUMBER`, and some add a suffix.
# tensorboardX stops after the host.
EVENT_NAME = re.compile(r"tfevents\.\d+\.(.+)")
HOST_AND_PID = re.compile(r"(.+)\.(\d{1,9})\.\d+(\D.*)?")
STATX_BYTES, STATX_BTIME, STATX_BTIME_OFFSET = 256, 0x800, 80
_statx = getattr(ctypes.CDLL(None), "statx", None)  # Only Linux has it.


class Reader(Protocol):
    def read(
        self, file: int, since: float, budget: int, add: Callable[[str, int, float], None]
    ) -> int:
        """Passes each new name, step and value to `add`, and returns the work done, in records.

        Stops once the work reaches `budget`. `since` is the run's start, as a Unix time.
        """


class ScalarLogs:
    def __init__(self, subject: Subject, family: Family, readers: dict[str, Reader]) -> None:
        """`readers` has the logs of the same kernel's earlier runs, and gains those of this one."""
        self._subject = subject
        self._family = family
        self._readers = readers
        self._top = os.path.realpath(subject.folder) if readers else None
        self._judged: set[str] = set()
        # For each log that was read to its end: its inode, size and mtime just before that read.
        self._finished: dict[str, tuple[int, int, int]] = {}
        self._behind: set[str] = set()
        self._births: dict[str, int | None] = {}

    def consider(self, paths: list[str]) -> None:
        """Starts to follow each log file in `paths` that this run wrote."""
        for path in paths:
            if path in self._judged or len(self._judged) >= MOST_JUDGED:
                continue
            real = os.path.realpath(path)
            is_csv = os.path.basename(path) == CSV_NAME
            if real not in self._readers:
                if is_csv and not self._is_born_in_run(real):
                    continue  # Check it again later: Lightning may yet delete and recreate it.
                if self._is_own(real) and self._make_room():
                    self._readers[real] = LightningCsv(real) if is_csv else EventFile()
            self._judged.update((path, real))

    def read(self, points: Points, budget: int) -> bool:
        """Reads up to about `budget` records. Returns whether there are more."""
        grown = {}
        for path in list(self._readers):
            try:
                status = os.stat(path)
            except OSError:
                continue
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            is_fresh = status.st_mtime_ns >= self._subject.began_by_file_clock
            if stat.S_ISREG(status.st_mode) and is_fresh and stamp != self._finished.get(path):
                grown[path] = stamp
        self._behind.clear()
        # Read the logs that were up to date first, so that their unused budget goes to the others.
        for place, path in enumerate(sorted(grown, key=lambda path: path not in self._finished)):
            share = max(budget // (len(grown) - place), 1)
            self._finished.pop(path, None)
            with suppress(OSError):
                spent = self._read(path, points, share)
                budget -= spent
                if spent < share:
                    self._finished[path] = grown[path]
                else:
                    self._behind.add(path)
        return bool(self._behind)

    def forget_unfinished(self) -> None:
        """Drops the logs that were not read to the end, so the kernel's next run skips them."""
        for path in self._behind:
            del self._readers[path]

    def _read(self, path: str, points: Points, budget: int) -> int:
        if isinstance(self._readers[path], LightningCsv):
            birth = _birth(path)
            if self._births.setdefault(path, birth) != birth:
                self._readers[path], self._births[path] = LightningCsv(path), birth
        self._top = self._top or os.path.realpath(self._subject.folder)
        folder = os.path.dirname(path)
        if os.path.commonpath([self._top, folder]) == self._top:
            folder = os.path.relpath(folder, self._top)
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            add = partial(points.add, folder)
            return self._readers[path].read(file, self._subject.began_at, budget, add)
        finally:
            os.close(file)

    def _make_room(self) -> bool:
        """Drops a log of an earlier run if there are too many. False if all are this run's."""
        if len(self._readers) >= MOST_FILES:
            for path in self._readers:
                if not (path in self._finished or path in self._behind or path in self._judged):
                    del self._readers[path]
                    break
        return len(self._readers) < MOST_FILES

    def _is_own(self, path: str) -> bool:
        host, pid = _writer(os.path.basename(path))
        if pid is None:
            return not self._is_held_by_a_stranger(path)
        if not self._family.has_had(pid) and psutil.pid_exists(pid):
            self._family.refresh()  # The writer may have started since the last process scan.
        if self._family.has_had(pid):
            return True
        if host != os.uname().nodename or psutil.pid_exists(pid):
            return False
        # The writer has exited, perhaps unseen between scans, so go by the file's birth time.
        return self._is_born_in_run(path)

    def _is_born_in_run(self, path: str) -> bool:
        birth = _birth(path)
        return birth is None or birth >= self._subject.began_by_file_clock

    def _is_held_by_a_stranger(self, path: str) -> bool:
        """Whether the file is open for writing, but only by processes outside this run."""
        writers = []
        for pid in psutil.pids():
            with suppress(OSError):
                for link, target in descriptors(pid).items():
                    # The permissions of a `/proc/PID/fd` link show the descriptor's access mode.
                    if target == path and os.lstat(link).st_mode & stat.S_IWUSR:
                        writers.append(pid)
        if writers:
            self._family.refresh()
        return bool(writers) and not any(map(self._family.has_had, writers))


def _writer(name: str) -> tuple[str | None, int | None]:
    """The host and the pid in an event file's name."""
    named = EVENT_NAME.search(name)
    # A host's name may itself end in numbers.
    if named and named[1] != os.uname().nodename and (parts := HOST_AND_PID.fullmatch(named[1])):
        return parts[1], int(parts[2])
    return None, None


def _birth(path: str) -> int | None:
    """When a file was created, in nanoseconds since the epoch, if its file system records that."""
    if _statx is None:
        with suppress(OSError):
            seconds = getattr(os.stat(path), "st_birthtime", None)
            return int(seconds * 1e9) if seconds else None
        return None
    answer = ctypes.create_string_buffer(STATX_BYTES)
    failed = _statx(disk.AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, answer)
    if failed or not struct.unpack_from("=I", answer)[0] & STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("=qI", answer, STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) or None
