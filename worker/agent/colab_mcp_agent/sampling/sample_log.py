"""Writes the `samples` file of a run's journal, creating it only with the first sample."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common import disk, journal_space
from ..common.journal import Journal, Log

if TYPE_CHECKING:
    from .. import protocol

# The least size limit for the samples file. It otherwise shares the run's output limit, but a tiny
# output limit is meant for the run's text, and should not switch off its alerts.
LEAST_LIMIT = 1 << 20
# Once the samples file passes its size limit, or free disk space is short, samples are this far
# apart. The worker's alerts need samples that are at most a minute apart.
SPARSE_SECONDS = 30.0


class SampleLog:
    """The samples file. The sampling thread writes it, and the keeper's main thread closes it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._limit = max(journal.limit, LEAST_LIMIT)
        self._file: Log | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        # The rest of a line that a full disk cut short, which must come before any other line.
        self._unwritten = b""
        self._sparse_at = -SPARSE_SECONDS
        self._has_last = False

    def is_short_of_room(self) -> bool:
        """Whether samples must be sparse, and hold only the newest point of each series."""
        size = self._file.size if self._file else 0
        if size < journal_space.MEASURE_EVERY_BYTES:
            return False
        run = self.journal.run
        return size >= self._limit or journal_space.exceeds(run, journal_space.LARGEST_SHARE)

    def takes_a_sparse_sample(self) -> bool:
        """Whether a sparse sample is due. If so, the wait for the next one begins."""
        if time.monotonic() - self._sparse_at < SPARSE_SECONDS:
            return False
        self._sparse_at = time.monotonic()
        return True

    def write(
        self, usage: protocol.Usage | None, scalars: list[protocol.Scalars], *, is_last: bool
    ) -> None:
        with self._lock:
            if not self._is_closed:
                self._append(usage, scalars)
                self._has_last = is_last
        self.journal.run.announce()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._file:
                if not self._has_last:
                    self._append(None, [])
                self._file.append(self._unwritten)
                with suppress(OSError):
                    os.close(self._file.descriptor)

    def _append(self, usage: protocol.Usage | None, scalars: list[protocol.Scalars]) -> None:
        if self._file is None:
            self._file = Log(self.journal.run.path("samples"))
        self._unwritten = self._unwritten[self._file.append(self._unwritten) :]
        if self._unwritten:
            return
        output_at = self.journal.output_at  # Read first, so that it is never after `time`.
        text, events = self.journal.position()
        sample: protocol.Sample = {
            "time": disk.now(),
            "text": text,
            "events": events,
            "output_at": output_at,
        }
        if usage:
            sample["usage"] = usage
        if scalars and self._file.size < 2 * self._limit:
            sample["scalars"] = scalars
        line = disk.encode(sample) + b"\n"
        if written := self._file.append(line):
            self._unwritten = line[written:]
