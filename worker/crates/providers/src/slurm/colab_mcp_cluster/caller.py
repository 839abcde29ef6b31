"""The worker, as seen through standard input and output."""

import json
import os
import select
import sys
from typing import Any

# The prefix of our messages to the worker, which sets them apart from a login shell's own output.
MARK = "colab-mcp "


class RefusalError(Exception):
    """A failure, under one of the worker's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def tell(**news: Any) -> None:
    try:
        sys.stdout.write(f"\n{MARK}{json.dumps(news)}\n")
        sys.stdout.flush()
    except BrokenPipeError:
        pass  # The worker has gone, but the operation still runs to its end.


def pause(seconds: float, *wakers: int) -> None:
    """Sleeps, and exits if the worker has hung up. Call it only where stopping is safe."""
    if 0 in select.select([0, *wakers], [], [], seconds)[0]:
        os._exit(0)
