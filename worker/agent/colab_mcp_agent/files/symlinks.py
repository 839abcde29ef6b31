"""Decides which symlinks may be transferred, and normalises their targets as `links.rs` does.

A target is sent in its "direct form": relative, with every `..` before the first name.
"""

from __future__ import annotations

import hashlib
import os
from itertools import dropwhile

from .bounds import is_within
from .file_content import Version

# Linux's own limit on a chain of symlinks. A longer chain is taken for a loop.
MOST_HOPS = 40
# The suffix that marks a hash as a symlink's. It is infeasible to find file content whose hash ends
# with it.
MARK = "ff" * 16


def version(target: str) -> Version:
    return 0, hashlib.sha256(target.encode()).hexdigest()[: -len(MARK)] + MARK, None


def outgoing_target(root: str, path: str) -> str | None:
    """The target to send for the link at `path`, unless it leads out of `root`."""
    return None if _resolve(root, path) is None else direct_target(root, path)


def direct_target(root: str, path: str) -> str | None:
    """The symlink's target as a relative path with any `..` first. None if it leaves `root`."""
    try:
        target = os.readlink(f"{root}/{path}")
        target.encode()
    except (OSError, UnicodeError):
        return None
    folder, steps = os.path.dirname(path), _names(target)
    if not os.path.isabs(target) and ".." not in dropwhile(lambda name: name == "..", steps):
        return target if steps.count("..") <= path.count("/") else None
    place = _from_root(root, target) if os.path.isabs(target) else f"{folder}/{target}"
    if place is not None and ".." in _names(place):
        place = _resolve(root, place)
    return None if place is None else os.path.relpath(f"{root}/{place}", f"{root}/{folder}")


def _resolve(root: str, path: str) -> str | None:
    """Resolves every symlink in a path. None if any step leaves the root, or the links loop."""
    place: list[str] = []
    pending, hops = _names(path)[::-1], 0
    while pending:
        name = pending.pop()
        if name == "..":
            if not place:
                return None
            place.pop()
            continue
        try:
            target = os.readlink(os.path.join(root, *place, name))
        except OSError:
            place.append(name)
            continue
        hops += 1
        rest = _from_root(root, target) if os.path.isabs(target) else target
        if rest is None or hops > MOST_HOPS:
            return None
        if os.path.isabs(target):
            place.clear()
        pending += reversed(_names(rest))
    return "/".join(place)


def _from_root(root: str, target: str) -> str | None:
    """Makes an absolute target relative to the root, even if it reaches that through a symlink."""
    if is_within(target, root):
        return target[len(root) :]
    names = _names(target)
    for count in range(len(names) + 1):
        start = os.path.realpath("/" + "/".join(names[:count]))
        if is_within(start, root):
            return "/".join([os.path.relpath(start, root), *names[count:]])
    return None


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]
