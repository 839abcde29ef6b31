"""Measures what a run uses: CPU, memory, GPUs and disk space."""

from __future__ import annotations

import os
import re
import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from ..common import descendants, disk, memory
from .family import Family
from .gpu_watch import GpuWatch
from .life import Life
from .subject import Subject

if TYPE_CHECKING:
    from .. import protocol

# After a longer gap between samples, too much may have gone unseen to call the run quiet.
LONGEST_GAP_SECONDS = 30.0
# The CPU budget for reading how much memory forked processes share: this many seconds at first,
# plus this share of the run's age.
SHARING_SECONDS, SHARING_SHARE = 0.1, 0.002
SHARED_DIRTY = re.compile(rb"^Shared_Dirty: +(\d+) kB", re.MULTILINE)


class Meter:
    def __init__(self, subject: Subject, family: Family, may_use_files: bool) -> None:
        self._subject = subject
        self._family = family
        self._may_use_files = may_use_files
        self._gpus = GpuWatch(subject.visible_gpus)
        self._life = Life(family)
        self._measured_at = 0.0
        # A kernel has used the CPU before this run, so its first sample has nothing to subtract.
        self._cpu_seconds: float | None = None if subject.is_kernel else 0.0
        self._output_at: int | None = None
        self._quiet_seconds = 0.0
        # For each forked process by pid, the bytes of memory that it inherited from its parent.
        self._inherited: dict[int, int] = {}
        # The pids whose `smaps_rollup` has been read, and the CPU time spent on reading them.
        self._asked: set[int] = set()
        self._asking_seconds = 0.0

    def close(self) -> None:
        self._gpus.close()

    def measure(self, output_at: int | None) -> protocol.Usage:
        # Reset first, so that if measuring fails part-way the quiet time restarts from zero.
        quiet_seconds, self._quiet_seconds = self._quiet_seconds, 0.0
        self._family.refresh()
        now = self._subject.age()
        seconds, self._measured_at = now - self._measured_at, now
        cpu_percent = self._cpu_percent(seconds)
        usage: protocol.Usage = {
            "cpu_percent": cpu_percent,
            "memory_bytes": self._memory_bytes(),
            "memory_total_bytes": memory.figures()["total_bytes"],
            "gpus": self._gpus.take(time.monotonic()),
        }
        if self._may_use_files:
            with suppress(OSError):
                space = shutil.disk_usage(self._subject.folder)
                if space.total:  # Some network file systems report no size at all.
                    usage["disk_free_bytes"], usage["disk_total_bytes"] = space.free, space.total
        has_printed, self._output_at = output_at != self._output_at, output_at
        is_active = self._life.shows(
            cpu_percent,
            seconds,
            gpu_may_be_working=self._gpus.may_be_working,
            is_gpu_measured=bool(usage["gpus"]),
        )
        if not (has_printed or is_active or seconds > LONGEST_GAP_SECONDS):
            self._quiet_seconds = quiet_seconds + seconds
        usage["quiet_seconds"] = round(self._quiet_seconds, 1)
        return usage

    def _cpu_percent(self, seconds: float) -> float | None:
        total = 0.0
        if not self._subject.is_kernel:
            reaped = os.times()
            total = reaped.children_user + reaped.children_system
        for process in self._family.members.values():
            with suppress(psutil.Error, OSError):
                total += descendants.cpu_seconds(process)
        before, self._cpu_seconds = self._cpu_seconds, total
        # The total falls when a process ends with nobody in the run to inherit its time.
        if before is None or total < before - 0.001:
            return None
        return round(100 * max(total - before, 0) / seconds, 1)

    def _memory_bytes(self) -> int | None:
        """Estimates the memory in use, counting what the processes share only once.

        The exact figure is in `smaps`, which takes Linux about 10 ms for each gigabyte to write.
        """
        private, shared = {}, 0
        for pid, process in self._family.members.items():
            with suppress(psutil.Error, OSError):
                figures = process.memory_info()
                # Libraries, mapped files and shared memory. Only Linux gives this figure.
                mapped = getattr(figures, "shared", 0)
                private[pid], shared = figures.rss - mapped, max(shared, mapped)
        inherited = {}
        for pid, size in private.items():
            with suppress(psutil.Error, OSError, IndexError):
                parent, members = descendants.parent(pid), self._family.members
                if parent in private and members[pid].cmdline() == members[parent].cmdline():
                    inherited[pid] = min(size, self._inherited.get(pid, private[parent]))
        self._inherited = inherited
        self._cap_inherited()
        return sum(private.values()) - sum(inherited.values()) + shared if private else None

    def _cap_inherited(self) -> None:
        """Caps each forked process's inherited memory, once, at what Linux says that it shares.

        The estimate is too high if the process grew before it was first seen. A process for which
        no CPU budget is left keeps its estimate until a later sample.
        """
        self._asked &= self._inherited.keys()
        for pid in self._inherited.keys() - self._asked:
            if self._asking_seconds > SHARING_SECONDS + SHARING_SHARE * self._subject.age():
                break
            self._asked.add(pid)
            began = time.thread_time()
            with suppress(OSError):
                if shared := SHARED_DIRTY.search(disk.content(f"/proc/{pid}/smaps_rollup")):
                    self._inherited[pid] = min(self._inherited[pid], int(shared[1]) << 10)
            self._asking_seconds += time.thread_time() - began
