"""The agent's side of a command: records its run, then starts a process to supervise it."""

from __future__ import annotations

import base64
import importlib.util
import os
import shutil
import sys
import sysconfig
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.run import Run
from . import keepers

if TYPE_CHECKING:
    from .. import protocol

# The control kernel set these variables for a notebook front end, which a process does not have.
KERNEL_ONLY = ("MPLBACKEND", "JPY_PARENT_PID", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR")
# Variables to drop in a virtual environment: they would make Python import the system's packages
# first, and uv install into the system's Python.
IMAGE_ONLY = ("PYTHONPATH", "UV_SYSTEM_PYTHON")


def start(
    allocation: Allocation,
    fork_server: keepers.ForkServer,
    run: Run,
    asked: protocol.Process,
    secrets: dict[str, str],
) -> None:
    cwd = allocation.directory(asked["cwd"])
    argv, source = asked["argv"], None
    venv = allocation.directory(name) if (name := asked.get("venv")) else None
    if asked["script"] is not None:
        source, path = base64.b64decode(asked["script"]), Path(cwd, os.path.basename(argv[0]))
        # If `cwd` has an identical script, run that copy, so that it finds the files beside it.
        if path.is_file() and path.read_bytes() == source:
            source = None
        else:
            path = Path(run.path("script", path.name))
        python = os.path.join(venv, "bin/python") if venv else sys.executable
        argv = [python, str(path), *argv[1:]]
    spec: Json = {"argv": argv, "cwd": cwd, "output_limit": asked["output_limit"]}
    if secrets:
        spec["secret_names"] = list(secrets)
    if job := asked.get("job"):
        stop_at = None if job["stop_in"] is None else time.time() + job["stop_in"]
        spec["job"] = {"stop_at": stop_at}
    if not run.create(spec, os.path.join("runs", run.id), cwd=allocation.shown(cwd)):
        return
    if source is not None:
        os.mkdir(run.path("script"))
        Path(argv[1]).write_bytes(source)
    environment = {
        "PYTHONUNBUFFERED": "1",  # Or Python would hold its output back until it exits.
        **{name: value for name, value in os.environ.items() if name not in KERNEL_ONLY},
        **asked["environment"],
        **secrets,
    }
    if venv:
        _activate(venv, environment, kept=asked["environment"])
    orders = {"environment": environment, "secrets": list(secrets.values())}
    with keepers.lock_if_no_keeper(run.folder) as lock:
        if lock is not None:
            fork_server.launch(lock, {**orders, "folder": run.folder})


def _activate(venv: str, environment: dict[str, str], kept: dict[str, str]) -> None:
    """Does what a venv's `activate` script does, but drops no variable that is in `kept`."""
    for name in IMAGE_ONLY:
        if name not in kept:
            environment.pop(name, None)
    path = environment.get("PATH") or os.defpath
    environment.update(VIRTUAL_ENV=venv, PATH=os.pathsep.join([os.path.join(venv, "bin"), path]))


def installer() -> list[str]:
    """The start of a command that installs packages. An environment made by uv has no pip."""
    if not importlib.util.find_spec("pip"):
        if uv := shutil.which("uv"):
            return [uv, "pip", "install", "--python", sys.executable]
        # Current pip no longer supports Python 3.9, but 3.9 bundles a wheel of a pip that does.
        bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl")
        if (wheel := next(bundled, None)) and sys.version_info[:2] == (3, 9):
            return [sys.executable, str(wheel / "pip"), "install"]
        if lender := os.environ.get("COLAB_MCP_SERVER_PYTHON"):
            return [lender, "-m", "pip", "--python", sys.executable, "install"]
    return [sys.executable, "-m", "pip", "install"]
