"""How much memory is left to this runtime, and whether that is cause for a warning."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

from . import disk
from .disk import Json

GIB = 1 << 30
LOW_SHARE = 0.15
PLENTY = 16 * GIB
# For each version of cgroups: the limit's file, the usage's file, and the page cache's key in
# `memory.stat`.
VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file")
VERSION_2 = ("memory.max", "memory.current", "{}_file")


def figures(membership: str = "/proc/self/cgroup", groups: str = "/sys/fs/cgroup") -> Json:
    """Total and available memory, within any cgroup limit, as in a container or a Slurm job."""
    host = psutil.virtual_memory()
    total, available = host.total, host.available
    for folder, (limit_file, use_file, cache) in _groups(membership, groups):
        with suppress(OSError, ValueError, KeyError):
            limit = int(_read(folder, limit_file))
            if limit >= host.total:
                continue
            stat = _table(folder, "memory.stat")
            reclaimable = sum(int(stat[cache.format(it)]) for it in ("active", "inactive"))
            left = max(limit - int(_read(folder, use_file)) + reclaimable, 0)
            total, available = min(total, limit), min(available, left)
    used = round(100 * (1 - available / max(total, 1)), 1)
    return {"total_bytes": total, "available_bytes": available, "used_percent": used}


def warning() -> str | None:
    memory = figures()
    low = shortage("Memory", memory["available_bytes"], memory["total_bytes"], PLENTY)
    return low and f"{low} Delete what is not needed, or use colab_kernel action=free_memory."


def shortage(name: str, free: int, total: int, plenty: int) -> str | None:
    """A warning if `free` is low. `plenty` or more is never low, whatever the total."""
    if free >= min(max(LOW_SHARE * total, min(GIB / 2, total / 2)), plenty):
        return None
    return f"{name} is low: {free / GIB:.1f} of {total / GIB:.1f} GiB free."


def kills(membership: str = "/proc/self/cgroup", groups: str = "/sys/fs/cgroup") -> int:
    """How many processes in our cgroup the out-of-memory killer has ended; 0 if unknown."""
    count = 0
    for folder, version in _groups(membership, groups):  # The innermost group's count wins.
        name = "memory.events" if version is VERSION_2 else "memory.oom_control"
        with suppress(OSError, ValueError, KeyError):
            count = int(_table(folder, name)["oom_kill"])
    return count


def _groups(membership: str, groups: str) -> Iterator[tuple[str, tuple[str, str, str]]]:
    """This process's memory cgroup and all its ancestors, since any of them may set the limit."""
    with suppress(OSError, ValueError):
        for line in _read(membership).splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top = os.path.join(groups, "memory") if controllers else groups
            names = [name for name in path.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(top, *names[:depth]), VERSION_1 if controllers else VERSION_2


def _table(folder: str, name: str) -> dict[str, str]:
    return dict(line.split() for line in _read(folder, name).splitlines())


def _read(*parts: str) -> str:
    return disk.content(os.path.join(*parts)).decode()
