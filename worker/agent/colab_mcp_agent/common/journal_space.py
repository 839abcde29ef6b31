"""Measures and frees the disk space of a run's output files (journal), as the run may need it."""

from __future__ import annotations

import ctypes
import math
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from . import disk
from .run import JOURNAL_FILES, Run, has_ended

if TYPE_CHECKING:
    from .. import protocol

# Limits on the size of a run's output files, as fractions of the disk's free space. Past the first,
# the part that the worker has already copied is freed. Past the second, only the newest of any
# further output is kept.
LARGE_SHARE, LARGEST_SHARE = 1 / 16, 1 / 4
# How many bytes of output a run may write between two checks of its disk usage.
MEASURE_EVERY_BYTES = 256 << 10
BLOCK_BYTES = 512
FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE = 1, 2
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None)  # Only Linux has it.


def exceeds(run: Run, share: float, coming: int = 0) -> bool:
    """Whether the run's output files, plus `coming` bytes, exceed `share` of the free space."""
    used, free = coming, math.inf
    for name in JOURNAL_FILES:
        with suppress(OSError):
            used += os.stat(run.path(name)).st_blocks * BLOCK_BYTES
    with suppress(OSError):
        figures = os.statvfs(run.folder)
        if figures.f_blocks:  # Some network file systems report no size at all.
            free = figures.f_bavail * figures.f_frsize
    return used > share * free


def free_start(run: Run, copied: protocol.Cursor) -> None:
    """Frees the first `copied` bytes of each output file by punching a hole. Offsets stay valid."""
    if _fallocate is None:
        return
    for name in JOURNAL_FILES:
        with suppress(FileNotFoundError), open(run.path(name), "r+b") as file:
            mode = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
            # On a file system that cannot punch holes the call fails, and the file stays as it is.
            _fallocate(file.fileno(), mode, ctypes.c_int64(0), ctypes.c_int64(copied[name]))


def delete(run: Run) -> None:
    """Deletes an ended run's output files. Its folder stays, so that its id cannot run again."""
    with suppress(OSError):
        if has_ended(run.state()):
            for name in JOURNAL_FILES:
                disk.remove(run.path(name))
