"""Holds a server to one answer for each request, and notes every call in the ledger."""

import contextlib
import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lib.client import Connection, NoAnswer, ServerExited

from .ledger import Json, Ledger

# Beyond a call's own `timeout`. The longest question that a tool asks a provider takes 50 s.
ANSWER_SECONDS = 120
SERVER_GONE = "server_gone"


@dataclass(frozen=True)
class Answer:
    # None for a success.
    code: str | None
    body: Any


def parse(message: Json) -> Answer:
    if "error" in message:
        return Answer("rpc_error", message["error"])
    result = message["result"]
    if result.get("isError"):
        code, _, body = result["content"][0]["text"].partition(": ")
        return Answer(code, json.loads(body))
    if "result" in result.get("structuredContent", {}):
        return Answer(None, result["structuredContent"]["result"])
    return Answer(None, json.loads(result["content"][0]["text"]) if "content" in result else result)


class Client(Connection):
    """One `colab-mcp serve`. Threads may share it."""

    def __init__(
        self,
        name: str,
        process: "subprocess.Popen[bytes]",
        ledger: Ledger,
        inspect: Callable[[str, bytes], None],
    ) -> None:
        self.name, self._ledger, self._inspect = name, ledger, inspect
        self._may_end = False
        super().__init__(process)
        try:
            # `on_end` has judged a server that exited.
            with contextlib.suppress(ServerExited):
                self.open()
        except NoAnswer:
            ledger.require(1, False, f"{name} did not answer initialize")

    def call(self, tool: str, /, **arguments: Any) -> Answer:
        request_id, params = self.new_id(), {"name": tool, "arguments": arguments}
        call, patience = f"{self.name}#{request_id}", ANSWER_SECONDS + arguments.get("timeout", 0)
        self._ledger.note(f"{call} > {json.dumps(params)[:700]}")
        try:
            line = self.request("tools/call", params, patience, request_id).line
        except ServerExited:
            self._ledger.note(f"{call} < {SERVER_GONE} {{}}")
            return Answer(SERVER_GONE, {})
        except NoAnswer:
            self._ledger.require(1, False, f"{call} ({tool}) got no answer")
            return Answer(SERVER_GONE, {})
        try:
            answer = parse(json.loads(line))
        except (ValueError, LookupError):
            self._ledger.require(1, False, f"{call} got a malformed answer: {line[:300]!r}")
            return Answer(SERVER_GONE, {})
        shown = {**answer.body, "outputs": None} if "outputs" in answer.body else answer.body
        self._ledger.note(f"{call} < {answer.code or 'ok'} {json.dumps(shown)[:900]}")
        return answer

    def kill(self) -> None:
        self._may_end = True
        self.process.kill()
        self.process.wait()

    def on_line(self, line: bytes) -> None:
        self._inspect(f"a message from {self.name}", line)

    def on_stray_line(self, line: bytes) -> None:
        problem = f"{self.name} sent what answers no open request: {line[:300]!r}"
        self._ledger.require(1, False, problem)

    def on_end(self) -> None:
        self._ledger.require(1, self._may_end, f"the connection to {self.name} closed")
