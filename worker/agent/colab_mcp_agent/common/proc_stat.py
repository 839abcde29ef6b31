"""Reads a Linux process's `/proc/PID/stat` in one read, where psutil would make several."""

from __future__ import annotations

from . import disk

# Indexes into the list that `fields` returns. The field numbers in proc(5) are higher by 3.
STATE, PARENT, START_TICKS, WAIT_STATUS = 0, 1, 19, 49


def fields(pid: int) -> list[bytes]:
    """The fields after the process's name, which may itself hold spaces and brackets."""
    return disk.content(f"/proc/{pid}/stat").rpartition(b")")[2].split()
