"""`colab_request` goes out on iopub; its answer comes as an `input_reply` on stdin."""

import itertools
import time
from pathlib import Path
from typing import Any

from IPython import get_ipython

_ids = itertools.count(1)


class MessageError(Exception):
    """The browser answered with an error."""


def ask(kind: str, request: dict[str, Any], seconds: float | None, parented: bool = False) -> Any:
    """The answer's data. Raises `TimeoutError`; with no `seconds` it may wait for ever."""
    shell = get_ipython()
    kernel, message_id = shell.kernel, next(_ids)
    kernel.session.send(
        kernel.iopub_socket,
        "colab_request",
        {"request": request},
        parent=shell.parent_header if parented else None,
        metadata={"colab_request_type": kind, "colab_msg_id": message_id},
    )
    started = time.monotonic()
    while seconds is None or time.monotonic() - started < seconds:
        if not kernel.stdin_socket.poll(50):
            continue
        _, message = kernel.session.recv(kernel.stdin_socket)
        reply = message["content"].get("value")
        if not isinstance(reply, dict) or reply.get("type") != "colab_reply":
            continue
        if reply.get("colab_msg_id") == message_id:
            if "error" in reply:
                raise MessageError(reply["error"])
            return reply.get("data")
    raise TimeoutError(f"the browser did not answer {kind}")


def authorize(kind: str, seconds: float | None) -> bool:
    """Asks for credentials, and tells whether the control plane has delivered them."""
    ask("request_auth", {"authType": kind}, seconds)
    return (Path.home() / f".credentials-{kind}").exists()
