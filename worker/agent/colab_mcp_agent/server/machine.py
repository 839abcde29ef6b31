"""Describes the machine, without importing anything of the user's."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import shutil
import sys
import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

import psutil

from ..common import disk, gpus, memory
from ..common.memory import GIB

if TYPE_CHECKING:
    from .. import protocol

PACKAGES = (
    *("torch", "tensorflow", "jax", "keras", "transformers", "datasets", "accelerate"),
    *("scikit-learn", "xgboost", "numpy", "scipy", "pandas", "matplotlib", "seaborn"),
    *("pillow", "opencv-python", "joblib"),
)
OTHER_BUILDS = ("", "-headless", "-cpu")
COMMAND_CHARACTERS = 120


def describe(root: str, tools: list[str], process_limit: int) -> protocol.MachineReport:
    found = gpus.report()
    space = shutil.disk_usage(root)
    processes = _processes()
    report: protocol.MachineReport = {
        "warnings": found["problems"],
        "os": {
            "system": platform.system(),
            "release": platform.release(),
            "machine": platform.machine(),
            "platform": platform.platform(),
        },
        "python": {"version": platform.python_version(), "executable": sys.executable},
        "cpu": {
            "logical_count": os.cpu_count(),
            "usable_count": _usable_cpus(),
            "model": _cpu(),
            "load": round(psutil.getloadavg()[0], 2),
        },
        "memory": memory.figures(),
        "disk": {
            "path": root,
            "total_bytes": space.total,
            "used_bytes": space.used,
            "free_bytes": space.free,
        },
        "gpu": found["gpu"],
        "cuda": found["cuda"],
        "packages": _versions(tuple(map(_changed_at, sys.path))),
        "tools": {name: shutil.which(name) for name in tools},
        "processes": processes[:process_limit],
        "processes_truncated": len(processes) > process_limit,
    }
    report["warnings"] += warnings(report)
    return report


def warnings(report: protocol.MachineReport) -> list[str]:
    main, space = report["memory"], report["disk"]
    stocks = [
        ("Memory", main["available_bytes"], main["total_bytes"], memory.PLENTY),
        ("Disk space", space["free_bytes"], space["total_bytes"], 20 * GIB),
    ]
    for gpu in report["gpu"]:
        if gpu["vram_total_mib"] and gpu["vram_free_mib"] is not None:
            free, total = (gpu[key] * gpus.MIB for key in ("vram_free_mib", "vram_total_mib"))
            stocks.append((f"Memory of GPU {gpu['index']}", free, total, memory.PLENTY))
    return list(filter(None, (memory.shortage(*stock) for stock in stocks)))


def _usable_cpus() -> int | None:
    """How many CPUs this process may use. A Slurm job gets only some of its node's CPUs."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count()


def _cpu() -> str:
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()


def _changed_at(folder: str) -> int | None:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return None


@lru_cache(maxsize=1)
def _versions(_path_changed_at: tuple[int | None, ...]) -> dict[str, str | None]:
    """The packages' versions, which are slow to read.

    They are cached until an installer changes a folder on `sys.path`.
    """
    return {name: _version(name) for name in PACKAGES}


def _version(package: str) -> str | None:
    for build in OTHER_BUILDS:
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(package + build)
    return None


def _processes() -> list[str]:
    """One line per process, `pid ppid status age command`, newest (likely the user's) first."""
    found = []
    for process in psutil.process_iter():
        # Skip the operating system's own threads, which have no command and are often the majority.
        with suppress(psutil.Error):
            if _has_command(process):
                found.append(process.as_dict(["pid", "ppid", "status", "create_time", "cmdline"]))
    found.sort(key=lambda info: -(info["create_time"] or 0))
    return [
        f"{info['pid']} {info['ppid']} {info['status']} "
        f"{max(time.time() - (info['create_time'] or 0), 0):.0f}s {_command(info['cmdline'])}"
        for info in found
        if info["cmdline"]
    ]


def _has_command(process: psutil.Process) -> bool:
    with suppress(OSError):
        return bool(disk.content(f"/proc/{process.pid}/cmdline"))
    return True  # Only Linux tells cheaply.


def _command(argv: list[str]) -> str:
    """Shortens a command between words, since half a secret would not be recognised and masked."""
    whole = " ".join(" ".join(argv).split()).encode("utf-8", "replace").decode()
    if len(whole) <= COMMAND_CHARACTERS:
        return whole
    return whole[:COMMAND_CHARACTERS].rpartition(" ")[0] + " ..."
