"""What earlier looks at a job's checkpoints have shown of the way in which its program writes."""

from __future__ import annotations

import os
from contextlib import suppress

from ..common import disk


class History:
    """It is kept in our folder, so it lasts for one attempt. Times are in nanoseconds.

    A role is a path without its step numbers: see `saves.role_of`.
    """

    def __init__(self, ours: str) -> None:
        self._file = os.path.join(ours, "history.json")
        stored = disk.read(self._file) or {}
        # The size and time of each file and link that we restored, by its inode.
        self.restored: dict[str, list[int]] = stored.get("restored", {})
        # When each role was written, in the last set that was whole.
        self.whole_times: dict[str, int] = stored.get("whole_times", {})
        # When each role had been written, the first time that it was seen.
        self.first_times: dict[str, int] = stored.get("first_times", {})
        # The times of two roles, when the second was last seen to lag behind the first.
        self.lags: dict[str, list[int]] = stored.get("lags", {})
        # The pairs of roles that have turned out not to be saved together.
        self.unrelated: list[str] = stored.get("unrelated", [])
        # For each series of numbered folders, the roles in its last two folders.
        self.folders: dict[str, dict[str, list[str]]] = stored.get("folders", {})
        # The files that behave like logs, and the last sighting of those that may.
        self.logs: list[str] = stored.get("logs", [])
        self.possible_logs: dict[str, list[int]] = stored.get("possible_logs", {})
        self._saved = self._encoded()

    def save(self) -> None:
        """A full disk must not keep a checkpoint from coming home, so a failure is ignored."""
        if self._encoded() != self._saved:
            with suppress(OSError):
                disk.write(self._file, self._record())
                self._saved = self._encoded()

    def _record(self) -> disk.Json:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _encoded(self) -> bytes:
        return disk.encode(self._record())
