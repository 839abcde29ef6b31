"""Runs one of the worker's own scripts on the login node, which has a network and sees the disk."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from typing import Any

LOOK_SECONDS = 0.02
MOST_OUTPUT_BYTES = 8 << 20


def run(home: str, code: str, asked: Any) -> Any:
    """Runs a script. Returns None if its Python cannot run here, as if built for another CPU."""
    python = [asked["python"] or sys.executable]
    if asked["modules"]:
        loaded = ["bash", os.path.join(code, "batch.sh"), *asked["modules"], "--", *python]
        # Some modules load only on a compute node.
        python = loaded if _works(loaded) else python
    if not _works(python):
        return None
    variables = {**os.environ, **asked["variables"], "COLAB_MCP_STORE": os.path.join(home, "store")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        path = os.path.join(folder, "script.py")
        with open(path, "w", encoding="utf-8") as file:
            file.write(asked["source"])
        child = subprocess.Popen(
            [*python, path, asked["orders"]],
            cwd=asked["cwd"] or home,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        while child.poll() is None:
            # Kill the script if the worker hangs up: a cancelled job must not load the login node.
            if select.select([0], [], [], LOOK_SECONDS)[0]:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - MOST_OUTPUT_BYTES))
        said = output.read().decode(errors="replace")
    return {"succeeded": child.returncode == 0, "output": said}


def _works(python: "list[str]") -> bool:
    nowhere = subprocess.DEVNULL
    try:
        return subprocess.call([*python, "-V"], stdin=nowhere, stdout=nowhere, stderr=nowhere) == 0
    except OSError:
        return False
