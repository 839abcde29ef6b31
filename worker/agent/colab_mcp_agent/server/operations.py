"""What a worker may ask for. Each request is guarded, then carried out, in one message."""

from __future__ import annotations

import asyncio
import sys
from functools import cached_property
from typing import TYPE_CHECKING

from ..common import descendants, disk, journal_space, wakeup
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.refusal import RefusalError
from ..common.run import Run, has_ended
from . import keepers, kernels, pages, processes
from .pages import Answer

if TYPE_CHECKING:
    from ..files.operations import FileOperations

# A second try at one of these would act again, or would answer from what the first one left.
REMEMBERED = (
    "adopt_kernel",
    "kernel",
    "order",
    "sync_discard",
    "sync_flush_drive",
    "sync_mark",
    "sync_peer_stop",
    "sync_reset",
)
CALLS_REMEMBERED = 128
LEAVE_SECONDS, LEAVE_LOOKS = 5.0, 250


class Operations:
    """A request may be sent again. It then acts only once, and gets the same answer."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._watch = pages.Watch(allocation.path(wakeup.AGENT_PIPES))
        self._fork_server = keepers.ForkServer()
        self._calls: dict[str, asyncio.Future[Answer]] = {}

    async def perform(self, request: Json, given: list[bytes]) -> Answer:
        self._allocation.check(request["fingerprint"])
        if request["operation"] not in REMEMBERED:
            return await self._carry_out(request, given)
        call = request["call"]
        if call not in self._calls:
            self._calls = dict([*self._calls.items()][1 - CALLS_REMEMBERED :])
            self._calls[call] = asyncio.ensure_future(self._carry_out(request, given))
        return await self._calls[call]

    async def _carry_out(self, request: Json, given: list[bytes]) -> Answer:
        asked = request["arguments"]
        name = "op_" + request["operation"]
        moves_files = name.startswith("op_sync_")
        try:
            lease = self._lease(request) if request.get("lease") else {}
        except OSError:
            # A disk too full for a new lease must not keep its files from being fetched or deleted.
            if not (moves_files and request["lease"]["issue"]):
                raise
            lease = {}
        if moves_files:
            result, buffers = await getattr(self._files, name)(asked, given)
        else:
            result, buffers = await getattr(self, name)(asked)
        return {"result": result, **lease}, buffers

    @cached_property
    def _files(self) -> FileOperations:
        from ..files.operations import FileOperations  # No part of starting a session.

        return FileOperations(self._allocation)

    def _lease(self, request: Json) -> Json:
        token, asked = request["lease"]["token"], request["arguments"]
        if request["lease"]["issue"]:
            is_probe = request["operation"] == "probe"
            return {"lease_expires_at": self._allocation.issue_lease(token, is_probe=is_probe)}
        try:
            return {"lease_expires_at": self._allocation.accept_lease(token)}
        except RefusalError:
            # A repeat of work that was accepted must not be told that it never ran.
            if "run" in asked and self._run(asked).exists():
                return {}
            raise

    def _run(self, asked: Json) -> Run:
        return Run(self._allocation.folder, asked["run"])

    def _unfinished(self) -> list[Run]:
        runs = (self._run({"run": name}) for name in disk.names(self._allocation.path("runs")))
        return [run for run in runs if run.is_unfinished()]

    def status(self) -> Json:
        return {
            "root": self._allocation.root,
            "python": sys.executable,
            "installer": processes.installer(),
            "unfinished": len(self._unfinished()),
        }

    async def op_probe(self, _asked: Json) -> Answer:
        """Does nothing beyond the guard."""
        return {}, []

    async def op_adopt_kernel(self, asked: Json) -> Answer:
        return kernels.adopt(self._allocation, asked["kernel"], asked["kernel_id"]), []

    async def op_kernel(self, asked: Json) -> Answer:
        from . import kernel_actions  # No part of starting a session.

        arguments = (self._allocation, asked["action"], asked["kernel"], asked["id"])
        return await asyncio.to_thread(kernel_actions.perform, *arguments), []

    async def op_submit(self, asked: Json) -> Answer:
        """Starts a run and polls it, so that short work costs one round trip."""
        run = self._run(asked)
        if not run.exists():
            if "argv" in asked["work"]:
                processes.start(self._allocation, self._fork_server, run, asked["work"])
            else:
                kernels.execute(self._allocation, run, asked["work"])
        elif refusal := pages.state_of(run).get("refusal"):
            raise RefusalError(**refusal)
        self._delete_journals(asked.get("copied_runs", []))
        return await self.op_poll({**asked["poll"], "run": run.id})

    async def op_poll(self, asked: Json) -> Answer:
        run = self._run(asked)
        if run.exists():
            kernels.end_unqueued(self._allocation, run)
        return await pages.poll(self._watch, run, asked)

    async def op_read(self, asked: Json) -> Answer:
        return await asyncio.to_thread(pages.read, self._run(asked), asked)

    async def op_free_journal(self, asked: Json) -> Answer:
        """Frees the part of a journal that is at home: up to `copied`, or else all of it."""
        if copied := asked.get("copied"):
            await asyncio.to_thread(journal_space.free_start, self._run(asked), copied)
        else:
            await asyncio.to_thread(self._delete_journals, [asked["run"]])
        return {}, []

    def _delete_journals(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            journal_space.delete(self._run({"run": run_id}))

    async def op_order(self, asked: Json) -> Answer:
        """Passes a signal, or the answer to a request, to the run's keeper."""
        run, order = self._run(asked), asked["order"]
        state = pages.state_of(run)
        if not has_ended(state):
            run.give_order(asked["id"], order)
        elif state["status"] == "lost" and "signal" in order:
            # Its keeper is dead, but it may well be running still.
            orphans = await asyncio.to_thread(descendants.find, run.id, None)
            descendants.send(orphans, order["signal"])
        return {"status": state["status"]}, []

    async def op_leave(self, _asked: Json) -> tuple[list[str], list[bytes]]:
        """Ends our processes on a machine that is to stay, and names our kernels."""
        for run in self._unfinished():
            run.give_order(f"leave-{run.id}", {"signal": "KILL"})
        for _ in range(LEAVE_LOOKS):
            if all(has_ended(keepers.checked_state(run)) for run in self._unfinished()):
                break
            await asyncio.sleep(LEAVE_SECONDS / LEAVE_LOOKS)
        return kernels.ids(self._allocation), []

    async def op_background(self, asked: Json) -> Answer:
        from . import background  # No part of starting a session.

        busy = await asyncio.to_thread(background.busy_program, self._allocation, asked["seconds"])
        return {"program": busy}, []

    async def op_inspect(self, asked: Json) -> Answer:
        from . import machine  # Slow to import, and no part of starting a session.

        arguments = (self._allocation.root, asked["tools"], asked["process_limit"])
        return await asyncio.to_thread(machine.describe, *arguments), []
