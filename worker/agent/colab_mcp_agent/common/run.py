"""A run's folder on the runtime. Its existence records that the run's id has been used.

`spec.json` says what to do and never changes. `state.json` says how far the run has got, and is
written only under the lock of the run's supervising process (keeper). `orders/` holds later
requests to the run, such as signals.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from . import disk, wakeup
from .disk import Json

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .. import protocol

JOURNAL_FILES: tuple[protocol.JournalFile, ...] = ("samples", "data", "events", "text")
# The folder in which readers ask for the output that is buffered in memory past the output limit.
# It is created when a run first buffers any.
END_REQUESTS = "end-requests"
RESERVE_BYTES = 8192


class Run:
    def __init__(self, private: str, run_id: str) -> None:
        self.private = private
        self.id = run_id
        self.folder = os.path.join(private, "runs", run_id)

    @staticmethod
    def at(folder: str) -> Run:
        runs, run_id = os.path.split(folder)
        return Run(os.path.dirname(runs), run_id)

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def exists(self) -> bool:
        return os.path.isdir(self.folder)

    def create(self, spec: Json, keeper: str, **state: object) -> bool:
        """Creates the run's folder atomically. Returns False if the run's id was already used."""
        stage = Run(self.private, f".{self.id}.{os.getpid()}")
        os.makedirs(stage.path("orders"), exist_ok=True)
        disk.put(stage.path("spec.json"), disk.encode(spec))
        first = {"revision": 0, "status": "queued", "keeper": keeper, **state}
        disk.put(stage.path("state.json"), disk.encode(first))
        # Reserve disk space for the final state, so that the run's end can be recorded on a full
        # disk.
        disk.put(stage.path("reserve"), bytes(RESERVE_BYTES))
        try:
            os.rename(stage.folder, self.folder)
        except OSError:
            if not self.exists():
                raise
            return False
        return True

    def create_unstarted(self, message: str, **more: object) -> None:
        """Records the run as cancelled before it started, so that its id can never start work."""
        ended = {"status": "cancelled", "cause": "never_started", "ended_at": disk.now()}
        self.create({}, "", message=message, **ended, **more)

    def spec(self) -> Json:
        return self._record("spec.json")

    def state(self) -> Json:
        return self._record("state.json")

    def is_unfinished(self) -> bool:
        """Whether the run has yet to end. False if its state file is gone, as no end will come."""
        try:
            return not has_ended(self.state())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _record(self, name: str) -> Json:
        try:
            record = disk.read(self.path(name))
        except ValueError:
            record = None  # A damaged record is treated as a missing one.
        if record is None:
            raise FileNotFoundError(self.path(name))
        return record

    def update(self, **changes: Unpack[protocol.State]) -> None:
        disk.write(self.path("state.json"), self._changed(changes))
        self.announce()

    def _changed(self, changes: protocol.State) -> Json:
        state = self.state()
        return {**state, **changes, "revision": state["revision"] + 1}

    def note(self, **changes: Unpack[protocol.State]) -> None:
        """Like `update`, but ignores a failure, so that the work goes on when the disk is full."""
        try:
            self.update(**changes)
        except OSError:
            return

    def end(self, **changes: Unpack[protocol.State]) -> None:
        """Records the run's final state. Readers then take its output files' sizes as final."""
        last = self._changed({"ended_at": disk.now(), **changes})
        # Rename the reserved file first, so that two callers that end the run do not both write to
        # it.
        room = self.path(f".reserve.{os.getpid()}.{threading.get_ident()}")
        with suppress(FileNotFoundError):
            os.rename(self.path("reserve"), room)
        disk.write_into(room, self.path("state.json"), last)
        self.announce()

    def announce(self) -> None:
        """Wakes every agent that waits on this run."""
        pipes = os.path.join(self.private, wakeup.AGENT_PIPES)
        for name in disk.names(pipes):
            wakeup.send(os.path.join(pipes, name), self.id)

    def give_order(self, order_id: str, order: Json) -> None:
        """Stores a request to the run, such as a signal. A resent `order_id` has no effect."""
        if not os.path.exists(self.path("orders", order_id)):
            disk.write(self.path("orders", order_id), order)
        self.wake_keeper()

    def wake_keeper(self) -> None:
        wakeup.send(os.path.join(self.private, self.state()["keeper"], wakeup.KEEPER_PIPE), self.id)

    def new_orders(self, seen: set[str]) -> list[Json]:
        fresh = [name for name in disk.names(self.path("orders")) if name not in seen]
        seen.update(fresh)
        return [self._record(os.path.join("orders", name)) for name in fresh]


def has_ended(state: Json) -> bool:
    return "ended_at" in state
