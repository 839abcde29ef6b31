"""Describes the run that is being sampled."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

# Linux stamps files by CLOCK_REALTIME_COARSE, which is some milliseconds behind the usual clock.
FILE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME
MOST_ARGUMENTS, LONGEST_COMMAND = 32, 4096


class Subject:
    """The run being sampled. Create it just before the run begins, as older logs are ignored."""

    def __init__(
        self, top: int, folder: str, argv: Sequence[str], environment: Mapping[str, str]
    ) -> None:
        # The root of the run's process tree: its kernel, or else this supervising process.
        self.top = top
        self.is_kernel = top != os.getpid()
        self.folder = folder
        self._argv = argv
        self.visible_gpus = environment.get("CUDA_VISIBLE_DEVICES")
        # The pid of the run's command once that has started. Until then, and for a kernel, `top`.
        self.pid = top
        self.began_at = time.time()
        self.began_by_file_clock = time.clock_gettime_ns(FILE_CLOCK)
        self._began = time.monotonic()

    def age(self) -> float:
        return time.monotonic() - self._began

    def log_roots(self) -> list[str]:
        """The paths under which the run may write logs. Not all of them need be folders."""
        roots = [self.folder]
        if self.is_kernel:
            with suppress(psutil.Error, OSError):
                roots.append(psutil.Process(self.top).cwd())
        # Split the arguments too, for `--logdir=PATH` and for the command line of `sh -c`.
        words = re.findall(r"""[^\s='";]+""", " ".join(self._argv[1:])[:LONGEST_COMMAND])
        words = [word for word in words if not word.startswith("-")]
        words.sort(key=lambda word: "/" not in word)
        for word in words[:MOST_ARGUMENTS]:
            roots.append(os.path.normpath(os.path.join(self.folder, word)))
        return [root for root in dict.fromkeys(roots) if root.strip("/")]
