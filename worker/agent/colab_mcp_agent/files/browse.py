"""Lists and reads the runtime's files, and deletes the staging folders of unfinished transfers."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common.allocation import Allocation
from ..common.refusal import RefusalError
from . import file_content
from .stage import MARKS

if TYPE_CHECKING:
    from .. import protocol
    from ..protocol import Answer

KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


def existing(allocation: Allocation, path: str) -> str:
    real = allocation.resolve(path)
    if not os.path.isdir(real) and not os.path.isfile(real):
        message = f"the runtime has no file or folder `{path}`"
        raise RefusalError("path_not_found", message, path=path)
    return real


def listing(allocation: Allocation, path: str, offset: int, limit: int) -> protocol.FolderListing:
    real = existing(allocation, path)
    folder, name = (real, None) if os.path.isdir(real) else os.path.split(real)
    names = [name] if name else sorted(os.listdir(folder))
    entries = [_entry(folder, name) for name in names[offset : offset + limit]]
    return {"count": len(names), "entries": entries}


def _entry(folder: str, name: str) -> protocol.FolderEntry:
    entry: protocol.FolderEntry = {
        "name": os.fsencode(name).decode(errors="replace"),
        "type": "other",
    }
    with suppress(OSError):
        status = os.lstat(os.path.join(folder, name))
        kind = KINDS.get(stat.S_IFMT(status.st_mode), "other")
        entry["type"] = "stage" if name.startswith(MARKS) else kind
        entry["size"] = status.st_size if kind == "file" else None
        entry["modified"] = status.st_mtime_ns // 1_000_000
    return entry


def part(allocation: Allocation, path: str, offset: int, limit: int) -> Answer[protocol.FileSize]:
    real = existing(allocation, path)
    if os.path.isdir(real):
        raise RefusalError("invalid_argument", f"`{path}` is a folder; list it", path=path)
    with file_content.open_regular(real) as file:
        size, content = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), limit, offset)
    return {"size": size}, [content] if content else []


def discard(allocation: Allocation, paths: list[str]) -> list[bool]:
    """Deletes staging paths and returns whether each existed. Links are not followed."""
    split = (os.path.split(path.rstrip("/")) for path in paths)
    stages = [os.path.join(allocation.resolve(folder), name) for folder, name in split]
    present = [os.path.lexists(stage) for stage in stages]
    for stage in stages:
        is_folder = os.path.isdir(stage) and not os.path.islink(stage)
        with suppress(FileNotFoundError):
            shutil.rmtree(stage) if is_folder else os.unlink(stage)
    return present
