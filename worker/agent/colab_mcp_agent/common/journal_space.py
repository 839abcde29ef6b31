"""The room that a journal takes on the runtime's disk, which the work itself may need."""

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

# Limits on a journal's size, as shares of the disk's free space. Past the first, the part that is
# already at home is freed. Past the second, the journal keeps only the end of further output.
LARGE_SHARE, LARGEST_SHARE = 1 / 16, 1 / 4
# A journal may grow by this much before it is measured.
MEASURE_EVERY_BYTES = 256 << 10
BLOCK_BYTES = 512
FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE = 1, 2
_fallocate = getattr(ctypes.CDLL(None), "fallocate64", None)  # Only Linux has it.


def exceeds(run: Run, share: float, coming: int = 0) -> bool:
    """Whether the journal, with `coming` bytes more, takes over `share` of the free space."""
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
    """Gives back the room of each file's first `copied` bytes. The offsets of the rest stay."""
    if _fallocate is None:
        return
    for name in JOURNAL_FILES:
        with suppress(FileNotFoundError), open(run.path(name), "r+b") as file:
            mode = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
            # A file system that cannot do this refuses, and the file stays as it is.
            _fallocate(file.fileno(), mode, ctypes.c_int64(0), ctypes.c_int64(copied[name]))


def delete(run: Run) -> None:
    """Deletes an ended run's journal. Its folder stays, as the record that its id was acted on."""
    with suppress(OSError):
        if has_ended(run.state()):
            for name in JOURNAL_FILES:
                disk.remove(run.path(name))
