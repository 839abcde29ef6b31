"""Dispatches the worker's requests, after checking that each is meant for this machine."""

from __future__ import annotations

import asyncio
import atexit
import shutil
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from ..common import descendants, disk, journal_space, wakeup
from ..common.allocation import Allocation
from ..common.attachments import Attachments
from ..common.disk import Json
from ..common.refusal import RefusalError
from ..common.run import Run, has_ended
from . import keepers, kernels, pages, processes

if TYPE_CHECKING:
    from .. import protocol
    from ..protocol import Answer

    AnyHandler = protocol.Handler[Any, Any]

# The operations whose answers are cached by call id. If a resent request ran again, each of these
# would either act twice or give a different answer.
REMEMBERED: tuple[protocol.Name, ...] = (
    "adopt_kernel",
    "end_kernel",
    "interrupt_kernel",
    "list_kernels",
    "query_namespace",
    "signal",
    "stacks",
    "sync_discard",
    "sync_flush_drive",
    "sync_mark",
    "sync_peer_stop",
    "sync_reset",
)
CALLS_REMEMBERED = 128
LEAVE_SECONDS, LEAVE_LOOKS = 5.0, 250


class Operations:
    """Handles the worker's requests. A resent request acts only once, and gets the same answer."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._watch = pages.Watch(allocation.path(wakeup.AGENT_PIPES))
        self._fork_server = keepers.ForkServer()
        self._calls: dict[str, asyncio.Future[Answer[Json]]] = {}
        self._handlers: protocol.Handlers = {
            "probe": self.op_probe,
            "inspect": self.op_inspect,
            "background": self.op_background,
            "leave": self.op_leave,
            "submit_process": self.op_submit_process,
            "submit_cells": self.op_submit_cells,
            "poll": self.op_poll,
            "read_journal": self.op_read_journal,
            "free_journal": self.op_free_journal,
            "signal": self.op_signal,
            "stacks": self.op_stacks,
            "answer_request": self.op_answer_request,
            "adopt_kernel": self.op_adopt_kernel,
            "list_kernels": self.op_list_kernels,
            "query_namespace": self.op_query_namespace,
            "interrupt_kernel": self.op_interrupt_kernel,
            "end_kernel": self.op_end_kernel,
        }

    @cached_property
    def _file_handlers(self) -> protocol.FileHandlers:
        from ..files.operations import FileOperations  # Not needed to start a session.

        return FileOperations(self._allocation).handlers

    async def perform(self, request: Json, buffers: list[bytes]) -> Answer[Json]:
        self._allocation.check(request["fingerprint"])
        if request["operation"] not in REMEMBERED:
            return await self._carry_out(request, buffers)
        call = request["call"]
        if call not in self._calls:
            self._calls = dict([*self._calls.items()][1 - CALLS_REMEMBERED :])
            self._calls[call] = asyncio.ensure_future(self._carry_out(request, buffers))
        return await self._calls[call]

    async def _carry_out(self, request: Json, buffers: list[bytes]) -> Answer[Json]:
        is_on_files = request["operation"] not in self._handlers
        table = self._file_handlers if is_on_files else self._handlers
        handler = cast("dict[str, AnyHandler]", table)[request["operation"]]
        attached = Attachments(buffers, request.get("secrets", {}))
        result, content = await handler(request["arguments"], attached)
        return {"result": result}, content

    def _run(self, run_id: str) -> Run:
        return Run(self._allocation.folder, run_id)

    def _unfinished(self) -> list[Run]:
        runs = map(self._run, disk.names(self._allocation.path("runs")))
        return [run for run in runs if run.is_unfinished()]

    def status(self) -> Json:
        return {
            "root": self._allocation.root,
            "python": sys.executable,
            "installer": processes.installer(),
            "unfinished": len(self._unfinished()),
        }

    async def op_probe(self, _asked: protocol.Probe, _: Attachments) -> Answer[protocol.Nothing]:
        return {}, []

    async def op_inspect(
        self, asked: protocol.Inspect, _: Attachments
    ) -> Answer[protocol.MachineReport]:
        from . import machine  # Slow to import, and not needed to start a session.

        arguments = (self._allocation.root, asked["tools"], asked["process_limit"])
        return await asyncio.to_thread(machine.describe, *arguments), []

    async def op_background(
        self, asked: protocol.FindBackgroundWork, _: Attachments
    ) -> Answer[protocol.BackgroundWork]:
        from . import background  # Not needed to start a session.

        busy = await asyncio.to_thread(background.busy_program, self._allocation, asked["seconds"])
        return {"program": busy}, []

    async def op_leave(self, _asked: protocol.Leave, _: Attachments) -> Answer[protocol.OurKernels]:
        atexit.register(self._delete_private_folder)
        for run in self._unfinished():
            run.give_order(f"leave-{run.id}", {"signal": "KILL"})
        for _look in range(LEAVE_LOOKS):
            if all(has_ended(keepers.checked_state(run)) for run in self._unfinished()):
                break
            await asyncio.sleep(LEAVE_SECONDS / LEAVE_LOOKS)
        return {"kernel_ids": kernels.ids(self._allocation)}, []

    def _delete_private_folder(self) -> None:
        """Runs as the control kernel exits, which is the last of our kernels to do so."""
        for kernel in kernels.folders(self._allocation):
            kernels.stop_keeper(kernel)
        shutil.rmtree(self._allocation.folder, ignore_errors=True)

    async def op_submit_process(
        self, asked: protocol.SubmitProcess, attached: Attachments
    ) -> Answer[protocol.Page]:
        run = self._run(asked["poll"]["run"])
        if _is_new(run):
            processes.start(
                self._allocation, self._fork_server, run, asked["work"], attached.secrets
            )
        self._delete_journals(asked["copied_runs"])
        return await self.op_poll(asked["poll"], attached)

    async def op_submit_cells(
        self, asked: protocol.SubmitCells, attached: Attachments
    ) -> Answer[protocol.Page]:
        run = self._run(asked["poll"]["run"])
        if _is_new(run):
            kernels.execute(self._allocation, run, asked["work"], attached.secrets)
        self._delete_journals(asked["copied_runs"])
        return await self.op_poll(asked["poll"], attached)

    async def op_poll(self, asked: protocol.Poll, _: Attachments) -> Answer[protocol.Page]:
        run = self._run(asked["run"])
        if run.exists():
            kernels.end_unqueued(self._allocation, run)
        return await pages.poll(self._watch, run, asked)

    async def op_read_journal(
        self, asked: protocol.ReadJournal, _: Attachments
    ) -> Answer[protocol.JournalPiece]:
        return await asyncio.to_thread(pages.read, self._run(asked["run"]), asked)

    async def op_free_journal(
        self, asked: protocol.FreeJournal, _: Attachments
    ) -> Answer[protocol.Nothing]:
        if copied := asked["copied"]:
            await asyncio.to_thread(journal_space.free_start, self._run(asked["run"]), copied)
        else:
            await asyncio.to_thread(self._delete_journals, [asked["run"]])
        return {}, []

    def _delete_journals(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            journal_space.delete(self._run(run_id))

    async def op_signal(
        self, asked: protocol.SendSignal, _: Attachments
    ) -> Answer[protocol.StatusBefore]:
        run = self._run(asked["run"])
        state = pages.state_of(run)
        if not has_ended(state):
            order = {"signal": asked["signal"], "grace": asked["grace"]}
            run.give_order(asked["id"], {**order, "program_only": asked.get("program_only")})
        elif state["status"] == "lost":
            # The run's supervising process is dead, but its command may well be running still.
            orphans = await asyncio.to_thread(descendants.find, run.id, None)
            descendants.send(orphans, asked["signal"])
        return {"status": state["status"]}, []

    async def op_stacks(
        self, asked: protocol.DumpStacks, attached: Attachments
    ) -> Answer[protocol.Stacks]:
        from . import stacks  # Not needed to start a session.

        run, secrets = self._run(asked["run"]), list(attached.secrets.values())
        return {"text": await stacks.dump(self._allocation, run, asked["wait"], secrets)}, []

    async def op_answer_request(
        self, asked: protocol.AnswerRequest, _: Attachments
    ) -> Answer[protocol.Nothing]:
        run = self._run(asked["run"])
        if not has_ended(pages.state_of(run)):
            order = {"request": asked["request"], "error": asked["failure"]}
            run.give_order(f"answer-{asked['request']}", order)
        return {}, []

    async def op_adopt_kernel(
        self, asked: protocol.AdoptKernel, _: Attachments
    ) -> Answer[protocol.AdoptedKernel]:
        return kernels.adopt(self._allocation, asked["kernel"], asked["kernel_id"]), []

    async def op_list_kernels(
        self, _asked: protocol.ListKernels, _: Attachments
    ) -> Answer[protocol.KernelList]:
        from . import kernel_actions  # Imported late, as it is not needed to start a session.

        return await asyncio.to_thread(kernel_actions.list_all, self._allocation), []

    async def op_query_namespace(
        self, asked: protocol.QueryNamespace, _: Attachments
    ) -> Answer[protocol.NamespaceReply]:
        from . import kernel_actions

        return await asyncio.to_thread(kernel_actions.query_namespace, self._allocation, asked), []

    async def op_interrupt_kernel(
        self, asked: protocol.InterruptKernel, _: Attachments
    ) -> Answer[protocol.Interruption]:
        from . import kernel_actions

        return await asyncio.to_thread(kernel_actions.interrupt, self._allocation, asked), []

    async def op_end_kernel(
        self, asked: protocol.EndKernel, _: Attachments
    ) -> Answer[protocol.EndedKernel]:
        from . import kernel_actions

        return await asyncio.to_thread(kernel_actions.end, self._allocation, asked), []


def _is_new(run: Run) -> bool:
    """Whether the run is not a resend. Raises the original error if it was refused before."""
    if not run.exists():
        return True
    if refusal := pages.state_of(run).get("refusal"):
        raise RefusalError(**refusal)
    return False
