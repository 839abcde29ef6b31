"""Forks process keepers, since starting Python for each would take longer than a round trip.

The control kernel cannot fork them itself: it has threads, and far more memory to copy.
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
    """Each request on stdin is a keeper's lock and a pipe with its orders. Ends with the agent."""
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
        # Read only now, so that no secret is ever in the memory that other keepers inherit.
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
