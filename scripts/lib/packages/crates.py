"""What cargo knows: the product's own facts, and the licences of all that is built into it."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..common import CHECKOUT, SUPERVISOR, WORKER, attempt, succeeded

# The last name is that of the licence of the font in pictures of metrics.
LICENCE_FILE = re.compile(
    r"(licen[cs]e|copying|copyright|notice|unlicense).*|Hack-Regular.txt", re.IGNORECASE
)


class Crates:
    def __init__(self, target: str) -> None:
        argv = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", target]
        metadata = json.loads(succeeded(attempt(argv, cwd=CHECKOUT)))
        self._packages = {package["id"]: package for package in metadata["packages"]}
        self._nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
        members = [self._packages[member] for member in metadata["workspace_members"]]
        self._ours = {package["name"]: package for package in members}
        self.product: dict[str, Any] = self._ours[SUPERVISOR]

    def notices(self) -> bytes:
        """Each dependency with its licence, then each distinct text with those that carry it."""
        lines = ["colab-mcp is built with these crates, whose sources are on crates.io.", ""]
        carriers = defaultdict(list)
        for package in self._dependencies():
            name = f"{package['name']} {package['version']}"
            lines.append(f"{name}: {package['license']}")
            folder = Path(package["manifest_path"]).parent
            # One level down are the C libraries that a crate bundles.
            for file in sorted([*folder.glob("*"), *folder.glob("*/*")]):
                if LICENCE_FILE.fullmatch(file.name) and file.is_file() and file.suffix != ".rs":
                    carriers[file.read_text("utf-8", "replace").strip()].append(name)
        for text, names in carriers.items():
            lines += ["", "=" * 80, *dict.fromkeys(names), "", text]
        return "\n".join([*lines, ""]).encode()

    def _dependencies(self) -> list[dict[str, Any]]:
        pending, reached = [self._ours[name]["id"] for name in (SUPERVISOR, WORKER)], set()
        while pending:
            for edge in self._nodes[pending.pop()]["deps"]:
                is_linked = any(kind["kind"] is None for kind in edge["dep_kinds"])
                if is_linked and edge["pkg"] not in reached:
                    reached.add(edge["pkg"])
                    pending.append(edge["pkg"])
        packages = (self._packages[key] for key in sorted(reached))
        return [package for package in packages if package["source"]]
