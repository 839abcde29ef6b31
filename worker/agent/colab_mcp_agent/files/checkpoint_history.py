"""What earlier scans of a job's checkpoints have shown about how its program writes them."""

from __future__ import annotations

import os
from contextlib import suppress

from ..common import disk


class History:
    """Findings of earlier checkpoint scans, kept on disk for one attempt of a job.

    Times are in nanoseconds. A role is a path without its step numbers: see `saves.role_of`.
    """

    def __init__(self, ours: str) -> None:
        self._file = os.path.join(ours, "history.json")
        stored = disk.read(self._file) or {}
        # The size and modification time of each file and link that we restored, by inode.
        self.restored: dict[str, list[int]] = stored.get("restored", {})
        # For each role (a path without step numbers), its write time in the last complete
        # checkpoint.
        self.whole_times: dict[str, int] = stored.get("whole_times", {})
        # For each role (a path without step numbers), its write time when a scan first saw it.
        self.first_times: dict[str, int] = stored.get("first_times", {})
        # For a pair of roles (paths without step numbers), both write times when the second was
        # last seen to be older than the first.
        self.lags: dict[str, list[int]] = stored.get("lags", {})
        # The pairs of roles (paths without step numbers) that turned out not to be saved together.
        self.unrelated: list[str] = stored.get("unrelated", [])
        # For each series such as `checkpoint-N`, the file names (without step numbers) in its last
        # two folders.
        self.folders: dict[str, dict[str, list[str]]] = stored.get("folders", {})
        # The files that behave like logs, and what a scan last noted about each file that might be
        # one.
        self.logs: list[str] = stored.get("logs", [])
        self.possible_logs: dict[str, list[int]] = stored.get("possible_logs", {})
        self._saved = self._encoded()

    def save(self) -> None:
        """Writes the history if it changed.

        Errors are ignored: a full disk must not stop a scan.
        """
        if self._encoded() != self._saved:
            with suppress(OSError):
                disk.write(self._file, self._record())
                self._saved = self._encoded()

    def _record(self) -> disk.Json:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _encoded(self) -> bytes:
        return disk.encode(self._record())
