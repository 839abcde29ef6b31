"""The keeper of a process that the Python colab-mcp started.

That program's runner stays the parent, and goes on writing two logs and, at the end, `exit.json`.
This copies the logs into a journal, passes signals on, and records the end.
"""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress
from datetime import datetime

import psutil

from . import descendants, disk, process_ending
from .bell import Bell
from .disk import Json
from .journal import STREAMS, Journal
from .run import Run

CHUNK_BYTES = 1 << 20
LOOK_SECONDS = 0.1
LOST = "its runner died, so its exit and any later output are unknown"


def keep(orders: Json) -> None:
    _Keeper(Run.at(orders["folder"])).serve()


def record_in(folder: str, name: str) -> Json | None:
    """None if it is missing or damaged."""
    with suppress(OSError, ValueError):
        record = disk.read(os.path.join(folder, name))
        return record if isinstance(record, dict) else None
    return None


def milliseconds(time: str) -> int:
    return round(datetime.fromisoformat(time).timestamp() * 1000)


class _Keeper:
    def __init__(self, run: Run) -> None:
        spec = run.spec()
        self._run, self._source = run, spec["source"]
        self._journal = Journal(run, spec["output_limit"], ())
        self._bell = Bell(run.path("bell"))
        self._runner = _find_runner(run.state()["pid"], run.id)
        self._copied = dict.fromkeys(STREAMS, 0)
        self._truncated: list[str] | None = None
        self._seen: set[str] = set()
        self._signalled: set[psutil.Process] = set()
        self._signals = process_ending.Signals()
        self._terminated: list[psutil.Process] = []
        self._sweep: descendants.Sweep | None = None

    def serve(self) -> None:
        while True:
            # In this order, the logs are whole if the runner is found to be done.
            is_done = not (self._runner and descendants.is_alive(self._runner))
            is_done = is_done or os.path.exists(self._theirs("exit.json"))
            self._copy()
            if self._is_swept() and is_done:
                return self._end()
            if (truncated := self._cut_streams()) != self._truncated:
                self._truncated = truncated
                self._run.note(truncated=truncated)
            self._obey()
            if select.select([self._bell.descriptor], [], [], LOOK_SECONDS)[0]:
                self._bell.hear()
                self._obey()

    def _theirs(self, name: str) -> str:
        return os.path.join(self._source, name)

    def _copy(self) -> None:
        for name in STREAMS:
            with suppress(FileNotFoundError), open(self._theirs(f"{name}.log"), "rb") as log:
                log.seek(self._copied[name])
                while chunk := log.read(CHUNK_BYTES):
                    self._journal.stream(name, chunk)
                    self._copied[name] += len(chunk)
                    if name == "stderr":
                        self._signals.hear(chunk)
        self._journal.announce()

    def _cut_streams(self) -> list[str]:
        return [name for name in STREAMS if os.path.exists(self._theirs(f"{name}.truncated"))]

    def _obey(self) -> None:
        for order in self._run.new_orders(self._seen):
            processes = self._family()
            self._signalled.update(processes)
            self._signals.note(order)
            descendants.send(processes, order["signal"])
            if order["signal"] == "TERM":
                self._terminated += processes

    def _is_swept(self) -> bool:
        """Once a signalled process has exited, ends what it left, which holds the runner open."""
        if self._signalled and not self._sweep and not self._is_running():
            self._sweep = descendants.Sweep(self._family, self._terminated)
        return not self._sweep or self._sweep.is_over()

    def _is_running(self) -> bool:
        with suppress(psutil.Error):
            return bool(self._runner and any(map(descendants.is_alive, self._runner.children())))
        return False

    def _family(self) -> list[psutil.Process]:
        """Those below the runner, those left in the process's group, and those seen before."""
        found = set(self._signalled)
        with suppress(psutil.Error, OSError, ValueError):
            if self._runner and descendants.is_alive(self._runner):
                found.update(self._runner.children(recursive=True))
                with open(self._theirs("target_pid"), "rb") as file:
                    found.update(_group(int(file.read())))
        return [process for process in found if descendants.is_alive(process)]

    def _end(self) -> None:
        ending: Json = {**self._journal.close(), "truncated": self._cut_streams()}
        if (theirs := record_in(self._source, "exit.json")) is None:
            self._run.end("lost", cause="process_state_lost", message=LOST, **ending)
            return
        code = theirs.get("exit_code")
        for name in STREAMS:
            ending["total_bytes"][name] = theirs.get(f"{name}_total_bytes", self._copied[name])
        with suppress(KeyError, TypeError, ValueError):
            ending["ended_at"] = milliseconds(theirs["ended_at"])
        if code is None:
            ending.update(status="failed", cause="launch_failed", message=theirs.get("error"))
        else:
            now = time.monotonic()
            ending.update(
                process_ending.describe(code, self._signals, now, ran_out_of_memory=False)
            )
        self._run.end(**ending)


def _find_runner(pid: int, process_id: str) -> psutil.Process | None:
    """The pid may be another's by now. A runner is a script in its process's folder."""
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        if any(process_id in word.split("/")[:-1] for word in process.cmdline()):
            return process
    return None


def _group(leader: int) -> list[psutil.Process]:
    members = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.getpgid(process.pid) == leader:
                members.append(process)
    return members
