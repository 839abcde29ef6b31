"""Lists the files of a transfer's source folder, and inspects paths in its destination."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ..common.disk import Json
from ..common.refusal import RefusalError
from . import file_content, symlinks
from .bounds import Bounds, is_within
from .rules import Rules

EXAMPLES = 5
MOST_FILES = 1_000_000
# Files are counted past `max_files`, so that the error can give the total, but only up to this.
MOST_COUNTED = MOST_FILES + 1
SAMPLED_FROM_BYTES = 1 << 20
# The worker stores a time as a signed 64-bit integer.
MOST_NANOSECONDS = (1 << 63) - 1


class Entry(NamedTuple):
    """A regular file. If its path leads through a link, `real` and `status` are the target's."""

    path: str
    real: str
    status: os.stat_result
    is_linked: bool = False
    # The symlink's ctime in nanoseconds if the file's path is itself a symlink, or else -1.
    link_changed_at: int = -1


class Folder(NamedTuple):
    path: str
    real: str
    # The real folders that hold the symlinks which the walk followed to get here, to detect cycles.
    link_holders: tuple[str, ...] = ()


class Scan:
    """One directory walk, filtered by the worker's rules. The first rule to match a path wins."""

    # Whether a file name that is not UTF-8 is listed, with its invalid bytes replaced.
    keeps_any_name = False

    def __init__(
        self, root: str, rules: list[tuple[str, bool | None]], bounds: Bounds | None = None
    ) -> None:
        self.root = root
        self._rules = Rules(rules)
        self._bounds = bounds
        self._skipped: dict[int, Json] = {}
        self._left: list[tuple[str, str]] = []
        # `_empty` has the empty folders. `_occupied` has the folders with entries but no listed
        # file.
        self._empty: list[str] = []
        self._occupied: list[str] = []

    def manifest(
        self,
        max_files: int,
        max_bytes: int,
        enclose_bytes: int,
        empty_folders: bool,
        only: list[str] | None,
    ) -> Json:
        """Lists the selected files, with their content if they total at most `enclose_bytes`.

        With `only`, just those paths are listed and the folder is not walked.
        """
        single = os.path.isfile(self.root)
        if single:
            found = [Entry("", self.root, os.lstat(self.root))]
        else:
            found = self._at_most(max_files, self.walk() if only is None else self._named(only))
        total = sum(entry.status.st_size for entry in found)
        if total > max_bytes:
            message = f"the selection has {total} bytes; `max_total_bytes` is {max_bytes}"
            raise RefusalError("transfer_limit_exceeded", message)
        files: list[tuple[Any, ...]] = []
        enclosed = {}
        for path, real, status, _, _ in found:
            try:
                version = file_content.version(real, status)
                modified = max(-MOST_NANOSECONDS, min(status.st_mtime_ns, MOST_NANOSECONDS))
                files.append((path, version, _savings(real, status), modified))
                if 0 < total <= enclose_bytes and version[0] == status.st_size:
                    enclosed[path] = file_content.read(real, 0, version[0]).hex()
            except (file_content.ChangingError, FileNotFoundError):
                self._left.append((path, "changing"))
            except OSError:
                self._left.append((path, "unreadable"))
        if self._bounds and not self._bounds.follows_links:
            files += self._take_links()
        if empty_folders:
            # Keep only selected folders: an `include` pattern lets the walk enter others to search
            # them.
            selected = (it for it in self._empty if self._rules.skipping(it[:-1]) is None)
            files += ((path, file_content.EMPTY_FOLDER, 0) for path in selected)
        skipped = [{"rule": rule, **tally} for rule, tally in self._skipped.items()]
        listing: Json = {"files": files, "skipped": skipped, "left": self._left}
        listing.update(enclosed=enclosed, occupied=self._occupied)
        return {"real": self.root, "single": single, **listing}

    def _take_links(self) -> list[tuple[Any, ...]]:
        """Takes the symlinks that stay inside the root off the left-out list, and returns them."""
        links, left = [], []
        for path, why in self._left:
            if why == "symlink" and (target := symlinks.outgoing_target(self.root, path)):
                links.append((path, symlinks.version(target), 0, 0, target))
            else:
                left.append((path, why))
        self._left = left
        return links

    def ignore_files(self) -> list[tuple[str, str]]:
        """The path and the text of each `.gitignore` file."""
        return [
            (path, file_content.read(real, 0, size).decode(errors="replace"))
            for path, real, status, _, _ in self.walk()
            if os.path.basename(path) == ".gitignore" and (size := min(status.st_size, 1 << 20))
        ]

    def entries(self) -> tuple[dict[str, os.stat_result], list[tuple[str, str]]]:
        """The regular files, unread, and each path that was left out, with the reason."""
        return {it.path: it.status for it in self._at_most(MOST_FILES, self.walk())}, self._left

    def _at_most(self, max_files: int, entries: Iterator[Entry]) -> list[Entry]:
        found = list(islice(entries, MOST_COUNTED))
        if len(found) > max_files:
            count = f"{'at least ' if len(found) == MOST_COUNTED else ''}{len(found)}"
            message = f"the selection has {count} files; `max_files` is {max_files}"
            raise RefusalError("transfer_limit_exceeded", message)
        return found

    def _named(self, paths: list[str]) -> Iterator[Entry]:
        for path in paths:
            real = os.path.realpath(place(self.root, path))
            with suppress(OSError):
                status = os.lstat(real)
                if stat.S_ISREG(status.st_mode) and self._bounds and self._bounds.holds(real):
                    yield Entry(path, real, status)

    def entries_of(self, real_folder: str) -> list[os.DirEntry[str]]:
        return list(os.scandir(real_folder))

    def walk(self) -> Iterator[Entry]:
        folders = [Folder("", self.root)]
        while folders:
            folder = folders.pop()
            try:
                entries = self.entries_of(folder.real)
            except OSError:
                self._left.append((folder.path.rstrip("/"), "unreadable"))
                continue
            has_file = False
            for entry in entries:
                try:
                    found = self._visit(folder, entry)
                except FileNotFoundError:
                    continue
                except OSError:
                    self._left.append((folder.path + _readable(entry.name), "unreadable"))
                    continue
                if isinstance(found, Entry):
                    has_file = True
                    yield found
                elif found:
                    folders.append(found)
            if folder.path and not has_file:
                (self._occupied if entries else self._empty).append(folder.path)

    def _visit(self, folder: Folder, entry: os.DirEntry[str]) -> Entry | Folder | None:
        name, bounds = _readable(entry.name), self._bounds
        path, real, holders = folder.path + name, entry.path, folder.link_holders
        is_followed = bounds is not None and bounds.follows_links and entry.is_symlink()
        why_not = None
        if bounds and is_followed:
            real, holders = os.path.realpath(real), (*holders, folder.real)
            why_not = _why_not_followed(real, holders, bounds)
        is_folder = not why_not and entry.is_dir(follow_symlinks=is_followed)
        if not self._admits(path + "/" if is_folder else path):
            return None
        if name != entry.name and not self.keeps_any_name:
            why_not = "not_utf8"
        elif is_folder:
            why_not = bounds.why_not_entered(real) if bounds else None
        elif not why_not and not entry.is_file(follow_symlinks=is_followed):
            why_not = "symlink" if entry.is_symlink() else "special_file"
        if why_not:
            self._left.append((path, why_not))
            return None
        if is_folder:
            return Folder(path + "/", real, holders)
        linked_at = entry.stat(follow_symlinks=False).st_ctime_ns if is_followed else -1
        return Entry(path, real, entry.stat(follow_symlinks=is_followed), bool(holders), linked_at)

    def _admits(self, path: str) -> bool:
        rule = self._rules.skipping(path)
        if rule is None:
            return True
        tally = self._skipped.setdefault(rule, {"count": 0, "examples": []})
        tally["count"] += 1
        if len(tally["examples"]) < EXAMPLES:
            tally["examples"].append(path)
        return False


def _readable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def _why_not_followed(real: str, link_holders: tuple[str, ...], bounds: Bounds) -> str | None:
    """Why a symlink is not followed, or None.

    A dangling or circular link is just `symlink`, which means that no content is lost.
    """
    if not bounds.holds(real):
        return "link_outside" if os.path.isfile(real) or os.path.isdir(real) else "symlink"
    if not os.path.exists(real) or any(is_within(holder, real) for holder in link_holders):
        return "symlink"
    return None


def place(root: str, path: str) -> str:
    """Joins `path` to `root`. An empty path means that the root is itself a file."""
    return f"{root}/{path}" if path else root


def _savings(path: str, status: os.stat_result) -> float:
    if status.st_size < SAMPLED_FROM_BYTES:
        return 0.0
    offsets = file_content.sample_offsets(status.st_size)
    parts = (file_content.read(path, at, file_content.SAMPLE_BYTES) for at in offsets)
    return round(file_content.savings(b"".join(parts)), 3)


def look(root: str, path: str, folders: set[str]) -> object:
    """Describes what is at `path`, following no symlink. `folders` caches known real folders."""
    parts = path.split("/")
    try:
        for depth in range(1, len(parts)) if os.path.dirname(path) not in folders else ():
            above = "/".join(parts[:depth])
            status = os.lstat(place(root, above))
            if not stat.S_ISDIR(status.st_mode):
                version = identify(root, above, status)
                return {"behind": (depth, version[1])} if version else "other"
            folders.add(above)
        real = place(root, path)
        if path.endswith("/"):
            with os.scandir(real) as entries:
                if any(entries):
                    return {"folder": 1}
            return {"file": file_content.EMPTY_FOLDER}
        status = os.lstat(real)
        if stat.S_ISDIR(status.st_mode):
            return {"folder": _count_files(real)}
        version = identify(root, path, status)
        return {"file": version} if version else "other"
    except OSError as error:
        # A name that is too long cannot exist, so it is "missing". Writing it reports the error.
        return "missing" if error.errno in (errno.ENOENT, errno.ENAMETOOLONG) else "unreadable"
    except file_content.ChangingError:
        return "unreadable"


def identify(root: str, path: str, status: os.stat_result) -> file_content.Version | None:
    """The size, hash and executable bit of a regular file, or of a symlink within the root."""
    if stat.S_ISREG(status.st_mode):
        return file_content.version(place(root, path), status)
    target = symlinks.direct_target(root, path)
    return symlinks.version(target) if target else None


def _count_files(root: str) -> int:
    count, folders = 0, [root]
    while folders and count < MOST_COUNTED:
        for entry in list(os.scandir(folders.pop())):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                count += 1
    return count
