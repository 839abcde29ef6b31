"""ZeroMQ sockets to a user's kernel, opened as a second client through its connection file."""

from __future__ import annotations

import hmac
import json
import os
import time
from contextlib import suppress

import zmq
from jupyter_client.session import Session

from . import package
from .disk import Json

BATCH = 256  # Messages to take before the keeper looks at its orders again.
KINDS = {"iopub": zmq.SUB, "shell": zmq.DEALER, "stdin": zmq.DEALER, "control": zmq.DEALER}
DELIMITER = b"<IDS|MSG>"
PARTS = ("header", "parent_header", "metadata", "content")
REWRITE_SECONDS = 2.0
DYING_SECONDS = 0.01
LONGEST_INTEGER = 300  # In digits. A double holds no more, and so no JSON reader but Python's does.
RUN_SCRIPT = (
    "__import__('builtins').exec(__import__('IPython').get_ipython().kernel"
    ".get_parent('shell')['metadata']['colab_mcp']['source'], {})"
)
# Numbers that strict JSON cannot carry become strings, in the form that jupyter_client uses.
DECODER = json.JSONDecoder(
    parse_constant=lambda name: repr(float(name)),
    parse_int=lambda digits: int(digits) if len(digits) <= LONGEST_INTEGER else digits,
)


def connection_info(path: str) -> Json | None:
    """Reads a kernel's connection file; None if it stays unreadable.

    It retries because a starting kernel deletes the file and writes it again.
    """
    deadline = time.monotonic() + REWRITE_SECONDS
    while True:
        with suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
            info: Json = json.load(file)
            return info
        if time.monotonic() > deadline:
            return None
        time.sleep(0.01)


class KernelLink:
    def __init__(self, connection_file: str, wakeup_pipe: int | None = None) -> None:
        if (info := connection_info(connection_file)) is None:
            raise OSError(f"cannot read the connection file {connection_file}")
        self._session = Session(key=info["key"].encode(), signature_scheme=info["signature_scheme"])
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._poller = zmq.Poller()
        if wakeup_pipe is not None:
            self._poller.register(wakeup_pipe, zmq.POLLIN)
        self._sockets = {channel: self._open(channel, info) for channel in KINDS}
        self._monitor: zmq.Socket[bytes] | None = None
        self.session_id = str(self._session.session)
        self.cut_at: float | None = None

    def _open(self, channel: str, info: Json) -> zmq.Socket[bytes]:
        socket = self._context.socket(KINDS[channel])
        socket.linger = 0
        # No queue limit, or we would lose output and `idle` from a kernel that outpaces our writes.
        socket.rcvhwm = 0
        socket.sndhwm = 0  # With a limit, sending to a dead kernel would end up blocking.
        if channel == "iopub":
            socket.subscribe(b"")
        else:
            # The kernel matches a client's stdin socket to its shell socket by this identity.
            socket.identity = self._session.bsession
        separator = "-" if info["transport"] == "ipc" else ":"
        socket.connect(f"{info['transport']}://{info['ip']}{separator}{info[channel + '_port']}")
        self._poller.register(socket, zmq.POLLIN)
        return socket

    def watch(self) -> None:
        """Starts watching for a disconnect, which sets `cut_at` and stops all further sending."""
        self._monitor = self._sockets["shell"].get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._poller.register(self._monitor, zmq.POLLIN)

    def send(self, channel: str, kind: str, content: Json, metadata: Json | None = None) -> str:
        """Sends a message to the kernel, and returns the message's id."""
        message = self._session.msg(kind, content, metadata=metadata)
        if self.cut_at is None:
            self._session.send(self._sockets[channel], message)
        return str(message["header"]["msg_id"])

    def run_script(self, name: str, given: Json) -> str:
        """Runs a script from `in_user_kernel/` in the kernel, silently and in its own namespace."""
        with open(os.path.join(package.FOLDER, "in_user_kernel", name), encoding="utf-8") as file:
            metadata = {"colab_mcp": {**given, "source": file.read()}}
        return self.execute(RUN_SCRIPT, silent=True, metadata=metadata)

    def execute(self, code: str, *, silent: bool, metadata: Json | None) -> str:
        """Sends code to run.

        Requests with metadata (our scripts, loop batches) skip the history.
        """
        content = {
            "code": code,
            "silent": silent,
            "store_history": metadata is None,
            "user_expressions": {},
            "allow_stdin": False,  # Nobody is there to type, so `input()` raises at once.
            "stop_on_error": False,  # The queue is ours, not the kernel's.
        }
        return self.send("shell", "execute_request", content, metadata)

    def receive(self, seconds: float) -> list[Json]:
        """Waits for kernel messages or the wake-up pipe. Each message gains a `channel` key."""
        seconds = min(seconds, DYING_SECONDS) if self.cut_at else seconds
        ready = dict(self._poller.poll(int(seconds * 1000)))
        is_cut = self._monitor is not None and self._monitor in ready
        messages = []
        for channel, socket in self._sockets.items():
            for _ in range(BATCH if socket in ready or is_cut else 0):
                try:
                    messages.append(self._parse(channel, socket.recv_multipart(zmq.NOBLOCK)))
                except zmq.Again:
                    break
                except (ValueError, LookupError, RecursionError):
                    continue  # A cell can put anything on its kernel's sockets.
        if is_cut:
            self.cut_at = time.monotonic()
            self._unwatch()
            self._poller.unregister(shell := self._sockets.pop("shell"))
            shell.close()
        return messages

    def _parse(self, channel: str, frames: list[bytes]) -> Json:
        """Parses a message.

        Most of the time of `Session.deserialize` goes on dates, which we skip.
        """
        signature, *frames = frames[frames.index(DELIMITER) + 1 :]
        if not hmac.compare_digest(signature, self._session.sign(frames[: len(PARTS)])):
            raise ValueError("a wrong signature")
        parts = (DECODER.decode(frames[at].decode(errors="replace")) for at in range(len(PARTS)))
        message: Json = {name: it if isinstance(it, dict) else {} for name, it in zip(PARTS, parts)}
        message["header"]["msg_type"] = str(message["header"]["msg_type"])
        return {**message, "buffers": frames[len(PARTS) :], "channel": channel}

    def _unwatch(self) -> None:
        if self._monitor is not None:
            self._sockets["shell"].disable_monitor()
            self._poller.unregister(self._monitor)
            self._monitor.close(linger=0)
            self._monitor = None

    def close(self) -> None:
        """Closes the sockets and drops unsent requests, which a restarted kernel would run."""
        self._unwatch()
        self._context.destroy(linger=0)
