"""Actions on a user's kernel that bypass its queue. Each one blocks briefly."""

from __future__ import annotations

import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import psutil

from ..common import disk, kernel_health, memory
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.kernel_folder import KernelFolder, kernel_process
from ..common.kernel_link import KernelLink
from ..common.refusal import RefusalError
from ..common.run import Run, has_ended
from . import kernel_script, kernels

if TYPE_CHECKING:
    from .. import protocol

START_SECONDS = 10.0
STOP_SECONDS = 5.0
# An idle kernel on a busy machine can be slow to answer, and must not be taken for a blocked one.
RESPONSE_SECONDS = 5.0
LOOK_SECONDS = 0.02
RESTARTED: protocol.State = {"cause": "kernel_restarted", "message": "its kernel was restarted"}
SHUT_DOWN: protocol.State = {"cause": "kernel_shut_down", "message": "its kernel was shut down"}


def list_all(allocation: Allocation) -> protocol.KernelList:
    folders = (it for it in kernels.folders(allocation) if it.record())
    listed = sorted(map(_describe, folders), key=lambda it: it["kernel"])
    alive = [it for it in listed if it["status"] != "shut_down"]
    return {"kernels": alive, "memory": memory.figures(), "warning": memory.warning()}


def _named(allocation: Allocation, name: str) -> KernelFolder:
    kernel = kernels.folder(allocation, name)
    if kernel.record() is None:
        raise RefusalError("kernel_not_found", f"no kernel is named `{name}`")
    return kernel


def _describe(kernel: KernelFolder) -> Json:
    record, runs = kernel.record() or {}, kernel.unfinished()
    found = {"kernel": record["name"], "status": "busy" if runs else "idle"}
    if kernels.is_dead(record):
        status = "shut_down" if record.get("dismissed") else "dead"
        return {**found, "status": status, "message": record.get("death")}
    if runs:
        found.update(kernels.describe_active(runs[0]), queued_runs=len(runs) - 1)
    if "pid" not in record:
        return {**found, "status": "starting"}
    return {**found, "pid": record["pid"], "memory_bytes": _resident(record)}


def _resident(record: Json) -> int:
    with suppress(psutil.Error):
        return int(psutil.Process(record["pid"]).memory_info().rss)
    return 0


def _started(kernel: KernelFolder) -> Json:
    """Waits until the kernel's record has a pid or says that it died, and returns the record."""
    deadline = time.monotonic() + START_SECONDS
    while True:
        record = kernel.record() or {}
        if "pid" in record or record.get("dead") or time.monotonic() > deadline:
            return record
        time.sleep(LOOK_SECONDS)


def query_namespace(
    allocation: Allocation, asked: protocol.QueryNamespace
) -> protocol.NamespaceReply:
    kernel, action = _named(allocation, asked["kernel"]), asked["action"]
    record = _started(kernel)
    if kernels.is_dead(record):
        nothing: Json = {"variables": []} if action == "variables" else {"variables_cleared": 0}
        status = _describe(kernel)["status"]
        return {"report": {**nothing, "status": status, "message": kernels.death(record)}}
    given = {"action": action, "queue": kernel.queue, "ended": disk.names(kernel.queue)}
    if runs := kernel.unfinished():
        return {"busy_with": kernels.describe_active(runs[0])}
    before = _resident(record) if "pid" in record else 0
    if action == "free_memory":
        # Forget loops' set-ups first, as the variables may be cleared even if no answer comes.
        kernel.forget_setups()
    answer = before and kernel_script.ask(record, "namespace.py", given)
    if not answer:
        if runs := kernel.unfinished():
            return {"busy_with": kernels.describe_active(runs[0])}
        message = "the kernel does not answer, though no run holds it; interrupt or restart it"
        raise RefusalError("kernel_busy", message)
    del answer["source"]
    if action == "free_memory":
        after = _resident(record)
        answer.update(memory_freed_mb=round(max(before - after, 0) / 1e6, 1), memory_bytes=after)
    return {"report": {**answer, "warning": memory.warning()}}


def interrupt(allocation: Allocation, asked: protocol.InterruptKernel) -> protocol.Interruption:
    kernel = _named(allocation, asked["kernel"])
    record, runs = kernel.record() or {}, kernel.unfinished()
    process = kernel_process(record) if "pid" in record else None
    # A run has a `message` while it waits behind work from another client. In that case interrupt
    # that work, and not the run.
    if runs and not runs[0].state().get("message"):
        runs[0].give_order(asked["id"], {"signal": "INT"})
        return {"interrupted": True, "run_id": runs[0].id, "run_status": _await_end(runs[0])}
    # Do not signal an idle kernel: it would ignore SIGINT, but its background programs would not.
    if not process or kernel_script.is_responsive(record, RESPONSE_SECONDS):
        return {"interrupted": False}
    kernel_health.send(process, signal.SIGINT)
    kernel_health.send(process, signal.SIGCONT)
    return {"interrupted": True}


def _await_end(run: Run) -> protocol.Status:
    deadline = time.monotonic() + STOP_SECONDS
    while not has_ended(run.state()) and time.monotonic() < deadline:
        time.sleep(LOOK_SECONDS)
    status: protocol.Status = run.state()["status"]
    return status


def end(allocation: Allocation, asked: protocol.EndKernel) -> protocol.EndedKernel:
    """Cancels the kernel's queued runs and ends its process, with no further call needed."""
    kernel = _named(allocation, asked["kernel"])
    reason = RESTARTED if asked["is_restart"] else SHUT_DOWN
    record = _started(kernel)
    with kernels.TURN:
        runs = kernel.unfinished()
        kernel.amend(dead=True, death_reported=True, dismissed=True)
    # Cancel from the back of the queue, or the next run would start as the first ends.
    for run in reversed(runs):
        run.give_order(f"{asked['id']}-{run.id}", {"signal": "INT", "reason": reason})
    if "pid" in record and (process := kernel_process(record)):
        # Ask the kernel to exit first, so that it flushes its files and runs its exit handlers.
        with suppress(OSError), closing(KernelLink(record["connection_file"])) as link:
            link.send("control", "shutdown_request", {"restart": False})
            kernel_health.let_exit(process)
        kernel_health.send(process, signal.SIGKILL)
    kernels.stop_keeper(kernel)
    return {"kernel_id": record["kernel_id"], "cancelled_runs": [run.id for run in runs]}
