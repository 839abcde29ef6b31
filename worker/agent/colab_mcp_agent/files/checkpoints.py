"""Offers a job's checkpoints for the way home, and only while they are whole.

The `frozen` folder has an entry for each file of the last whole set. Most are links to the
program's own files, and take no room: the worker checks the hash of the set that arrives, so it
rejects one that the program has written to meanwhile. Where the disk has room to spare, a new file
is copied instead until it is home, so that a link that is slower than the program still gets a set.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import psutil

from ..common import disk
from ..common.allocation import Allocation
from ..common.disk import Json
from . import file_content
from .bounds import Bounds, is_within
from .checkpoint_set import CheckpointSet

if TYPE_CHECKING:
    from .. import protocol

# Files that are written closer together than this are taken to be one set.
QUIET_SECONDS = 2.0
# A file written this recently could be written again without its times moving.
TICK_SECONDS = 0.05
LOOK_SECONDS = 0.1
# The times of a larger set would not fit in a message.
MOST_TIMES = 20_000
MOST_LEFT_NAMED = 1000
SIZE, MODIFIED, CHANGED = 1, 2, 3  # Places in a stamp.
STATE_FILE = "checkpoint-state"
# Copies are made only if that leaves room for one more set, and this much beside it.
SPARE_BYTES = 2 << 30
# Copies are deleted as soon as less than this is free.
LEAST_FREE_BYTES = 1 << 30
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

# The folders whose copies a thread is guarding. An entry changes only under its folder's lock.
_guarded: set[str] = set()


class UnsettledError(Exception):
    """The set may be half written. The message says why."""


def freeze(allocation: Allocation, asked: protocol.FreezeCheckpoint) -> protocol.Frozen:
    """Brings the frozen set up to date if that is safe, and describes it either way."""
    ours, folder = allocation.resolve(asked["ours"]), allocation.resolve(asked["folder"])
    os.makedirs(ours, exist_ok=True)
    deadline = time.monotonic() + asked["wait"]
    while True:
        with _locked(ours):
            frozen = Frozen(ours)
            if frozen.id() == asked["home"]:
                frozen.give_up_copies()
            update = Update(allocation.root, folder, frozen, asked)
            answer: protocol.Frozen = {}
            try:
                update.carry_out()
            except UnsettledError as why:
                answer = {"unsettled": str(why)}
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                frozen.discard()
                # The set was found whole before anything was written.
                answer = {"unsettled": "the runtime's disk is full", "is_whole": True}
            frozen.guard()
            if not answer or time.monotonic() >= deadline:
                into_mounts = update.into_mounts[:MOST_LEFT_NAMED]
                return {**frozen.described(asked["home"]), **answer, "into_mounts": into_mounts}
        time.sleep(LOOK_SECONDS)


def free_copies(allocation: Allocation, asked: protocol.FreeCheckpointCopies) -> None:
    ours = allocation.resolve(asked["ours"])
    os.makedirs(ours, exist_ok=True)
    with _locked(ours):
        frozen = Frozen(ours)
        if frozen.id() == asked["home"]:
            frozen.give_up_copies()


def reset(allocation: Allocation, asked: protocol.ResetCheckpoint) -> None:
    """Empties our own folder, and deletes what `rules` select.

    Outside the job's folder it deletes only behind `carried` links, whose files are to be restored.
    """
    folder, ours = allocation.resolve(asked["folder"]), allocation.resolve(asked["ours"])
    shutil.rmtree(ours, ignore_errors=True)
    os.makedirs(ours, exist_ok=True)
    os.makedirs(folder, exist_ok=True)
    if asked["rules"]:
        found = CheckpointSet(allocation.root, folder, asked["rules"])
        for path, real in found.reals.items():
            is_carried = any(is_within(path, link) for link in asked["carried"])
            if is_carried or is_within(real, folder):
                disk.remove(real)
        for link in found.links:
            disk.remove(os.path.join(folder, link))
        # A program may take the newest folder for the newest checkpoint.
        for path in [*found.reals, *found.links]:
            _remove_empty(folder, os.path.dirname(path))


def restore(allocation: Allocation, asked: protocol.RestoreCheckpoint) -> None:
    """Gives a restored set its links, and its times, by which a program may pick the newest.

    The files of a `carried` link have arrived in its place, and move on to where it leads.
    """
    folder = allocation.resolve(asked["folder"])
    for path, modified in asked["times"].items():
        os.utime(allocation.resolve(os.path.join(folder, path)), ns=(modified, modified))
    for path, target in asked["links"].items():
        parent = allocation.resolve(os.path.join(folder, os.path.dirname(path)))
        os.makedirs(parent, exist_ok=True)
        link = os.path.join(parent, os.path.basename(path))
        if path in asked["carried"] and not os.path.islink(link):
            _move(link, allocation.resolve(os.path.join(parent, target)))
        with suppress(FileExistsError):
            os.symlink(target, link)


class Frozen:
    """The last complete checkpoint set. Use it only while holding `_locked(ours)`."""

    def __init__(self, ours: str) -> None:
        self.ours = ours
        self.folder = os.path.join(ours, "frozen")
        self._index_file = os.path.join(ours, "frozen.json")
        self.index = {**_empty_index(), **(disk.read(self._index_file) or {})}

    def id(self) -> str | None:
        """A hash over the set, which the worker works out again from what arrives."""
        digests, whole = self.index["digests"], hashlib.sha256()
        for path in sorted(digests, key=str.encode):
            whole.update(f"{path}\0{digests[path]}\0".encode())
        return whole.hexdigest() if digests else None

    def described(self, home: str | None) -> protocol.Frozen:
        index, set_id = self.index, self.id()
        if set_id != home and not self._is_intact():
            self.give_up_copies()
            return {}
        left = list(index["left"].items())[:MOST_LEFT_NAMED]
        described: protocol.Frozen = {
            "id": set_id,
            "left": left,
            "links": index["links"],
            "aliases": index["aliases"],
        }
        if set_id != home and len(index["digests"]) <= MOST_TIMES:
            described["times"] = {path: it[MODIFIED] for path, it in index["stamps"].items()}
        return described

    def _is_intact(self) -> bool:
        """Whether the files that were not copied are still as they were."""
        try:
            return all(
                list(file_content.stamp(os.stat(entry))) == stamp
                for path, stamp in self.index["stamps"].items()
                if os.path.islink(entry := os.path.join(self.folder, path))
            )
        except OSError:
            return False

    def publish(self, index: Json, staged: dict[str, str]) -> None:
        """Replaces the set. The folder is ignored while it has no index, so a crash is harmless."""
        old, self.index = self.index["digests"], _empty_index()
        disk.remove(self._index_file)
        if not old:
            shutil.rmtree(self.folder, ignore_errors=True)
        for path in old.keys() - index["digests"].keys():
            disk.remove(os.path.join(self.folder, path))
            _remove_empty(self.folder, os.path.dirname(path))
        for path, stage in staged.items():
            target = os.path.join(self.folder, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(stage, target)
        disk.write(self._index_file, index)
        self.index = index

    def give_up_copies(self) -> None:
        """Frees disk space by replacing the spare copies with links to the program's own files."""
        if not self.index["spare_copies"]:
            return
        try:
            for path in self.index["spare_copies"]:
                disk.remove(os.path.join(self.folder, path))
                os.symlink(self.index["reals"][path], os.path.join(self.folder, path))
            self.index["spare_copies"] = []
            disk.write(self._index_file, self.index)
        except OSError:
            self.discard()

    def discard(self) -> None:
        disk.remove(self._index_file)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.index = _empty_index()

    def guard(self) -> None:
        """Watches the disk for as long as there are copies, as the worker may go to sleep."""
        if self.index["spare_copies"] and self.ours not in _guarded:
            _guarded.add(self.ours)
            threading.Thread(target=_guard, args=(self.ours,), daemon=True).start()


class Update:
    """One attempt to freeze the files as they are now."""

    def __init__(
        self, root: str, folder: str, frozen: Frozen, asked: protocol.FreezeCheckpoint
    ) -> None:
        self._root, self._folder, self._frozen, self._asked = root, folder, frozen, asked
        self._incoming = os.path.join(frozen.ours, "incoming")
        self.into_mounts: list[str] = []

    def carry_out(self) -> None:
        found, old = self._find(), self._frozen.index
        self.into_mounts = found.into_mounts
        if not found.stamps:
            # Keep the older set, but tell the worker which paths are now left out.
            old["left"] = found.left
            return
        if all(old[name] == value for name, value in found.record().items()):
            return
        self._check(found)
        if self._has_room_for_copies(found):
            try:
                self._freeze(found, makes_copies=True)
                return
            except OSError as error:
                # The program has taken the room since, or a quota allows less than is free.
                if error.errno not in NO_ROOM:
                    raise
        self._frozen.give_up_copies()
        self._freeze(found, makes_copies=False)

    def _find(self) -> CheckpointSet:
        return CheckpointSet(self._root, self._folder, self._asked["rules"])

    def _changed(self, found: CheckpointSet) -> list[str]:
        stamps, reals = self._frozen.index["stamps"], self._frozen.index["reals"]
        return [
            path
            for path, stamp in found.stamps.items()
            if stamps.get(path) != stamp or reals.get(path) != found.reals[path]
        ]

    def _has_room_for_copies(self, found: CheckpointSet) -> bool:
        # A program that has ended no longer changes its files.
        if self._asked["program"] != "running":
            return False
        copies = sum(found.stamps[path][SIZE] for path in self._changed(found))
        next_save = sum(stamp[SIZE] for stamp in found.stamps.values())
        return _free(self._frozen.ours) >= copies + next_save + SPARE_BYTES

    def _freeze(self, found: CheckpointSet, *, makes_copies: bool) -> None:
        old, changed = self._frozen.index, self._changed(found)
        bounds = Bounds(self._root, self._frozen.folder, [], follows_links=True)
        digests = {path: old["digests"].get(path) for path in found.stamps}
        spare_copies = set(old["spare_copies"]).intersection(found.stamps).difference(changed)
        staged = {path: os.path.join(self._incoming, str(at)) for at, path in enumerate(changed)}
        shutil.rmtree(self._incoming, ignore_errors=True)
        os.makedirs(self._incoming)
        try:
            for path, stage in staged.items():
                real = found.reals[path]
                with _reading(path):
                    if not bounds.holds(real):
                        # A pull follows no link into a mount, so a file there is always copied.
                        digests[path] = _copy(real, stage, least_free=0)
                    elif makes_copies:
                        digests[path] = _copy(real, stage, LEAST_FREE_BYTES)
                        spare_copies.add(path)
                    else:
                        digests[path] = file_content.version(real, os.stat(real))[1]
                        os.symlink(real, stage)
            if self._find().record() != found.record():
                raise UnsettledError("the files changed while they were being read")
            self._check(found)
            index = {**found.record(), "digests": digests, "spare_copies": sorted(spare_copies)}
            self._frozen.publish(index, staged)
        finally:
            shutil.rmtree(self._incoming, ignore_errors=True)

    def _check(self, found: CheckpointSet) -> None:
        program, declared = self._asked["program"], self._declared()
        if declared not in (None, "saved"):
            raise UnsettledError("the program has not said that it has finished saving")
        if program == "finished":
            return
        if program == "broken":
            if declared is None:
                raise UnsettledError("the program may have been cut off while it wrote them")
            return
        newest = max(found.stamps, key=lambda path: found.stamps[path][CHANGED])
        is_one_file = list(found.stamps) == [self._asked["only"]]
        quiet = TICK_SECONDS if declared or is_one_file else QUIET_SECONDS
        if abs(time.time() - found.stamps[newest][CHANGED] / 1e9) < quiet:
            raise UnsettledError(f"`{newest}` was written less than {quiet:g} s ago")
        if not declared and (path := _open_for_writing(found.reals)):
            raise UnsettledError(f"`{path}` is open for writing")

    def _declared(self) -> str | None:
        """What the program last wrote to its state file, if it uses one."""
        try:
            with open(os.path.join(self._frozen.ours, STATE_FILE), errors="replace") as file:
                return file.read(100).strip()
        except FileNotFoundError:
            return None


def _empty_index() -> Json:
    names = ("stamps", "reals", "links", "aliases", "left", "digests")
    return {**{name: {} for name in names}, "spare_copies": []}


@contextmanager
def _locked(ours: str) -> Iterator[None]:
    with open(os.path.join(ours, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except file_content.ChangingError:
        raise UnsettledError(f"`{path}` changed while it was being read") from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise UnsettledError(f"`{path}` cannot be read: {error.strerror or error}") from None


def _free(folder: str) -> int:
    return shutil.disk_usage(folder).free


def _guard(ours: str) -> None:
    """Gives the copies up when the disk runs short, and ends once there are none."""
    index_file, seen = os.path.join(ours, "frozen.json"), None
    try:
        while True:
            time.sleep(LOOK_SECONDS)
            is_short = _free(ours) < LEAST_FREE_BYTES
            with suppress(FileNotFoundError):
                if not is_short and seen == file_content.stamp(os.stat(index_file)):
                    continue
            with _locked(ours):
                frozen = Frozen(ours)
                if is_short:
                    frozen.give_up_copies()
                if not frozen.index["spare_copies"]:
                    _guarded.discard(ours)
                    return
                seen = file_content.stamp(os.stat(index_file))
    except OSError:  # Our folder has been deleted.
        _guarded.discard(ours)


def _copy(real: str, stage: str, least_free: int) -> str:
    """Returns the hash. It fails as on a full disk once less than `least_free` is left."""
    digest = hashlib.sha256()
    with file_content.open_regular(real) as source, open(stage, "wb") as out:
        while chunk := source.read(file_content.CHUNK_BYTES):
            if _free(stage) < least_free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            digest.update(chunk)
            out.write(chunk)
        status = os.fstat(source.fileno())
        os.fchmod(out.fileno(), status.st_mode | 0o600)
    os.utime(stage, ns=(status.st_atime_ns, status.st_mtime_ns))
    return digest.hexdigest()


def _move(source: str, target: str) -> None:
    """Moves a file, or all in a folder, beside whatever else the target holds."""
    if os.path.isdir(source):
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
        os.rmdir(source)
    elif os.path.exists(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(source, target)


def _open_for_writing(reals: dict[str, str]) -> str | None:
    paths = {real: path for path, real in reals.items()}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                # Only Linux tells the mode.
                if file.path in paths and getattr(file, "mode", "w") != "r":
                    return paths[file.path]
    return None


def _remove_empty(root: str, folder: str) -> None:
    with suppress(OSError):
        while folder:
            os.rmdir(os.path.join(root, folder))
            folder = os.path.dirname(folder)
