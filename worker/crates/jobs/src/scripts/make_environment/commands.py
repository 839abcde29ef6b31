"""Runs commands, whose output goes to the job's log."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any


class InstallError(Exception):
    """uv or pip failed. It has printed the reason, so no traceback should follow in the log."""


def run(argv: list[Any], variables: dict[str, str] | None = None) -> None:
    if not succeeds(argv, variables):
        raise InstallError


def succeeds(argv: list[Any], variables: dict[str, str] | None = None) -> bool:
    sys.stdout.flush()
    return subprocess.run(argv, env={**os.environ, **(variables or {})}).returncode == 0
