"""A project's own environment and data, on a disk that lasts."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..figures import MIB, Figure, median
from ..rig import Rig, wait_until
from ..server import Server, check
from . import scenario
from .local import ENVIRONMENTS, INSTALLER_VARIABLES

UV, PYTHON = ENVIRONMENTS / "uv/bin/uv", ENVIRONMENTS / "current/bin/python"
PROJECT = """
[project]
name = "project"
version = "1"
dependencies = ["tabulate", "tqdm"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
DATA_FILES, JOBS = 200, 5


def local_server(rig: Rig) -> Server:
    """A server on the `local` provider, with uv and a way to the package index."""
    del rig.environment["HTTPS_PROXY"]
    for name, value in os.environ.items():
        if name.startswith(INSTALLER_VARIABLES):
            rig.environment[name] = value
    path = f"{UV.parent}{os.pathsep}{os.environ['PATH']}"
    rig.environment.update(COLAB_MCP_PROVIDERS="local", COLAB_MCP_PYTHON=str(PYTHON), PATH=path)
    return rig.server()


def make_project(rig: Rig, name: str) -> Path:
    folder = rig.folder / "work" / name
    (folder / "src/project").mkdir(parents=True)
    (folder / "src/project/__init__.py").touch()
    (folder / "pyproject.toml").write_text(PROJECT)
    return folder


def seconds_to_program(rig: Rig, server: Server, source: Path, **arguments: Any) -> float:
    mark = rig.folder / "running"
    mark.unlink(missing_ok=True)
    began = time.time()
    argv = ["touch", str(mark)]
    job = server.call("colab_job_start", source=str(source), argv=argv, timeout=0, **arguments)
    status = server.call("colab_run_status", run_id=job.json["run_id"], timeout=300).json
    check(status["status"] == "succeeded", str(status))
    wait_until("the program has run", mark.exists)
    return mark.stat().st_mtime - began


@scenario
def second_job(rig: Rig) -> Iterator[Figure]:
    """From the call to the program, for a src/ layout whose packages and data the disk has."""
    server, project = local_server(rig), make_project(rig, "project")
    (project / "data").mkdir()
    for number in range(DATA_FILES):
        (project / f"data/{number}").write_bytes(os.urandom(MIB))

    def stored() -> set[int]:
        store = rig.folder / "home/.config/colab-mcp/local/store/data"
        return {file.stat().st_ino for file in store.glob("*/*")}

    seconds_to_program(rig, server, project, data=["data"])
    first = stored()
    check(len(first) == DATA_FILES, f"the store has {len(first)} files")
    seconds = [seconds_to_program(rig, server, project, data=["data"]) for _ in range(JOBS)]
    yield median("a later job of a project, to its program", seconds, None, 3.0)
    yield Figure("data files sent again", len(stored() - first), "", 0, 0)


@scenario
def install(rig: Rig) -> Iterator[Figure]:
    """What making a job's environment takes beyond uv's own time, with uv's cache warm."""
    server, added = local_server(rig), []

    def by_hand(project: Path) -> float:
        began = time.time()
        for argv in (["venv", "--python", PYTHON], ["pip", "install", "--editable", "."]):
            subprocess.run([UV, "--quiet", *argv], cwd=project, env=rig.environment, check=True)
        seconds = time.time() - began
        shutil.rmtree(project / ".venv")
        return seconds

    by_hand(make_project(rig, "warm-up"))
    for number in range(JOBS):
        project = make_project(rig, f"project-{number}")
        without = seconds_to_program(rig, server, project, install="none")
        added.append(seconds_to_program(rig, server, project) - without - by_hand(project))
    yield median("added to uv's own install time", added, None, 1.0)
