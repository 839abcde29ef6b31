"""Measures NVIDIA GPUs through one looping `nvidia-smi`, as starting that program is expensive."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from ..common import descendants, gpus

if TYPE_CHECKING:
    from .. import protocol

FIELDS = "index,uuid,utilization.gpu,memory.used,memory.total"
# Each `nvidia-smi` utilisation reading covers the last 1/6 s to 1 s, depending on the GPU model.
LOOP_MILLISECONDS = 500
# An `nvidia-smi` that has given no reading for this long is replaced.
RESTART_SECONDS = 60.0
# What `nvidia-smi` prints on a machine that has no GPU.
NO_GPU = ("No devices were found", "couldn't communicate with the NVIDIA driver")
MOST_BYTES = 1 << 18


class GpuWatch:
    def __init__(self, visible: str | None) -> None:
        """`visible` is the run's CUDA_VISIBLE_DEVICES."""
        self._visible = visible
        is_hidden = visible is not None and visible.strip() in ("", "-1")
        self._program = None if is_hidden else shutil.which("nvidia-smi")
        self._child: subprocess.Popen[bytes] | None = None
        self._process: psutil.Process | None = None
        self._terminal: int | None = None
        self._unfinished_line = b""
        self._restart_at = 0.0
        self._has_no_gpu = False
        # Each GPU's UUID, by its index.
        self._uuids: dict[int, str] = {}
        # Whether the last `take` found a visible GPU in use, or could not measure its use.
        self.may_be_working = False

    def take(self, now: float) -> list[protocol.GpuUsage]:
        """Each visible GPU's mean use and highest memory since the last call."""
        if self._program is None:
            return []
        readings: dict[int, list[list[int | None]]] = {}
        for line in self._lines():
            cells = [cell.strip() for cell in line.split(",")]
            if len(cells) == len(FIELDS.split(",")) and cells[0].isdecimal():
                self._uuids[int(cells[0])] = cells[1]
                readings.setdefault(int(cells[0]), []).append(list(map(gpus.number, cells[2:])))
            elif any(words in line for words in NO_GPU):
                self._has_no_gpu = True
        if readings:
            self._restart_at = now + RESTART_SECONDS
        elif now >= self._restart_at and (self._uuids or not self._has_no_gpu):
            self._restart_at = now + RESTART_SECONDS
            self.close()
            with suppress(OSError, subprocess.SubprocessError, psutil.Error):
                self._start(self._program)
        usage = [_summary(readings.get(it, [])) for it in visible(self._uuids, self._visible)]
        is_unanswered = not self._uuids and not self._has_no_gpu
        self.may_be_working = is_unanswered or any(gpu["percent"] != 0 for gpu in usage)
        return usage

    def close(self) -> None:
        if self._process and self._child:
            # psutil checks that the pid is still this process's: the keeper may have reaped it.
            descendants.send([self._process], "KILL")
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(0.1)
        if self._terminal is not None:
            os.close(self._terminal)
        self._child = self._process = self._terminal = None
        self._unfinished_line = b""

    def _start(self, program: str) -> None:
        # Use a pty, which `nvidia-smi` flushes after each line. On a pipe it may buffer its output.
        self._terminal, theirs = os.openpty()
        try:
            os.set_blocking(self._terminal, False)
            query = [f"--query-gpu={FIELDS}", "--format=csv,noheader,nounits"]
            # No new Unix session: sharing ours marks `nvidia-smi` as not being part of the run.
            self._child = subprocess.Popen(
                [program, *query, f"--loop-ms={LOOP_MILLISECONDS}"],
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                preexec_fn=descendants.die_with_parent,
            )
            self._process = psutil.Process(self._child.pid)
        finally:
            os.close(theirs)

    def _lines(self) -> list[str]:
        said = self._unfinished_line
        # The read fails when there is nothing more for now, or the program has ended.
        with suppress(OSError):
            while self._terminal is not None and len(said) < MOST_BYTES:
                if not (more := os.read(self._terminal, MOST_BYTES)):
                    break
                said += more
        whole, _, rest = said.rpartition(b"\n")
        self._unfinished_line = rest[-1000:]
        return whole.decode(errors="replace").splitlines()


def visible(uuids: dict[int, str], variable: str | None) -> list[int]:
    """The indexes of the GPUs that CUDA_VISIBLE_DEVICES selects, in its order."""
    # A MIG instance's name does not say which GPU it is part of.
    if variable is None or variable.strip().startswith("MIG-"):
        return sorted(uuids)
    chosen: list[int] = []
    for word in map(str.strip, variable.split(",")):
        is_uuid = word.startswith("GPU-")
        named = [it for it in uuids if (uuids[it].startswith(word) if is_uuid else word == str(it))]
        if len(named) != 1 or named[0] in chosen:
            break  # CUDA ignores all that follows an invalid entry.
        chosen += named
    return chosen


def _summary(readings: list[list[int | None]]) -> protocol.GpuUsage:
    percents, used, totals = (
        [figure for reading in readings if (figure := reading[column]) is not None]
        for column in range(3)
    )
    return {
        "percent": round(sum(percents) / len(percents), 2) if percents else None,
        "memory_bytes": max(used) * gpus.MIB if used else None,
        "memory_total_bytes": max(totals) * gpus.MIB if totals else None,
    }
