"""Installs the job's own source, and reuses an editable build that would come out the same."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .installers import pip_install
from .job import Job
from .layers import site_packages
from .requirements import read_text
from .shared import Shared

# Build tools that run none of a project's code, unless it has one of these files or settings.
PLAIN_BUILDERS = {"flit_core", "hatchling", "setuptools", "uv_build", "wheel"}
BUILD_FILES = ("setup.py", "setup.cfg", "hatch.toml")
BUILD_SETTING = re.compile(r"hooks|cmdclass|ext.modules|backend-path|\.pth|\.\.")
# The files whose content such a tool reads, besides those that `[project]` names.
READ_BY_BUILDERS = re.compile(r"(?i)readme|licen[cs]e|copying|notice|authors|\.(git|hg)ignore")
# What an editable install writes when it only points at the source.
POINTER = re.compile(r"[^/]+\.dist-info/.+|[^/]+\.pth|(__editable__|_editable_impl_)\w+\.py")


def install_project(job: Job, shared: Shared) -> None:
    """Installs the packages that come from the job's source into its own environment."""
    if shared.from_source == [(".", True)]:
        last_build = LastBuild(shared.folder, job.own, job.source_files)
        if not last_build.install():
            install_from_source(job, shared.from_source)
            last_build.replace()
    else:
        install_from_source(job, shared.from_source)


def install_from_source(job: Job, from_source: list[tuple[str, bool]]) -> None:
    if from_source:
        options = [it for it in job.orders["packages"] if it == "--no-build-isolation"]
        # uv rebuilds packages named on its command line, but reuses cached builds for those in
        # a requirements file.
        listing = job.own / "from-source.txt"
        listing.write_text("".join(requirement_line(*it) for it in from_source))
        pip_install(job, job.own, ["--no-deps", *options, "-r", str(listing)])


def requirement_line(path: str, is_editable: bool) -> str:
    return f"{'-e ' if is_editable else ''}{Path(path).resolve().as_uri()}\n"


class LastBuild:
    """The project's last editable install, kept beside the shared environment's packages.

    uv builds a project again in each new folder, which takes a second. If no code of the project
    takes part in its build and the result only points at the source, then it is enough to copy that
    result and change its paths.
    """

    def __init__(self, shared: Path, own: Path, source_files: Callable[[], Iterator[Path]]) -> None:
        self.file = shared / "last-build.json"
        self.own = own
        self.source_files = source_files
        self.places = {"\0source\0": os.getcwd(), "\0environment\0": str(own)}
        self.project = plainly_built_project()
        self.key = self.current_key()

    def current_key(self) -> str | None:
        """A hash of the build's inputs beyond `pyproject.toml`, or None if it cannot be reused."""
        # Any other path would be written in another form in a URL, a script or Python's source.
        is_plain = all(re.fullmatch(r"[\w./-]+", it, re.ASCII) for it in self.places.values())
        if self.project is None or not is_plain or self.own != self.own.resolve():
            return None
        named, files = json.dumps(self.project, ensure_ascii=False), {}
        for path in self.source_files():
            if any(it == "__pycache__" or it.endswith(".egg-info") for it in path.parts):
                continue
            # The names of the other files decide which packages a build finds.
            is_read = READ_BY_BUILDERS.search(str(path)) or f'{path.name}"' in named
            content = path.read_bytes() if is_read and path.is_file() else b""
            files[str(path)] = hashlib.sha256(content).hexdigest()
        # The length of the path decides how a script names its Python.
        everything = json.dumps([files, len(str(self.own))], sort_keys=True)
        return hashlib.sha256(everything.encode()).hexdigest()

    def install(self) -> bool:
        """Copies the last build into the job's environment. Returns whether it could be used."""
        try:
            build = json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return False
        if build["key"] != self.key:
            return False
        for name, text in build["files"].items():
            for placeholder, place in self.places.items():
                text = text.replace(placeholder, place)
            path = Path(os.path.normpath(site_packages(self.own) / name))
            path.parent.mkdir(parents=True, exist_ok=True)
            # A program of the same name may be a link into a lower layer.
            path.unlink(missing_ok=True)
            path.write_bytes(text.encode())
            if not POINTER.fullmatch(name):
                path.chmod(0o755)
        return True

    def replace(self) -> None:
        """Keeps what has just been installed, if it is all that the build made."""
        if self.project is None or self.key is None or self.key != self.current_key():
            return
        scripts = [*self.project.get("scripts", ()), *self.project.get("gui-scripts", ())]
        launchers = {f"../../../bin/{name}" for name in scripts}
        folder, files = site_packages(self.own), {}
        # The next job simply builds again if this cannot be read or kept.
        with suppress(OSError, ValueError):
            (listing,) = folder.glob("*.dist-info/RECORD")
            for line in read_text(listing).splitlines():
                name = line.rsplit(",", 2)[0]
                if not POINTER.fullmatch(name) and name not in launchers:
                    return
                text = (folder / name).read_bytes().decode()
                # The environment comes first, as its path may start with the source's.
                for placeholder, place in reversed(self.places.items()):
                    text = text.replace(place, placeholder)
                files[name] = text
            with tempfile.NamedTemporaryFile("w", dir=self.file.parent, delete=False) as staged:
                json.dump({"key": self.key, "files": files}, staged)
            os.replace(staged.name, self.file)


def plainly_built_project() -> dict[str, Any] | None:
    """The `[project]` table, if it is complete and the build runs only a well-known tool."""
    try:
        # Before Python 3.11 there is no such module, and each job builds for itself.
        settings = importlib.import_module("tomllib").loads(read_text(Path("pyproject.toml")))
    except (ImportError, OSError, ValueError):
        return None
    project: dict[str, Any] = settings.get("project", {})
    system, tools = settings.get("build-system", {}), settings.get("tool", {})
    needs = [re.split(r"[^\w-]", it)[0] for it in system.get("requires", ["setuptools"])]
    build_settings = [system, tools.get("setuptools"), tools.get("flit"), tools.get("hatch")]
    build_settings.append(tools.get("uv", {}).get("build-backend"))
    is_plain = (
        bool(needs)
        and all(it.lower().replace("-", "_") in PLAIN_BUILDERS for it in needs)
        and not any(os.path.exists(name) for name in BUILD_FILES)
        and not BUILD_SETTING.search(str(build_settings))
    )
    return project if is_plain and project and not project.get("dynamic") else None
