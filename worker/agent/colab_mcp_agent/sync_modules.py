"""Finds the modules that kernels imported from files that a push has just replaced."""

from __future__ import annotations

import os
import time

from . import disk
from .allocation import Allocation
from .disk import Json
from .kernel_folder import KernelFolder, kernel_process
from .kernel_keeper import RUN_PRELUDE
from .kernel_link import KernelLink
from .run import has_ended

ANSWER_SECONDS = 5.0


def stale(allocation: Allocation, files: list[str]) -> Json:
    """A kernel that is running a cell cannot be asked, and is named instead."""
    modules, busy = [], []
    for name in disk.names(allocation.path("kernels")):
        kernel = KernelFolder(allocation.path("kernels", name))
        record = kernel.record()
        if not record or "pid" not in record or not kernel_process(record):
            continue
        is_idle = all(has_ended(run.state()) for run in kernel.queued())
        imported = _ask(record["connection_file"], files) if is_idle else None
        if imported is None:
            busy.append(record["name"])
        modules += [(record["name"], module) for module in imported or ()]
    return {"modules": modules, "busy_kernels": busy}


def _ask(connection_file: str, files: list[str]) -> list[str] | None:
    with open(os.path.join(os.path.dirname(__file__), "sync_imported.py"), "rb") as file:
        metadata = {"colab_mcp": {"source": file.read().decode(), "files": files}}
    silent_bell = os.pipe()
    link = KernelLink(connection_file, silent_bell[0])
    try:
        link.execute(RUN_PRELUDE, silent=True, metadata=metadata)
        deadline = time.monotonic() + ANSWER_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            for message in link.receive(left):
                if message["channel"] == "shell":
                    payloads = message["content"].get("payload") or ()
                    return next((it["modules"] for it in payloads if "modules" in it), None)
        return None
    finally:
        link.close()
        for descriptor in silent_bell:
            os.close(descriptor)
