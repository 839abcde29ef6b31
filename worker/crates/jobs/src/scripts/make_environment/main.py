"""The entry point: makes the layers in order, and prints the result."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from .commands import InstallError
from .from_source import install_project
from .git_version import pretend_versions
from .inputs import cache_key, read_inputs
from .installers import obtain_uv
from .job import Job
from .layers import python_version
from .own import make_own
from .shared import obtain_shared

# The Rust worker takes this script's result from the output line with this prefix.
RESULT_MARK = "colab-mcp result: "
# This file in the job's environment is written last, and says what the environment was made for.
RECORD = "made.json"
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


def main() -> None:
    # Colab sets UV_SYSTEM_PYTHON, which would install packages into the system Python. PYTHONPATH
    # is already in `sys.path`, and must not take precedence over the new environments.
    for name in ("UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "PYTHONPATH"):
        os.environ.pop(name, None)
    if "PIP_INDEX_URL" in os.environ and "UV_DEFAULT_INDEX" not in os.environ:
        os.environ.setdefault("UV_INDEX_URL", os.environ["PIP_INDEX_URL"])
    os.environ["NO_COLOR"] = "1"
    # Disable password prompts: nobody can answer them, and the runtime bills while they wait.
    os.environ.update(GIT_TERMINAL_PROMPT="0", PIP_NO_INPUT="1")
    try:
        result = install(Job(json.loads(sys.argv[1])))
    except InstallError:
        sys.exit(1)
    print(f"\n{RESULT_MARK}{json.dumps(result)}")


def install(job: Job) -> dict[str, Any]:
    """Makes the job's environment, unless an earlier attempt has left it whole on this disk.

    A restart must not build again: its folder now holds the program's outputs, which a build tool
    may take for packages.
    """
    made_for = [job.orders, sys.executable, sys.version]
    with suppress(OSError, ValueError):
        earlier = json.loads((job.own / RECORD).read_text())
        has_layers = all(Path(it, "bin/python").exists() for it in earlier["layers"])
        if earlier["made_for"] == made_for and has_layers:
            return dict(earlier["result"])
    result, layers = make_layers(job)
    record = {"made_for": made_for, "layers": [str(it) for it in layers], "result": result}
    (job.own / RECORD).write_text(json.dumps(record))
    return result


def make_layers(job: Job) -> tuple[dict[str, Any], list[Path]]:
    """Returns the script's result, and the virtual environments that the job runs on."""
    # A project's declared dependencies need uv. `packages` alone can be installed with pip.
    has_pip = importlib.util.find_spec("pip") is not None
    if job.declared or job.orders["runs_uv"] or (job.orders["packages"] and not has_pip):
        job.uv = obtain_uv(job)
    shutil.rmtree(job.own, ignore_errors=True)
    job.own.mkdir(parents=True)
    (job.own / "CACHEDIR.TAG").write_text(CACHE_TAG)
    if not job.declared and not job.orders["packages"]:
        make_own(job, None, sees_image=True)
        return {"python": python_version(job.own)}, [job.own]

    inputs = dict(read_inputs(job))
    pretend_versions(inputs)
    shared, is_reused = obtain_shared(job, cache_key(job, inputs))
    make_own(job, shared.folder, shared.sees_image)
    install_project(job, shared)
    return {"python": python_version(job.own), "reused": is_reused}, [job.own, shared.folder]
