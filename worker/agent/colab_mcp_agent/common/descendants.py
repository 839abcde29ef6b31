"""Finds and ends everything that a process started, whatever group it has moved to."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from . import disk, proc_stat

MARKER = "COLAB_MCP_RUN_ID"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
GRACE_SECONDS = 5.0
# A process stuck in a driver survives even KILL. Give up on it after this long, so the run can end.
PATIENCE_SECONDS = 30.0
_prctl = getattr(ctypes.CDLL(None), "prctl", None)  # Only Linux has it.


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants, so that they can be found."""
    if _prctl:
        _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """Has Linux kill this process when the thread that started it ends."""
    if _prctl:
        _prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def is_keepers_own(pid: int) -> bool:
    """Whether a process is the calling keeper or its helper. A run has another Unix session."""
    return os.getsid(pid) == os.getsid(0)


def find(run_id: str, keeper: int | None, session: int | None = None) -> list[psutil.Process]:
    """Finds a run's processes: those below `keeper`, in `session`, or marked with `run_id`.

    `keeper` is the pid of the run's supervising process, and `session` a Unix session id. macOS
    neither lets a process adopt orphans nor shows the environment of system programs, so there only
    the session identifies a `sleep` whose shell has exited.
    """
    children: dict[int, list[int]] = {}
    pids = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError, IndexError):
            if keeper == os.getpid() and is_keepers_own(pid):
                continue
            children.setdefault(parent(pid), []).append(pid)
            if os.getsid(pid) == session or _is_marked(pid, run_id):
                pids.add(pid)
    parents = [keeper] if keeper else []
    while parents:
        below = children.pop(parents.pop(), [])
        pids.update(below)
        parents += below
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return [process for process in found if is_alive(process)]


# `parent` and `_is_marked` run for every process on the machine, so they read /proc directly:
# psutil is five times slower.
def parent(pid: int) -> int:
    if sys.platform != "linux":
        return int(psutil.Process(pid).ppid())
    return int(proc_stat.fields(pid)[proc_stat.PARENT])


def _is_marked(pid: int, run_id: str) -> bool:
    if sys.platform != "linux":
        return bool(psutil.Process(pid).environ().get(MARKER) == run_id)
    return f"{MARKER}={run_id}".encode() in disk.content(f"/proc/{pid}/environ").split(b"\0")


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A zombie with threads left is still shutting down, and still holds its GPU.
        undead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not undead
    return False


def cpu_seconds(process: psutil.Process) -> float:
    """Includes ended children's CPU time, as a shell loop does its work in short-lived children."""
    cpu = process.cpu_times()
    return cpu.user + cpu.system + cpu.children_user + cpu.children_system


def send(processes: list[psutil.Process], name: str) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal.Signals["SIG" + name])


class Sweep:
    """Ends the processes that a run left behind: with TERM, then KILL after a grace period."""

    def __init__(
        self, look: Callable[[], list[psutil.Process]], already_asked: list[psutil.Process]
    ) -> None:
        self._look = look
        self._asked = set(already_asked)
        self._began = time.monotonic()

    def is_over(self) -> bool:
        left = self._look()
        waited = time.monotonic() - self._began
        if waited >= GRACE_SECONDS:
            send(left, "KILL")
        else:
            # Send TERM only once to each process, as a second would cut short its signal handler.
            send([process for process in left if process not in self._asked], "TERM")
            self._asked.update(left)
        return not left or waited >= PATIENCE_SECONDS
