"""Faults that tests call up. `tests/src/standin/faults.rs` describes each kind."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from .answers import Answer

Act = Callable[[], Awaitable[Answer]]


@dataclass
class Fault:
    route: str
    spec: dict[str, Any]
    # None is without end.
    times: int | None
    containing: bytes = b""
    hits: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def kind(self) -> str:
        return str(self.spec["kind"])

    async def apply(self, act: Act) -> Answer | None:
        """Runs a request under this fault. No answer means hanging up."""
        acts_first = self.kind in ("omit", "lose_answer", "hold_after") or self.spec.get("act")
        answer = await act() if acts_first else None
        self.hits += 1
        if self.kind in ("hang", "hold_before", "hold_after"):
            await self.released.wait()
        match self.kind:
            case "pass" | "hold_before":
                return await act()
            case "hold_after":
                return answer
            case "omit" if answer:
                return answer.without(self.spec["field"]) if answer.status < 300 else answer
            case "answer":
                headers = [(name, value) for name, value in self.spec["headers"]]
                return Answer(self.spec["status"], self.spec["body"].encode(), headers)
            case _:
                return None


class Faults:
    def __init__(self) -> None:
        self.injected: list[Fault] = []

    def take(self, route: str, content: bytes = b"") -> Fault | None:
        """Uses up one turn of the first fault that waits for this request."""
        for fault in self.injected:
            spent = fault.times == 0 or fault.released.is_set()
            if fault.route == route and not spent and fault.containing in content:
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None
