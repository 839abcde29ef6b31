"""The folder of a named user kernel: which Jupyter kernel has the name, and its queue of runs."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from itertools import islice

import psutil

from . import disk, proc_stat
from .descendants import is_alive
from .disk import Json
from .run import Run


class KernelFolder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.private = os.path.dirname(os.path.dirname(folder))
        self.queue = os.path.join(folder, "queue")

    def record(self) -> Json | None:
        return disk.read(os.path.join(self.folder, "kernel.json"))

    def set_record(self, record: Json) -> None:
        os.makedirs(self.queue, exist_ok=True)
        disk.write(os.path.join(self.folder, "kernel.json"), record)

    def amend(self, **changes: object) -> None:
        os.makedirs(self.folder, exist_ok=True)
        # When a kernel dies, its keeper and the agent may each add a field at the same moment.
        with disk.locked(os.path.join(self.folder, "record.lock")):
            self.set_record({**(self.record() or {}), **changes})

    def queued(self) -> list[Run]:
        """The runs in the queue, starting with the one whose turn it is."""
        return [Run(self.private, name.partition("-")[2]) for name in disk.names(self.queue)]

    def unfinished(self, most: int | None = None) -> list[Run]:
        """The queued runs that have not ended. A run stays queued for a moment after its end."""
        return list(islice((run for run in self.queued() if run.is_unfinished()), most))

    def holds(self, run: Run) -> bool:
        return any(name.endswith("-" + run.id) for name in disk.names(self.queue))

    def setup_mark(self, loop: str) -> str:
        """The path of a file that exists while the kernel has this loop's set-up variables."""
        return os.path.join(self.folder, "set-up", loop)

    def forget_setups(self) -> None:
        shutil.rmtree(os.path.join(self.folder, "set-up"), ignore_errors=True)

    def enqueue(self, run: Run, secrets: Json) -> None:
        entries = disk.names(self.queue)
        place = int(entries[-1].partition("-")[0]) + 1 if entries else 0
        disk.write(os.path.join(self.queue, f"{place:012}-{run.id}"), secrets)

    def take_secrets(self, run: Run) -> dict[str, str]:
        """Reads a run's secrets from its queue entry, and erases them from the disk."""
        secrets = disk.read(self._entry(run)) or {}
        os.truncate(self._entry(run), 0)
        return secrets

    def dequeue(self, run: Run) -> None:
        disk.remove(self._entry(run))

    def _entry(self, run: Run) -> str:
        name = next(name for name in disk.names(self.queue) if name.endswith("-" + run.id))
        return os.path.join(self.queue, name)


def kernel_process(record: Json) -> psutil.Process | None:
    """The recorded kernel's process, unless it has ended or its pid has been reused."""
    try:
        process = psutil.Process(record["pid"])
        same = abs(birth(process) - record["birth"]) < 1 or _was_started_for(process, record)
    except psutil.Error:
        return None
    return process if same and is_alive(process) else None


def _was_started_for(process: psutil.Process, record: Json) -> bool:
    """Whether the process's arguments name the kernel's connection file, which has its id."""
    return os.path.basename(record["connection_file"]) in map(os.path.basename, process.cmdline())


def is_living(record: Json) -> bool:
    """Whether the kernel is alive.

    This runs for every cell, so it tries one read of /proc before psutil, which makes nine.
    """
    with suppress(OSError, ValueError, IndexError):
        fields = proc_stat.fields(record["pid"])
        born = int(fields[proc_stat.START_TICKS]) / os.sysconf("SC_CLK_TCK")
        if fields[proc_stat.STATE] in (b"R", b"S") and abs(born - record["birth"]) < 1:
            return True
    return kernel_process(record) is not None


def birth(process: psutil.Process) -> float:
    """Seconds from boot to the process's start. Setting the clock changes this only on macOS."""
    return process.create_time() - psutil.boot_time()
