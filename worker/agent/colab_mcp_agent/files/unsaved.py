"""Finds the files that only this runtime has, so that they can be saved before it is released."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common import disk
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.refusal import RefusalError
from . import file_content, symlinks
from .bounds import Bounds
from .scanning import MOST_FILES, Entry, Scan

if TYPE_CHECKING:
    from .. import protocol

PUSHED = "pushed"
# The entry that is logged for each uploaded file: its inode, size and modification time.
PUSHED_FILE = struct.Struct("<QQq")
CACHE_MARK = "CACHEDIR.TAG"
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
ENVIRONMENT_PART = re.compile(
    r"pyvenv\.cfg|\.gitignore|s?bin|lib(64|exec)?|include|share|etc|man|ssl"
    r"|conda-meta|condabin|envs|pkgs|shell|compiler_compat|.*-conda.*-linux-gnu"
)
FLUSH_DRIVE = "from google.colab import drive; drive.flush_and_unmount()"
FLUSH_SECONDS = 3600


def mark(allocation: Allocation) -> int:
    """The current time by the clock of the root folder's disk, which may be a file server's."""
    os.utime(allocation.root)
    return os.stat(allocation.root).st_ctime_ns


def note_pushed(allocation: Allocation, files: Iterable[os.stat_result]) -> None:
    """Logs files as uploaded, so not unsaved. On failure they are just downloaded needlessly."""
    records = b"".join(PUSHED_FILE.pack(it.st_ino, it.st_size, it.st_mtime_ns) for it in files)
    with suppress(OSError), open(allocation.path(PUSHED), "ab") as file:
        file.write(records)


def _pushed(allocation: Allocation) -> set[tuple[int, ...]]:
    try:
        records = disk.content(allocation.path(PUSHED))
    except FileNotFoundError:
        return set()
    whole = len(records) - len(records) % PUSHED_FILE.size
    return set(PUSHED_FILE.iter_unpack(records[:whole]))


class Survey(Scan):
    """A walk of the whole root folder that skips virtual environments and caches."""

    keeps_any_name = True

    def __init__(
        self,
        root: str,
        rules: list[tuple[str, bool | None]],
        bounds: Bounds,
        is_saved_link: Callable[[str], bool],
    ) -> None:
        super().__init__(root, rules, bounds)
        self._is_saved_link = is_saved_link

    def entries_of(self, real_folder: str) -> list[os.DirEntry[str]]:
        entries = super().entries_of(real_folder)
        entries = without_installed(entries, is_top=real_folder == self.root)
        # Skip symlinks that the user's machine has too: their targets are found by their own paths.
        return [it for it in entries if not (it.is_symlink() and self._is_saved_link(it.path))]


def without_installed(entries: list[os.DirEntry[str]], *, is_top: bool) -> list[os.DirEntry[str]]:
    """Filters out of a folder's entries those that belong to a cache or a Python environment."""
    names = {entry.name for entry in entries}
    if CACHE_MARK in names and not is_top:
        return []
    # Skip only the environment's own parts, as `python -m venv .` puts them among results.
    if not names.isdisjoint(ENVIRONMENT_MARKS):
        return [entry for entry in entries if not ENVIRONMENT_PART.fullmatch(entry.name)]
    return entries


def survey(
    allocation: Allocation, asked: protocol.FindUnsaved, at_home: dict[str, tuple[int, str]]
) -> Json:
    """Lists the unsaved files. `at_home` has each downloaded file's size and hash prefix."""
    root, pushed = allocation.root, _pushed(allocation)
    claimed_at = os.stat(allocation.path("incarnation.json")).st_ctime_ns
    set_up_at = claimed_at if asked["since"] is None else asked["since"]
    image_folders = tuple(name + "/" for name in asked["image_folders"])

    def is_unsaved(entry: Entry) -> bool:
        status = entry.status
        # Files that came with the runtime's image never count as unsaved, however early `since` is.
        since = max(set_up_at, claimed_at) if entry.path.startswith(image_folders) else set_up_at
        # Use ctime, which no program can set back, as `tar` and `cp -p` do with mtime.
        is_new = status.st_ctime_ns >= since
        was_pushed = (status.st_ino, status.st_size, status.st_mtime_ns) in pushed
        if was_pushed or not (is_new or entry.link_changed_at >= since):
            return False
        size, digest = at_home.get(entry.path, (-1, ""))
        with suppress(OSError, file_content.ChangingError):
            if size == status.st_size:
                return not file_content.version(entry.real, status)[1].startswith(digest)
        return True

    def is_saved_link(link: str) -> bool:
        """Whether the symlink was made by an upload, or a sync has downloaded it as a link."""
        with suppress(OSError):
            status = os.lstat(link)
            if (status.st_ino, status.st_size, status.st_mtime_ns) in pushed:
                return True
        path = os.path.relpath(link, root)
        target = symlinks.direct_target(root, path) if path in at_home else None
        return target is not None and symlinks.version(target)[1].startswith(at_home[path][1])

    bounds = Bounds(root, root, [], follows_links=True)
    files = [
        (it.path, it.status.st_size, it.status.st_mtime_ns // 1_000_000, it.is_linked)
        for it in Survey(root, asked["rules"], bounds, is_saved_link).walk()
        if is_unsaved(it)
    ]
    if len(files) > MOST_FILES:
        files.sort(key=lambda file: -file[1])
    return {
        "files": files[:MOST_FILES],
        "unlisted_files": len(files[MOST_FILES:]),
        "unlisted_bytes": sum(file[1] for file in files[MOST_FILES:]),
        "has_drive": bounds.has_drive,
        "kernels": _kernels(allocation),
    }


def _kernels(allocation: Allocation) -> list[str]:
    from ..server import kernels  # It needs ipykernel, which the WebRTC process does not import.

    records = (kernel.record() for kernel in kernels.folders(allocation))
    return sorted(record["name"] for record in records if record and not kernels.is_dead(record))


def flush_drive(allocation: Allocation) -> None:
    """Uploads Drive's pending writes, which can stay on the runtime's disk for half an hour."""
    if not Bounds(allocation.root, allocation.root, [], follows_links=False).has_drive:
        return
    try:
        argv = [sys.executable, "-B", "-c", FLUSH_DRIVE]
        subprocess.run(argv, capture_output=True, check=True, timeout=FLUSH_SECONDS)
    except subprocess.TimeoutExpired:
        raise RefusalError("drive_not_flushed", "Drive was still uploading after an hour") from None
    except subprocess.CalledProcessError as failure:
        last_line = failure.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RefusalError("drive_not_flushed", f"Drive was not flushed: {last_line}") from None
