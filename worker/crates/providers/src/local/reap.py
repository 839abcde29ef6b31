"""Ends every process of one allocation of the local provider.

Usage: reap.py PRIVATE_FOLDER

The processes are recognised by the COLAB_MCP_PRIVATE variable that they inherit, never by a
stored pid, which another program may have been given since.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time

import psutil

PATIENCE_SECONDS = 20


def is_marked(process: psutil.Process, private: str) -> bool:
    try:
        mark = process.environ().get("COLAB_MCP_PRIVATE", "")
        # Compare by file too: the state directory may have had another path at launch.
        return bool(mark) and (mark == private or os.path.samefile(mark, private))
    except (psutil.Error, OSError):
        return False


def is_running(process: psutil.Process) -> bool:
    try:
        if not process.is_running():
            return False
        # A process shows as a zombie while its last threads still hold its files.
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def elders(process: psutil.Process) -> set[int]:
    """The pids of a process's parent and of its session's leader."""
    found = set()
    with contextlib.suppress(psutil.Error, OSError):
        if parent := process.parent():
            found.add(parent.pid)
        if hasattr(os, "getsid"):
            found.add(os.getsid(process.pid))
    return found


def members(private: str) -> set[psutil.Process]:
    """The allocation's processes, with any descendants that cleared their environment."""
    everyone = {process: elders(process) for process in psutil.process_iter()}
    everyone.pop(psutil.Process(), None)
    found: set[psutil.Process] = set()
    joining = {process for process in everyone if is_marked(process, private)}
    while joining:
        found |= joining
        pids = {process.pid for process in joining}
        joining = {process for process, above in everyone.items() if above & pids} - found
    return found


def freeze(private: str, deadline: float) -> set[psutil.Process]:
    """Suspends all the processes first, so that none forks or is orphaned unnoticed."""
    frozen: set[psutil.Process] = set()
    while (fresh := members(private) - frozen) and time.monotonic() < deadline:
        for process in fresh:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        frozen |= fresh
    return frozen


def main(private: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    left = freeze(private, deadline)
    for process in left:
        with contextlib.suppress(psutil.Error):
            process.kill()
    while left := set(filter(is_running, left)):
        if time.monotonic() > deadline:
            sys.exit(f"processes {sorted(process.pid for process in left)} did not end")
        time.sleep(0.005)


if __name__ == "__main__":
    main(*sys.argv[1:])
