"""Finds work that belongs to no run, such as what `!nohup python train.py &` leaves behind.

A program that only waits, as TensorBoard or a tunnel does, is not work and keeps no runtime alive.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..common import descendants
from ..common.allocation import Allocation
from ..files.bounds import is_within
from .keepers import KEEPER_MARK

# Jupyter sets this environment variable for each kernel, and the kernel's children inherit it.
SERVER_MARK = "JPY_PARENT_PID"
WINDOW_SECONDS = 1.0
BUSY_CPU_SECONDS = 0.2
BUSY_IO_BYTES = 100_000
LONGEST_NAME = 100


class Sample(NamedTuple):
    cpu_seconds: float
    io_bytes: int
    is_runnable: bool


def busy_program(allocation: Allocation, seconds: float) -> str | None:
    """Names a program that is computing, moving data, or wrote output in the last `seconds`."""
    before = {process: _sample(process) for process in _started_by_kernels()}
    time.sleep(WINDOW_SECONDS)
    for process, first in before.items():
        second = _sample(process)
        if first is None or second is None:
            continue
        with suppress(psutil.Error, OSError):
            if (
                second.cpu_seconds - first.cpu_seconds >= BUSY_CPU_SECONDS
                or second.io_bytes - first.io_bytes >= BUSY_IO_BYTES
                # On a busy machine a working program may be runnable, yet get little CPU time.
                or (first.is_runnable and second.is_runnable)
                or _has_written(process, allocation, time.time() - seconds)
            ):
                # The program's arguments are left out, as they may hold a secret.
                return f"{process.name()[:LONGEST_NAME]} (pid {process.pid})"
    return None


def _started_by_kernels() -> list[psutil.Process]:
    server = os.environ.get(SERVER_MARK)
    marked: list[psutil.Process] = []
    ours = {os.getpid()}
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            children.setdefault(process.ppid(), []).append(process)
            environment = process.environ() if server else {}
            if server and environment.get(SERVER_MARK) == server:
                marked.append(process)
            if KEEPER_MARK in environment:
                ours.add(process.pid)
    # Add the descendants too, as a program that renames itself overwrites its environment.
    found = set()
    while marked:
        process = marked.pop()
        found.add(process)
        marked += children.pop(process.pid, [])
    return [process for process in found if process.pid not in ours]


def _sample(process: psutil.Process) -> Sample | None:
    with suppress(psutil.Error, OSError):
        seconds = descendants.cpu_seconds(process)
        return Sample(seconds, _io_bytes(process), process.status() == psutil.STATUS_RUNNING)
    return None


def _io_bytes(process: psutil.Process) -> int:
    """The bytes that the process has read and written; 0 outside Linux or if they are hidden."""
    if sys.platform == "linux":
        with suppress(AttributeError, ValueError, RuntimeError, psutil.AccessDenied):
            counters = process.io_counters()
            return int(counters.read_chars + counters.write_chars)
    return 0


def _has_written(process: psutil.Process, allocation: Allocation, since: float) -> bool:
    for file in process.open_files():
        is_ours = is_within(file.path, allocation.folder)
        is_output = is_within(file.path, allocation.root) and getattr(file, "mode", "w") != "r"
        if is_output and not is_ours and os.stat(file.path).st_mtime >= since:
            return True
    return False
