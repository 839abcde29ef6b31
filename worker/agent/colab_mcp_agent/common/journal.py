"""Writes a run's output to three of its journal's append-only files. `sampling/` writes the fourth.

`text` is all that the run printed, in order. Each line of `events` says what kind of output the
text from offset `at` onwards is. `data` holds rich messages, which events point into. Each file is
written before any that refers to it (data, events, text), so a reader that takes their sizes in the
opposite order never sees text without its event, or an event without its data.

Past the output limit, or when the disk is nearly full, output goes to an in-memory `Overflow`,
which keeps only the newest part. That part is appended, after a note of how much was dropped, when
the run or a cell ends, when a reader asks for it, and periodically in case the runtime is lost.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from . import disk, journal_space
from .disk import Json
from .masking import Masker
from .overflow import KEPT, MESSAGES, Overflow, character_start
from .run import END_REQUESTS, Run

STREAMS = ("stdout", "stderr")
# How much of the newest output is kept past the output limit, unless that limit is smaller.
END_BYTES, END_BYTES_ON_A_SHORT_DISK = 1_000_000, 64_000
# How long output past the limit stays in memory if no reader asks for it. The pause doubles each
# time, to keep the journal small.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 15.0, 600.0


class Log:
    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.size = 0

    def append(self, content: bytes) -> int:
        """Returns how many bytes were written, which is less than all when the disk is full."""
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
        """`limit` is how many bytes are kept from the start of each stream, and of rich output."""
        self.run = run
        self.limit = limit
        self._data, self._events, self._text = (
            Log(run.path(name)) for name in ("data", "events", "text")
        )
        self._maskers = {name: Masker(secrets) for name in STREAMS}
        self._totals = dict.fromkeys(STREAMS, 0)
        self._truncated: set[str] = set()
        self._dropped = 0
        self._announced = 0
        self._unwritten_events = b""
        self._current = ""
        self._at_line_start = True
        self._overflow = Overflow()
        self._has_overflowed = False
        self._pause = FIRST_PAUSE_SECONDS
        self._append_end_at = 0.0
        self._unmeasured = 0
        self._is_disk_short = False
        # When the run last printed or displayed anything, even if that was dropped.
        self.output_at: int | None = None

    def position(self) -> tuple[int, int]:
        """How many bytes of text and of events are on disk. Another thread may ask."""
        return self._text.size, self._events.size

    def stream(self, name: str, chunk: bytes) -> None:
        self.output_at = disk.now()
        self._keep(name, self._maskers[name].feed(chunk))

    def message(self, kind: str, content: Json, plain: str, **layout: object) -> None:
        """Records a rich message from the kernel, and appends `plain` to the run's text for it.

        `layout` is stored in the event, so that a reader can arrange outputs without loading them.
        """
        self.output_at = disk.now()
        layout = {name: value for name, value in layout.items() if value}
        self._record("message", content, plain, {"type": kind, **layout})

    def record(self, kind: str, content: Json, **fields: object) -> None:
        """Stores `content` in the `data` file, and adds an event that points at it."""
        self._record(kind, content, "", fields)

    def event(self, kind: str, **fields: object) -> None:
        if kind == "cell_end":  # Each cell of a notebook keeps an end of its own.
            self._append_end()
        self._in_turn(b"", lambda _: self._write_event(kind, fields))

    def announce(self) -> None:
        """Wakes the agents that wait on the run, if there is new output.

        The run's supervising process (keeper) calls this whenever it wakes, since this also serves
        readers' requests for the output that is buffered past the limit.
        """
        if self._has_overflowed:
            self._append_end_if_due()
        if (size := self._data.size + self._text.size) > self._announced:
            self._announced = size
            self.run.announce()

    def mask(self, value: object) -> object:
        return self._maskers["stdout"].mask(value)

    def flush(self) -> None:
        """Writes the trailing bytes that were held back because they might begin a secret."""
        for name, masker in self._maskers.items():
            self._keep(name, masker.flush())

    def close(self) -> Json:
        """Closes the journal, and returns the byte counts for the run's final state."""
        self.flush()
        self._append_end()
        self._flush_events()
        for log in (self._data, self._events, self._text):
            os.close(log.descriptor)
        return self._figures()

    def _figures(self) -> Json:
        return {
            "total_bytes": self._totals,
            "truncated": [name for name in STREAMS if name in self._truncated],
            "dropped_bytes": self._dropped,
        }

    def _keep(self, name: str, chunk: bytes) -> None:
        room = self.limit - self._totals[name] if self._disk_has_room(len(chunk)) else 0
        cut = character_start(chunk, max(room, 0), step=-1)
        self._totals[name] += len(chunk)
        write = partial(self._write_stream, name)
        if start := chunk[:cut]:
            self._in_turn(start, write)
        if rest := chunk[cut:]:
            self._hold(name, rest, write)

    def _record(self, kind: str, content: Json, plain: str, fields: Json) -> None:
        try:
            record = disk.encode(self.mask(content))
        except RecursionError:
            record = b"null"  # Readers fall back on its plain text.
        write = partial(self._write_record, kind, fields, str(self.mask(plain)))
        if self._disk_has_room(len(record)) and self._data.size + len(record) <= self.limit:
            self._in_turn(record, write)
        else:
            self._hold(MESSAGES, record, write)

    def _disk_has_room(self, coming: int) -> bool:
        self._unmeasured += coming
        if self._unmeasured >= journal_space.MEASURE_EVERY_BYTES:
            self._measure_disk(coming)
        return not self._is_disk_short

    def _measure_disk(self, coming: int) -> None:
        was_short, self._unmeasured = self._is_disk_short, 0
        self._is_disk_short = journal_space.exceeds(self.run, journal_space.LARGEST_SHARE, coming)
        if was_short and not self._is_disk_short:
            self._append_end()

    def _in_turn(self, content: bytes, write: Callable[[bytes], object]) -> None:
        """Writes content that must not be dropped, queueing it behind any buffered output."""
        if self._overflow.is_empty():
            write(content)
            return
        self._overflow.add(KEPT, content, write)
        if self._overflow.is_full():
            self._append_end()

    def _hold(self, source: str, content: bytes, write: Callable[[bytes], object]) -> None:
        if self._overflow.is_empty():
            self._append_end_at = time.monotonic() + self._pause
        self._overflow.add(source, content, write)
        room = END_BYTES_ON_A_SHORT_DISK if self._is_disk_short else END_BYTES
        dropped = self._overflow.trim(source, min(room, self.limit))
        self._dropped += dropped
        is_first_drop = dropped > 0 and source not in self._truncated
        if is_first_drop:
            self._truncated.add(source)
        if is_first_drop or not self._has_overflowed:
            self._has_overflowed = True
            with suppress(OSError):
                os.makedirs(self.run.path(END_REQUESTS), exist_ok=True)
            self.run.note(holds_end=True, **self._figures())

    def _append_end_if_due(self) -> None:
        requests = disk.names(self.run.path(END_REQUESTS))
        paths = [self.run.path(END_REQUESTS, name) for name in requests]
        if not self._overflow.is_empty():
            is_due = time.monotonic() >= self._append_end_at
            if is_due:
                self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
            if is_due or any(map(self._has_what_is_wanted, paths)):
                self._append_end()
                self.run.note(**self._figures())
                if self._is_disk_short:
                    self._measure_disk(0)
        for path in paths:
            disk.remove(path)  # Deleting a request tells its sender that it was served.
        if paths:
            self.run.announce()

    def _has_what_is_wanted(self, request: str) -> bool:
        """Whether the buffered output has a string that the request waits for, or it names none."""
        cues = [cue.encode() for cue in (disk.read(request) or {}).get("cues", [])]
        # A colour escape code may split an awaited string, so any escape counts as a match.
        return not cues or self._overflow.contains([*cues, b"\x1b"])

    def _append_end(self) -> None:
        for gap, entry in self._overflow.take():
            if gap:
                mark = f"\n[colab-mcp: {gap} bytes of {entry.source} were dropped here]\n"
                stream = entry.source if entry.source in STREAMS else "stderr"
                self._write_stream(stream, mark.encode())
            entry.write(entry.content)

    def _write_stream(self, name: str, chunk: bytes) -> None:
        if self._flush_events() and (self._current == name or self._write_event(name, {})):
            self._write_text(chunk)
        else:
            self._dropped += len(chunk)

    def _write_record(self, kind: str, fields: Json, plain: str, record: bytes) -> None:
        start = self._data.size
        if not self._flush_events() or self._data.append(record) < len(record):
            self._dropped += len(record)
        elif self._write_event(kind, {"data": [start, len(record)], **fields}) and plain:
            lead = "" if self._at_line_start else "\n"
            self._write_text(f"{lead}{plain}\n".encode("utf-8", "replace"))

    def _write_event(self, kind: str, fields: Json) -> bool:
        """False if the event is not on disk yet; it will be before any later text."""
        self._current = kind
        event = {"at": self._text.size, "kind": kind, **fields}
        self._unwritten_events += disk.encode(event) + b"\n"
        return self._flush_events()

    def _write_text(self, text: bytes) -> None:
        self._dropped += len(text) - self._text.append(text)
        self._at_line_start = text.endswith(b"\n")

    def _flush_events(self) -> bool:
        written = self._events.append(self._unwritten_events)
        self._unwritten_events = self._unwritten_events[written:]
        return not self._unwritten_events
