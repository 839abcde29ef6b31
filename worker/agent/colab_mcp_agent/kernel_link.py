"""A keeper's sockets to its kernel, joined as a second client through the connection file."""

from __future__ import annotations

import json

import zmq
from jupyter_client.session import Session

from .disk import Json

BATCH = 256  # Messages to take before the keeper looks at its orders again.
KINDS = {"iopub": zmq.SUB, "shell": zmq.DEALER, "stdin": zmq.DEALER, "control": zmq.DEALER}


class KernelLink:
    def __init__(self, connection_file: str, bell: int) -> None:
        with open(connection_file, encoding="utf-8") as file:
            info = json.load(file)
        self._session = Session(key=info["key"].encode(), signature_scheme=info["signature_scheme"])
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._poller = zmq.Poller()
        self._poller.register(bell, zmq.POLLIN)
        self._sockets = {channel: self._open(channel, info) for channel in KINDS}

    def _open(self, channel: str, info: Json) -> zmq.Socket[bytes]:
        socket = self._context.socket(KINDS[channel])
        socket.linger = 0
        # With a limit, a kernel that prints faster than we write would lose output and `idle`.
        socket.rcvhwm = 0
        socket.sndhwm = 0  # Or sending to a kernel that is gone would come to block.
        if channel == "iopub":
            socket.subscribe(b"")
        else:
            # The kernel pairs stdin with shell by this identity.
            socket.identity = self._session.bsession
        separator = "-" if info["transport"] == "ipc" else ":"
        socket.connect(f"{info['transport']}://{info['ip']}{separator}{info[channel + '_port']}")
        self._poller.register(socket, zmq.POLLIN)
        return socket

    def send(self, channel: str, kind: str, content: Json, metadata: Json | None = None) -> str:
        """Returns the message's id."""
        message = self._session.send(self._sockets[channel], kind, content, metadata=metadata)
        assert message
        return str(message["header"]["msg_id"])

    def execute(self, code: str, *, silent: bool, metadata: Json | None = None) -> str:
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "user_expressions": {},
            "allow_stdin": False,  # Nobody is there to type, so `input()` raises at once.
            "stop_on_error": False,  # The queue is ours, not the kernel's.
        }
        return self.send("shell", "execute_request", content, metadata)

    def receive(self, seconds: float) -> list[Json]:
        """Waits for messages or for the bell. Each message names its `channel`."""
        ready = dict(self._poller.poll(int(seconds * 1000)))
        messages = []
        for channel, socket in self._sockets.items():
            for _ in range(BATCH if socket in ready else 0):
                try:
                    parts = self._session.feed_identities(socket.recv_multipart(zmq.NOBLOCK))[1]
                    messages.append({**self._session.deserialize(parts), "channel": channel})
                except zmq.Again:
                    break
                except (ValueError, KeyError, TypeError, RecursionError):
                    continue  # A cell can put anything on its kernel's sockets.
        return messages

    def close(self) -> None:
        """Drops what is unsent, which would otherwise run in the kernel's blank replacement."""
        self._context.destroy(linger=0)
