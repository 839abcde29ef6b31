"""Receives an upload: builds each file in a staging folder, verifies it, and renames it into place.

A staged file is written from start to end, so an interrupted transfer resumes at its length.
"""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import shutil
import stat
import time
from contextlib import suppress
from typing import Any, NamedTuple

from ..common import disk
from ..common.disk import Json
from ..common.refusal import RefusalError
from . import file_content
from .scanning import identify, place

MARKS = (".colab-mcp-part-", ".colab-mcp-wire-")
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# The errors with which Drive, FAT and some network file systems refuse to create a symlink.
NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class DestinationChangedError(Exception):
    """The destination path no longer holds what the worker saw when it planned the transfer."""


class Item(NamedTuple):
    """A regular file, a link, or an empty folder, whose path ends with `/`."""

    path: str
    size: int
    sha256: str
    # The hash that an existing file at this path must have for it to be overwritten.
    replaces: str | None
    executable: bool | None
    # The modification time, in nanoseconds since 1970.
    modified: int
    link: str | None


class Stage:
    def __init__(self, root: str, name: str) -> None:
        self.root, self.name = root, name
        self.folder = os.path.join(root, name)
        self._earlier = {part[:32]: part for part in disk.names(self.folder)}
        self._hash, self._hashed = hashlib.sha256(), ("", 0)
        self._verified: list[Item] = []
        self._removals: list[tuple[str, str]] = []
        self._modes: list[tuple[str, bool]] = []
        self._refused: list[tuple[str, str]] = []
        self._folders: set[str] = set()
        self._published: list[os.stat_result] = []
        self.replaced_sources: list[str] = []

    def staged(self, path: str) -> tuple[str, int] | None:
        """The final hash and current size of the file that an earlier attempt staged for `path`."""
        part = self._earlier.get(_key(path)) if self._earlier else None
        return (part[32:], os.path.getsize(os.path.join(self.folder, part))) if part else None

    def free_bytes(self) -> int:
        folder = self.root
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        return shutil.disk_usage(folder).free

    def write(self, frame: Json, content: bytes) -> None:
        self._removals += frame["removals"]
        self._modes += frame["modes"]
        rest = memoryview(content)
        try:
            os.makedirs(self.folder, exist_ok=True)
            for item, at, steps in frame["pieces"]:
                rest = self._write_piece(Item(*item), at, steps, rest)
        except OSError as error:
            if error.errno not in FULL:
                raise
            message = f"the runtime's disk is full: {self.free_bytes()} bytes are free ({error})"
            raise RefusalError("disk_full", message) from error

    def _write_piece(self, item: Item, at: int, steps: list[Any], rest: memoryview) -> memoryview:
        if item.link or item.path.endswith("/"):
            self._verified.append(item)
            return rest
        part = self._part(item)
        earlier = self._earlier.pop(_key(item.path), None) if self._earlier else None
        if earlier and earlier != os.path.basename(part):
            disk.remove(os.path.join(self.folder, earlier))
        descriptor = os.open(part, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with open(descriptor, "r+b") as file:
            # Check the size too, as anything on the runtime may have deleted the staged file
            # meanwhile.
            if self._hashed != (part, at) or os.fstat(descriptor).st_size != at:
                self._hash = hashlib.sha256()
                if earlier or at:
                    file.truncate(at)
                while at and (chunk := file.read(file_content.CHUNK_BYTES)):
                    self._hash.update(chunk)
            file.seek(at)
            for source, length in steps:
                for done in range(0, length, file_content.CHUNK_BYTES):
                    size = min(file_content.CHUNK_BYTES, length - done)
                    if source is None:
                        piece, rest = rest[:size], rest[size:]
                    else:
                        old = place(self.root, item.path)
                        piece = memoryview(file_content.read(old, source + done, size))
                    file.write(piece)
                    self._hash.update(piece)
                at += length
        self._hashed = (part, at)
        if at == item.size and self._hash.hexdigest() == item.sha256:
            self._verified.append(item)
        elif at == item.size:
            os.unlink(part)
            self._refused.append((item.path, "changing"))
        return rest

    def publish(self) -> list[tuple[str, str]]:
        """Moves the staged files into place. Returns the paths left unchanged, with the reasons."""
        changes: list[tuple[Any, Any]] = [
            *((self._remove, removal) for removal in self._removals),
            *((self._rename, item) for item in self._verified),
            *((self._set_mode, mode) for mode in self._modes),
        ]
        for make, change in changes:
            try:
                make(*change)
            except (DestinationChangedError, file_content.ChangingError, FileNotFoundError):
                self._refused.append((change[0], "destination_changed"))
            except OSError as error:
                unfit = error.errno in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
                self._refused.append((change[0], "unfit_name" if unfit else "unwritable"))
        shutil.rmtree(self.folder, ignore_errors=True)
        self._verified, self._removals, self._modes = [], [], []
        return self._refused

    def take_published(self) -> list[os.stat_result]:
        published, self._published = self._published, []
        return published

    def _remove(self, path: str, sha256: str) -> None:
        target = self._reach(path)
        if not path.endswith("/") and self._expect(path, sha256):
            os.unlink(target)
        self._folders.clear()
        with suppress(OSError):
            while path := os.path.dirname(path):
                os.rmdir(place(self.root, path))

    def _rename(self, *fields: Any) -> None:
        item = Item(*fields)
        part, target = self._part(item), self._reach(item.path)
        if item.path.endswith("/"):
            return  # `_reach` has already created the folder.
        if item.link:
            self._link(item.link, target, item)
            return
        try:
            self._replace(part, target, item)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The target is on another file system, such as Drive, so copy beside it and rename
            # there.
            beside = os.path.join(os.path.dirname(target), self.name + "-copy")
            try:
                shutil.copyfile(part, beside)
                self._replace(beside, target, item)
            finally:
                disk.remove(beside)

    def _replace(self, part: str, target: str, item: Item) -> None:
        old = self._expect(item.path, item.replaces)
        if old or item.executable:
            # A link's own mode allows everything, so copy the mode only from a regular file.
            model = old if old and stat.S_ISREG(old.st_mode) else os.stat(part)
            os.chmod(part, _mode(model, item.executable))
        # A replaced file gets the current time, since a build may have used the old file after the
        # local edit was made. A time in the future is capped, as it would hide later edits from
        # `make`.
        now = time.time_ns()
        with suppress(OSError):
            os.utime(part, ns=(now, now if old else min(item.modified, now)))
        self._put(part, target, is_edit=old is not None)

    def _link(self, link: str, target: str, item: Item) -> None:
        old = self._expect(item.path, item.replaces)
        beside = os.path.join(os.path.dirname(target), self.name + "-link")
        disk.remove(beside)
        try:
            os.symlink(link, beside)
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            self._refused.append((item.path, "links_unsupported"))
            return
        try:
            self._put(beside, target, is_edit=old is not None)
        finally:
            disk.remove(beside)

    def _put(self, part: str, target: str, *, is_edit: bool) -> None:
        written = os.lstat(part)
        os.rename(part, target)
        self._published.append(written)
        if target.endswith(".py"):
            _remove_bytecode(target)
            if is_edit:
                self.replaced_sources.append(os.path.realpath(target))

    def _set_mode(self, path: str, executable: bool) -> None:
        target = self._reach(path)
        status = os.lstat(target)
        if not stat.S_ISREG(status.st_mode):
            raise DestinationChangedError
        os.chmod(target, _mode(status, executable))

    def _reach(self, path: str) -> str:
        """Creates a path's parent folders and returns its full path.

        Fails if one is not a folder.
        """
        above = os.path.dirname(path)
        if above in self._folders or not above:
            return place(self.root, path)
        target = self.root
        for folder in above.split("/"):
            target += "/" + folder
            try:
                if not stat.S_ISDIR(os.lstat(target).st_mode):
                    raise DestinationChangedError
            except FileNotFoundError:
                os.mkdir(target)
        self._folders.add(above)
        return place(self.root, path)

    def _expect(self, path: str, sha256: str | None) -> os.stat_result | None:
        target = place(self.root, path)
        try:
            status = os.lstat(target)
        except FileNotFoundError:
            return None
        if stat.S_ISDIR(status.st_mode) and _remove_empty(target):
            return None
        version = identify(self.root, path, status) if sha256 else None
        if version is None or version[1] != sha256:
            raise DestinationChangedError
        return status

    def _part(self, item: Item) -> str:
        return f"{self.folder}/{_key(item.path)}{item.sha256}"


def _remove_bytecode(source: str) -> None:
    """Deletes cached bytecode, which Python trusts if the source has the same size and second."""
    folder, name = os.path.split(source)
    cache = os.path.join(folder, "__pycache__")
    if os.path.isdir(cache):
        for compiled in glob.glob(glob.escape(os.path.join(cache, name[:-2])) + "*.pyc"):
            with suppress(OSError):
                os.unlink(compiled)


def _remove_empty(root: str) -> bool:
    """Removes a tree of folders, unless there is a file in it."""
    try:
        for folder, _, _ in os.walk(root, topdown=False):
            os.rmdir(folder)
    except OSError:
        return False
    return True


def _key(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:32]


def _mode(status: os.stat_result, executable: bool | None) -> int:
    mode = status.st_mode & 0o777
    if executable is None:
        return mode
    return mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
