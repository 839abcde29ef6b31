"""Starts keepers, and ends the runs of one that has died.

A keeper holds `keeper.lock` in its folder for as long as it lives. The agent takes that lock
and hands it over, so there is no moment at which a starting keeper looks dead.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from . import disk
from .run import Run, has_ended

if TYPE_CHECKING:
    from .disk import Json


@contextmanager
def vacancy(folder: str) -> Iterator[int | None]:
    """Holds the folder's lock if no keeper does, and gives None if one is alive."""
    lock = disk.try_lock(os.path.join(folder, "keeper.lock"))
    try:
        yield lock
    finally:
        if lock is not None:
            os.close(lock)


def launch(kind: str, folder: str, lock: int, orders: Json) -> None:
    package = os.path.dirname(__file__)
    # `-S` skips the site's start-up hooks, which are slow on a large installation.
    command = [sys.executable, "-S", "-m", os.path.basename(package), kind, folder]
    path = os.pathsep.join([os.path.dirname(package), *filter(None, sys.path)])
    with open(os.path.join(folder, "keeper.log"), "wb") as log:
        keeper = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    # Feeding it may block, and someone has to reap it.
    threading.Thread(target=keeper.communicate, args=[disk.encode(orders)], daemon=True).start()


def settled(run: Run) -> Json:
    """The run's state, ended first if no keeper is left to end it."""
    state = run.state()
    if has_ended(state):
        return state
    with vacancy(os.path.join(run.private, state["keeper"])) as lock:
        if lock is not None:
            abandon(run)
            state = run.state()
    return state


def abandon(run: Run) -> None:
    """Ends a run whose keeper is dead. The caller holds the keeper's lock."""
    state = run.state()
    if has_ended(state):
        return
    died = "its keeper died" + _last_words(os.path.join(run.private, state["keeper"]))
    if state["status"] == "queued":
        run.end("cancelled", cause="never_started", message=f"it did not run: {died}")
    elif "argv" in run.spec():
        message = f"{died}, so its exit and any later output are unknown"
        run.end("lost", cause="process_state_lost", message=message)
    else:
        message = f"{died}; the cell was sent once, and may have finished or still be running"
        run.end("unknown", cause="keeper_died", message=message)


def _last_words(folder: str) -> str:
    with suppress(OSError, IndexError), open(os.path.join(folder, "keeper.log"), "rb") as log:
        return f" ({log.read().decode(errors='replace').splitlines()[-1][:200]})"
    return ""
