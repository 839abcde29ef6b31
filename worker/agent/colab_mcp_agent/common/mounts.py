"""Lists the mounted file systems without touching any of them."""

from __future__ import annotations

import os
import re
import sys

import psutil

from . import disk

# Google Drive has this folder at its top level. It distinguishes a mounted Drive from a plain
# folder that a program made at the same path while Drive was not mounted.
DRIVE_MARK = ".shortcut-targets-by-id"
OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")


def types() -> dict[str, str]:
    """The type of the file system at each mount point."""
    if sys.platform != "linux":
        return {it.mountpoint: it.fstype for it in psutil.disk_partitions(all=True)}
    # Read /proc directly: psutil would also query each mount, and hang on a dead network mount.
    found = {}
    for line in disk.content("/proc/self/mounts").splitlines():
        _, point, kind, *_ = line.split(b" ")
        point = OCTAL_ESCAPE.sub(lambda octal: bytes([int(octal[1], 8)]), point)
        found[os.fsdecode(point)] = os.fsdecode(kind)
    return found
