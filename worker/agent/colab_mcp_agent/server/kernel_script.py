"""Runs one of our scripts in a user's kernel, outside its queue, so that no run records it."""

from __future__ import annotations

import time
from contextlib import closing

from ..common.cell import Cell
from ..common.disk import Json
from ..common.kernel_link import KernelLink
from ..common.refusal import RefusalError

BEGIN_SECONDS = 5.0
ANSWER_SECONDS = 35.0
LOOK_SECONDS = 0.05


def ask(record: Json, script: str, given: Json) -> Json | None:
    """Runs the script and returns its result, or None if the kernel did not begin it in time."""
    with closing(KernelLink(record["connection_file"])) as link:
        began, is_subscribed = time.monotonic(), False
        # The script does nothing after this deadline. It is a second before ours, so that we learn
        # in time if the script has begun.
        given = {**given, "begin_by": time.time() + BEGIN_SECONDS - 1}
        while not is_subscribed and time.monotonic() - began < BEGIN_SECONDS:
            link.send("control", "kernel_info_request", {})
            is_subscribed = any(
                message["channel"] == "iopub" for message in link.receive(LOOK_SECONDS)
            )
        cell = Cell(link, link.run_script(script, given))
        while not cell.reply:
            waited = time.monotonic() - began
            if not cell.has_begun and waited > BEGIN_SECONDS:
                return None
            if waited > ANSWER_SECONDS:
                raise RefusalError("kernel_busy", "the kernel began on it, and has not finished")
            for message in link.receive(LOOK_SECONDS):
                cell.take(message)
    if not cell.succeeded():
        why = f"{cell.reply.get('ename')}: {cell.reply.get('evalue')}"
        raise RefusalError("kernel_unreachable", f"the kernel could not answer ({why[:200]})")
    return cell.payload("colab_mcp")


def is_responsive(record: Json, seconds: float) -> bool:
    with closing(KernelLink(record["connection_file"])) as link:
        link.send("shell", "kernel_info_request", {})
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if any(message["channel"] == "shell" for message in link.receive(left)):
                return True
    return False
