"""Follows one execution through the kernel's messages, and journals what it outputs."""

from __future__ import annotations

import time

from .disk import Json
from .journal import STREAMS, Journal

RECORDED = ("execute_result", "display_data", "update_display_data", "clear_output", "error")
# An interrupt that lands in the kernel's own code ends the execution without a reply.
REPLY_SECONDS = 2.0


class Cell:
    def __init__(self, message_id: str, journal: Journal | None) -> None:
        self._id = message_id
        self._journal = journal
        self._idle_at: float | None = None
        self.reply: Json = {}
        self.began = False
        self.count: int | None = None

    def take(self, message: Json) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != self._id or not isinstance(content, dict):
            return
        if kind == "execute_reply":
            self.reply = content
            for payload in content.get("payload") or ():
                if payload.get("source") == "page":  # The answer to `name?`
                    self._record("display_data", {"data": payload.get("data"), "metadata": {}})
        elif kind == "execute_input":
            self.began, self.count = True, content.get("execution_count")
        elif kind == "status" and content.get("execution_state") == "idle":
            self._idle_at = time.monotonic()
        elif kind == "stream" and self._journal:
            name = content["name"] if content.get("name") in STREAMS else "stdout"
            self._journal.stream(name, str(content.get("text", "")).encode("utf-8", "replace"))
        elif kind in RECORDED:
            self._record(kind, content)

    def is_over(self) -> bool:
        if self._idle_at is None:
            return False
        return bool(self.reply) or time.monotonic() - self._idle_at >= REPLY_SECONDS

    def succeeded(self) -> bool:
        return self.reply.get("status") == "ok"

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
    return str(data.get("text/plain", ""))
