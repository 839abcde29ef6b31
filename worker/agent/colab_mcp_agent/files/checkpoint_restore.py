"""Clears a job's folder of the last attempt's checkpoints, and restores a complete checkpoint."""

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
    """Empties the agent's folder for the job, and deletes the checkpoints that `rules` select.

    Outside the job's folder it deletes only the targets of the symlinks in `carried`, whose files
    are about to be restored.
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
            # Keep files written since the session claimed this runtime, as its set-up made them.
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
    # Remove empty folders too, as a program may take the newest folder for its newest checkpoint.
    for path in [*found.reals, *found.links, *found.empty_folders]:
        remove_empty(folder, os.path.dirname(path))


def _delete_unfinished(folder: str, found: CheckpointSet, history: History) -> None:
    """Deletes only half-saved folders, for checkpoints that were too large to download."""
    before = set(found.stamps)
    with suppress(saves.UnsettledError):
        why = saves.Saves(found, history, {}, None).leave_out_unfinished_folders()
        if isinstance(why, saves.MidSaveError):
            for unfinished in {saves.folder_of(path) for path in before - found.stamps.keys()}:
                shutil.rmtree(f"{folder}/{unfinished}", ignore_errors=True)
    for path in filter(saves.folder_of, found.empty_folders):
        remove_empty(folder, os.path.dirname(path))


def restore(allocation: Allocation, asked: protocol.RestoreCheckpoint) -> None:
    """Restores the links, times and modes of uploaded checkpoint files.

    The times matter because a program may pick its newest checkpoint by time. The files behind a
    symlink in `carried` were uploaded to the link's own path, and are moved to its target.
    """
    folder, attributes = allocation.resolve(asked["folder"]), asked["attributes"]

    def place(path: str) -> str:
        """Resolves the symlinks in a path's folders, but not in its last component."""
        parent = allocation.resolve(os.path.join(folder, os.path.dirname(path)))
        return os.path.join(parent, os.path.basename(path))

    # A restored log must not recreate a `checkpoint-N` folder that the restored checkpoint lacks.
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
    """Moves a file, or merges a folder's contents into `target`, keeping its other files."""
    if os.path.isdir(source):
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
        os.rmdir(source)
    elif os.path.exists(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(source, target)
