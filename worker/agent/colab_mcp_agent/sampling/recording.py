"""The work of the sampling thread: when to take a sample, and what goes into it."""

from __future__ import annotations

import base64
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from ..common import disk
from .family import Family
from .points import POINT_BYTES, Points
from .sample_log import SampleLog
from .scalar_logs import ScalarLogs
from .subject import Subject

if TYPE_CHECKING:
    from .. import protocol
    from .sampler import KnownLogs

# Pairs of (age, interval) in seconds: a run younger than the age is sampled at that interval.
PACE = ((10.0, 1.0), (60.0, 2.0), (math.inf, 5.0))
# If measuring a run's processes would take more than this share of a core, the run is sampled less
# often, down to once in LONGEST_PAUSE_SECONDS.
MEASURING_SHARE, LONGEST_PAUSE_SECONDS = 0.005, 20.0
SEARCH_STEPS, SEARCH_SECONDS, LAST_SEARCH_STEPS = 200, 1.0, 1000
# Each sample reads SLICE_RECORDS log records, and more while the thread has used under CORE_SHARE
# of a core. Unused CPU time is saved for a burst, up to MOST_SAVED_SECONDS. Only a program that
# logs thousands of scalars a second needs this much, and it spends more than that on writing them.
SLICE_RECORDS, CORE_SHARE, MOST_SAVED_SECONDS = 250, 0.1, 0.5
# When a run ends, its unread log records are read in at most this many batches of this size.
LAST_ROUNDS, ROUND_RECORDS = 550, 2000
LINE_BYTES, SERIES_BYTES = 250_000, 10_000 * POINT_BYTES


class Recording:
    def __init__(
        self,
        subject: Subject,
        log: SampleLog,
        known: KnownLogs | None,
        note_progress: Callable[[], None],
    ) -> None:
        """With `known` None, an earlier thread is hung on a file system, so no logs are read."""
        self._subject = subject
        self._log = log
        self._note_progress = note_progress
        self._family = Family(subject)
        self._search = known.search if known else None
        self._logs = ScalarLogs(subject, self._family, known.readers if known else {})
        self._points = Points(log.journal.mask)
        self._cpu_allowed, self._allowed_at = 0.0, 0.0
        note_progress()

    def sample_until(self, run_ended: threading.Event) -> None:
        from .usage import Meter  # Imported late: a run of under a second never needs it.

        with closing(Meter(self._subject, self._family, bool(self._search))) as meter:
            pause = 0.0
            while not run_ended.wait(pause):
                began, cpu_before = time.monotonic(), time.thread_time()
                usage = None
                with suppress(Exception):
                    usage = meter.measure(self._log.journal.output_at)
                cost = time.thread_time() - cpu_before
                self._note_progress()
                with suppress(Exception):
                    self._find_logs(SEARCH_STEPS, SEARCH_SECONDS)
                    self._read_within_share()
                with suppress(OSError):
                    self._write(usage, is_last=False)
                pause = next(pause for age, pause in PACE if self._subject.age() < age)
                if pause == PACE[-1][1]:
                    pause = max(pause, min(cost / MEASURING_SHARE, LONGEST_PAUSE_SECONDS))
                pause = max(pause - (time.monotonic() - began), pause / 2)

    def read_the_rest(self, found: list[str]) -> None:
        """Reads the rest of an ended run's logs. `found` has the paths, if the run was short."""
        self._family.refresh()
        self._logs.consider(found)
        # Read the logs that are already known first, in case the search for more hangs.
        rounds = self._catch_up(LAST_ROUNDS)
        if self._search and not found:
            self._search.end_rests()
            self._find_logs(LAST_SEARCH_STEPS, math.inf)
            self._catch_up(max(rounds, 1))
        self._logs.forget_unfinished()

    def _find_logs(self, steps: int, seconds: float) -> None:
        if self._search:
            self._logs.consider(self._family.open_logs())
            self._logs.consider(self._search.look(self._subject, steps, seconds))
            self._note_progress()

    def _read_within_share(self) -> None:
        age = self._subject.age()
        earned = self._cpu_allowed + CORE_SHARE * (age - self._allowed_at)
        most = time.thread_time() + MOST_SAVED_SECONDS
        # The first sample gets the full CPU allowance, so that the imports do not count against it.
        self._cpu_allowed = min(earned, most) if self._allowed_at else most
        self._allowed_at = age
        while self._logs.read(self._points, SLICE_RECORDS):
            self._note_progress()
            if time.thread_time() >= self._cpu_allowed:
                break

    def _catch_up(self, rounds: int) -> int:
        """Reads up to `rounds` batches of log records. Returns how many rounds were not needed."""
        is_behind = True
        while is_behind and rounds:
            rounds -= 1
            is_behind = self._logs.read(self._points, ROUND_RECORDS)
            self._note_progress()
            is_done = not (is_behind and rounds)
            if self._points.series and (is_done or not self._log.is_short_of_room()):
                self._write(None, is_last=True)
        return rounds

    def _write(self, usage: protocol.Usage | None, *, is_last: bool) -> None:
        if self._log.is_short_of_room():
            self._points.keep_only_newest()
            if not (is_last or self._log.takes_a_sparse_sample()):
                return
        *earlier, final = _in_lines(self._points.take())
        for scalars in earlier:
            self._log.write(None, scalars, is_last=False)
        self._log.write(usage, final, is_last=is_last)


def _in_lines(series: dict[tuple[str, str], bytearray]) -> Iterator[list[protocol.Scalars]]:
    """Divides points among lines of a bounded length. There is always at least one line."""
    line: list[protocol.Scalars] = []
    size = 0
    for (folder, name), points in series.items():
        for start in range(0, len(points), SERIES_BYTES):
            text = base64.b64encode(points[start : start + SERIES_BYTES]).decode()
            scalars: protocol.Scalars = {"folder": folder, "name": name, "points": text}
            more = len(disk.encode(scalars))
            if size + more > LINE_BYTES:
                yield line
                line, size = [], 0
            line.append(scalars)
            size += more
    yield line
