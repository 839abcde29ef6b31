"""Readies the files that a cell passed to Colab's `files.download()`, for a worker to fetch."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from ..common import disk
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.run import Run

MOST_IN_A_RUN = 100
LARGEST_COPIED = 1 << 30


def prepare(run: Run, path: str, number: int) -> Json:
    """Copies the file if need be, and describes the download for the run's state.

    A later cell may rewrite or delete the file before the worker fetches it, and no transfer
    reaches outside the root folder. So the worker fetches a copy in the root, unless the file is
    large and already inside the root.
    """
    allocation = Allocation(run.private)
    allocation.root = (disk.read(allocation.path("incarnation.json")) or {})["root"]
    real = os.path.realpath(path)
    is_in_root = os.path.commonpath([allocation.root, real]) == allocation.root
    download = {
        "name": os.path.basename(path),
        "path": allocation.shown(real) if is_in_root else real,
    }
    # Named like a transfer's staging file, so that syncs and the search for unsaved files skip it.
    copy = os.path.join(allocation.root, f".colab-mcp-part-download-{run.id}-{number}")
    try:
        if os.path.isfile(real) and (not is_in_root or os.path.getsize(real) <= LARGEST_COPIED):
            shutil.copyfile(real, copy)
            download["copy"] = allocation.shown(copy)
    except OSError:
        # With no copy, the worker fetches the original file, and reports why if that fails too.
        with suppress(OSError):
            os.unlink(copy)
    return download
