"""The keeper of one user kernel: runs its queue, one cell at a time, whoever is watching."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

import psutil

from . import disk
from .bell import Bell
from .cell import Cell
from .descendants import is_alive
from .disk import Json
from .front_end import FrontEnd
from .journal import Journal
from .kernel_folder import KernelFolder, birth, kernel_process
from .kernel_link import KernelLink
from .run import Run

BUSY_SECONDS = 0.03
IDLE_SECONDS = 2.0
CONNECT_SECONDS = 90.0
EXIT_SECONDS = 5.0
RUN_PRELUDE = (
    "__import__('builtins').exec(__import__('IPython').get_ipython().kernel"
    ".get_parent('shell')['metadata']['colab_mcp']['source'], {})"
)


class KernelLostError(Exception):
    def __init__(self, cause: str, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.cause = cause
        self.status = status


def keep(folder: str) -> None:
    _Keeper(KernelFolder(folder)).serve()


class _Keeper:
    def __init__(self, kernel: KernelFolder) -> None:
        self._kernel = kernel
        self._record = kernel.record() or {}
        self._bell = Bell(os.path.join(kernel.folder, "bell"))
        self._link = KernelLink(self._record["connection_file"], self._bell.descriptor)
        self._front_end = FrontEnd(self._link, None, {})
        self._process: psutil.Process | None = None
        self._connect_by: float | None = time.monotonic() + CONNECT_SECONDS
        self._secrets: dict[str, dict[str, str]] = {}
        self._seen_orders: set[str] = set()
        # The last prelude's answer, for as long as another would change nothing.
        self._prepared: Json = {}
        self._current: Run | None = None
        self._cancelled = False
        self._interrupt_due = False
        with open(os.path.join(os.path.dirname(__file__), "prelude.py"), encoding="utf-8") as file:
            self._prelude_source = file.read()

    def serve(self) -> None:
        try:
            self._connect()
            while True:
                self._review_queue()
                if queued := self._kernel.queued():
                    self._carry_out(queued[0])
                else:
                    self._pump(None, IDLE_SECONDS)
        except KernelLostError as lost:
            self._link.close()
            queued = self._kernel.queued()
            if queued or not self._process:
                self._kernel.amend(dead=True, death_reported=bool(queued))
            for run in queued:
                if run.state()["status"] == "queued":
                    run.end("cancelled", cause=lost.cause, message=f"it did not run: {lost}")
                self._kernel.dequeue(run)

    def _connect(self) -> None:
        if "pid" in self._record:
            self._process = kernel_process(self._record)
            if self._process is None:
                raise _died()
        # A new subscriber misses what is published before it has joined. Control answers even
        # while a dead keeper's cell still runs.
        heard = False
        while not heard:
            self._link.send("control", "kernel_info_request", {})
            heard = any(message["channel"] == "iopub" for message in self._pump(None, 0.05))
        if self._process is None:
            self._process = psutil.Process(self._prelude(None, {})["pid"])
            self._kernel.amend(pid=self._process.pid, birth=birth(self._process))
        self._connect_by = None

    def _carry_out(self, run: Run) -> None:
        self._review_queue()
        if run.id not in self._secrets:
            return  # It was cancelled just now.
        spec, secrets = run.spec(), self._secrets[run.id]
        self._current, self._cancelled, self._interrupt_due = run, False, False
        self._front_end = FrontEnd(self._link, run, secrets)
        prepared = self._prepared
        if secrets or not prepared or not self._is_in(spec["cwd"]):
            prepared = self._prelude(spec["cwd"], secrets)
        journal = Journal(run, spec["output_limit"], prepared.get("masked", ()))
        try:
            if self._cancelled:
                outcome = {"status": "cancelled", "message": "it was cancelled before its turn"}
            elif "masked" in prepared:
                outcome = self._run_cells(run, spec, journal)
            else:
                message = f"the kernel could not prepare for it: {prepared.get('evalue')}"
                outcome = {"status": "failed", "cause": "launch_failed", "message": message}
        except KernelLostError as lost:
            # Before the end is announced, or the next call would report this death again.
            self._kernel.amend(dead=True, death_reported=True)
            status = "cancelled" if self._cancelled else lost.status
            run.end(status, cause=lost.cause, message=str(lost), **journal.close())
            raise
        run.end(request=None, **outcome, **journal.close())
        self._current, self._front_end = None, FrontEnd(self._link, None, {})
        self._cancelled = False
        self._forget(run)
        if secrets:
            self._prelude(None, {})

    def _run_cells(self, run: Run, spec: Json, journal: Journal) -> Json:
        # Said first, so that a run found `queued` is certain not to have begun.
        run.update(status="running", started_at=disk.now(), active_run_id=None)
        outcome: Json = {"status": "succeeded"}
        for index, code in enumerate(spec["cells"]):
            if self._cancelled:
                return {**outcome, "status": "cancelled"}
            journal.event("cell", index=index)
            cell = Cell(self._link, self._link.execute(code, silent=False), journal)
            self._follow(cell)
            if not cell.reply:
                self._prepared = {}
            journal.flush()
            journal.event("cell_end", execution_count=cell.count, ok=cell.succeeded())
            outcome["cells_done"] = index + 1
            is_last = index + 1 == len(spec["cells"])
            if not cell.succeeded() and outcome["status"] == "succeeded":
                status = "cancelled" if self._cancelled else "failed"
                outcome.update(status=status, failed_cell=index, **_failure(cell, journal))
            if (leaving := cell.payload("ask_exit")) and not leaving.get("keepkernel"):
                self._let_exit()
                status = outcome["status"] if is_last else "failed"
                message = "the cell ended its kernel, whose variables are gone"
                raise KernelLostError("kernel_exited", message, status)
            if is_last or (not cell.succeeded() and spec["stop_on_error"]):
                break
            run.note(cells_done=index + 1)
        return outcome

    def _prelude(self, cwd: str | None, secrets: dict[str, str]) -> Json:
        """The prelude's answer, or the reply that says why there is none."""
        metadata = {"colab_mcp": {"cwd": cwd, "secrets": secrets, "source": self._prelude_source}}
        sent = self._link.execute(RUN_PRELUDE, silent=True, metadata=metadata)
        cell = Cell(self._link, sent, None)
        # It can wait for long, behind the cell of a keeper that died.
        while not cell.is_over() and not self._cancelled:
            self._pump(cell, BUSY_SECONDS)
        self._prepared = cell.payload("colab_mcp") or {}
        return self._prepared or cell.reply

    def _is_in(self, folder: str) -> bool:
        """Whether the kernel is known to be in this folder, which only Linux tells cheaply."""
        with suppress(OSError):
            return os.path.samefile(f"/proc/{self._process and self._process.pid}/cwd", folder)
        return False

    def _follow(self, cell: Cell) -> None:
        while not cell.is_over():
            self._pump(cell, BUSY_SECONDS)
            # Until the cell has begun, the kernel would ignore the signal.
            if self._interrupt_due and cell.began and not cell.reply:
                self._interrupt_due = False
                self._signal(signal.SIGINT)
                cell.fence()

    def _let_exit(self) -> None:
        """A kernel that has stopped serving lives on for as long as any thread of it does."""
        deadline = time.monotonic() + EXIT_SECONDS
        while self._process and is_alive(self._process) and time.monotonic() < deadline:
            time.sleep(BUSY_SECONDS)
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        """As Jupyter does: to the whole group, so that a `!command` stops too."""
        if self._process and is_alive(self._process):
            pid = self._process.pid
            with suppress(ProcessLookupError):
                (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)

    def _pump(self, cell: Cell | None, seconds: float) -> list[Json]:
        messages = self._link.receive(seconds)
        for message in messages:
            if message["header"]["msg_type"] == "colab_request":
                self._front_end.asked(message)
            elif cell:
                cell.take(message)
        if messages and self._current:
            self._current.announce()
        if self._bell.hear():
            self._review_queue()
        self._front_end.expire()
        # Only once it is quiet, so that a kernel's last words are kept.
        if not messages and self._process and not is_alive(self._process):
            raise _died(killed=self._cancelled)
        if self._connect_by and not os.path.exists(self._record["connection_file"]):
            raise KernelLostError("kernel_died", "the kernel was shut down as it started")
        if self._connect_by and time.monotonic() > self._connect_by:
            silent = f"the kernel did not answer within {CONNECT_SECONDS:.0f} s"
            raise KernelLostError("kernel_unreachable", silent)
        return messages

    def _review_queue(self) -> None:
        """Takes in new runs, and obeys the orders given to any."""
        for run in self._kernel.queued():
            if run.id not in self._secrets:
                self._secrets[run.id] = self._kernel.take_secrets(run)
            for order in run.new_orders(self._seen_orders):
                if "request" in order:
                    self._front_end.answered(order["request"], order.get("error"))
                elif self._current and run.id == self._current.id:
                    self._cancelled = self._interrupt_due = True
                    if order["signal"] == "KILL":
                        self._signal(signal.SIGKILL)
                else:
                    run.end("cancelled", message="it was cancelled before its turn")
                    self._forget(run)
                    break

    def _forget(self, run: Run) -> None:
        self._kernel.dequeue(run)
        del self._secrets[run.id]


def _died(*, killed: bool = False) -> KernelLostError:
    how = "was killed" if killed else "died, often for want of memory,"
    return KernelLostError("kernel_died", f"the kernel {how} and its variables are gone")


def _failure(cell: Cell, journal: Journal) -> Json:
    if not cell.reply:
        message = "the kernel dropped the cell with no reply, as when sys.stdout is left closed"
        return {"cause": "no_reply", "message": message}
    keys = ("ename", "evalue")
    return {"exception": {key: str(journal.mask(cell.reply.get(key, "")))[:500] for key in keys}}
