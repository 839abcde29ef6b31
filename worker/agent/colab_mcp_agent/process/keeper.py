"""The supervisor (keeper) of one command: starts it, and records its output and its exit."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from contextlib import suppress

import psutil

from ..common import descendants, disk, memory
from ..common.disk import Json
from ..common.journal import Journal
from ..common.run import Run
from ..common.wakeup import KEEPER_PIPE, WakeupPipe
from ..sampling import writes
from ..sampling.sampler import KnownLogs, Sampler
from ..sampling.subject import Subject
from . import exit_status
from .stopping import Stop

CHUNK_BYTES = 1 << 20
LOOK_SECONDS = 5.0
SWEEP_SECONDS = 0.05
# A child that inherited the pipes, such as `tee`, may still be passing on the last lines.
DRAIN_SECONDS = 0.5
CHECKPOINT_STATE = "COLAB_MCP_CHECKPOINT_STATE"


def keep(orders: Json) -> None:
    run = Run.at(orders["folder"])
    spec = run.spec()
    journal = Journal(run, spec["output_limit"], orders["secrets"])
    subject = Subject(os.getpid(), spec["cwd"], spec["argv"], orders["environment"])
    sampler = Sampler(journal, subject, KnownLogs())
    keeper = _Keeper(run, journal, sampler, spec.get("job"))
    started_at, kills = disk.now(), memory.kills()
    # Record `running` first, so that a run found `queued` is certain not to have begun. The state's
    # revision is not raised yet, as callers that wait for the start want the pid too.
    disk.write(run.path("state.json"), {**run.state(), "status": "running"})
    try:
        child = subprocess.Popen(
            spec["argv"],
            cwd=spec["cwd"],
            env={**orders["environment"], descendants.MARKER: run.id},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        message = f"cannot start `{spec['argv'][0]}`: {getattr(error, 'strerror', error)}"
        if isinstance(error, FileNotFoundError) and " " in spec["argv"][0]:
            message += "; there is no shell, so give each word as an item of its own"
        figures = journal.close()
        run.end(
            status="failed",
            started_at=started_at,
            cause="launch_failed",
            message=message,
            **figures,
        )
        return
    subject.pid = child.pid
    run.note(started_at=started_at, pid=child.pid)
    code, exited_at = keeper.watch(child)
    ran_out = code != 0 and memory.kills() > kills
    ending = exit_status.describe(code, keeper.signals, exited_at, ran_out_of_memory=ran_out)
    if keeper.ran_out_of_time:
        message = "it was asked to stop, as its runtime was about to reach its time limit"
        ending.update({"status": "cancelled", "cause": "walltime", "message": message})
        if code == 0:
            _vouch_for_checkpoint(orders["environment"])
    ending.update({"started_at": started_at, "pid": child.pid})
    figures = journal.close()
    sampler.finish(may_have_written=writes.by_ended_children(sum(figures["total_bytes"].values())))
    run.end(**ending, **figures)
    keeper.outlast()


def _vouch_for_checkpoint(environment: dict[str, str]) -> None:
    """Marks the checkpoint `saved` for the next attempt, as the worker may never see this exit."""
    with suppress(KeyError, OSError), open(environment[CHECKPOINT_STATE], "x") as state:
        state.write("saved")


class _Keeper:
    def __init__(self, run: Run, journal: Journal, sampler: Sampler, job: Json | None) -> None:
        self._run = run
        self._sampler = sampler
        self._is_job = job is not None
        # When to ask a job's program to stop, in seconds since the epoch.
        self._stop_at: float | None = job["stop_at"] if job else None
        self._stop: Stop | None = None
        self.ran_out_of_time = False
        self._journal: Journal | None = journal
        self._wakeup_pipe = WakeupPipe(run.path(KEEPER_PIPE))
        self._pipes: dict[int, str] = {}
        self._seen: set[str] = set()
        self._terminated: list[psutil.Process] = []
        self._session: int | None = None
        self.signals = exit_status.Signals()
        self._signal_pipe, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Reset SIGINT: the command would inherit an ignored signal, and could not be interrupted.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        descendants.adopt_orphans()

    def watch(self, child: subprocess.Popen[bytes]) -> tuple[int, float]:
        """Waits for the process to exit and its output to be recorded.

        Returns the code and time.
        """
        assert child.stdout
        assert child.stderr
        self._pipes = {child.stdout.fileno(): "stdout", child.stderr.fileno(): "stderr"}
        self._session = child.pid
        self._obey()
        while (code := _reap(child.pid)) is None:
            self._wait()
        child.returncode, exited_at = code, time.monotonic()
        if self._stop:
            # The process that exited may have been a wrapper, whose child is still saving its work.
            while not self._stop.is_over():
                self._wait()
                _reap(0)
            self._terminated += self._stop.asked
            if code == -signal.SIGTERM and self._stop.exit_code is not None:
                code = self._stop.exit_code
        if self._is_job:
            self._drain()
        # End leftover processes after a signal or a job, as nothing may write to a job's results
        # now.
        if self.signals.sent or self._is_job:
            sweep = descendants.Sweep(self._family, self._terminated)
            while not sweep.is_over():
                self._pump_for(SWEEP_SECONDS)
        self._session = None  # Once the Unix session is empty, its id may be reused.
        self._drain()
        return code, exited_at

    def _wait(self) -> None:
        """Waits for output, a request to signal, an exit, or the next step of a graceful stop."""
        if self._stop:
            self._obey()
            self._stop.advance()
            self._pump_for(SWEEP_SECONDS)
        elif self._stop_at is not None and time.time() >= self._stop_at:
            self.ran_out_of_time = True
            self.signals.note({"signal": "TERM"})
            self._stop = Stop(self._family)
        else:
            left = LOOK_SECONDS if self._stop_at is None else self._stop_at - time.time()
            if not self._pump(max(0, min(left, LOOK_SECONDS))):
                self._obey()

    def _drain(self) -> None:
        self._pump(0)
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._pipes and time.monotonic() < deadline:
            self._pump(SWEEP_SECONDS)

    def outlast(self) -> None:
        """Keeps reading the pipes, as a daemon that the process left would die if they closed."""
        self._journal = None
        while self._pipes:
            self._pump(LOOK_SECONDS)
            _reap(0)

    def _pump_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._pump(left)

    def _pump(self, seconds: float) -> bool:
        if self._journal:
            seconds = min(seconds, self._sampler.tick())
        watched = [*self._pipes, self._signal_pipe, self._wakeup_pipe.descriptor]
        ready = select.select(watched, [], [], seconds)[0]
        for descriptor in ready:
            chunk = os.read(descriptor, CHUNK_BYTES)
            if descriptor == self._wakeup_pipe.descriptor:
                self._obey()
            elif descriptor in self._pipes and not chunk:
                del self._pipes[descriptor]
            elif descriptor in self._pipes and self._journal:
                self._journal.stream(self._pipes[descriptor], chunk)
                if self._pipes[descriptor] == "stderr":
                    self.signals.record_stderr(chunk)
        if self._journal:
            self._journal.announce()
        return bool(ready)

    def _family(self) -> list[psutil.Process]:
        return descendants.find(self._run.id, os.getpid(), self._session)

    def _obey(self) -> None:
        for order in self._run.new_orders(self._seen):
            self.signals.note(order)
            if order.get("program_only"):
                self._stop = self._stop or Stop(self._family)
                continue
            processes = self._family()
            descendants.send(processes, order["signal"])
            if order["signal"] == "TERM":
                self._terminated += processes


def _reap(main: int) -> int | None:
    """Collects every child that has ended, and returns the exit code of `main` if it has."""
    code = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == main:
                code = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        pass  # No child is left.
    return code
