"""Installs a package into the agent's private folder, and never into the user's environment."""

from __future__ import annotations

import hashlib
import os
import subprocess
import tempfile
import threading

from ..common.allocation import Allocation
from . import processes

INSTALL_SECONDS = 300.0
# Wheels only, as building from source would fetch tools that no hash covers.
FLAGS = ["--quiet", "--require-hashes", "--no-deps", "--only-binary", ":all:", "--no-compile"]
# Use the user's package index, but not the pip settings that are meant for their environment.
SETTINGS = {
    "PIP_USER": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_CONSTRAINT": os.devnull,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
UNSET = (*processes.KERNEL_ONLY, "UV_CONSTRAINT", "UV_OVERRIDE")

_installing: dict[str, threading.Lock] = {}


class InstallError(Exception):
    """Its message says why a package could not be installed."""


def library(allocation: Allocation, package: str, pins: bytes) -> str:
    """Installs the requirements in `pins` once, atomically, and returns their folder."""
    folder = allocation.path(f"{package}-{hashlib.sha256(pins).hexdigest()[:16]}")
    with _installing.setdefault(package, threading.Lock()):
        if not os.path.isdir(folder):
            with tempfile.TemporaryDirectory(prefix=f".{package}-", dir=allocation.folder) as stage:
                _install(stage, package, pins)
                if not os.path.isdir(folder):  # Another version of the agent may have been first.
                    os.rename(os.path.join(stage, "library"), folder)
    return folder


def _install(stage: str, package: str, pins: bytes) -> None:
    with open(os.path.join(stage, "pins.txt"), "wb") as file:
        file.write(pins)
    inherited = {name: it for name, it in os.environ.items() if name not in UNSET}
    try:
        done = subprocess.run(
            [*processes.installer(), *FLAGS, "--target", "library", "-r", "pins.txt"],
            cwd=stage,
            env={**inherited, **SETTINGS},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=INSTALL_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        message = f"installing {package} took more than {INSTALL_SECONDS:.0f} s"
        raise InstallError(message) from None
    if done.returncode:
        words = " ".join(done.stderr.decode(errors="replace").split())
        # In a long error message, the cause is at the start or the end.
        words = words if len(words) <= 700 else f"{words[:350]} ... {words[-350:]}"
        raise InstallError(f"{package} could not be installed: {words}")
