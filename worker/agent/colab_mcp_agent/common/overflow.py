"""Buffers a run's newest output in memory, once its output files (journal) are at their limit.

Those files are append-only, so their tail cannot be replaced. The newest output of each source
(stdout, stderr, rich output) waits here instead, and the older bytes that it displaces are counted.
Output that is within its own limit waits here too, and is never dropped, so that everything reaches
the journal in the order it was printed.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

# The `source` label for a kernel's rich messages, which can only be dropped whole.
MESSAGES = "rich output"
# The `source` label for entries that must not be dropped.
KEPT = ""
# Entries are limited by count as well as size, since even a one-byte entry has a large overhead.
MOST_ENTRIES = 20_000
MOST_KEPT_BYTES = 1 << 20


class Entry(NamedTuple):
    number: int
    source: str
    content: bytes
    write: Callable[[bytes], object]


class Overflow:
    def __init__(self) -> None:
        self._entries: dict[str, deque[Entry]] = defaultdict(deque)
        self._sizes: dict[str, int] = defaultdict(int)
        self._gaps: dict[str, int] = defaultdict(int)
        self._count = 0

    def is_empty(self) -> bool:
        return not self._entries

    def is_full(self) -> bool:
        """Whether the buffer must be emptied, as it holds too much that cannot be dropped."""
        entries = self._entries.get(KEPT, ())
        return self._sizes[KEPT] > MOST_KEPT_BYTES or len(entries) > MOST_ENTRIES

    def add(self, source: str, content: bytes, write: Callable[[bytes], object]) -> None:
        """Buffers `content`. `write` is the function that will later append it to the journal."""
        self._count += 1
        self._entries[source].append(Entry(self._count, source, content, write))
        self._sizes[source] += len(content)

    def trim(self, source: str, room: int) -> int:
        """Drops a source's oldest output until the rest fits `room`. Returns the bytes dropped."""
        entries, before = self._entries[source], self._sizes[source]
        while len(entries) > 1:
            excess, oldest = self._sizes[source] - room, len(entries[0].content)
            least_excess = 1 if source == MESSAGES else oldest
            if excess < least_excess and len(entries) <= MOST_ENTRIES:
                break
            entries.popleft()
            self._sizes[source] -= oldest
        excess = self._sizes[source] - room
        if source != MESSAGES and (excess > 0 or self._sizes[source] < before):
            content = entries[0].content
            start = character_start(content, max(excess, 0), step=1)
            entries[0] = entries[0]._replace(content=content[start:])
            self._sizes[source] -= start
        self._gaps[source] += before - self._sizes[source]
        return before - self._sizes[source]

    def contains(self, cues: list[bytes]) -> bool:
        for entries in self._entries.values():
            text = b"".join(entry.content for entry in entries)
            if any(cue in text for cue in cues):
                return True
        return False

    def take(self) -> Iterator[tuple[int, Entry]]:
        """Empties the buffer, pairing each entry with the bytes of its source dropped before it."""
        entries, gaps = self._entries, self._gaps
        self._entries, self._gaps = defaultdict(deque), defaultdict(int)
        self._sizes.clear()
        return ((gaps.pop(entry.source, 0), entry) for entry in heapq.merge(*entries.values()))


def character_start(text: bytes, place: int, step: int) -> int:
    """Moves `place` forwards (1) or backwards (-1) until it is not inside a UTF-8 character."""
    for _ in range(3):
        if not 0 <= place < len(text) or place + step < 0 or text[place] & 0xC0 != 0x80:
            break
        place += step
    return place
