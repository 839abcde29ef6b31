"""The agent's side of a user kernel: records runs, and queues them for its supervising process."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from typing import TYPE_CHECKING

from ipykernel.connect import get_connection_file

from ..common import disk, wakeup
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.kernel_folder import KernelFolder, is_living
from ..common.kernel_link import connection_info
from ..common.refusal import RefusalError
from ..common.run import Run, has_ended
from . import keepers

if TYPE_CHECKING:
    from .. import protocol

# Keeps a run from being queued while a thread is ending its kernel.
TURN = threading.Lock()


def adopt(allocation: Allocation, name: str, kernel_id: str) -> protocol.AdoptedKernel:
    """Assigns this new kernel to `name`, unless the name already has a live kernel.

    If two workers race, the reply tells the loser to shut its kernel down.
    """
    kernel = folder(allocation, name)
    record = kernel.record()
    if record and not is_dead(record):
        return {"kernel_id": record["kernel_id"]}
    process = Run(allocation.folder, kernel_id)
    is_process = process.exists()
    file = process.path("script", "connection.json") if is_process else connection_file(kernel_id)
    if not connection_info(file):
        raise RefusalError("kernel_unreachable", f"cannot read the connection file {file}")
    os.makedirs(kernel.folder, exist_ok=True)
    stop_keeper(kernel)
    with keepers.lock_if_no_keeper(kernel.folder) as lock:
        if lock is None:
            raise RefusalError("kernel_not_started", "the last kernel's keeper is still at work")
        kernel.forget_setups()
        kernel.set_record({"name": name, "kernel_id": kernel_id, "connection_file": file})
        _launch(kernel, lock)
    return {"kernel_id": kernel_id, "replaced": record["kernel_id"] if record else None}


def execute(
    allocation: Allocation, run: Run, asked: protocol.Cells, secrets: dict[str, str]
) -> None:
    # Recreate the root folder if a cell deleted it, as no cell or command could run without it.
    if not os.path.isdir(allocation.root):
        os.makedirs(allocation.root, exist_ok=True)
    with TURN:
        _enqueue(allocation, run, asked, secrets)


def _enqueue(
    allocation: Allocation, run: Run, asked: protocol.Cells, secrets: dict[str, str]
) -> None:
    cwd = allocation.directory(asked["cwd"])
    kernel = folder(allocation, asked["kernel"])
    record = kernel.record()
    if record and is_dead(record) and not record.get("death_reported"):
        # Store the refusal with the run. The kernel's death is reported only once, so a resend of
        # this run would otherwise go to a new, empty kernel.
        refusal = RefusalError("kernel_restarted", death(record))
        run.create_unstarted(f"it did not run: {refusal}", refusal=refusal.body)
        kernel.amend(death_reported=True)
        raise refusal
    if not record or is_dead(record):
        raise RefusalError("kernel_not_started", "no live kernel has this name")
    with keepers.lock_if_no_keeper(kernel.folder) as lock:
        if lock is not None:
            _launch(kernel, lock)

    keeper = os.path.relpath(kernel.folder, allocation.folder)
    if not run.create({**asked, "cwd": cwd}, keeper):
        return
    try:
        kernel.enqueue(run, secrets)
    except OSError as error:
        run.end(
            status="cancelled", cause="never_started", message=f"it could not be queued: {error}"
        )
    wakeup.send(os.path.join(kernel.folder, wakeup.KEEPER_PIPE), run.id)


def end_unqueued(allocation: Allocation, run: Run) -> None:
    """Ends a run if an agent created its folder but died before adding it to the kernel's queue."""
    if not run.is_unfinished():
        return
    state = run.state()
    kernel = KernelFolder(allocation.path(state["keeper"]))
    if state["status"] != "queued" or kernel.record() is None:
        return
    # Check the queue before the state, as a run is marked ended before it leaves the queue.
    if not kernel.holds(run) and not has_ended(run.state()):
        run.end(
            status="cancelled", cause="never_started", message="the agent died before queueing it"
        )


def describe_active(run: Run) -> protocol.ActiveRun:
    """Names the run that occupies a kernel, for callers that are waiting for that kernel."""
    return {"active_run_id": run.id, "active_run_label": run.spec().get("title")}


def with_active_run(run: Run, state: Json) -> Json:
    """Adds to a queued run's state the id and label of the run that occupies its kernel."""
    # Drop any `active_run_*` fields that an older version of the agent stored.
    state = {key: value for key, value in state.items() if not key.startswith("active_run_")}
    if state["status"] == "queued":
        first = KernelFolder(os.path.join(run.private, state["keeper"])).unfinished(1)
        if first and first[0].id != run.id:
            state.update(describe_active(first[0]))
    return state


def death(record: Json) -> str:
    return str(record.get("death") or "the kernel has ended, and its variables are gone")


def ids(allocation: Allocation) -> list[str]:
    records = (kernel.record() for kernel in folders(allocation))
    return [record["kernel_id"] for record in records if record]


def folders(allocation: Allocation) -> list[KernelFolder]:
    names = disk.names(allocation.path("kernels"))
    return [KernelFolder(allocation.path("kernels", name)) for name in names]


def folder(allocation: Allocation, name: str) -> KernelFolder:
    return KernelFolder(allocation.path("kernels", hashlib.sha256(name.encode()).hexdigest()[:16]))


def connection_file(kernel_id: str) -> str:
    """The path of a kernel's connection file. Jupyter keeps them all in one folder."""
    return os.path.join(os.path.dirname(get_connection_file()), f"kernel-{kernel_id}.json")


def is_dead(record: Json) -> bool:
    return bool(record.get("dead")) or ("pid" in record and not is_living(record))


def stop_keeper(kernel: KernelFolder) -> None:
    """Wakes a dead kernel's supervising process (keeper), and waits up to 2 s for it to exit.

    An idle keeper checks its kernel only now and then. Blocking is fine, as this is rare and brief.
    """
    wakeup.send(os.path.join(kernel.folder, wakeup.KEEPER_PIPE), "dead")
    for _ in range(100):
        with keepers.lock_if_no_keeper(kernel.folder) as lock:
            if lock is not None:
                return
        time.sleep(0.02)


def _launch(kernel: KernelFolder, lock: int) -> None:
    # End the runs of the previous supervising process (keeper). Once the new keeper holds the lock,
    # they would look alive for ever.
    for run in kernel.queued():
        keepers.abandon(run)
        kernel.dequeue(run)
    keepers.launch_for_kernel(kernel.folder, lock)
