"""A kernel's process: how to signal it and end it, and how it died."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from . import proc_stat
from .descendants import is_alive

if TYPE_CHECKING:
    from .. import protocol

EXIT_SECONDS = 5.0


class KernelLostError(Exception):
    def __init__(
        self, cause: protocol.Cause, message: str, status: protocol.Status = "failed"
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = status


def send(process: psutil.Process | None, number: int) -> None:
    """Signals the whole process group, as Jupyter does, so that a `!command` stops too."""
    if process and is_alive(process):
        # macOS raises PermissionError if the group has just died.
        with suppress(ProcessLookupError, PermissionError):
            (os.killpg if os.getpgid(process.pid) == process.pid else os.kill)(process.pid, number)


def let_exit(process: psutil.Process | None) -> None:
    """Waits for the kernel to exit, and kills it on a timeout, as a stray thread can keep it up."""
    deadline = time.monotonic() + EXIT_SECONDS
    while process and is_alive(process) and time.monotonic() < deadline:
        time.sleep(0.02)
    send(process, signal.SIGKILL)


def is_stopped(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def died(pid: int, *, killed: bool = False, ran_out_of_memory: bool = False) -> KernelLostError:
    """`ran_out_of_memory` says that the system has killed some process of ours for memory."""
    how = "was killed" if killed else _manner(pid)
    if ran_out_of_memory and "memory" in how:  # It did not exit, or die of another signal.
        how = "was killed as memory ran out,"
    return KernelLostError("kernel_died", f"the kernel {how} and its variables are gone")


def _manner(pid: int) -> str:
    """Describes how the process died. Only Linux shows that, and only until Jupyter reaps it."""
    with suppress(OSError, IndexError, ValueError):
        fields = proc_stat.fields(pid)
        if fields[proc_stat.STATE] == b"Z":
            code = os.waitstatus_to_exitcode(int(fields[proc_stat.WAIT_STATUS]))
            if code == -signal.SIGKILL:
                return "was killed by SIGKILL, as happens when memory runs out,"
            if code < 0:
                return f"died of {signal.Signals(-code).name}"
            return f"exited with status {code}"
    return "died, often for want of memory,"
