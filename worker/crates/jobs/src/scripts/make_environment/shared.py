"""The shared environment, which is built once and then serves every job with the same inputs."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from .commands import InstallError, run, succeeds
from .image import image_as_installed, image_path, image_python_fits, pin_names_image_python
from .installers import pip_install
from .job import Job
from .layers import IMAGE_LAYER, add_layer, site_packages
from .poetry import translate_poetry


class Shared(NamedTuple):
    folder: Path
    sees_image: bool
    # What each job must install from its own source: a path, and whether it is editable.
    from_source: list[tuple[str, bool]]


def obtain_shared(job: Job, key: str) -> tuple[Shared, bool]:
    """Finds or builds the environment with this key. Also returns whether it was reused."""
    record = job.store / "environments" / f"{job.orders['project']}-{key}.json"
    # Record which shared environment this job uses, so that `colab-mcp clean` keeps it.
    (job.own / "uses").write_text(record.stem)
    with locked(record.with_suffix(".lock")) as is_locked:
        shared = whole_environment(record)
        is_reused = shared is not None
        if shared is None:
            translate_poetry(job)
            shared = make_shared_on_any_python(job, record, is_locked)
        os.utime(record)
    from_source = [(path, is_editable) for path, is_editable in shared["from_source"]]
    return Shared(record.parent / shared["folder"], shared["sees_image"], from_source), is_reused


def whole_environment(record: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        shared: dict[str, Any] = json.loads(record.read_text())
        if (record.parent / shared["folder"] / "bin/python").exists():
            return shared
    return None


def make_shared_on_any_python(job: Job, record: Path, is_locked: bool) -> dict[str, Any]:
    """Builds the shared environment, retrying on the Python that `.python-version` names.

    A project with no lock file tries the system Python first, where old packages may fail.
    """
    try:
        return make_shared(job, record, is_locked, needs_pin=False)
    except InstallError:
        if job.has_lock() or not job.has_python_pin() or pin_names_image_python():
            raise
    print("Trying again, on the Python that .python-version names.")
    return make_shared(job, record, is_locked, needs_pin=True)


def make_shared(job: Job, record: Path, is_locked: bool, needs_pin: bool) -> dict[str, Any]:
    """Builds the shared environment in a new folder, then writes `record` to mark it ready."""
    # Remove half-built folders only if we hold the file lock; otherwise another job may still
    # be building one.
    for cut_short in record.parent.glob(f"{record.stem}-*") if is_locked else ():
        shutil.rmtree(cut_short, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{record.stem}-", dir=record.parent))
    try:
        sees_image = create(job, folder, needs_pin)
        if sees_image:
            add_layer(folder, IMAGE_LAYER, image_path())
        with image_as_installed(folder, sees_image and job.uv is not None):
            fill(job, folder, sees_image)
        from_source = take_out_source(job, folder)
        (site_packages(folder) / IMAGE_LAYER).unlink(missing_ok=True)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shared = {"folder": folder.name, "sees_image": sees_image, "from_source": from_source}
    (folder / "record.json").write_text(json.dumps(shared))
    os.replace(folder / "record.json", record)
    return shared


def create(job: Job, folder: Path, needs_pin: bool) -> bool:
    """Makes an empty environment. Returns whether it may use the system Python's packages."""
    if job.uv is None:
        run([sys.executable, "-m", "venv", "--without-pip", folder])
        return True
    command: list[str | Path] = [job.uv, "venv", "--quiet", "--allow-existing", folder]
    if needs_pin:
        run(command)
        return False
    if job.has_lock() and job.has_python_pin():
        if succeeds(command):
            return False
        print("The Python that .python-version names is not available; trying another.")
    required = job.declared.get("requires_python")
    fits = not required or image_python_fits(required)
    run([*command, "--no-project", "--python", sys.executable if fits else required])
    return fits and not job.has_lock()


def fill(job: Job, folder: Path, sees_image: bool) -> None:
    kind, files = job.declared.get("kind"), job.declared.get("files", [])
    options = job.declared.get("options", [])
    itself = ["--editable", "."] if job.declared.get("is_package") else []
    # Without `--python`, uv might recreate the environment on another Python version.
    sync: list[str | Path] = [str(job.uv), "sync", "--python", folder / "bin/python"]
    inside = {"UV_PROJECT_ENVIRONMENT": str(folder), "VIRTUAL_ENV": str(folder)}
    if kind == "uv_lock":
        run([*sync, *options], inside)
    elif kind == "script_lock":
        run([*sync, "--active", "--script", files[0]], inside)
    elif kind == "pylock":
        pip_install(job, folder, ["--requirements", files[0]])
        if itself:
            pip_install(job, folder, ["--no-deps", *itself])
    elif kind:
        lists = [word for file in files for word in ("--requirements", file)]
        pip_install(job, folder, [*lists, *itself, *options])
    if job.orders["packages"]:
        pip_install(job, folder, job.orders["packages"])
    if job.orders["needs_kernel"] and not sees_image:
        pip_install(job, folder, ["ipykernel"])


def take_out_source(job: Job, folder: Path) -> list[tuple[str, bool]]:
    """Removes packages built from this job's source from the environment that jobs share.

    Returns each package's path relative to the job's folder, and whether it is editable.
    """
    names, from_source = [], []
    for origin in sorted(site_packages(folder).glob("*.dist-info/direct_url.json")):
        direct = json.loads(origin.read_text())
        url = urlsplit(direct["url"])
        path = os.path.relpath(os.path.realpath(unquote(url.path, errors="surrogateescape")))
        if url.scheme == "file" and path.split(os.sep)[0] != os.pardir:
            names.append(origin.parent.name.partition("-")[0])
            from_source.append((path, direct.get("dir_info", {}).get("editable", False)))
    python = folder / "bin/python"
    if names and job.uv:
        run([job.uv, "pip", "uninstall", "--quiet", "--python", python, *names])
    elif names:
        run([python, "-m", "pip", "uninstall", "--quiet", "--yes", *names])
    return from_source


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Locks `path`, and yields whether that worked: some cluster file systems have no locks."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked
