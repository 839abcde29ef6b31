"""The job's own environment: its links to the lower layers, and the programs in its `bin`."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import sys
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path
from typing import Any

from .commands import run
from .image import image_folders, image_path
from .job import Job
from .layers import IMAGE_LAYER, SHARED_LAYER, add_layer, site_line, site_packages


def make_own(job: Job, shared: Path | None, sees_image: bool) -> None:
    if shared and not sees_image:
        run([shared / "bin/python", "-m", "venv", "--without-pip", job.own])
    else:
        # It is to have the Python that is running, so no other need be started.
        venv.create(job.own, symlinks=True)
    if shared:
        add_layer(job.own, SHARED_LAYER, [site_line(site_packages(shared))])
    lines = []
    if sees_image:
        lines = [*editables_in_this_source(job), *image_path(), *redirected_finders(job)]
    pip = importlib.util.find_spec("pip")
    if pip and pip.origin and not sees_image:
        # This environment cannot see the system's packages, so link in just pip, to let
        # `setup` commands run `pip install`.
        (job.own / "lent").mkdir()
        (job.own / "lent/pip").symlink_to(Path(pip.origin).parent)
        lines.append(str(job.own / "lent"))
    add_layer(job.own, IMAGE_LAYER, lines)

    programs = job.own / "bin"
    if uv := job.uv or shutil.which("uv"):
        # Without UV_PYTHON, `uv run` would switch to the Python that `.python-version` names.
        pin = ["env", f"UV_PYTHON={programs / 'python'}"] if job.has_python_pin() else []
        write_launcher(programs / "uv", [*pin, uv])
    for name in ("pip", "pip3"):
        if pip:
            write_launcher(programs / name, [programs / "python", "-m", "pip"])
        elif uv:
            write_launcher(programs / name, [uv, "pip"])
    if shared:
        adopt_programs(shared / "bin", programs, takes_all=True)
    if sees_image:
        adopt_programs(Path(sysconfig.get_path("scripts")), programs, takes_all=False)


def editables_in_this_source(job: Job) -> list[str]:
    """Maps `sys.path` entries inside the user's original project to the job's copy of it.

    They come from editable installs, and the job must import its own copy of that code.
    """
    copies = [copy_in_this_source(job, entry) for entry in image_folders()]
    return [it for it in copies if it]


def redirected_finders(job: Job) -> list[str]:
    """Returns `.pth` lines that point setuptools' editable installs at the job's copy too.

    Unless a project has a `src/` folder, setuptools adds nothing to `sys.path`. It installs an
    import hook, whose module has tables of where each package is.
    """

    def redirected(path: str) -> str:
        return copy_in_this_source(job, path) or path

    lines = []
    for name, finder in list(sys.modules.items()):
        if re.fullmatch(r"__editable___\w+_finder", name, re.ASCII):
            mapping, namespaces = getattr(finder, "MAPPING", {}), getattr(finder, "NAMESPACES", {})
            tables = {
                "MAPPING": {it: redirected(path) for it, path in mapping.items()},
                "NAMESPACES": {it: [*map(redirected, paths)] for it, paths in namespaces.items()},
            }
            if tables != {"MAPPING": mapping, "NAMESPACES": namespaces}:
                lines.append(f"import {name}; vars({name}).update({tables!a})")
    return lines


def copy_in_this_source(job: Job, path: str) -> str | None:
    """The job's copy of a folder in the original project, or of a module named without `.py`."""
    origin = job.orders["origin"]
    if not origin or not Path(path).resolve().is_relative_to(origin):
        return None
    copy = Path.cwd() / Path(path).resolve().relative_to(origin)
    return str(copy) if copy.is_dir() or os.path.isfile(f"{copy}.py") else None


def adopt_programs(lower: Path, programs: Path, takes_all: bool) -> None:
    """Wraps a shared or system environment's scripts, like `torchrun`, to use the job's Python."""
    for program in lower.iterdir() if lower.is_dir() else ():
        ours = programs / program.name
        if os.path.lexists(ours) or not (program.is_file() and os.access(program, os.X_OK)):
            continue
        with suppress(OSError), program.open("rb") as file:
            start = file.read(1024)
            # Where a path is too long for `#!`, installers write a script that starts with `sh`.
            if re.match(rb"#!(/bin/sh\n'''exec')?[^\n]*python", start):
                write_launcher(ours, [programs / "python", program])
            elif takes_all:
                ours.symlink_to(program)


def write_launcher(path: Path, argv: list[Any]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    path.chmod(0o755)
