"""Executes one run on a kernel: its cells in order, or its loop in batches."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Protocol, cast

from ..common import disk
from ..common.cell import Cell
from ..common.disk import Json
from ..common.kernel_folder import KernelFolder
from ..common.kernel_health import KernelLostError
from ..common.run import Run
from . import downloads
from .recorder import Recorder

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .. import protocol

NO_REPLY = "the kernel dropped the cell with no reply, as when sys.stdout is left closed"
NO_LOOP = "the kernel did not run the body as a loop; restart it with colab_kernel"
CAUGHT = "the cell was interrupted and raised nothing, so it may have done only part of its work"
EXIT_IGNORED = "IPython ignores exit() with a status, so the cell went on; sys.exit() stops a cell"
SHOWN = "a cell showed an error without raising it, as `%run` does when its script fails"
EXITED = "a cell called sys.exit(0), so the later cells were not run"
SETUP, BODY = 0, 1
# If many commands fail, only this many of the first and of the last are named.
COMMANDS_AT_EACH_END = 3


def _is_clean_exit(error: Json) -> bool:
    """Whether this is `sys.exit()` or `sys.exit(0)`, which papermill takes for a success."""
    return error.get("ename") == "SystemExit" and error.get("evalue") in ("", "0")


class Keeper(Protocol):
    is_cancelled: bool

    def execute(self, code: str, batch: range | None = None) -> Cell:
        """Runs a user's code to its end."""

    def ask(self, script: str, given: Json) -> Json:
        """Runs one of our scripts in the kernel, and returns its result."""


class Work:
    """Executes a run. `outcome` collects its final state, and is valid even if the kernel dies."""

    def __init__(self, keeper: Keeper, run: Run, recorder: Recorder) -> None:
        self._keeper = keeper
        self._run = run
        self._recorder = recorder
        self._open: int | None = None
        self.outcome: protocol.State = {"status": "succeeded"}

    def carry_out(self, spec: Json, kernel: KernelFolder) -> None:
        try:
            if "loop" in spec:
                self._loop(spec["cells"], spec["loop"], kernel)
            else:
                self._cells(spec["cells"], spec["stop_on_error"], spec.get("may_raise", []))
        except KernelLostError:
            self._fail({})
            self._end("cancelled" if self._keeper.is_cancelled else "failed")
            raise

    def _cells(self, cells: list[str], stop_on_error: bool, may_raise: list[int]) -> None:
        for index, code in enumerate(cells):
            if self._is_cancelled():
                return
            self._begin(index)
            cell = self._execute(code)
            is_last = index + 1 == len(cells)
            exits = _is_clean_exit(cell.reply) and index not in may_raise
            is_well = self._finish(cell, may_raise=exits or index in may_raise, is_last=is_last)
            self._heed_exit(cell, is_last=is_last)
            if stop_on_error and exits and is_well and not is_last:
                self.outcome.setdefault("message", EXITED)
                return
            # As in papermill, an error that was only shown fails the run but does not stop it.
            if stop_on_error and not is_well and not cell.is_whole():
                return

    def _loop(self, cells: list[str], loop: Json, kernel: KernelFolder) -> None:
        mark = kernel.setup_mark(loop["key"])
        if cells[SETUP].strip() and not os.path.exists(mark):
            # Forget the other loops' set-up cells, as this loop's set-up may rebind their
            # variables.
            kernel.forget_setups()
            self._begin(SETUP)
            self._note(setup_ran=True)
            cell = self._execute(cells[SETUP])
            is_well = self._finish(cell)
            self._heed_exit(cell, is_last=False)
            if not is_well:
                return
            os.makedirs(os.path.dirname(mark), exist_ok=True)
            disk.write(mark, {})
        self._note(cells_done=BODY)
        self._keeper.ask("loop_body.py", {})
        self._begin(BODY)
        done, total = loop["first"], loop["iterations"]
        while done < total and not self._is_cancelled():
            batch = range(done, min(done + loop["batch_size"], total))
            cell = self._execute(cells[BODY], batch)
            reached = cell.payload("colab_mcp_batch")
            if not cell.is_whole() or self._recorder.shown_error():
                self._finish(cell)
                return
            if not reached:
                self._fail({"cause": "launch_failed", "message": NO_LOOP})
                break
            done = self.outcome["iterations_done"] = reached["begun"] + 1
            try:
                self._run.update(iterations_done=done)
            except OSError as error:  # Its last state can still be written, from the reserve.
                message = f"its checkpoint could not be written: {error}"
                self._fail({"cause": "runtime_io_failed", "message": message})
                break
            if not reached["exhausted"]:
                self.outcome["message"] = f"`break` ended the loop at i = {done - 1}"
                break
            self._heed_exit(cell, is_last=done == total)
        self.outcome["cells_done"] = BODY + 1
        self._end(self.outcome["status"])

    def _execute(self, code: str, batch: range | None = None) -> Cell:
        cell = self._keeper.execute(code, batch)
        if failures := self._recorder.failed_commands(cell):
            count = self.outcome.get("failed_command_count", 0) + len(failures)
            named = self.outcome.get("failed_commands", []) + failures
            del named[COMMANDS_AT_EACH_END:-COMMANDS_AT_EACH_END]
            self._note(failed_commands=named, failed_command_count=count)
        if wanted := cell.payloads("colab_mcp_download"):
            self._prepare_downloads([str(payload.get("path")) for payload in wanted])
        return cell

    def _prepare_downloads(self, paths: list[str]) -> None:
        ready = self.outcome.get("downloads", [])
        left_out = self.outcome.get("downloads_left_out", 0)
        for path in dict.fromkeys(paths):
            if len(ready) < downloads.MOST_IN_A_RUN:
                masked = self._recorder.mask(downloads.prepare(self._run, path, len(ready)))
                ready.append(cast("protocol.Download", masked))
            else:
                left_out += 1
        self._note(downloads=ready, downloads_left_out=left_out)

    def _is_cancelled(self) -> bool:
        if self._keeper.is_cancelled:
            self.outcome["status"] = "cancelled"
        return self._keeper.is_cancelled

    def _begin(self, index: int) -> None:
        self._open = index
        self._recorder.begin(index)

    def _finish(self, cell: Cell, *, may_raise: bool = False, is_last: bool = False) -> bool:
        """Records the end of the current cell, and returns whether it succeeded."""
        assert self._open is not None
        raised = bool(cell.reply) and not cell.succeeded()
        exception = self._recorder.exception(cell) if raised else None
        status: protocol.Status = "succeeded"
        done = self._open + 1
        if not cell.is_whole() and not (raised and may_raise and not self._keeper.is_cancelled):
            silence: protocol.State = (
                {"message": CAUGHT} if cell.reply else {"cause": "no_reply", "message": NO_REPLY}
            )
            self._fail({"exception": exception} if raised else silence)
            status = "cancelled" if self._is_cancelled() else "failed"
        elif not may_raise and (shown := self._recorder.shown_error()):
            self._fail({"exception": shown, "message": SHOWN})
            status, exception = "failed", shown
        self._end(status, exception)
        if is_last:  # The run's final state is written next and includes this count.
            self.outcome["cells_done"] = done
        else:
            self._note(cells_done=done)
        return status == "succeeded"

    def _fail(self, why: protocol.State) -> None:
        """Records a failure as the run's outcome, unless an earlier one already is."""
        if self._open is not None and self.outcome["status"] == "succeeded":
            self.outcome.update({"status": "failed", "failed_cell": self._open, **why})

    def _end(self, status: protocol.Status, exception: protocol.Exception | None = None) -> None:
        if self._open is not None:
            self._open = None
            self._recorder.end(status, exception)

    def _note(self, **changes: Unpack[protocol.State]) -> None:
        self.outcome.update(changes)
        self._run.note(**changes)

    def _heed_exit(self, cell: Cell, *, is_last: bool) -> None:
        leaving = cell.payload("ask_exit")
        if leaving and leaving.get("keepkernel"):
            self._recorder.remark(EXIT_IGNORED)
        elif leaving:
            status = self.outcome["status"] if is_last else "failed"
            message = "the cell ended its kernel, whose variables are gone"
            raise KernelLostError("kernel_exited", message, status)
