"""Turns a process's exit code into a run status, and names any outside cause such as a signal."""

from __future__ import annotations

import re
import signal
import time
from typing import TYPE_CHECKING

from ..common.disk import Json

if TYPE_CHECKING:
    from .. import protocol

# How long after a signal an exit is still attributed to it, unless the request sets `grace`.
GRACE_SECONDS = 30.0
# A shell exits with this plus the number of the signal that ended its command.
SHELL_SIGNAL_BASE = 128
STDERR_TAIL_BYTES = 1 << 16
TRACEBACK = b"Traceback (most recent call last):"
# Matches an exception that the signal itself raised, or torchrun's report of a rank killed by TERM.
ABOUT_A_SIGNAL = re.compile(
    rb"^\S*(Interrupt|Signal|SIGTERM|SIGINT)\w*(:|\r?$)|^ *exitcode *: (-15|143)\b", re.MULTILINE
)

NATIVE = "native code failed, as with mismatched libraries; `python -X faulthandler` shows where"
CRASHES = {
    signal.SIGSEGV: NATIVE,
    signal.SIGFPE: NATIVE,
    signal.SIGABRT: "native code gave up, and the end of stderr usually says why",
    signal.SIGBUS: "often /dev/shm or a disk is full; try fewer DataLoader workers",
    signal.SIGILL: "a library was probably built for another processor",
}
OUT_OF_MEMORY = "try a smaller batch, fewer workers or a runtime with more memory"
KILL_HINT = f"that happens when memory runs out, so {OUT_OF_MEMORY}"
# The signals that are inferred from a shell's status of 128 + N. Programs choose other statuses
# above 128 for reasons of their own.
TOLD_BY_SHELLS = (*CRASHES, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


class Signals:
    """The signals that we have sent a process, and its stderr since the last one."""

    def __init__(self) -> None:
        self.sent: list[signal.Signals] = []
        self._answer_by = 0.0
        self._stderr_tail = b""

    def note(self, order: Json) -> None:
        self.sent.append(signal.Signals["SIG" + order["signal"]])
        self._answer_by = time.monotonic() + order.get("grace", GRACE_SECONDS)
        self._stderr_tail = b""

    def record_stderr(self, stderr: bytes) -> None:
        if self.sent:
            self._stderr_tail = (self._stderr_tail + stderr)[-STDERR_TAIL_BYTES:]

    def explain(self, code: int, exited_at: float) -> bool:
        """Whether our signals caused this exit. A process may handle one and fail later."""
        if not self.sent:
            return False
        if code == 0:
            return True  # It may have taken a long time to save its work.
        if number := _signal_of(code):
            # A requested shutdown often ends with a different signal from the one that we sent.
            is_prompt_end = number not in CRASHES and exited_at <= self._answer_by
            return number in self.sent or is_prompt_end
        if TRACEBACK in self._stderr_tail:
            return bool(ABOUT_A_SIGNAL.search(self._stderr_tail.rpartition(TRACEBACK)[2]))
        return exited_at <= self._answer_by


def describe(
    code: int, signals: Signals, exited_at: float, *, ran_out_of_memory: bool
) -> protocol.State:
    """Builds the run's final state from its exit code. `exited_at` is by the monotonic clock."""
    signalled = signals.explain(code, exited_at)
    ending: protocol.State = {"exit_code": code, "signalled": signalled}
    if code == 0 or signalled:
        return {**ending, "status": "succeeded" if code == 0 else "cancelled"}
    ending["status"] = "failed"
    number = _signal_of(code)
    if number == signal.SIGKILL and ran_out_of_memory:
        message = f"it was killed as memory ran out; {OUT_OF_MEMORY}"
        return {**ending, "cause": "out_of_memory", "message": message}
    if number:
        return {**ending, **_death(number, code)}
    if signals.sent:
        name = signals.sent[-1].name
        return {**ending, "message": f"it went on after {name}, and then exited with status {code}"}
    return ending


def _signal_of(code: int) -> int | None:
    if code < 0:
        return -code
    return code - SHELL_SIGNAL_BASE if code - SHELL_SIGNAL_BASE in TOLD_BY_SHELLS else None


def _death(number: int, code: int) -> protocol.State:
    try:
        name = signal.Signals(number).name
    except ValueError:  # A real-time signal has no name.
        name = f"signal {number}"
    cause: protocol.Cause
    if number in CRASHES:
        cause, hint = "crashed", CRASHES[signal.Signals(number)]
    elif number == signal.SIGKILL:
        cause, hint = "killed", KILL_HINT
    else:
        cause, hint = "killed", "the signal came from the runtime, and not from a tool"
    if code < 0:
        return {"cause": cause, "message": f"it was ended by {name}: {hint}"}
    message = f"it exited with status {code}, as a shell does when {name} ends its command: {hint}"
    return {"cause": cause, "message": message}
