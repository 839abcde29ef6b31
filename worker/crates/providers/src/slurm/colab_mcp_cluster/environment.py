"""The Python environment that servers run in. It is made on the login node, which has a network.

The commands that make it come with the request, from the worker's `launch/recipe.rs`.
"""

import hashlib
import os
import shutil
import subprocess
from typing import Any

from . import caller, disk
from .caller import RefusalError

PYTHONS = ["python3"] + [f"python3.{minor}" for minor in range(14, 8, -1)]
PROBE = "import os, sys; assert sys.version_info >= (3, 9); print(os.path.realpath(sys.executable))"


def ensure(site: str, code: str, asked: Any) -> str:
    """Makes the environment if needed and returns its Python. Each base Python gets its own."""
    loaded = ["bash", os.path.join(code, "batch.sh"), *asked["options"]["modules"], "--"]
    uv, base = shutil.which("uv"), _base_python(loaded)
    if base is None:
        # Some modules load only on a compute node. If one is really missing, the job will fail.
        loaded, base = [], _base_python([])
    if not (uv or base):
        message = "the cluster has neither uv nor Python 3.9 or later on PATH; load a module for it"
        raise RefusalError("runtime_launch_failed", message)
    recipe = asked["recipe"]
    made_of = "\n".join([base or "uv", *recipe["packages"]])
    folder = os.path.join(site, "environments", hashlib.sha256(made_of.encode()).hexdigest()[:12])
    python, stamp = os.path.join(folder, "bin", "python"), os.path.join(folder, ".complete")
    installer = recipe["with_uv" if uv else "with_venv"]
    places = {
        "{uv}": uv,
        "{base}": base or recipe["any_base"],
        "{folder}": folder,
        "{python}": python,
    }
    install = installer["install"] + recipe["packages"]
    steps = [
        ("making a Python environment on the cluster", installer["create"]),
        ("installing JupyterLab, matplotlib and numpy there", install),
        ("loading them for the first time", recipe["load"]),
    ]
    with disk.locked(folder + ".lock") as lock:
        if not (os.path.exists(stamp) and os.path.exists(python)):
            shutil.rmtree(folder, ignore_errors=True)
            for doing, template in steps:
                caller.tell(step=doing)
                argv = loaded + [places.get(word, word) for word in template]
                _run(doing, argv, folder + ".log", lock, recipe["step_seconds"])
            disk.write(stamp, made_of)
    return python


def _base_python(loaded: "list[str]") -> "str | None":
    for name in PYTHONS:
        try:
            argv = [*loaded, name, "-c", PROBE]
            said = subprocess.check_output(
                argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        return os.fsdecode(said.splitlines()[-1])
    return None


def _run(doing: str, argv: "list[str]", log_path: str, lock: int, seconds: int) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with open(log_path, "wb") as log:
        try:
            subprocess.check_call(
                argv,
                cwd=os.path.dirname(log_path),
                env={**variables, "NO_COLOR": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                timeout=seconds,
            )
        except (OSError, subprocess.SubprocessError) as error:
            message = f"{doing} failed: {disk.tail(log_path) or error}"
            raise RefusalError("runtime_launch_failed", message) from None
