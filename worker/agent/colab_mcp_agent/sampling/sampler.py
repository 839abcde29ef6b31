"""Starts and ends the sampling of one run, for the process that supervises it (its keeper).

Anything that could hang, fail or be slow happens in a thread, so at worst samples are lost.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common.journal import Journal
from .sample_log import SampleLog
from .search import LogSearch
from .subject import Subject

if TYPE_CHECKING:
    from .scalar_logs import Reader

FIRST_SECONDS = 1.0
# When a run ends, wait up to PATIENCE times for a sampling thread that makes no progress. Waits are
# counted, not timed, so that a process that was itself paused does not give up on a healthy thread.
PATIENCE, WAIT_SECONDS = 60, 0.05
# The budget for finding the logs of a run that ended before its first sample, in steps of about one
# `stat`: a fixed number, plus more in proportion to how long the run took.
SHORT_RUN_STEPS, STEPS_PER_SECOND = 40, 1000


class KnownLogs:
    """The log files found so far and their readers, kept from one run of a kernel to the next."""

    def __init__(self) -> None:
        self.search = LogSearch()
        self.readers: dict[str, Reader] = {}
        # Held by the sampling thread that uses `search` and `readers`, even if it hangs on a disk.
        self.in_use = threading.Lock()


class Sampler:
    def __init__(self, journal: Journal, subject: Subject, known: KnownLogs) -> None:
        self._subject = subject
        self._known = known
        self._log = SampleLog(journal)
        self._thread: threading.Thread | None = None
        self._has_started = False
        self._run_ended = threading.Event()
        self._progress = 0

    def tick(self) -> float:
        """Starts sampling once it is due. Returns the most seconds to wait before the next call."""
        if self._has_started:
            return float("inf")
        left = FIRST_SECONDS - self._subject.age()
        if left <= 0:
            self._start()
        return max(left, 0)

    def finish(self, *, may_have_written: bool) -> None:
        """Takes the last sample. Nothing is added to the journal once this has returned."""
        self._run_ended.set()
        if not self._has_started and may_have_written and not self._known.in_use.locked():
            self._start()
        waits = 0
        while self._thread and self._thread.is_alive() and waits < PATIENCE:
            progress = self._progress
            self._thread.join(WAIT_SECONDS)
            waits = waits + 1 if progress == self._progress else 0
        self._log.close()

    def _start(self) -> None:
        self._has_started = True
        thread = threading.Thread(target=self._sample, daemon=True)
        with suppress(RuntimeError):  # The system allows no more threads.
            thread.start()
            self._thread = thread

    def _sample(self) -> None:
        has_files = self._known.in_use.acquire(blocking=False)
        try:
            # Hide errors: a traceback on stderr would be mistaken for why this process died.
            with suppress(Exception):
                self._record(self._known if has_files else None)
        finally:
            if has_files:
                self._known.in_use.release()

    def _record(self, known: KnownLogs | None) -> None:
        subject, found = self._subject, []
        is_short = self._run_ended.is_set()
        if is_short and known:
            steps = SHORT_RUN_STEPS + int(STEPS_PER_SECOND * min(subject.age(), FIRST_SECONDS))
            found = known.search.glance(subject, list(known.readers), steps)
        if is_short and not found:
            return
        from .recording import Recording

        recording = Recording(subject, self._log, known, self._note_progress)
        if not is_short:
            recording.sample_until(self._run_ended)
        recording.read_the_rest(found)

    def _note_progress(self) -> None:
        self._progress += 1
