"""Prints a Poetry project's dependencies as pip requirements, and its lock as constraints.

uv reads neither Poetry's lock nor the dependencies of a Poetry project that cannot be built. This
program is not imported: `poetry.py` runs it in the project's folder, on a Python with poetry-core.
"""

import json
import pathlib

import tomli
from poetry.core.factory import Factory
from poetry.core.masonry.builders.wheel import WheelBuilder
from poetry.core.masonry.utils.module import ModuleOrPackageNotFoundError
from poetry.core.version.helpers import format_python_constraint


def main() -> None:
    project = Factory().create_poetry(pathlib.Path.cwd(), with_groups=False)
    package = project.package
    lines = [it.to_pep_508() for it in package.requires if not it.is_optional()]
    for source in project.local_config.get("source", []):
        if "url" in source:
            lines.append("--extra-index-url " + source["url"])
    try:
        is_package = project.is_package_mode and bool(WheelBuilder(project).find_files_to_add())
    except ModuleOrPackageNotFoundError:
        is_package = False
    python = package.python_constraint
    found = {
        "requirements": lines,
        "constraints": constraints_in(pathlib.Path("poetry.lock")),
        "is_package": is_package,
        "requires_python": None if python.is_any() else format_python_constraint(python),
    }
    print(json.dumps(found))


def constraints_in(lock: pathlib.Path) -> "list[str]":
    if not lock.exists():
        return []
    pins = []
    for it in tomli.loads(lock.read_text("utf-8")).get("package", []):
        if it.get("source", {}).get("type", "legacy") == "legacy":
            marker = it.get("markers")
            marker = marker.get("main") if isinstance(marker, dict) else marker
            pins.append((it["name"], it["version"], marker))
    names, constraints = [name for name, _, _ in pins], []
    for name, version, marker in pins:
        if names.count(name) == 1:
            constraints.append(f"{name}=={version}")
        elif marker:
            constraints.append(f"{name}=={version}; {marker}")
    return constraints


if __name__ == "__main__":
    main()
