"""Chooses the files of a job's next checkpoint, and says whether they are safe to copy now."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from ..common import descendants
from ..common.allocation import Allocation
from ..common.run import Run, has_ended
from . import checkpoint_logs, saves
from .checkpoint_history import History
from .checkpoint_set import MOST_FILES, CheckpointSet, Written
from .file_content import MODIFIED, SIZE

if TYPE_CHECKING:
    from .. import protocol

STATE_FILE = "checkpoint-state"


class Choice:
    """One scan of a job's folder. `found` starts as every selected file except the logs."""

    def __init__(
        self,
        allocation: Allocation,
        asked: protocol.FreezeCheckpoint,
        history: History,
        whole: dict[str, list[int]],
    ) -> None:
        """`whole` has the stamp (inode, size, times) of each file in the last complete set."""
        self._allocation, self._asked, self._history = allocation, asked, history
        folder, usual = allocation.resolve(asked["folder"]), asked["usual"]
        written = Written(usual["since"], history) if usual else None
        self.found = found = CheckpointSet(allocation.root, folder, asked["rules"], written)
        is_running = asked["program"] == "running"
        # The search for open files is slow, so skip it if only files named like logs have changed.
        is_unchanged = all(
            whole.get(path) == stamp or checkpoint_logs.has_a_logs_name(path)
            for path, stamp in found.stamps.items()
        )
        writing = _open_for_writing(found.reals) if is_running and not is_unchanged else {}
        logs = sorted(checkpoint_logs.find(found, asked["patterns"], writing, history))
        self._logs = [(it, found.stamps[it][SIZE], found.stamps[it][MODIFIED]) for it in logs]
        found.leave_out(logs)
        if not usual:
            found.left.update(dict.fromkeys(logs[MOST_FILES:], "too_many_logs"))
        self._newer = [path for path, stamp in found.stamps.items() if whole.get(path) != stamp]
        self._saves = saves.Saves(found, history, whole, writing if is_running else None)
        # Why the newest numbered folder (such as `checkpoint-500`) was left out, if it was.
        self.unfinished: saves.UnsettledError | None = None
        # Whether the files that the default checkpoint patterns select exceed the download limit.
        self._is_over_limit = False

    @cached_property
    def _declared(self) -> str | None:
        """What the program last wrote to its checkpoint state file, such as `saved`, or None."""
        state_file = os.path.join(self._allocation.resolve(self._asked["ours"]), STATE_FILE)
        try:
            with open(state_file, errors="replace") as file:
                return file.read(100).strip()
        except FileNotFoundError:
            return None

    @cached_property
    def is_guess(self) -> bool:
        """Whether the end of a save must be guessed from the files, as nothing else confirms it."""
        patterns = self._asked["patterns"]
        is_one_file = len(patterns) == 1 and list(self.found.stamps) == patterns
        is_vouched_for = self._declared is not None or self._asked["program"] == "finished"
        return not (is_vouched_for or is_one_file)

    def narrow(self) -> None:
        """Leaves out a folder that is still being written, and old saves beyond the limit."""
        if self.is_guess:
            self.unfinished = self._saves.leave_out_unfinished_folders()
        if usual := self._asked["usual"]:
            beyond = saves.oldest_beyond(self.found, usual["most_bytes"], MOST_FILES)
            self._is_over_limit = beyond != []
            if beyond is None:
                raise saves.LastingError("the newest save is larger than COLAB_MCP_RESCUE_GB")
            self.found.leave_out(beyond)

    def check(self) -> None:
        """Raises `UnsettledError` unless the selected files form a complete save."""
        if self._declared not in (None, "saved"):
            raise saves.UnsettledError("the program has not said that it has finished saving")
        if self._asked["program"] == "finished" or not self.found.stamps:
            return
        if self.is_guess:
            self._saves.check(self._printed_at())
        else:
            self._saves.check_written(is_declared=self._declared is not None)

    def check_still_running(self) -> None:
        """Raises if a program that the worker took to be running has ended since.

        A death in mid-write closes the file too, which would make it look whole.
        """
        run_id = self._asked["run"]
        is_said_to_run = self._asked["program"] == "running"
        if is_said_to_run and run_id and _has_exited(Run(self._allocation.folder, run_id)):
            raise saves.LastingError("the program has just ended")

    def remember(self) -> None:
        """Records the selected files' times, against which the next checkpoint is checked."""
        times = {path: stamp[MODIFIED] for path, stamp in self.found.stamps.items()}
        self._history.whole_times = saves.times_by_role(times)

    def described(self, most_links: int) -> protocol.Frozen:
        described: protocol.Frozen = {
            "into_mounts": self.found.into_mounts[:most_links],
            "logs": self._logs[:MOST_FILES],
            "is_over_limit": self._is_over_limit,
        }
        if self._asked["usual"] and self._asked["program"] == "broken":
            described["newer"] = self._newer[:MOST_FILES]
        return described

    def _printed_at(self) -> int | None:
        if run_id := self._asked["run"]:
            with suppress(OSError):
                return os.stat(Run(self._allocation.folder, run_id).path("text")).st_mtime_ns
        return None


def _has_exited(run: Run) -> bool:
    """Whether the run's program has ended, even if its keeper has not yet recorded that."""
    try:
        state = run.state()
        if has_ended(state):
            return True
        return "pid" in state and not descendants.is_alive(psutil.Process(state["pid"]))
    except psutil.NoSuchProcess:
        return True
    except OSError:
        return False


def _open_for_writing(reals: dict[str, str]) -> dict[str, str]:
    """The mode of each of these files that some process has open for writing."""
    paths, modes = {real: path for path, real in reals.items()}, {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                # Only Linux reports the mode, so elsewhere assume that an open file is being
                # written.
                if file.path in paths and (mode := getattr(file, "mode", "w")) != "r":
                    modes[paths[file.path]] = mode
    return modes
