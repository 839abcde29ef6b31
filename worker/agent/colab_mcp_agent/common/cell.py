"""Follows one cell's execution through the kernel's messages, to know when and how it ended."""

from __future__ import annotations

import time

from .disk import Json
from .kernel_link import KernelLink

FENCE_AFTER_SECONDS = 2.0
# Output travels on a different socket from the reply to our end-of-cell probe (the fence), so it
# may arrive a little later.
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 60.0


class Cell:
    """Tracks one execution, which is over once its reply and its `idle` status have arrived.

    User code can make the kernel omit both. So a long execution is followed by a "fence": a request
    that the kernel answers only after the execution has ended.
    """

    def __init__(self, link: KernelLink, message_id: str) -> None:
        self._link = link
        self.id = message_id
        self.sent_at = time.monotonic()
        self._is_idle = False
        self._fences: list[str] = []
        # For each channel, when the first response to a fence request arrived on it.
        self._fenced_at: dict[str, float] = {}
        self.reply: Json = {}
        self.has_begun = False
        self.began = False
        self.was_interrupted = False
        self.count: int | None = None

    def take(self, message: Json) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        parent = message["parent_header"].get("msg_id")
        if parent in self._fences:
            self._fenced_at.setdefault(message["channel"], time.monotonic())
        if parent != self.id:
            return
        self.has_begun = True
        if kind == "status":
            self._is_idle = content.get("execution_state") == "idle"
        elif kind == "execute_reply":
            self.reply = content
        elif kind == "execute_input":
            count = content.get("execution_count")
            self.began, self.count = True, count if isinstance(count, int) else None

    def fence(self) -> None:
        """Sends a fence: a request that the kernel answers only after this execution has ended.

        This also wakes a kernel that sleeps in an `await`, so that it sees a signal.
        """
        self._fences.append(self._link.send("shell", "kernel_info_request", {}))

    def is_over(self) -> bool:
        now = time.monotonic()
        if self.reply and self._is_idle:
            return True
        if not self._fences and now - self.sent_at >= FENCE_AFTER_SECONDS:
            self.fence()
        if "shell" not in self._fenced_at:
            return False
        # The kernel publishes `busy` for the fence request after all of the cell's output, so once
        # that has arrived on iopub only a short wait is needed.
        patience = SETTLE_SECONDS if "iopub" in self._fenced_at else PATIENCE_SECONDS
        return now - max(self._fenced_at.values()) >= patience

    def succeeded(self) -> bool:
        return self.reply.get("status") == "ok"

    def is_whole(self) -> bool:
        """Whether the cell succeeded without being interrupted.

        `!command`, `os.system` and many trainers stop at an interrupt and raise nothing.
        """
        return self.succeeded() and not self.was_interrupted

    def payload(self, source: str) -> Json | None:
        return next(iter(self.payloads(source)), None)

    def payloads(self, source: str) -> list[Json]:
        payloads = self.reply.get("payload") or ()
        return [it for it in payloads if isinstance(it, dict) and it.get("source") == source]
