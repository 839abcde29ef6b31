"""A run's folder. That it exists is the record that its id has been acted on.

`spec.json` says what to do and never changes. `state.json` says how far it has got, and only
the holder of the keeper's lock writes it. `orders/` holds what was asked of it since.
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

JOURNAL_FILES: tuple[protocol.JournalFile, ...] = ("data", "events", "text")
# A folder of requests for the output that a keeper holds in memory. It exists once a keeper has
# held any.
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
        """Records the run, whole or not at all. False if its id was taken."""
        stage = Run(self.private, f".{self.id}.{os.getpid()}")
        os.makedirs(stage.path("orders"), exist_ok=True)
        disk.put(stage.path("spec.json"), disk.encode(spec))
        first = {"revision": 0, "status": "queued", "keeper": keeper, **state}
        disk.put(stage.path("state.json"), disk.encode(first))
        # The room for its last state, so that its end can be recorded on a full disk.
        disk.put(stage.path("reserve"), bytes(RESERVE_BYTES))
        try:
            os.rename(stage.folder, self.folder)
        except OSError:
            if not self.exists():
                raise
            return False
        return True

    def create_unstarted(self, message: str, **more: object) -> None:
        """Takes the id for a run that will never start."""
        ended = {"status": "cancelled", "cause": "never_started", "ended_at": disk.now()}
        self.create({}, "", message=message, **ended, **more)

    def spec(self) -> Json:
        return self._record("spec.json")

    def state(self) -> Json:
        return self._record("state.json")

    def is_unfinished(self) -> bool:
        """False also if the run's state has been deleted, since it then cannot be waited for."""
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
        """Records its last `status`. Readers then take the journal's size as final."""
        last = self._changed({"ended_at": disk.now(), **changes})
        # Rename the reserve first, so that two callers that end the run do not write to one file.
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
        """An order is named by its id, so one that is sent again is still carried out once."""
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
