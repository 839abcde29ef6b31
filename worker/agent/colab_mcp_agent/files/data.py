"""Fills a job's `data` folder with hard links to a cached copy, so that it takes no more space.

The files are read-only, but a program that runs as root can still change them in place. So a JSON
file beside the copy holds a hash of the files' sizes, times and inodes, and the copy is used only
while that hash matches.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from ..common import disk
from ..common.allocation import Allocation
from . import unsaved

if TYPE_CHECKING:
    from .. import protocol

WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def link(allocation: Allocation, asked: protocol.LinkData) -> protocol.DataLinked:
    stored = allocation.resolve(asked["stored"])
    record_path = stored + ".json"
    folders, files = _walk(stored)
    looks = [(path, it.st_size, it.st_mtime_ns, it.st_ino) for path, it in sorted(files.items())]
    record = {"version": asked["version"], "looks": hashlib.sha256(disk.encode(looks)).hexdigest()}
    if asked["files"] is None:
        if disk.read(record_path) != record:
            return {"linked": False}
    elif asked["files"] != len(files):
        # The cached copy has the wrong file count. The upload could not tell which files were
        # deleted locally, so discard the copy.
        shutil.rmtree(stored, ignore_errors=True)
        return {"linked": False}
    # This file's modification time also tells `colab-mcp clean` when the copy was last used.
    disk.write(record_path, record)
    if asked["folder"] is None:
        return {"linked": True}

    top = allocation.resolve(asked["folder"])
    for folder in folders:
        os.makedirs(os.path.join(top, folder), exist_ok=True)
    linked = [_link(os.path.join(stored, it), os.path.join(top, it), files[it]) for it in files]
    unsaved.note_pushed(allocation, linked)
    return {"linked": True}


def _walk(top: str) -> tuple[list[str], dict[str, os.stat_result]]:
    """Lists the folders under `top`, and the status of every other entry, by relative path."""
    folders, files = [""], {}
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(os.path.join(top, folder)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(os.path.join(folder, entry.name))
                else:
                    files[os.path.join(folder, entry.name)] = entry.stat(follow_symlinks=False)
    return folders, files


def _link(stored: str, path: str, status: os.stat_result) -> os.stat_result:
    with suppress(FileNotFoundError):
        if os.path.samestat(os.lstat(path), status):
            return status
        os.remove(path)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(stored), path)
        return os.lstat(path)
    if status.st_mode & WRITABLE:
        os.chmod(stored, stat.S_IMODE(status.st_mode) & ~WRITABLE)
    try:
        os.link(stored, path)
    except OSError:  # The job's folder is on another file system, or on one without links.
        shutil.copy2(stored, path)
        return os.lstat(path)
    return status
