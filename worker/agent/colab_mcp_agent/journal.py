"""Writes a run's output to three files that only grow.

`text` is all that the run printed, in order. Each line of `events` says what the text from
offset `at` onwards is. `data` holds rich messages, which events point into. A file is written
before anything that refers to it (data, events, text), so a reader that measures them in the
opposite order never holds a piece that it cannot explain.
"""

from __future__ import annotations

import os
from collections.abc import Collection

from . import disk
from .disk import Json
from .masking import Masker
from .run import Run

STREAMS = ("stdout", "stderr")


class _Log:
    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.size = 0

    def append(self, content: bytes) -> int:
        """Returns how much was written, which is less than all when the disk is full."""
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[os.write(self.descriptor, rest) :]
        except OSError:
            pass  # Losing output is better than stopping the work; the caller counts it.
        self.size += len(content) - len(rest)
        return len(content) - len(rest)


class Journal:
    def __init__(self, run: Run, limit: int, secrets: Collection[str]) -> None:
        """`limit` is how much of each stream, and of `data`, is kept. The rest is counted."""
        self._run = run
        self._limit = limit
        self._data, self._events, self._text = (
            _Log(run.path(name)) for name in ("data", "events", "text")
        )
        self._maskers = {name: Masker(secrets) for name in STREAMS}
        self._totals = dict.fromkeys(STREAMS, 0)
        self._dropped = 0
        self._announced = 0
        self._unwritten_events = b""
        self._current = ""
        self._at_line_start = True

    def stream(self, name: str, chunk: bytes) -> None:
        self._keep(name, self._maskers[name].feed(chunk))

    def message(self, kind: str, content: Json, plain: str, **layout: object) -> None:
        """Records a kernel's message, and `plain` as its part of the text.

        `layout` goes in the event, so that a reader can lay outputs out without loading any.
        """
        layout = {name: value for name, value in layout.items() if value}
        if self.record("message", content, type=kind, **layout) and plain:
            lead = "" if self._at_line_start else "\n"
            self._write(f"{lead}{self.mask(plain)}\n".encode("utf-8", "replace"))

    def record(self, kind: str, content: Json, **fields: object) -> bool:
        """An event that points at `content`. False if either is not on disk."""
        try:
            record = disk.encode(self.mask(content))
        except RecursionError:
            record = b"null"  # Readers fall back on its plain text.
        start = self._data.size
        fits = start + len(record) <= self._limit and self._flush_events()
        if not fits or self._data.append(record) < len(record):
            self._dropped += len(record)
            return False
        return self.event(kind, data=[start, len(record)], **fields)

    def event(self, kind: str, **fields: object) -> bool:
        """False if the event is not on disk yet; it will be before any later text."""
        self._current = kind
        event = {"at": self._text.size, "kind": kind, **fields}
        self._unwritten_events += disk.encode(event) + b"\n"
        return self._flush_events()

    def announce(self) -> None:
        """Wakes those that wait on the run, if there is output that they were not told of."""
        if (size := self._data.size + self._text.size) > self._announced:
            self._announced = size
            self._run.announce()

    def mask(self, value: object) -> object:
        return self._maskers["stdout"].mask(value)

    def flush(self) -> None:
        """Writes what was held back in case it began a secret."""
        for name, masker in self._maskers.items():
            self._keep(name, masker.flush())

    def close(self) -> Json:
        """Returns the figures that belong in the run's last state."""
        self.flush()
        self._flush_events()
        for log in (self._data, self._events, self._text):
            os.close(log.descriptor)
        return self._figures()

    def _figures(self) -> Json:
        return {
            "total_bytes": self._totals,
            "truncated": [name for name in STREAMS if self._totals[name] > self._limit],
            "dropped_bytes": self._dropped,
        }

    def _keep(self, name: str, chunk: bytes) -> None:
        room = self._limit - self._totals[name]
        self._totals[name] += len(chunk)
        if kept := chunk[: max(room, 0)]:
            if self._flush_events() and (self._current == name or self.event(name)):
                self._write(kept)
            else:
                self._dropped += len(kept)
        if 0 <= room < len(chunk):
            self._run.note(**self._figures())

    def _write(self, text: bytes) -> None:
        self._dropped += len(text) - self._text.append(text)
        self._at_line_start = text.endswith(b"\n")

    def _flush_events(self) -> bool:
        written = self._events.append(self._unwritten_events)
        self._unwritten_events = self._unwritten_events[written:]
        return not self._unwritten_events
