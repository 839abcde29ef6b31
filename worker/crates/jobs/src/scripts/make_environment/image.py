"""The image's Python and packages, and how to show them to another environment and to uv."""

from __future__ import annotations

import os
import platform
import re
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import __main__

from .layers import site_line, site_packages
from .requirements import read_text

STUB_MARK = "colab-mcp-stub"


def image_folders() -> list[str]:
    """Returns the package folders of the system Python (the image), which runs this script."""
    library = os.path.dirname(os.__file__)
    # Python puts the uploaded script's folder on `sys.path` too.
    script_folder = os.path.dirname(__main__.__file__)
    others = (library, os.path.join(library, "lib-dynload"), script_folder)
    real_others = {os.path.realpath(it) for it in others}
    return [it for it in sys.path if os.path.isdir(it) and os.path.realpath(it) not in real_others]


def image_path() -> list[str]:
    """Returns `.pth` lines that let another environment import the system Python's packages."""
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    return [site_line(Path(it)) if it in sites else it for it in image_folders()]


def image_distributions() -> list[Path]:
    found: dict[str, Path] = {}
    for folder in image_folders():
        for path in Path(folder).glob("*-*.dist-info"):
            found.setdefault(re.sub("[._]+", "_", path.name.partition("-")[0].lower()), path)
    return list(found.values())


@contextmanager
def image_as_installed(environment: Path, is_wanted: bool) -> Iterator[None]:
    """Makes uv treat the system Python's packages as installed, though it ignores `.pth` files.

    Each gets a stub that has its metadata and owns no file. If a requirement needs another version,
    uv removes only the stub, and the new version hides the image's.
    """
    stubs = []
    for real in image_distributions() if is_wanted else ():
        if (real / "METADATA").is_file():
            stub = site_packages(environment) / real.name
            stub.mkdir()
            # A build without isolation finds setuptools' commands through its entry points.
            copied = [name for name in ("METADATA", "entry_points.txt") if (real / name).is_file()]
            for name in copied:
                shutil.copyfile(real / name, stub / name)
            (stub / STUB_MARK).touch()
            owned = (*copied, STUB_MARK, "RECORD")
            (stub / "RECORD").write_text("".join(f"{stub.name}/{name},,\n" for name in owned))
            stubs.append(stub)
    yield
    for stub in stubs:
        if (stub / STUB_MARK).exists():
            shutil.rmtree(stub)


def image_python_fits(required: str) -> bool:
    try:
        from packaging.specifiers import SpecifierSet  # ipykernel needs it too.
    except ImportError:
        return True
    return SpecifierSet(required).contains(platform.python_version(), prereleases=True)


def pin_names_image_python() -> bool:
    pinned = re.search(r"(?m)^[^#\d]*(\d+\.\d+)", read_text(Path(".python-version")))
    return pinned is None or pinned[1] == sysconfig.get_python_version()
