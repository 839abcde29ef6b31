"""Asks a job's program to stop, and leaves it all that it needs to save its work.

Only the program gets TERM. Its data-loader workers, its launcher and a `tee` behind it go on. The
shells around it are paused meanwhile, so that they neither die nor start their next command.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from ..common import descendants, proc_stat

SHELLS = re.compile(r"-?(ba|da|a|z|k|c|tc|fi)?sh|g?make")
# Launchers run the program as a child, and exit when it does. They are not paused, since torchrun
# serves the store through which its ranks talk. Nor are they sent TERM while the program runs, as
# they would pass it on to whole process groups.
LAUNCHERS = re.compile(
    r"uvx?|pixi|poetry|pdm|hatch|conda|(micro)?mamba|time|timeout|xargs|flock|xvfb-run"
    r"|srun|mpirun|mpiexec|torchrun|accelerate|deepspeed"
    r"|torch\.distributed\.(run|launch)|accelerate\.commands\.launch|deepspeed\.launcher\.\w+"
)
# Commands that only pass on a program's input or output, and exit when their pipe closes.
FILTERS = re.compile(r"tee|z?cat|yes|e?grep|sed|[gm]?awk|tr|cut|ts|logger")
# Commands that only wait. They get TERM with the shell, which runs its trap only once they end.
WAITERS = re.compile(r"sleep|tail")
# How long a launcher has to notice that its program has ended.
LAUNCHER_SECONDS = 5.0


class Stop:
    """One graceful stop of a job's processes. Call `advance` until `is_over`."""

    def __init__(self, look: Callable[[], list[psutil.Process]]) -> None:
        self._look = look
        # Every process that has been sent TERM.
        self.asked: list[psutil.Process] = []
        # How the commands of the paused shells ended, if that is known.
        self.exit_code: int | None = None
        self._paused: list[psutil.Process] = []
        self._commands: list[psutil.Process] = []
        self._ended_at: float | None = None
        self._has_asked_wrappers = False

    def is_over(self) -> bool:
        return self._has_asked_wrappers and not self._is_waiting()

    def advance(self) -> None:
        if self._has_asked_wrappers or self._is_waiting():
            return
        roles = self._pause_shells()
        if not self.asked:
            self._commands = roles.commands
        # If the process that we signalled was only a wrapper and has died, signal its children
        # next.
        if roles.programs:
            self._ask(roles.programs)
            self._ended_at = None
            return
        self._ended_at = self._ended_at or time.monotonic()
        if self.asked and roles.launchers and time.monotonic() - self._ended_at < LAUNCHER_SECONDS:
            return
        self.exit_code = _exit_code(self._commands)
        self._ask([*self._paused, *roles.launchers, *roles.waiters])
        descendants.send(self._paused, "CONT")
        self._has_asked_wrappers = True

    def _is_waiting(self) -> bool:
        return any(map(descendants.is_alive, self.asked))

    def _ask(self, processes: list[psutil.Process]) -> None:
        descendants.send(processes, "TERM")
        self.asked += processes

    def _pause_shells(self) -> _Roles:
        """Pauses every shell, and rescans in case one started a command just before its pause."""
        while True:
            roles = _Roles(self._look())
            running = [shell for shell in roles.shells if shell not in self._paused]
            if not running:
                return roles
            descendants.send(running, "STOP")
            self._paused += running


class _Roles:
    """Classifies a run's processes from the top down, ignoring the children of a program."""

    def __init__(self, family: list[psutil.Process]) -> None:
        self.shells: list[psutil.Process] = []
        self.launchers: list[psutil.Process] = []
        self.waiters: list[psutil.Process] = []
        self.programs: list[psutil.Process] = []
        pids, parents = {process.pid for process in family}, {}
        for process in family:
            with suppress(psutil.Error):
                parents[process] = process.ppid()
        pending = [process for process, parent in parents.items() if parent not in pids]
        while pending:
            process = pending.pop()
            name = _name(process)
            if SHELLS.fullmatch(name) or LAUNCHERS.fullmatch(name):
                (self.shells if SHELLS.fullmatch(name) else self.launchers).append(process)
                pending += [child for child, parent in parents.items() if parent == process.pid]
            elif WAITERS.fullmatch(name):
                self.waiters.append(process)
            elif not FILTERS.fullmatch(name):
                self.programs.append(process)
        # Leave alone any process that reads a program's output, as in `train.py | format.py`. That
        # includes a shell's `while read` loop, which would block the program if it were paused.
        outputs = {_pipe(process, 1) for process in self.programs + self.launchers} - {None}
        self.programs = [it for it in self.programs if _pipe(it, 0) not in outputs]
        self.shells = [it for it in self.shells if _pipe(it, 0) not in outputs]
        shells = {shell.pid for shell in self.shells}
        self.commands = [it for it in self.programs + self.launchers if parents[it] in shells]


def _name(process: psutil.Process) -> str:
    """The name of the process's executable or, if Python is running a launcher, the launcher's."""
    try:
        executable, *arguments = process.cmdline() or [process.name()]
    except psutil.Error:
        return ""
    name = os.path.basename(executable)
    if name.lower().startswith("python"):
        script = next((os.path.basename(it) for it in arguments if not it.startswith("-")), "")
        if LAUNCHERS.fullmatch(script):
            return script
    return name


def _pipe(process: psutil.Process, descriptor: int) -> str | None:
    """Identifies the pipe on one of a process's descriptors. None if no pipe, or not on Linux."""
    with suppress(OSError):
        target = os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
        if target.startswith("pipe:"):
            return target
    return None


def _exit_code(commands: list[psutil.Process]) -> int | None:
    """Reads the exit code of a paused shell's commands, which stay zombies in Linux's /proc."""
    codes = []
    for command in commands:
        try:
            fields = proc_stat.fields(command.pid)
            if fields[proc_stat.STATE] != b"Z":
                return None
            codes.append(os.waitstatus_to_exitcode(int(fields[proc_stat.WAIT_STATUS])))
        except (OSError, IndexError, ValueError):
            return None
    return max(codes, key=abs, default=None)
