"""What really happened, as known without the server's word for it."""

import json
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROMISES = {
    1: "the connection outlives the worker",
    2: "work outlives its watcher",
    3: "nothing runs twice",
    4: "no runtime leaks",
    5: "a file is whole or absent",
    6: "secrets stay out",
    7: "we never destroy the only copy unannounced",
    8: "the bill has a ceiling",
}


@dataclass(frozen=True)
class Session:
    name: str
    endpoint: str
    machine: Path


@dataclass
class Run:
    """One call that starts work, and what the server said of it in the end."""

    name: str
    session: Session
    # What each cell, or the process, is to print, by the name in its marks.
    parts: dict[str, str]
    kernel: str | None = None
    asked_at: float = field(default_factory=time.time)
    # The server said that nothing ran.
    denied: bool = False
    end: Json | None = None
    text: str = ""


@dataclass(frozen=True)
class Blow:
    """A fault at which some promise ends."""

    kind: str
    machine: Path
    target: object
    until: float


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.marks_file = folder / "marks"
        self.marks_file.touch()
        self.runs: list[Run] = []
        self.faults: Counter[str] = Counter()
        self.work: Counter[str] = Counter()
        self.violations: list[tuple[int, str]] = []
        self._blows: list[Blow] = []
        self._marks: dict[str, list[Json]] = defaultdict(list)
        self._unread = self.marks_file.open()
        self._events = (folder / "events.log").open("a", buffering=1)
        self._lock = threading.RLock()

    def note(self, text: str) -> None:
        now = time.time()
        with self._lock:
            clock = time.strftime("%H:%M:%S", time.gmtime(now))
            self._events.write(f"{clock}.{int(now % 1 * 1000):03} {text}\n")

    def count(self, counter: Counter[str], kind: str) -> None:
        with self._lock:
            counter[kind] += 1

    def require(self, promise: int, holds: object, problem: str) -> bool:
        with self._lock:
            if not holds and (promise, problem) not in self.violations:
                self.violations.append((promise, problem))
                self.note(f"VIOLATION of {promise}: {problem}")
        return bool(holds)

    def strike(self, kind: str, machine: Path, target: object = None, lasts: float = 0) -> None:
        """Call this before the fault, so that nobody sees its effect first."""
        self._blows.append(Blow(kind, machine, target, time.time() + lasts))

    def was_struck(self, kind: str, machine: Path, target: object = None, since: float = 0) -> bool:
        wanted = (kind, machine, target)
        return any(
            (b.kind, b.machine, b.target) == wanted and b.until >= since for b in self._blows
        )

    def is_lost(self, machine: Path) -> bool:
        return self.was_struck("loss", machine)

    def marks(self, name: str, event: str) -> list[Json]:
        with self._lock:
            self._read_marks()
            return [mark for mark in self._marks.get(name, []) if mark["event"] == event]

    def marked(self) -> list[str]:
        with self._lock:
            self._read_marks()
            return list(self._marks)

    def _read_marks(self) -> None:
        for mark in map(json.loads, self._unread.readlines()):
            self._marks[mark["name"]].append(mark)
