"""The MCP client of the scripts, the benchmark and the fault campaign."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .common import Failed, check, own_group

# How long an answer may take beyond a call's own `timeout`.
PATIENCE_SECONDS = 120


class ServerExited(Failed):
    def __init__(self) -> None:
        super().__init__("the server exited")


class NoAnswer(Failed):
    """The server still runs, but did not answer in time."""


@dataclass
class Reply:
    line: bytes
    # From sending the request to reading this line.
    seconds: float
    # By the wall clock, which programs on a stand-in's runtime share.
    arrived: float

    @property
    def result(self) -> Any:
        """The result of a request that must have succeeded."""
        message = json.loads(self.line)
        if "result" not in message or message["result"].get("isError"):
            raise Failed(self.line.decode()[:600])
        return message["result"]

    @property
    def text(self) -> str:
        return str(self.result["content"][0]["text"])

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Connection:
    """Speaks MCP over a server's standard streams. Threads may share one."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self._ids = itertools.count(1)
        # When each open request was sent, and the future of its answer.
        self._waiting: dict[int, tuple[float, Future[Reply]]] = {}
        self._has_ended = False
        self._state_lock, self._write_lock = threading.Lock(), threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def open(self) -> None:
        client = {"name": "colab-mcp-scripts", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        check(self.request("initialize", hello).result, "the answer to initialize is empty")
        self._write({"method": "notifications/initialized"})

    def new_id(self) -> int:
        return next(self._ids)

    def send(self, method: str, params: dict[str, Any], request_id: int = 0) -> Future[Reply]:
        """Sends a request without waiting for its answer."""
        answer: Future[Reply] = Future()
        request_id = request_id or self.new_id()
        with self._state_lock:
            if self._has_ended:
                answer.set_exception(ServerExited())
                return answer
            self._waiting[request_id] = (time.perf_counter(), answer)
        self._write({"id": request_id, "method": method, "params": params})
        return answer

    def request(
        self,
        method: str,
        params: dict[str, Any],
        seconds: float = PATIENCE_SECONDS,
        request_id: int = 0,
    ) -> Reply:
        answer, deadline = self.send(method, params, request_id), time.monotonic() + seconds
        # In short waits, since Windows handles Ctrl+C only between them.
        while not wait([answer], 0.25).done:
            if time.monotonic() > deadline:
                raise NoAnswer(f"the server did not answer {params.get('name', method)}")
        return answer.result()

    def close(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def on_line(self, line: bytes) -> None:
        """Called with every line from the server. These three hooks run in the reader's thread."""

    def on_stray_line(self, line: bytes) -> None:
        """Called with a line that is not a notification, and answers no open request."""

    def on_end(self) -> None:
        """Called when the server's output has ended."""

    def _write(self, message: dict[str, Any]) -> None:
        assert self.process.stdin
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        # If the server has exited, the reader fails every open request.
        with self._write_lock, contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(line)
            self.process.stdin.flush()

    def _read(self) -> None:
        assert self.process.stdout
        with open(self.process.stdout.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                if line.endswith(b"\n"):  # A kill may cut the last one short.
                    self._receive(line)
        self.on_end()
        with self._state_lock:
            self._has_ended = True
        for _, answer in self._waiting.values():
            answer.set_exception(ServerExited())

    def _receive(self, line: bytes) -> None:
        now, arrived = time.perf_counter(), time.time()
        self.on_line(line)
        try:
            message = json.loads(line)
            if "method" in message:
                return
            sent, answer = self._waiting.pop(message["id"])
        except (ValueError, LookupError, TypeError):
            self.on_stray_line(line)
        else:
            answer.set_result(Reply(line, now - sent, arrived))


class Server(Connection):
    """A server for a script, whose calls must all succeed. Ctrl+C reaches only the script."""

    def __init__(
        self, argv: Sequence[str | Path], environment: Mapping[str, str], cwd: Path, log: Path
    ) -> None:
        with log.open("ab") as stderr:
            process = subprocess.Popen(
                [str(word) for word in argv],
                env=environment,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                creationflags=own_group(),
            )
        self._stray_line = b""
        super().__init__(process)

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """The result of a tool that must succeed, and finish within its `timeout`."""
        params = {"name": tool, "arguments": arguments}
        reply = self.request("tools/call", params, arguments.get("timeout", 0) + PATIENCE_SECONDS)
        check(not self._stray_line, f"the server wrote what is not MCP: {self._stray_line[:300]!r}")
        message = json.loads(reply.line)
        check("result" in message, f"{tool}: {message.get('error')}")
        text = message["result"]["content"][0]["text"]
        check(not message["result"].get("isError"), f"{tool}: {text}")
        fields = json.loads(text)
        check(fields.get("status") != "pending", f"{tool} did not finish in time")
        return fields

    def execute(self, code: str, /, **arguments: Any) -> str:
        """What a cell that must succeed prints."""
        run = self.call("colab_execute", code=code, timeout=PATIENCE_SECONDS, **arguments)
        check(run["status"] == "succeeded", f"a cell is {run['status']}: {run.get('outputs')}")
        return "".join(output.get("text", "") for output in run["outputs"])

    def kill(self) -> None:
        """Ends the supervisor and its worker with no chance to tidy up."""
        worker = self.call("colab_connector", action="status")["worker_pid"]
        self.process.kill()
        with contextlib.suppress(OSError):
            os.kill(worker, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.close()

    def on_stray_line(self, line: bytes) -> None:
        self._stray_line = line
