"""Joins the agent to the control kernel, which carries its messages.

A request is a shell message of our own type, answered to its sender alone. For a proxy that
drops unknown types the same request may come inside a comm, whose answers every client receives.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, Callable

from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.refusal import RefusalError, io_failed
from . import kernels
from .heap import Heap
from .operations import Operations

Send = Callable[[Json, list[bytes]], object]

SIGNATURES_KEPT = 1024
PRELOAD_AFTER_SECONDS = 1.0

_attached: dict[str, Operations] = {}
_tasks: set[asyncio.Task[None]] = set()


def attach(kernel: Any, private: str, given: Json) -> Json:
    """Hooks the agent into the control kernel. Called on every connection and keep-alive."""
    # Poll the otherwise unused stdin socket, as ZeroMQ frees a closed connection's resources only
    # when its socket is next used.
    kernel.stdin_socket.poll(0)
    allocation = Allocation(private)
    is_new = given["claim"]
    if is_new:
        allocation.claim(given["fingerprint"], given["root"])
    try:
        allocation.check(given["fingerprint"])
    except RefusalError:
        return {"state": "replaced"}
    # Adopt the user's kernels here and not by a request, which saves a new session a round trip.
    for name, kernel_id in given["kernels"] if is_new else ():
        # If the machine was replaced since that kernel started, the first cell starts a new kernel.
        with suppress(RefusalError):
            kernels.adopt(allocation, name, kernel_id)
    if private not in _attached:
        _attached[private] = Operations(allocation)
        _register(kernel, given["package"], _attached[private])
        preload = threading.Timer(PRELOAD_AFTER_SECONDS, _load_file_operations)
        preload.daemon = True
        preload.start()
    return {"state": "ready", **_attached[private].status()}


def _load_file_operations() -> None:
    """Imports the file operations early, so that no call waits 50 ms for them to compile."""
    # If the agent's folder has been deleted, the request that needs this module reports that.
    with suppress(ImportError, OSError):
        importlib.import_module("..files.operations", __package__)


def _register(kernel: Any, message_type: str, operations: Operations) -> None:
    heap = Heap()

    def begin(request: Json, message: Json, send: Send) -> None:
        heap.trim_when_quiet()
        # Jupyter keeps up to 65,536 message signatures (10 MiB) to refuse replays. Our requests are
        # safe to repeat, so that memory can be freed.
        if len(kernel.session.digest_history) > SIGNATURES_KEPT:
            kernel.session.digest_history.clear()
        # Answer in a task: the kernel handles one message at a time, and a long poll would block
        # it.
        task = asyncio.ensure_future(_answer(operations, request, message["buffers"], send))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

    def on_request(stream: Any, sender: list[bytes], message: Json) -> None:
        def send(body: Json, buffers: list[bytes]) -> None:
            kernel.session.send(stream, "colab_mcp_reply", body, ident=sender, buffers=buffers)

        begin(message["content"], message, send)

    def on_comm(comm: Any, _opening: Json) -> None:
        def send(body: Json, buffers: list[bytes]) -> None:
            comm.send(body, buffers=buffers)

        comm.on_msg(lambda message: begin(message["content"]["data"], message, send))

    kernel.shell_handlers[message_type] = on_request
    kernel.comm_manager.register_target(message_type, on_comm)
    _keep_quiet(kernel, message_type)
    # The kernel flushes stdout and stderr after each request, and flushing its own streams waits
    # for another thread, so replace them.
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def _keep_quiet(kernel: Any, message_type: str) -> None:
    """Stops the kernel from announcing `busy` and `idle` around our requests.

    They would go to every socket, and make a runtime that is only polled look active. Worse, a
    Jupyter server would delay our answer until `busy` is acknowledged (Nagle's algorithm).
    """
    publish = getattr(kernel, "_publish_status", None)

    def unless_ours(status: str, channel: str, parent: Json | None = None) -> None:
        request = parent or kernel.get_parent(channel)
        if publish and request.get("header", {}).get("msg_type") != message_type:
            publish(status, channel, parent)

    kernel._publish_status = unless_ours


async def _answer(operations: Operations, request: Json, given: list[bytes], send: Send) -> None:
    buffers: list[bytes] = []
    try:
        body, buffers = await operations.perform(request, given)
    except RefusalError as refusal:
        body = {"error": refusal.body}
    except OSError as error:
        body = {"error": io_failed(error).body}
    except Exception:  # A fault of ours must still be answered.
        message = "the agent failed: " + traceback.format_exc(limit=-2)
        body = {"error": {"code": "internal_error", "message": message}}
    send({"id": request.get("id"), **body}, buffers)
