"""Follows one execution through the kernel's messages, and journals what it outputs."""

from __future__ import annotations

import time

from .disk import Json
from .journal import STREAMS, Journal
from .kernel_link import KernelLink

RECORDED = ("execute_result", "display_data", "update_display_data", "clear_output", "error")
FENCE_AFTER_SECONDS = 2.0
# Output travels on another socket than the fence's reply, and may be a little behind it.
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 60.0


class Cell:
    """An execution is over at its reply and its `idle`, but code can make the kernel omit both.

    So one that lasts is followed by a fence: a request that is answered only after it.
    """

    def __init__(self, link: KernelLink, message_id: str, journal: Journal | None) -> None:
        self._link = link
        self._id = message_id
        self._journal = journal
        self._sent_at = self._heard_at = time.monotonic()
        self._is_idle = False
        self._fences: list[str] = []
        self._is_fenced = False
        self.reply: Json = {}
        self.began = False
        self.count: int | None = None

    def take(self, message: Json) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        parent = message["parent_header"].get("msg_id")
        if parent in self._fences and message["channel"] == "shell":
            self._is_fenced, self._heard_at = True, time.monotonic()
        if parent != self._id or not isinstance(content, dict):
            return
        self._heard_at = time.monotonic()
        if kind == "status":
            self._is_idle = content.get("execution_state") == "idle"
        elif kind == "execute_reply":
            self.reply = content
            if page := self.payload("page"):  # The answer to `name?`
                self._record("display_data", {"data": page.get("data"), "metadata": {}})
        elif kind == "execute_input":
            self.began, self.count = True, content.get("execution_count")
        elif kind == "stream" and self._journal:
            name = content["name"] if content.get("name") in STREAMS else "stdout"
            self._journal.stream(name, str(content.get("text", "")).encode("utf-8", "replace"))
        elif kind in RECORDED:
            self._record(kind, content)

    def fence(self) -> None:
        """This also wakes a kernel that sleeps in an `await`, so that it sees a signal."""
        self._fences.append(self._link.send("shell", "kernel_info_request", {}))

    def is_over(self) -> bool:
        now = time.monotonic()
        if self.reply and self._is_idle:
            return True
        if not self._fences and now - self._sent_at >= FENCE_AFTER_SECONDS:
            self.fence()
        # With a reply, `idle` is most likely only behind a large output.
        patience = PATIENCE_SECONDS if self.reply else SETTLE_SECONDS
        return self._is_fenced and now - self._heard_at >= patience

    def succeeded(self) -> bool:
        return self.reply.get("status") == "ok"

    def payload(self, source: str) -> Json | None:
        payloads = self.reply.get("payload") or ()
        return next((it for it in payloads if it.get("source") == source), None)

    def _record(self, kind: str, content: Json) -> None:
        if self._journal:
            self._journal.message(kind, content, _plain(kind, content))


def _plain(kind: str, content: Json) -> str:
    if kind == "error":
        lines = content.get("traceback") or [f"{content.get('ename')}: {content.get('evalue')}"]
        return "\n".join(map(str, lines)) if isinstance(lines, list) else str(lines)
    data = content.get("data")
    if kind == "update_display_data" or not isinstance(data, dict):
        return ""
    # Never empty, so that every output has an offset of its own to page to.
    return str(data.get("text/plain") or f"<{', '.join(data)}>")
