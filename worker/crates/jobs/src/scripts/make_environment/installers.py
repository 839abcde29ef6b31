"""Gets uv, and installs packages with uv or pip so that pip's arguments keep their meaning."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .commands import run
from .job import Job
from .requirements import all_lines

# Each of these matches a line of a requirements file.
EDITABLE_REPOSITORY = re.compile(r"(?m)^\s*(?:-e|--editable)[ =]*(?:\S+ *@ *)?(?:git|hg|svn|bzr)\+")
MAIN_INDEX = re.compile(r"(?m)^\s*(?:-i|--index-url)")
EXTRA_INDEX = re.compile(r"(?m)^\s*--extra-index-url")


def obtain_uv(job: Job) -> str:
    folder = job.store / "uv"
    ours = folder / "bin/uv"
    if found := shutil.which("uv") or shutil.which(ours):
        return found
    job.store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="uv-", dir=job.store) as stage:
        python: Path | str = sys.executable
        if importlib.util.find_spec("pip") is None:
            run([python, "-m", "venv", Path(stage, "pip")])
            python = Path(stage, "pip/bin/python")
        run([python, "-m", "pip", "install", "--quiet", "--target", Path(stage, "uv"), "uv"])
        ours.parent.mkdir(parents=True, exist_ok=True)
        os.replace(Path(stage, "uv/bin/uv"), ours)
    return str(ours)


def pip_install(job: Job, folder: Path, arguments: list[str]) -> None:
    python = folder / "bin/python"
    if job.uv is None:
        run([python, "-m", "pip", "install", *arguments])
        return
    install: list[str | Path] = [job.uv, "pip", "install", "--python", python]
    lines = all_lines(arguments)
    if EDITABLE_REPOSITORY.search(lines):
        # Use pip: uv refuses editable VCS requirements (`-e git+...`), and many such packages
        # work only from the checkout that pip makes.
        run([*install, "--quiet", "pip"])
        index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        variables = {"PIP_INDEX_URL": index} if index else {}
        run([python, "-m", "pip", "install", *for_pip(arguments)], variables)
    else:
        run([*install, *upgrading_only_named(arguments)], indexes_like_pip(lines))


def for_pip(arguments: list[str]) -> list[str]:
    """Converts `uv pip install` arguments for pip, which cannot take `-r pyproject.toml`.

    That file can be dropped: when it comes with a requirements file, it lists no dependencies.
    """
    if arguments[:2] == ["--requirements", "pyproject.toml"]:
        arguments = arguments[2:]
    return ["-r" if word == "--requirements" else word for word in arguments]


def upgrading_only_named(arguments: list[str]) -> list[str]:
    """Replaces `--upgrade` with an `--upgrade-package` for each package that is named.

    Unlike pip, uv would also upgrade their dependencies, such as the preinstalled PyTorch.
    """
    others = [word for word in arguments if word not in ("-U", "--upgrade")]
    if others == arguments:
        return arguments
    names = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*)(?=$|[\s\[<>=!~@;])", all_lines(others))
    return [*others, *(f"--upgrade-package={name}" for name in names)]


def indexes_like_pip(lines: str) -> dict[str, str]:
    """Returns environment variables that make uv use a requirements file's indexes as pip does."""
    variables = {}
    if EXTRA_INDEX.search(lines) and "UV_INDEX_STRATEGY" not in os.environ:
        # PyTorch's index has old copies of common packages, and by default uv would try no
        # other index.
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    if MAIN_INDEX.search(lines) and os.getenv("UV_INDEX_URL") == os.getenv("PIP_INDEX_URL"):
        variables["UV_INDEX_URL"] = ""
    return variables
