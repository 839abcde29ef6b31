"""What the worker has ordered, and the files in the job's folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Job:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.declared: dict[str, Any] = orders["declared"] or {}
        self.own = Path(orders["folder"])
        self.store = Path(os.environ.get("COLAB_MCP_STORE") or Path.home() / ".cache/colab-mcp")
        # The path of uv, or None if pip does the installing.
        self.uv: str | None = None

    def source_files(self) -> Iterator[Path]:
        """The files in the job's folder, without its `data`."""
        data = {os.path.join(".", path) for path in self.orders["data"]}
        for folder, subfolders, names in os.walk("."):
            subfolders[:] = [it for it in subfolders if os.path.join(folder, it) not in data]
            yield from (Path(folder, name) for name in names)

    def has_lock(self) -> bool:
        return self.declared.get("kind") in ("uv_lock", "pylock", "script_lock", "poetry_lock")

    def has_python_pin(self) -> bool:
        is_project = bool(self.declared) and not self.declared["script"]
        return is_project and os.path.isfile(".python-version")
