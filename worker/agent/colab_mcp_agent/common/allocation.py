"""The agent's private folder on a session's runtime, and the root folder of the user's files."""

from __future__ import annotations

import os
import posixpath

from . import disk, wakeup
from .refusal import RefusalError

CONTENT = "/content"
# A virtual path for the cache folder that all jobs on this disk share. Tools accept no such path.
STORE = "/store/"


class Allocation:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.root = ""

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def claim(self, fingerprint: str, root: str | None) -> None:
        """Writes the fingerprint that marks this machine as the session's.

        A repeat does nothing.
        """
        if os.path.exists(self.path("incarnation.json")):
            return
        root = os.environ.get("COLAB_MCP_ROOT") or root or os.getcwd()
        for folder in (root, *map(self.path, ("runs", "kernels", wakeup.AGENT_PIPES))):
            os.makedirs(folder, exist_ok=True)
        record = {"fingerprint": fingerprint, "root": os.path.realpath(root)}
        disk.write(self.path("incarnation.json"), record)

    def check(self, fingerprint: str) -> None:
        record = disk.read(self.path("incarnation.json"))
        if record is None or record["fingerprint"] != fingerprint:
            found = "missing" if record is None else "different"
            raise RefusalError("runtime_replaced", f"the runtime's fingerprint is {found}")
        self.root = record["root"]

    def resolve(self, path: str) -> str:
        """Converts a caller's path, in which `/content` means the root folder, to a real path."""
        if path.startswith(STORE) and os.pardir not in path.split("/"):
            store = os.environ.get("COLAB_MCP_STORE") or os.path.expanduser("~/.cache/colab-mcp")
            os.makedirs(store, mode=0o700, exist_ok=True)
            return os.path.realpath(os.path.join(store, path[len(STORE) :].lstrip("/")))
        inside = path
        if path == CONTENT or path.startswith(CONTENT + "/"):
            inside = path[len(CONTENT) :].lstrip("/")
        real = os.path.realpath(os.path.join(self.root, inside))
        if os.path.commonpath([self.root, real]) != self.root:
            raise RefusalError("path_outside_root", f"`{path}` leads outside {CONTENT}", path=path)
        return real

    def directory(self, path: str) -> str:
        real = self.resolve(path)
        if not os.path.isdir(real):
            raise RefusalError("path_not_found", f"`{path}` is not a folder", path=path)
        return real

    def shown(self, real: str) -> str:
        """Converts a real path to the `/content/...` form that callers use (undoes `resolve`)."""
        return posixpath.normpath(posixpath.join(CONTENT, os.path.relpath(real, self.root)))
