"""Finds py-spy or installs it, and asks it for a process's stacks."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import subprocess
import sys

from ..common.allocation import Allocation
from ..common.disk import Json
from . import private_install

# The pinned requirement, as `uv pip compile --generate-hashes` writes it. The tests' `colab`
# environment has the same version.
PINS = rb"""
py-spy==0.4.4 \
    --hash=sha256:1991e9d7dc55bd0a9239d91717aa9fba31068ff5269e1a66ac5041e98d0e2691 \
    --hash=sha256:286a9ab113d255ffc10bf7e7fe2ae78c82d0dedb95259888e72935cdbd8f41d2 \
    --hash=sha256:358c97827dfe53fb30e2068862367f3ee4bfacaec7a1ba37a184779a2a899dc3 \
    --hash=sha256:8a5adbb5b3ef11bf5132edbd9f841052053abab572f18d3beec166c3f3c14790 \
    --hash=sha256:a91503bfd625a8ebb304f02ebfe34dd8a5e9873043e6e39138d310840cec18cb \
    --hash=sha256:aaf9a921788fa48fcbc13068f8171af422eb2024888e70406a790fee3613555e \
    --hash=sha256:b6a19affdc08b2080f1cd6a05b70865700b92b146c3423f57335e0c06866e3a0 \
    --hash=sha256:d3d3acf5a0cfe7fa8f5b7101dc7d964832e6dc11b0e81877270a071b8ffd6ba0 \
    --hash=sha256:f8999a122ca2e17875e76114216b3821429f22e0a5d76c10a0a3ff966dca5f3b
"""
DUMP_SECONDS = 5.0
# py-spy does not pause the process, so a dump can fail when the stack changes during the read.
TRIES = 3
DENIED = "this runtime does not let py-spy read other processes (ptrace is denied)"

_installs: dict[str, asyncio.Future[str]] = {}


class DumpError(Exception):
    """Its message says why a process's stacks could not be read."""


async def program(allocation: Allocation, wait: float) -> str | None:
    """py-spy's path, or None while it is being installed. Raises InstallError if that failed."""
    beside_python = os.path.dirname(sys.executable)
    if found := shutil.which("py-spy") or shutil.which("py-spy", path=beside_python):
        return found
    if allocation.folder not in _installs:
        work = asyncio.to_thread(private_install.library, allocation, "py-spy", PINS)
        _installs[allocation.folder] = asyncio.ensure_future(work)
    install = _installs[allocation.folder]
    await asyncio.wait([install], timeout=wait)
    if not install.done():
        return None
    if install.exception():
        _installs.pop(allocation.folder, None)  # So that the next request tries again.
    return os.path.join(install.result(), "bin", "py-spy")


def threads(py_spy: str, pid: int) -> list[Json]:
    """Each thread of a Python process, with its `frames` from the innermost outwards."""
    for _ in range(TRIES):
        try:
            done = subprocess.run(
                [py_spy, "dump", "--json", "--nonblocking", "--pid", str(pid)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=DUMP_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise DumpError(f"py-spy did not answer within {DUMP_SECONDS:.0f} s") from None
        except OSError as error:
            raise DumpError(f"py-spy could not be started: {error.strerror}") from None
        said = done.stderr.decode(errors="replace").strip()
        if any(words in said.lower() for words in ("permission", "not permitted", "requires root")):
            raise DumpError(DENIED)
        if done.returncode == 0 and done.stdout.startswith(b"["):
            return list(json.loads(done.stdout))
    first_line = said.partition("\n")[0].removeprefix("Error: ")
    raise DumpError(f"py-spy failed: {first_line or f'it exited with status {done.returncode}'}")
