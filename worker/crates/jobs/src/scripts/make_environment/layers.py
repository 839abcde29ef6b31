"""The files of a virtual environment, and the `.pth` files that join it to lower layers."""

from __future__ import annotations

import re
from pathlib import Path

# Python reads `.pth` files in the order of their names. As in a single environment, installed
# packages must come before an editable project's folders, and those before the system's packages.
SHARED_LAYER, IMAGE_LAYER = "000-colab-mcp.pth", "zzz-colab-mcp.pth"


def add_layer(environment: Path, name: str, lines: list[str]) -> None:
    (site_packages(environment) / name).write_text("".join(f"{it}\n" for it in lines))


def site_line(folder: Path) -> str:
    """Returns a `.pth` line that adds `folder` and, unlike a plain path, its own `.pth` files."""
    return f"import site; site.addsitedir({str(folder)!a})"


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def python_version(environment: Path) -> str:
    found = re.search(r"(?m)^version = (.*)", (environment / "pyvenv.cfg").read_text())
    return found[1] if found else ""
