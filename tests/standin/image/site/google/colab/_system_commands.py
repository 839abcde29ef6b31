"""How Colab runs a `!command`: in bash, writing to a terminal that is not its controlling one."""

import codecs
import os
import signal
import subprocess
import sys
import termios
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from . import output


@dataclass
class ShellResult:
    returncode: int
    output: str


def _run_command(cmd: str, clear_streamed_output: bool) -> ShellResult:
    """Even a command whose output is captured shows it while it runs."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.ONLCR
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    # Unless this is set, a prompt waits for a person to type in the page.
    stdin = subprocess.DEVNULL if os.environ.get("COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS") else theirs
    try:
        with output.temporary() if clear_streamed_output else nullcontext():
            command = subprocess.Popen(
                ["/bin/bash", "-c", cmd], stdin=stdin, stdout=theirs, stderr=theirs
            )
            os.close(theirs)
            return _follow(command, ours)
    finally:
        os.close(ours)


def _follow(command: subprocess.Popen[bytes], terminal: int) -> ShellResult:
    """The first interrupt is passed on to the command, and the second kills it."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pieces: list[str] = []
    next_signal = signal.SIGINT
    while True:
        try:
            # Linux reports the end of a terminal's output as an error.
            with suppress(OSError):
                while chunk := os.read(terminal, 1 << 16):
                    pieces.append(decoder.decode(chunk))
                    print(pieces[-1], end="")
            sys.stdout.flush()
            return ShellResult(command.wait(), "".join(pieces))
        except KeyboardInterrupt:
            command.send_signal(next_signal)
            next_signal = signal.SIGKILL
