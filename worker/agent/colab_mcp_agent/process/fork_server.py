"""Forks a supervising process (keeper) for each command.

Starting a new Python would take longer than a network round trip. The control kernel cannot fork
keepers itself: it has threads, and far more memory to copy.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress

from . import keeper


def serve() -> None:
    """Forks a supervising process for each request on stdin, until the agent closes that socket.

    A request is two descriptors: the lock for the new process to hold, and a pipe with its
    instructions.
    """
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that keepers leave no zombies.
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        # If the fork fails, the run is later reported as never started.
        with suppress(BlockingIOError):
            if os.fork() == 0:
                _become_keeper(descriptors[1])
        for descriptor in descriptors:
            os.close(descriptor)


def _become_keeper(pipe: int) -> None:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Read the instructions only after the fork, so that later forks cannot inherit their
        # secrets.
        with open(pipe, "rb") as file:
            orders = json.load(file)
        log = os.open(os.path.join(orders["folder"], "keeper.log"), os.O_WRONLY | os.O_CREAT, 0o600)
        os.dup2(log, 2)
        keeper.keep(orders)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)
