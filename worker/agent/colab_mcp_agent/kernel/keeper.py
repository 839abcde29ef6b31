"""The process that supervises one user kernel (its keeper).

It runs the kernel's queue one cell at a time, whether or not a worker is connected.
"""

from __future__ import annotations

import math
import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from ..common import disk, kernel_health, memory
from ..common.cell import Cell
from ..common.descendants import is_alive
from ..common.disk import Json
from ..common.journal import Journal
from ..common.kernel_folder import KernelFolder, birth, kernel_process
from ..common.kernel_health import KernelLostError
from ..common.kernel_link import KernelLink, connection_info
from ..common.run import Run
from ..common.wakeup import KEEPER_PIPE, WakeupPipe
from ..sampling.sampler import KnownLogs, Sampler
from ..sampling.subject import Subject
from ..sampling.writes import KernelWrites
from .front_end import FrontEnd
from .recorder import Recorder
from .widgets import Widgets
from .work import Work

if TYPE_CHECKING:
    from .. import protocol

BUSY_SECONDS = 0.03
QUICK_SECONDS = 0.05
IDLE_SECONDS = 2.0
CONNECT_SECONDS = 90.0
STOPPED_SECONDS = 2.0
NOT_BEGUN_SECONDS = 5.0
NOT_BEGUN = (
    "the kernel has not taken it up, being busy with work that is no run's; "
    "colab_kernel can interrupt or restart it"
)
CUT_OFF = "the kernel closed its sockets, as os.execv does, and its variables are gone"


def keep(folder: str) -> None:
    _Keeper(KernelFolder(folder)).serve()


def _cancel_before_turn(run: Run, reason: Json) -> None:
    run.end(status="cancelled", **{"message": "it was cancelled before its turn", **reason})


class _Keeper:
    def __init__(self, kernel: KernelFolder) -> None:
        self._kernel = kernel
        self._record = kernel.record() or {}
        self._wakeup_pipe = WakeupPipe(os.path.join(kernel.folder, KEEPER_PIPE))
        self._link = KernelLink(self._record["connection_file"], self._wakeup_pipe.descriptor)
        self._front_end = FrontEnd(self._link, None, {})
        self._widgets = Widgets()
        self._process: psutil.Process | None = None
        self._connect_by: float | None = time.monotonic() + CONNECT_SECONDS
        self._stopped_at: float | None = None
        self._secrets: dict[str, dict[str, str]] = {}
        self._seen_orders: set[str] = set()
        # The last result of the `prelude.py` script, cached while rerunning it would change
        # nothing.
        self._prepared: Json = {}
        self._current: Run | None = None
        self._recorder: Recorder | None = None
        self._sampler: Sampler | None = None
        self._known_logs = KnownLogs()
        self._memory_kills = memory.kills()
        self._writes = KernelWrites()
        self.is_cancelled = False
        # The `cause` and `message` that came with the order to cancel.
        self._reason: Json = {}
        self._interrupt_due = False

    def serve(self) -> None:
        try:
            self._connect()
            while True:
                queued = self._review_queue()
                if queued and self._link.cut_at is None:
                    self._carry_out(queued[0])
                else:
                    self._pump(None, IDLE_SECONDS)
        except KernelLostError as lost:
            self._link.close()
            queued = self._kernel.queued()
            if queued:
                self._kernel.amend(dead=True, death_reported=True)
            elif not (self._kernel.record() or {}).get("dead"):
                self._kernel.amend(dead=True, death=str(lost))
            for run in queued:
                if run.state()["status"] == "queued":
                    run.end(status="cancelled", cause=lost.cause, message=f"it did not run: {lost}")
                self._kernel.dequeue(run)

    def _connect(self) -> None:
        if "pid" in self._record:
            self._process = kernel_process(self._record)
            if self._process is None:
                raise kernel_health.died(self._record["pid"])
        # A new iopub subscriber misses what is published before it has joined, so send requests
        # until a message arrives. Use the control channel, which answers even while an earlier cell
        # runs.
        is_subscribed = False
        while not is_subscribed:
            self._link.send("control", "kernel_info_request", {})
            is_subscribed = any(message["channel"] == "iopub" for message in self._pump(None, 0.05))
        if self._process is None:
            self._process = psutil.Process(self._prepare(None, {})["pid"])
            self._kernel.amend(pid=self._process.pid, birth=birth(self._process))
        self._link.watch()
        self._connect_by = None

    def _carry_out(self, run: Run) -> None:
        spec, secrets = run.spec(), self._secrets[run.id]
        self._current, self._reason, self._interrupt_due = run, {}, False
        self._front_end = FrontEnd(self._link, run, secrets)
        prepared = self._prepared
        lost_folder = False
        if secrets or prepared.get("start_folder") != spec["cwd"] or not self._has_folder():
            prepared = self._prepare(spec["cwd"], secrets)
            lost_folder = prepared.get("lost_folder", False)
        if self.is_cancelled:
            _cancel_before_turn(run, self._reason)
        elif "masked" in prepared:
            journal = Journal(run, spec["output_limit"], prepared["masked"])
            self._work(run, spec, journal, lost_folder=lost_folder)
        else:
            why = f"{prepared.get('evalue')}; colab_kernel can restart it"
            message = f"the kernel could not prepare for it: {why}"
            run.end(status="failed", cause="launch_failed", message=message)
        self._current, self._front_end = None, FrontEnd(self._link, None, {})
        self.is_cancelled = False
        self._forget(run)
        if secrets:
            self._prepare(None, {})

    def _work(self, run: Run, spec: Json, journal: Journal, *, lost_folder: bool) -> None:
        self._recorder = Recorder(journal, self._widgets, self._link.session_id)
        work = Work(self, run, self._recorder)
        assert self._process
        subject = Subject(self._process.pid, spec["cwd"], [], os.environ)
        self._sampler = Sampler(journal, subject, self._known_logs)
        # Record `running` first, so that a run found `queued` is certain not to have begun.
        run.update(status="running", started_at=disk.now())
        if lost_folder:
            self._recorder.remark(
                f"the kernel's folder was deleted, so it is back in {spec['cwd']}"
            )
        try:
            work.carry_out(spec, self._kernel)
        except KernelLostError as lost:
            if lost.cause == "kernel_exited":
                kernel_health.let_exit(self._process)
            # Mark the kernel's death as reported before ending the run, or the next call would
            # repeat it.
            self._kernel.amend(dead=True, death_reported=True)
            status = "cancelled" if self.is_cancelled else lost.status
            work.outcome.update({"status": status, "cause": lost.cause, "message": str(lost)})
            self._end(run, work.outcome, journal)
            raise
        self._end(run, work.outcome, journal)

    def _end(self, run: Run, outcome: protocol.State, journal: Journal) -> None:
        assert self._sampler and self._process
        figures = journal.close()
        has_written = self._writes.are_new(self._process.pid, self._prepared.get("history_thread"))
        self._sampler.finish(may_have_written=has_written)
        self._recorder = self._sampler = None
        reason = self._reason if outcome["status"] == "cancelled" else {}
        run.end(**{"request": None, "message": None, **outcome, **reason}, **figures)

    def execute(self, code: str, batch: range | None = None) -> Cell:
        assert self._current and self._recorder
        if not self._prepared:  # The last cell broke the kernel's streams.
            self._prepare(None, self._secrets[self._current.id])
        metadata = {"colab_mcp_batch": [batch.start, batch.stop]} if batch else None
        cell = Cell(self._link, self._link.execute(code, silent=False, metadata=metadata))
        self._recorder.expect(cell)
        self._follow(cell)
        self._recorder.conclude(cell)
        if not cell.reply:
            self._prepared = {}
        return cell

    def _follow(self, cell: Cell) -> None:
        assert self._current and self._recorder
        self._await_turn(cell, may_give_up=False)
        while not cell.began and not cell.is_over():
            self._pump(cell, BUSY_SECONDS)
        if not cell.began:
            return
        self._recorder.acknowledge(cell)
        try:
            # Record a cell's start only if the cell is slow. For a quick cell, the record of its
            # end implies the start, which saves a disk write.
            self._see_out(cell, until=cell.sent_at + QUICK_SECONDS)
        finally:
            if not cell.is_over():
                self._current.note(cells_started=self._current.state().get("cells_done", 0) + 1)
        self._see_out(cell, until=math.inf)

    def _see_out(self, cell: Cell, until: float) -> None:
        while not cell.is_over() and time.monotonic() < until:
            # Send a pending interrupt only now, as the kernel ignores SIGINT until the cell has
            # begun.
            if self._interrupt_due and not cell.reply:
                self._interrupt_due, cell.was_interrupted = False, True
                kernel_health.send(self._process, signal.SIGINT)
                cell.fence()
            self._pump(cell, BUSY_SECONDS)

    def ask(self, script: str, given: Json) -> Json:
        """Runs one of our scripts in the kernel. Returns its result, or else the kernel's reply."""
        cell = Cell(self._link, self._link.run_script(script, given))
        self._await_turn(cell, may_give_up=True)
        while not cell.is_over() and not self.is_cancelled:
            self._pump(cell, BUSY_SECONDS)
        return cell.payload("colab_mcp") or cell.reply

    def _await_turn(self, cell: Cell, *, may_give_up: bool) -> None:
        """Waits for the kernel to begin the cell.

        This can take long if the kernel is still running a cell from another client, or from an
        earlier supervising process that died.
        """
        told = None
        while not (cell.has_begun or cell.is_over() or (may_give_up and self.is_cancelled)):
            self._pump(cell, BUSY_SECONDS)
            if not told and self._current and time.monotonic() - cell.sent_at > NOT_BEGUN_SECONDS:
                told = self._current
                told.note(message=NOT_BEGUN)
        if told:
            told.note(message=None)

    def _prepare(self, cwd: str | None, secrets: dict[str, str]) -> Json:
        answer = self.ask("prelude.py", {"cwd": cwd, "secrets": secrets})
        self._prepared = answer if "masked" in answer else {}
        return answer

    def _has_folder(self) -> bool:
        """Whether the kernel's working directory is known to exist.

        Only Linux shows that cheaply.
        """
        link = f"/proc/{self._process and self._process.pid}/cwd"
        with suppress(OSError):
            return os.path.samefile(link, os.readlink(link))
        return False

    def _pump(self, cell: Cell | None, seconds: float) -> list[Json]:
        messages = self._link.receive(seconds)
        for message in messages:
            kind = message["header"]["msg_type"]
            if kind in ("colab_request", "input_request"):
                advice = self._front_end.asked(message)
                if advice and self._recorder:
                    self._recorder.remark(advice)
            elif kind.startswith("comm_"):
                self._widgets.take(message)
            elif self._recorder:
                self._recorder.take(message)
            if cell:
                cell.take(message)
        if self._recorder:
            self._recorder.publish()
        if self._sampler:
            self._sampler.tick()
        if self._wakeup_pipe.drain():
            self._review_queue()
        self._front_end.expire()
        # Check the process only once no messages come, so that a dying kernel's output is kept.
        if not messages and self._process:
            self._examine(self._process)
        if self._connect_by and not connection_info(self._record["connection_file"]):
            raise KernelLostError("kernel_died", "the kernel was shut down as it started")
        if self._connect_by and time.monotonic() > self._connect_by:
            silent = f"the kernel did not answer within {CONNECT_SECONDS:.0f} s"
            raise KernelLostError("kernel_unreachable", silent)
        return messages

    def _examine(self, process: psutil.Process) -> None:
        now = time.monotonic()
        if not is_alive(process):
            ran_out = memory.kills() > self._memory_kills
            raise kernel_health.died(
                process.pid, killed=self.is_cancelled, ran_out_of_memory=ran_out
            )
        if self._link.cut_at and now - self._link.cut_at > kernel_health.EXIT_SECONDS:
            kernel_health.send(process, signal.SIGKILL)
            raise KernelLostError("kernel_died", CUT_OFF)
        is_stopped = self._current and kernel_health.is_stopped(process)
        self._stopped_at = (self._stopped_at or now) if is_stopped else None
        if self._stopped_at and now - self._stopped_at > STOPPED_SECONDS:
            self._stopped_at = None
            kernel_health.send(process, signal.SIGCONT)
            if self._recorder:
                self._recorder.remark("a signal had stopped the kernel, so it was continued")

    def _review_queue(self) -> list[Run]:
        """Notes newly queued runs, obeys requests such as cancel, and returns the runs left."""
        queued = self._kernel.queued()
        for run in queued:
            if run.id not in self._secrets:
                self._secrets[run.id] = self._kernel.take_secrets(run)
            for order in run.new_orders(self._seen_orders):
                reason = order.get("reason", {})
                if "request" in order:
                    self._front_end.answered(order["request"], order.get("error"))
                elif self._current and run.id == self._current.id:
                    self.is_cancelled = self._interrupt_due = True
                    self._reason.update(reason)
                    if order["signal"] == "KILL":
                        kernel_health.send(self._process, signal.SIGKILL)
                else:
                    _cancel_before_turn(run, reason)
                    self._forget(run)
                    break
        return [run for run in queued if run.id in self._secrets]

    def _forget(self, run: Run) -> None:
        self._kernel.dequeue(run)
        del self._secrets[run.id]
