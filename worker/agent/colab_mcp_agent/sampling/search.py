"""Finds the TensorBoard and Lightning logs that have changed since a run began, at a bounded cost.

Cost is counted in steps, each about one `stat`. The likeliest folders come first, and a folder is
listed again only when its modification time has changed.
"""

from __future__ import annotations

import heapq
import itertools
import math
import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from ..common import mounts
from .subject import Subject

CSV_NAME = "metrics.csv"
SKIPPED = ("__pycache__", "node_modules", "site-packages", "dist-packages")
# A folder that holds one of these is an environment, a cache or Google Drive.
SKIP_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", mounts.DRIVE_MARK)
LIKELY_WORDS = ("log", "run", "tb", "tensorboard", "out", "result", "exp", "summar", "version_")
# Subfolder names to try directly in a folder that is too large to list completely, or often.
USUAL_FOLDERS = ("runs", "logs", "lightning_logs", "outputs", "output")
DEEPEST, MOST_FOLDERS, MOST_SUBFOLDERS, MOST_LOGS_IN_A_FOLDER = 8, 20_000, 1000, 100
# The most entries listed in an ordinary folder, and in a search root or a folder whose name
# suggests logs.
MOST_ENTRIES, MOST_LIKELY_ENTRIES = 2000, 500_000
ENTRIES_PER_STEP = 8
# The pause before a large folder is listed again, in seconds per entry that it holds.
REST_SECONDS_PER_ENTRY = 0.0005
# A folder listed this soon after a change may change again without its coarse mtime moving.
SETTLE_NANOSECONDS = 2 * 10**9


def is_log(name: str) -> bool:
    return "tfevents" in name or name == CSV_NAME


class _Listing(NamedTuple):
    # The folder's mtime when listed. None if it must be listed again whatever its mtime.
    modified: int | None
    rests_until: float
    folders: list[str]
    logs: list[str]


class _Visit(NamedTuple):
    """A folder to search. Visits sort by priority, so the order of the fields matters."""

    is_unlikely: bool
    # The folder's position among its siblings, plus the positions of its ancestors.
    rank: int
    depth: int
    path: str


class LogSearch:
    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}
        # The folders that earlier calls of `look` ran out of budget for.
        self._backlog: list[_Visit] = []

    def glance(self, subject: Subject, files: list[str], steps: int) -> list[str]:
        """Returns changed logs among `files` and in the likeliest folders, skipping long lists."""
        walk = _Walk(self._listings, subject, math.inf, steps * ENTRIES_PER_STEP)
        for path in files:
            walk.check(path)
        walk.go(_roots(subject), steps)
        return walk.found

    def end_rests(self) -> None:
        """Lets the next `look` list a large, changed folder even if it was listed just now."""
        for path, listing in self._listings.items():
            if listing.rests_until:
                self._listings[path] = listing._replace(rests_until=0)

    def look(self, subject: Subject, steps: int, seconds: float) -> list[str]:
        """Finds changed logs, spending `steps` on the likeliest folders and `steps` on others."""
        walk = _Walk(self._listings, subject, time.monotonic() + seconds, MOST_LIKELY_ENTRIES)
        pending = _roots(subject)
        walk.go(pending, steps)
        self._backlog = self._backlog or pending
        walk.go(self._backlog, steps)
        return walk.found


def _roots(subject: Subject) -> list[_Visit]:
    return [_Visit(False, rank, 0, path) for rank, path in enumerate(subject.log_roots())]


class _Walk:
    def __init__(
        self, listings: dict[str, _Listing], subject: Subject, deadline: float, most_entries: int
    ) -> None:
        self._listings = listings
        self._since = subject.began_by_file_clock
        self._deadline = deadline
        self._most_entries = most_entries
        # Mount points are recognised by path, since even a `stat` of a dead network mount hangs.
        self._mounts = mounts.types()
        self._visited: set[str] = set()
        self._steps = 0
        self.found: list[str] = []

    def go(self, pending: list[_Visit], steps: int) -> None:
        """Visits folders from the heap `pending`, and leaves in it those that it did not reach."""
        self._steps = steps
        while pending and self._steps > 0 and time.monotonic() < self._deadline:
            visit = heapq.heappop(pending)
            if visit.path not in self._visited:
                self._visited.add(visit.path)
                with suppress(OSError, ValueError):
                    self._visit(visit, pending)

    def check(self, path: str) -> None:
        self._steps -= 1
        with suppress(OSError):
            if os.stat(path).st_mtime_ns >= self._since:
                self.found.append(path)

    def _visit(self, visit: _Visit, pending: list[_Visit]) -> None:
        status = os.stat(visit.path)
        self._steps -= 1
        if not stat.S_ISDIR(status.st_mode):
            return
        listing = self._listings.get(visit.path)
        is_stale = listing is None or listing.modified != status.st_mtime_ns
        if listing is None or (is_stale and time.monotonic() >= listing.rests_until):
            listing = self._list(visit, status.st_mtime_ns)
            if len(self._listings) >= MOST_FOLDERS:
                self._listings.clear()
            self._listings[visit.path] = listing
        for name in listing.logs:
            self.check(f"{visit.path}/{name}")
        if visit.depth == DEEPEST:
            return
        # A folder changed during the run may have gained a subfolder. Its newest subfolder is first
        # in the listing, and counts as likely to hold logs.
        is_changed = status.st_mtime_ns >= self._since
        is_inside_likely = visit.depth > 0 and not visit.is_unlikely
        self._steps -= len(listing.folders) // ENTRIES_PER_STEP
        for place, name in enumerate(listing.folders):
            path = f"{visit.path}/{name}"
            is_likely = is_inside_likely or (is_changed and place == 0) or _is_likely(name)
            if path not in self._mounts:
                below = _Visit(not is_likely, visit.rank + place + 1, visit.depth + 1, path)
                heapq.heappush(pending, below)

    def _list(self, visit: _Visit, modified: int) -> _Listing:
        is_worth_more = visit.depth == 0 or _is_likely(os.path.basename(visit.path))
        allowed = MOST_LIKELY_ENTRIES if is_worth_more else MOST_ENTRIES
        most = min(allowed, self._most_entries)
        is_settled = time.time_ns() - modified > SETTLE_NANOSECONDS
        folders, logs, count = [], [], 0
        with os.scandir(visit.path) as entries:
            for entry in itertools.islice(entries, most):
                count += 1
                name = entry.name
                if name in SKIP_MARKS and visit.depth > 0:
                    return _Listing(modified, 0, [], [])
                if entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and _is_likely(name)):
                    if not name.startswith(".") and name not in SKIPPED:
                        folders.append(name)
                elif is_log(name):
                    logs.append(name)
        self._steps -= 2 + min(count, MOST_ENTRIES, most // 4) // ENTRIES_PER_STEP
        if count == most:
            folders = [name for name in folders if _is_likely(name)]
        if count >= min(most, MOST_ENTRIES):
            folders += USUAL_FOLDERS
        # Names often hold a time or a number, so the last in order is likely to be the newest.
        folders = sorted(set(folders), key=lambda name: (_is_likely(name), name), reverse=True)
        del folders[MOST_SUBFOLDERS:]
        if modified >= self._since:
            folders.sort(key=lambda name: -self._modified(f"{visit.path}/{name}"))
        is_partial = count == most < allowed
        is_large = count >= MOST_ENTRIES and not is_partial
        return _Listing(
            modified if is_settled and not is_partial else None,
            time.monotonic() + count * REST_SECONDS_PER_ENTRY if is_large else 0,
            folders,
            sorted(logs, reverse=True)[:MOST_LOGS_IN_A_FOLDER],
        )

    def _modified(self, path: str) -> int:
        if path not in self._mounts:
            with suppress(OSError):
                return os.lstat(path).st_mtime_ns
        return 0


def _is_likely(name: str) -> bool:
    lower = name.lower()
    return any(word in lower for word in LIKELY_WORDS)
