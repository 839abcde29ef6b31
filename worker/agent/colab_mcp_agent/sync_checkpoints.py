"""Takes a still copy of a job's checkpoints, and only while they are whole.

The copy is what travels home, so a link that is slower than the program still gets a whole set.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from . import disk, sync_content
from .allocation import Allocation
from .disk import Json
from .sync_scan import Scan

# Files that are written closer together than this are taken to be one set.
QUIET_SECONDS = 2.0
# A file written this recently could be written again without its times moving.
TICK_SECONDS = 0.05
LOOK_SECONDS = 0.1
# The times of a larger set would not fit in a message.
MOST_TIMES = 20_000
MODIFIED, CHANGED = 2, 3  # Places in a stamp.
STATE_FILE = "checkpoint-state"


class UnsettledError(Exception):
    """The set may be half written. The message says why."""


class Found(NamedTuple):
    stamps: dict[str, list[int]]
    links: dict[str, str]


def freeze(allocation: Allocation, asked: Json) -> Json:
    """Brings the copy up to date if that is safe, and describes it either way.

    `program` is `running`, `finished` or `broken`, which is any end but a clean exit.
    """
    ours = allocation.resolve(asked["ours"])
    os.makedirs(ours, exist_ok=True)
    with open(os.path.join(ours, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        copy = Copy(allocation.resolve(asked["folder"]), ours, asked)
        deadline = time.monotonic() + asked["wait"]
        while True:
            try:
                copy.update()
            except UnsettledError as why:
                if time.monotonic() < deadline:
                    time.sleep(LOOK_SECONDS)
                    continue
                return {**copy.described(), "unsettled": str(why)}
            return copy.described()


def reset(allocation: Allocation, asked: Json) -> Json:
    """Empties our own folder, and deletes what `rules` select."""
    root, ours = allocation.resolve(asked["folder"]), allocation.resolve(asked["ours"])
    shutil.rmtree(ours, ignore_errors=True)
    os.makedirs(ours, exist_ok=True)
    os.makedirs(root, exist_ok=True)
    if asked["rules"]:
        found = _find(root, asked["rules"])
        for path in [*found.stamps, *found.links]:
            os.unlink(os.path.join(root, path))
            # A program may take the newest folder for the newest checkpoint.
            _remove_empty(root, os.path.dirname(path))
    return {}


def restore(allocation: Allocation, asked: Json) -> Json:
    """Gives a restored set its links, and its times, by which a program may pick the newest."""
    root = allocation.resolve(asked["folder"])
    for path, modified in asked["times"].items():
        os.utime(allocation.resolve(os.path.join(root, path)), ns=(modified, modified))
    for path, target in asked["links"].items():
        folder = allocation.resolve(os.path.join(root, os.path.dirname(path)))
        os.makedirs(folder, exist_ok=True)
        with suppress(FileExistsError):
            os.symlink(target, os.path.join(folder, os.path.basename(path)))
    return {}


class Copy:
    def __init__(self, root: str, ours: str, asked: Json) -> None:
        self._root, self._asked = root, asked
        self._folder = os.path.join(ours, "frozen")
        self._incoming = os.path.join(ours, "incoming")
        self._index_file = os.path.join(ours, "frozen.json")
        self._state_file = os.path.join(ours, STATE_FILE)
        self._index = disk.read(self._index_file) or {"stamps": {}, "digests": {}, "links": {}}

    def described(self) -> Json:
        """The `id` is a hash over the set, which the worker works out again from what arrives."""
        digests, whole = self._index["digests"], hashlib.sha256()
        for path in sorted(digests, key=str.encode):
            whole.update(f"{path}\0{digests[path]}\0".encode())
        described = {"id": whole.hexdigest() if digests else None, "links": self._index["links"]}
        if described["id"] != self._asked["home"] and len(digests) <= MOST_TIMES:
            described["times"] = {path: it[MODIFIED] for path, it in self._index["stamps"].items()}
        return described

    def update(self) -> None:
        found = _find(self._root, self._asked["rules"])
        known = self._index["stamps"]
        if not found.stamps or found == (known, self._index["links"]):
            return
        self._check(found)
        changed = [path for path, stamp in found.stamps.items() if known.get(path) != stamp]
        shutil.rmtree(self._incoming, ignore_errors=True)
        os.makedirs(self._incoming)
        try:
            digests = {path: self._stage(path, number) for number, path in enumerate(changed)}
            if _find(self._root, self._asked["rules"]) != found:
                raise UnsettledError("the files changed while they were being copied")
            self._check(found)
            self._publish(found, digests)
        finally:
            shutil.rmtree(self._incoming, ignore_errors=True)

    def _check(self, found: Found) -> None:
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
        if not declared and (path := _open_for_writing(self._root, found.stamps)):
            raise UnsettledError(f"`{path}` is open for writing")

    def _declared(self) -> str | None:
        """What the program last wrote to its state file, if it uses one."""
        try:
            with open(self._state_file, errors="replace") as file:
                return file.read(100).strip()
        except FileNotFoundError:
            return None

    def _stage(self, path: str, number: int) -> str:
        digest, staged = hashlib.sha256(), os.path.join(self._incoming, str(number))
        try:
            source = sync_content.open_regular(os.path.join(self._root, path))
        except OSError as error:
            raise UnsettledError(f"`{path}` cannot be read: {error.strerror}") from None
        with source, open(staged, "wb") as out:
            while chunk := source.read(sync_content.CHUNK_BYTES):
                digest.update(chunk)
                out.write(chunk)
            os.fchmod(out.fileno(), os.fstat(source.fileno()).st_mode | 0o600)
        return digest.hexdigest()

    def _publish(self, found: Found, digests: dict[str, str]) -> None:
        """With no index the folder counts for nothing, so a cut here is harmless."""
        old = self._index["digests"]
        disk.remove(self._index_file)
        if not old:
            shutil.rmtree(self._folder, ignore_errors=True)
        for path in old.keys() - found.stamps.keys():
            os.unlink(os.path.join(self._folder, path))
            _remove_empty(self._folder, os.path.dirname(path))
        for number, path in enumerate(digests):
            target = os.path.join(self._folder, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(os.path.join(self._incoming, str(number)), target)
        digests = {path: digests.get(path) or old[path] for path in found.stamps}
        self._index = {"stamps": found.stamps, "digests": digests, "links": found.links}
        disk.write(self._index_file, self._index)


def _find(root: str, rules: list[tuple[str, bool]]) -> Found:
    files, left = Scan(root, rules).entries()
    links = {}
    for path in (path for path, why in left if why == "symlink"):
        with suppress(OSError):
            target = os.readlink(os.path.join(root, path))
            # The next runtime's root may lie elsewhere.
            if target.startswith(root + "/"):
                target = os.path.relpath(target, os.path.join(root, os.path.dirname(path)))
            links[path] = target
    # A link such as `last.ckpt` is worth nothing without what it leads to.
    if places := _targets(root, links):
        rules = [rule for place in places for rule in _rules_for(place)]
        files.update(Scan(root, [*rules, (".*", False)]).entries()[0])
    return Found({path: list(sync_content.stamp(it)) for path, it in files.items()}, links)


def _targets(root: str, links: dict[str, str]) -> set[str]:
    reals = (os.path.realpath(os.path.join(root, path)) for path in links)
    return {os.path.relpath(real, root) for real in reals if real.startswith(root + "/")}


def _rules_for(place: str) -> list[tuple[str, bool]]:
    names = place.split("/")
    above = (re.escape("/".join(names[:count])) + "/" for count in range(1, len(names)))
    return [(rule, True) for rule in (re.escape(place) + "(?:/.*)?", *above)]


def _open_for_writing(root: str, paths: dict[str, list[int]]) -> str | None:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                path = file.path.removeprefix(root + "/")
                # Only Linux tells the mode.
                if path in paths and getattr(file, "mode", "w") != "r":
                    return str(path)
    return None


def _remove_empty(root: str, folder: str) -> None:
    with suppress(OSError):
        while folder:
            os.rmdir(os.path.join(root, folder))
            folder = os.path.dirname(folder)
