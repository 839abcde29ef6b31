"""Clears a job's folder of the last attempt's checkpoints, and puts a good set in their place."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common import disk
from ..common.allocation import Allocation
from . import checkpoint_logs, saves
from .bounds import is_within
from .checkpoint_history import History
from .checkpoint_set import MOST_FILES, CheckpointSet, Written, remove_empty
from .file_content import MODIFIED

if TYPE_CHECKING:
    from .. import protocol


def reset(allocation: Allocation, asked: protocol.ResetCheckpoint) -> protocol.Cleared:
    """Empties our own folder, and deletes what `rules` select.

    Outside the job's folder it deletes only behind `carried` links, whose files are to be restored.
    """
    folder, ours = allocation.resolve(asked["folder"]), allocation.resolve(asked["ours"])
    os.makedirs(folder, exist_ok=True)
    history, usual, kept_in_place = History(ours), asked["usual"], False
    if asked["rules"]:
        written = Written(usual["since"], history) if usual else None
        found = CheckpointSet(allocation.root, folder, asked["rules"], written)
        if usual:
            found.leave_out(checkpoint_logs.find(found, [], {}, history))
            kept_in_place = saves.oldest_beyond(found, usual["most_bytes"], MOST_FILES) != []
            # What is newer than this runtime was written by its set-up.
            began = os.stat(allocation.path("incarnation.json")).st_ctime_ns
            found.leave_out([path for path, it in found.stamps.items() if it[MODIFIED] > began])
        if kept_in_place:
            _delete_unfinished(folder, found, history)
        else:
            _delete(folder, found, asked["carried"])
    shutil.rmtree(ours, ignore_errors=True)
    os.makedirs(ours, exist_ok=True)
    if kept_in_place:
        fresh = History(ours)
        fresh.restored = history.restored
        fresh.save()
    return {"kept_in_place": kept_in_place}


def _delete(folder: str, found: CheckpointSet, carried: list[str]) -> None:
    for path, real in found.reals.items():
        if is_within(real, folder) or any(is_within(path, link) for link in carried):
            disk.remove(real)
    for link in found.links:
        disk.remove(os.path.join(folder, link))
    # A program may take the newest folder for the newest checkpoint.
    for path in [*found.reals, *found.links, *found.empty_folders]:
        remove_empty(folder, os.path.dirname(path))


def _delete_unfinished(folder: str, found: CheckpointSet, history: History) -> None:
    """For a set that is too large to have come home: deletes only a folder that lacks a part."""
    before = set(found.stamps)
    with suppress(saves.UnsettledError):
        why = saves.Saves(found, history, {}, None).leave_out_unfinished_folders()
        if isinstance(why, saves.MidSaveError):
            for unfinished in {saves.folder_of(path) for path in before - found.stamps.keys()}:
                shutil.rmtree(f"{folder}/{unfinished}", ignore_errors=True)
    for path in filter(saves.folder_of, found.empty_folders):
        remove_empty(folder, os.path.dirname(path))


def restore(allocation: Allocation, asked: protocol.RestoreCheckpoint) -> None:
    """Makes the files that have arrived as the program left them. It may pick the newest by time.

    The files of a `carried` link have arrived in its place, and move on to where it leads.
    """
    folder, attributes = allocation.resolve(asked["folder"]), asked["attributes"]

    def place(path: str) -> str:
        """Follows every link but the last name."""
        parent = allocation.resolve(os.path.join(folder, os.path.dirname(path)))
        return os.path.join(parent, os.path.basename(path))

    # A log must not bring back a numbered folder that the set does not have.
    folders = {None, *map(saves.folder_of, asked["times"])}
    strays = [path for path in asked["logs"] if saves.folder_of(path) not in folders]
    for path in [*attributes["deleted"], *(strays if asked["times"] else [])]:
        disk.remove(place(path))
        remove_empty(folder, os.path.dirname(path))
    for path in attributes["folder_times"]:
        os.makedirs(place(path), exist_ok=True)
    for path, target in asked["links"].items():
        link = place(path)
        os.makedirs(os.path.dirname(link), exist_ok=True)
        if path in asked["carried"] and not os.path.islink(link):
            _move(link, allocation.resolve(os.path.join(os.path.dirname(link), target)))
        if os.path.islink(link) and os.readlink(link) != target:
            os.unlink(link)  # It came with the source, and the program has changed it since.
        with suppress(FileExistsError):
            os.symlink(target, link)
    for path, modified in attributes["link_times"].items():
        os.utime(place(path), ns=(modified, modified), follow_symlinks=False)
    for path, modified in {**asked["times"], **attributes["folder_times"]}.items():
        os.utime(allocation.resolve(os.path.join(folder, path)), ns=(modified, modified))
    for path, mode in attributes["modes"].items():
        with suppress(PermissionError):  # Some file systems have no modes.
            os.chmod(allocation.resolve(os.path.join(folder, path)), mode)

    ours = allocation.resolve(asked["ours"])
    os.makedirs(ours, exist_ok=True)
    history = History(ours)
    history.whole_times = saves.times_by_role(asked["times"])
    history.logs = asked["logs"]
    for path in [*asked["times"], *asked["links"], *asked["logs"], *attributes["folder_times"]]:
        with suppress(FileNotFoundError):
            status = os.lstat(place(path))
            history.restored[str(status.st_ino)] = [status.st_size, status.st_mtime_ns]
    history.save()


def _move(source: str, target: str) -> None:
    """Moves a file, or all in a folder, beside whatever else the target holds."""
    if os.path.isdir(source):
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
        os.rmdir(source)
    elif os.path.exists(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(source, target)
