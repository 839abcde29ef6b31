"""Ends the processes that belong to a folder, however far they have detached.

As a program, it waits for the end of its input, then does so and removes the folder.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

# Inherited by all that is started for a folder; its value is that folder.
OWNER = "COLAB_TEST_OWNER"


def _processes() -> Iterator[tuple[int, int, list[str]]]:
    """The pid, parent and environment of each living process."""
    if sys.platform != "linux":
        columns = "pid=,ppid=,stat=,command="
        for line in subprocess.check_output(["ps", "-xEww", "-o", columns], text=True).splitlines():
            pid, parent, state, *words = line.split()
            if not state.startswith("Z"):
                yield int(pid), int(parent), words
        return
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, *_ = (entry / "stat").read_bytes().rpartition(b") ")[2].split()
            if state != b"Z":
                environment = os.fsdecode((entry / "environ").read_bytes())
                yield int(entry.name), int(parent), environment.split("\0")


def owned_by(folder: Path) -> list[int]:
    """The processes marked with this folder or one inside it, and their descendants."""
    processes = list(_processes())
    mark = f"{OWNER}={folder}/"
    owned = [pid for pid, _, entries in processes if any(f"{e}/".startswith(mark) for e in entries)]
    for ancestor in owned:  # The list grows as it is walked.
        owned.extend(pid for pid, parent, _ in processes if parent == ancestor and pid not in owned)
    return owned


def clear(folder: Path) -> None:
    """Kills the folder's processes, again and again in case one was forking, and removes it."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline and (pids := set(owned_by(folder)) - {os.getpid()}):
        for pid in sorted(pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clear(Path(sys.argv[1]))
