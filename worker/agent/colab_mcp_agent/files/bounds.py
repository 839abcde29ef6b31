"""Where a walk of the runtime's files stops: at mounts, at the image's folders and at the root."""

from __future__ import annotations

import os

from ..common.mounts import DRIVE_MARK
from ..common.mounts import types as mount_types

DRIVE_TYPE = "fuse.drive"


class Bounds:
    """The limits of a directory walk that starts at `top`.

    A mount or an image's preinstalled folder that contains `top` is walked, since the caller asked
    for it.
    """

    def __init__(self, root: str, top: str, image_folders: list[str], follows_links: bool) -> None:
        self._root, self.follows_links = root, follows_links
        types = mount_types()
        mounts = set(types)
        self.has_drive = DRIVE_TYPE in types.values()
        drive = os.path.join(root, "drive")
        if drive not in mounts and os.path.isdir(os.path.join(drive, DRIVE_MARK)):
            mounts.add(drive)
            self.has_drive = True
        self._mounts = {it for it in mounts if is_within(it, root) and not is_within(top, it)}
        self._image = {os.path.join(root, name) for name in image_folders}

    def why_not_entered(self, real_folder: str) -> str | None:
        if real_folder in self._mounts:
            return "mount"
        return "image_folder" if real_folder in self._image else None

    def holds(self, real: str) -> bool:
        """Whether a symlink to `real` may be followed: it is in the root and in no other mount."""
        return is_within(real, self._root) and not any(is_within(real, it) for it in self._mounts)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
