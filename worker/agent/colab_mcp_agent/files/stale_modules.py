"""Finds the modules that kernels imported from files that an upload has just replaced."""

from __future__ import annotations

from contextlib import suppress

from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.kernel_folder import kernel_process
from ..common.refusal import RefusalError
from ..server import kernel_script, kernels


def stale(allocation: Allocation, files: list[str]) -> Json:
    """Lists the modules imported from `files`, and the kernels that are too busy to be asked."""
    modules, busy = [], []
    for kernel in kernels.folders(allocation):
        record = kernel.record()
        if not record or "pid" not in record or not kernel_process(record):
            continue
        answer = None
        if not kernel.unfinished():
            with suppress(RefusalError):
                answer = kernel_script.ask(record, "imported_modules.py", {"files": files})
        if answer is None:
            busy.append(record["name"])
        else:
            modules += [(record["name"], module) for module in answer["modules"]]
    return {"modules": modules, "busy_kernels": busy}
