"""Starts keepers (the processes that supervise runs), and ends the runs of a dead keeper.

A keeper holds `keeper.lock` in its folder for as long as it lives. The agent takes that lock
and hands it over, so there is no moment at which a starting keeper looks dead.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..common import disk, package
from ..common.disk import Json
from ..common.run import Run, has_ended

# Keepers and their helpers have this environment variable, and the runs that they start do not.
KEEPER_MARK = "COLAB_MCP_KEEPER"


@contextmanager
def lock_if_no_keeper(folder: str) -> Iterator[int | None]:
    """Holds the folder's `keeper.lock`, or yields None if a live supervising process has it."""
    lock = disk.try_lock(os.path.join(folder, "keeper.lock"))
    try:
        yield lock
    finally:
        if lock is not None:
            os.close(lock)


def launch_for_kernel(folder: str, lock: int) -> None:
    with open(os.path.join(folder, "keeper.log"), "wb") as log:
        _start(["kernel", folder], stdin=subprocess.DEVNULL, stderr=log.fileno(), lock=lock)


class ForkServer:
    """The agent's handle on the fork server, which forks a supervising process for each command."""

    def __init__(self) -> None:
        self._requests = self._open()

    @staticmethod
    def _open() -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            _start(["fork-server"], stdin=theirs.fileno(), stderr=subprocess.DEVNULL)
        return ours

    def launch(self, lock: int, orders: Json) -> None:
        """Has a supervising process forked. `lock` stays held while its descriptor is passed on."""
        theirs, ours = os.pipe()
        # Write from a thread, as instructions larger than the pipe's buffer block until they are
        # read.
        threading.Thread(target=_feed, args=[ours, disk.encode(orders)], daemon=True).start()
        try:
            try:
                socket.send_fds(self._requests, [b"k"], [lock, theirs])
            except ConnectionError:  # The fork server has been killed.
                self._requests.close()
                self._requests = self._open()
                socket.send_fds(self._requests, [b"k"], [lock, theirs])
        finally:
            os.close(theirs)


def _feed(pipe: int, content: bytes) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(content)


def _start(arguments: list[str], *, stdin: int, stderr: int, lock: int | None = None) -> None:
    search_path = os.pathsep.join([package.PARENT_FOLDER, *filter(None, sys.path)])
    child = subprocess.Popen(
        # `-S` skips the site's start-up hooks, which are slow on a large installation.
        [sys.executable, "-S", "-B", "-m", package.NAME, *arguments],
        cwd=package.PARENT_FOLDER,
        env={
            **os.environ,
            "PYTHONPATH": search_path,
            KEEPER_MARK: "1",
        },
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        pass_fds=[] if lock is None else [lock],
        start_new_session=True,
    )
    threading.Thread(target=child.wait, daemon=True).start()


def checked_state(run: Run) -> Json:
    """Reads the run's state, first ending the run if its supervising process has died."""
    state = run.state()
    if has_ended(state):
        return state
    with lock_if_no_keeper(os.path.join(run.private, state["keeper"])) as lock:
        if lock is not None:
            abandon(run)
            state = run.state()
    return state


def abandon(run: Run) -> None:
    """Ends a run whose supervising process (keeper) is dead. The caller holds the keeper's lock."""
    if not run.is_unfinished():
        return
    state = run.state()
    died = "its keeper died" + _last_log_line(os.path.join(run.private, state["keeper"]))
    if state["status"] == "queued":
        run.end(status="cancelled", cause="never_started", message=f"it did not run: {died}")
    elif "argv" in run.spec():
        message = f"{died}, so its exit and any later output are unknown"
        run.end(status="lost", cause="process_state_lost", message=message)
    else:
        message = f"{died}; the cell was sent once, and may have finished or still be running"
        run.end(status="unknown", cause="keeper_died", message=message)


def _last_log_line(folder: str) -> str:
    with suppress(OSError, IndexError), open(os.path.join(folder, "keeper.log"), "rb") as log:
        return f" ({log.read().decode(errors='replace').splitlines()[-1][:200]})"
    return ""
