"""Calls tools as a careful client does: on either server, and again until there is an answer."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .client import Answer
from .ledger import Json, Session
from .world import World

# With no new fault for this long, whatever is unfinished is stuck. The longest of the server's own
# limits that a fault can run into is that of a request for a runtime, 120 s.
SETTLE_SECONDS = 240
GONE = ("assignment_no_longer_exists", "runtime_replaced", "session_not_found")


class Stuck(Exception):
    """The server no longer gets anywhere, which breaks this promise."""

    def __init__(self, promise: int, problem: str) -> None:
        super().__init__(problem)
        self.promise = promise


class Caller:
    def __init__(self, world: World, seed: str) -> None:
        self.world, self.random = world, random.Random(seed)
        # Apart, so that how often a call is repeated does not change what work comes next.
        self._chance = random.Random(f"{seed} calls")
        self._last = Answer(None, {})

    def call(self, tool: str, /, **arguments: Any) -> Answer:
        self._last = self._chance.choice(self.world.clients).call(tool, **arguments)
        assert self._last.code != "invalid_argument", self._last
        problem = f"{tool} met a fault of the server's own: {self._last.body}"
        self.world.ledger.require(1, self._last.code != "internal_error", problem)
        return self._last

    def timeout(self) -> float:
        return self._chance.choice([0.1, 0.3, 2, 10])

    def tries(self, promise: int, what: str) -> Iterator[None]:
        began, pause = time.time(), 0.1
        while time.time() < max(began, self.world.struck_at) + SETTLE_SECONDS:
            yield
            time.sleep(pause)
            pause = min(1.5 * pause, 1)
        last = str(self._last)[:1000]
        raise Stuck(promise, f"waited in vain until {what}; the last answer was {last}")

    def until(self, promise: int, tool: str, /, **arguments: Any) -> Any:
        """The first success."""
        for _ in self.tries(promise, f"{tool} {arguments} succeeded"):
            if not (answer := self.call(tool, **arguments)).code:
                return answer.body

    def start(self, name: str, **limits: float) -> Session:
        for _ in self.tries(4, f"session {name} started"):
            arguments = {"session": name, "gpu": "CPU", "timeout": self.timeout(), **limits}
            answer = self.call("colab_start", **arguments)
            record = answer.body
            if answer.code == "session_exists":
                sessions = self.until(4, "colab_sessions")
                record = next((it for it in sessions if it["name"] == name), {})
            if record.get("status") == "ready":
                self.world.ledger.require(8, record["expires"]["at"], f"{name} never expires")
                endpoint, machines = record["endpoint"], self.world.machines()
                folder = next(it["folder"] for it in machines if it["endpoint"] == endpoint)
                return Session(name, endpoint, Path(folder))
            if record.get("status") == "lost":
                self.stop(name)
        raise AssertionError

    def stop(self, name: str, *, force: bool = False) -> None:
        for _ in self.tries(4, f"session {name} stopped"):
            answer = self.call("colab_stop", session=name, force=force, timeout=self.timeout())
            if answer.code == "session_not_found" or "stopped" in answer.body:
                return

    def follow(self, run_id: str) -> tuple[Json, str]:
        """The run's last status, and all that it printed."""
        for _ in self.tries(2, f"run {run_id} ended"):
            answer = self.call("colab_run_status", run_id=run_id, timeout=self.timeout())
            if answer.code == "run_not_found":
                raise Stuck(2, f"run {run_id} was forgotten")
            if "ended_at" in answer.body and (text := self.output(run_id)) is not None:
                return self.until(2, "colab_run_status", run_id=run_id), text
        raise AssertionError

    def output(self, run_id: str) -> str | None:
        """None while more may come."""
        text, offset = "", 0
        while True:
            page = self.until(2, "colab_run_output", run_id=run_id, offset=offset, limit=1_000_000)
            text, offset = text + page["text"], page["next_offset"]
            if not page["more_available"]:
                return text if page["eof"] else None
