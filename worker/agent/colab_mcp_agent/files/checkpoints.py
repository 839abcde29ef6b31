"""Offers a job's checkpoint files to the worker for download, but only as a complete set.

The `frozen` folder is a snapshot with an entry for each file of the last complete set. Most entries
are symlinks to the program's own files, and take no space: the worker checks the hash of the set
that arrives, so it rejects one that the program has written to meanwhile. Where the disk has space
to spare, a new file is copied instead until it has been downloaded, so that a download can finish
even if the program saves faster than the network carries.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from ..common import disk
from ..common.allocation import Allocation
from ..common.disk import Json
from . import file_content
from .bounds import Bounds
from .checkpoint_choice import Choice
from .checkpoint_history import History
from .checkpoint_set import MOST_FILES, CheckpointSet, remove_empty
from .file_content import MODIFIED, SIZE
from .saves import LastingError, MidSaveError, UnsettledError, newest_save

if TYPE_CHECKING:
    from .. import protocol

LOOK_SECONDS = 0.1
MOST_LEFT_NAMED = 1000
# Checkpoint files are copied only if that leaves space for one more save, plus this many bytes.
SPARE_BYTES = 2 << 30
# Our copies of checkpoint files are deleted as soon as fewer bytes than this are free.
LEAST_FREE_BYTES = 1 << 30
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

# The folders for which a thread is watching free space, ready to delete their checkpoint copies. An
# entry changes only under its folder's lock.
_guarded: set[str] = set()


def freeze(allocation: Allocation, asked: protocol.FreezeCheckpoint) -> protocol.Frozen:
    """Updates the checkpoint snapshot if no save is under way, and describes it either way."""
    ours = allocation.resolve(asked["ours"])
    os.makedirs(ours, exist_ok=True)
    deadline = time.monotonic() + asked["wait"]
    while True:
        began = time.monotonic()
        with _locked(ours):
            frozen, history = Frozen(ours), History(ours)
            if frozen.id() == asked["home"]:
                frozen.give_up_copies()
            update = Update(allocation, frozen, history, asked)
            answer: protocol.Frozen = {}
            may_settle = False
            try:
                update.carry_out()
            except UnsettledError as why:
                answer = {"unsettled": str(why), "is_mid_save": isinstance(why, MidSaveError)}
                may_settle = not isinstance(why, LastingError)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                frozen.discard()
                # The files were checked for completeness before the write that ran out of space.
                is_whole = update.choice.unfinished is None
                answer = {"unsettled": "the runtime's disk is full", "is_whole": is_whole}
            history.save()
            frozen.guard()
            if not may_settle or time.monotonic() >= deadline:
                described = frozen.described(asked["home"])
                return {**described, **update.choice.described(MOST_LEFT_NAMED), **answer}
        # Sleep as long as the scan took, so that scans of a large folder leave the program its CPU.
        time.sleep(max(LOOK_SECONDS, min(time.monotonic() - began, asked["wait"])))


def free_copies(allocation: Allocation, asked: protocol.FreeCheckpointCopies) -> None:
    ours = allocation.resolve(asked["ours"])
    os.makedirs(ours, exist_ok=True)
    with _locked(ours):
        frozen = Frozen(ours)
        if frozen.id() == asked["home"]:
            frozen.give_up_copies()


class Frozen:
    """The snapshot of the last complete checkpoint. Use it only while holding `_locked(ours)`."""

    def __init__(self, ours: str) -> None:
        self.ours = ours
        self.folder = os.path.join(ours, "frozen")
        self._index_file = os.path.join(ours, "frozen.json")
        self.index = {**_empty_index(), **(disk.read(self._index_file) or {})}

    def id(self) -> str | None:
        """A hash of all the snapshot's paths and contents, which the worker checks on download."""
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
        times = {path: stamp[MODIFIED] for path, stamp in index["stamps"].items()}
        if times:
            described["newest"] = newest_save(times)
            described["age"] = max(0.0, time.time() - max(times.values()) / 1e9)
            described["is_guess"] = index.get("is_guess", False)
        if len(times) <= MOST_FILES:
            described["times"] = times
            if "attributes" in index:  # The first release's agent recorded none.
                described["attributes"] = index["attributes"]
        return described

    def _is_intact(self) -> bool:
        """Whether the files that the snapshot links to, rather than copies, are unchanged."""
        try:
            return all(
                list(file_content.stamp(os.stat(entry))) == stamp
                for path, stamp in self.index["stamps"].items()
                if os.path.islink(entry := os.path.join(self.folder, path))
            )
        except OSError:
            return False

    def publish(self, index: Json, staged: dict[str, str]) -> None:
        """Replaces the snapshot. A crash is harmless, as the folder is ignored without an index."""
        old, self.index = self.index["digests"], _empty_index()
        disk.remove(self._index_file)
        if not old:
            shutil.rmtree(self.folder, ignore_errors=True)
        for path in old.keys() - index["digests"].keys():
            disk.remove(os.path.join(self.folder, path))
            remove_empty(self.folder, os.path.dirname(path))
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
        """Starts a thread to delete the copies if the disk fills, as the worker may be asleep."""
        if self.index["spare_copies"] and self.ours not in _guarded:
            _guarded.add(self.ours)
            threading.Thread(target=_guard, args=(self.ours,), daemon=True).start()


class Update:
    """One attempt to update the checkpoint snapshot from the files as they are now."""

    def __init__(
        self,
        allocation: Allocation,
        frozen: Frozen,
        history: History,
        asked: protocol.FreezeCheckpoint,
    ) -> None:
        self._root, self._frozen, self._asked = allocation.root, frozen, asked
        self._incoming = os.path.join(frozen.ours, "incoming")
        self._choose = partial(Choice, allocation, asked, history, frozen.index["stamps"])
        self.choice = self._choose()

    def carry_out(self) -> None:
        found, old = self.choice.found, self._frozen.index
        if not found.stamps:
            # No checkpoint file was found. Keep the old snapshot, but report the paths now left
            # out.
            old["left"] = found.left
            return
        if not self._is_frozen(found):
            self.choice.narrow()
        if not self._is_frozen(found):
            self.choice.check()
            # One scan is not instantaneous, so only two that agree show a state that existed.
            again = self._choose()
            again.narrow()
            if again.found.record() != found.record():
                raise UnsettledError("the files changed while they were being read")
            again.check()
            again.check_still_running()
            self._freeze_as_room_allows(found)
            self.choice.remember()
        # An unfinished newer save is an error only if the program has ended.
        if self.choice.unfinished and self._asked["program"] != "running":
            raise self.choice.unfinished

    def _is_frozen(self, found: CheckpointSet) -> bool:
        return all(self._frozen.index[name] == value for name, value in found.record().items())

    def _freeze_as_room_allows(self, found: CheckpointSet) -> None:
        if self._has_room_for_copies(found):
            try:
                self._freeze(found, makes_copies=True)
                return
            except OSError as error:
                # Use links instead if the program has filled the disk since, or a quota is hit.
                if error.errno not in NO_ROOM:
                    raise
        self._frozen.give_up_copies()
        self._freeze(found, makes_copies=False)

    def _changed(self, found: CheckpointSet) -> list[str]:
        stamps, reals = self._frozen.index["stamps"], self._frozen.index["reals"]
        return [
            path
            for path, stamp in found.stamps.items()
            if stamps.get(path) != stamp or reals.get(path) != found.reals[path]
        ]

    def _has_room_for_copies(self, found: CheckpointSet) -> bool:
        # Copies are needless once the program has ended, as it no longer changes its files.
        if self._asked["program"] != "running":
            return False
        copies = sum(found.stamps[path][SIZE] for path in self._changed(found))
        next_save = sum(stamp[SIZE] for stamp in found.stamps.values())
        return _free(self._frozen.ours) >= copies + next_save + SPARE_BYTES

    def _freeze(self, found: CheckpointSet, *, makes_copies: bool) -> None:
        old, changed, usual = self._frozen.index, self._changed(found), self._asked["usual"]
        attributes = found.attributes(usual["given"] if usual else [])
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
                        # A download follows no symlink into a mount, so a file there is always
                        # copied.
                        digests[path] = _copy(real, stage, least_free=0)
                    elif makes_copies:
                        digests[path] = _copy(real, stage, LEAST_FREE_BYTES)
                        spare_copies.add(path)
                    else:
                        digests[path] = file_content.version(real, os.stat(real))[1]
                        os.symlink(real, stage)
            for path, stamp in found.stamps.items():
                with _reading(path):
                    if list(file_content.stamp(os.stat(found.reals[path]))) != stamp:
                        raise file_content.ChangingError
            index = {**found.record(), "digests": digests, "spare_copies": sorted(spare_copies)}
            index.update(attributes=attributes, is_guess=self.choice.is_guess)
            self._frozen.publish(index, staged)
        finally:
            shutil.rmtree(self._incoming, ignore_errors=True)


def _empty_index() -> Json:
    names = ("stamps", "reals", "links", "aliases", "left", "digests")
    return {**{name: {} for name in names}, "empty_folders": [], "spare_copies": []}


def _locked(ours: str) -> AbstractContextManager[None]:
    return disk.locked(os.path.join(ours, "lock"))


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
    """Deletes the checkpoint copies when the disk runs short. Returns once there are none."""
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
    """Copies a file and returns its hash. Raises ENOSPC once free space is below `least_free`."""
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
