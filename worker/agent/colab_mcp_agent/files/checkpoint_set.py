"""Finds the files of a job's checkpoint, including those reached through symlinks."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from . import checkpoint_logs, file_content, saves, unsaved
from .bounds import Bounds, is_within
from .checkpoint_history import History
from .rules import Rules
from .scanning import Scan

if TYPE_CHECKING:
    from .. import protocol

# A longer list of paths would not fit in one message to the worker.
MOST_ALIASES = MOST_FILES = 20_000
MOST_LINKS_IN_A_ROW = 40
# A path that is left out for one of these reasons loses no data.
LOSES_NOTHING = ("symlink", "special_file", "mount")
# The small files that a program may keep beside its weights, such as the number of its step.
COMPANION = re.compile(r"\.?[^.]*|.*\.(json|ya?ml|txt|npy|npz|bin)")


class Written:
    """Tests whether the job's program wrote a file, in this attempt or an earlier one."""

    def __init__(self, since: int, history: History) -> None:
        self._since, self._restored = since, history.restored

    def __call__(self, status: os.stat_result) -> bool:
        # Both times must be new: unpacking an archive gives only a new ctime, and a wrong clock
        # only a new mtime.
        is_new = min(status.st_mtime_ns, status.st_ctime_ns) > self._since
        return is_new or str(status.st_ino) in self._restored


class _LinkScan(Scan):
    """A scan that follows no symlinks, but lists all that it meets, even unselected ones."""

    def __init__(self, root: str, rules: list[tuple[str, bool | None]]) -> None:
        super().__init__(root, rules)
        self.links: list[str] = []

    def entries_of(self, real_folder: str) -> list[os.DirEntry[str]]:
        entries = super().entries_of(real_folder)
        self.links += [os.path.relpath(it.path, self.root) for it in entries if it.is_symlink()]
        return entries

    def empty_folders(self) -> list[str]:
        """The empty folders that the rules select, not merely search. Each ends with a slash."""
        return [path for path in self._empty if self._rules.skipping(path[:-1]) is None]


class _UsualScan(_LinkScan):
    """A scan for the default patterns, which also finds logs and skips environments and caches."""

    def entries_of(self, real_folder: str) -> list[os.DirEntry[str]]:
        entries = super().entries_of(real_folder)
        return unsaved.without_installed(entries, is_top=real_folder == self.root)

    def _admits(self, path: str) -> bool:
        if self._rules.skipping(path) is None:
            return True
        return not path.endswith("/") and checkpoint_logs.has_a_logs_name(path)


class CheckpointSet:
    """One scan of the checkpoint files that the rules select.

    Paths are relative to the job's folder.

    A file in that folder is listed once, under its own path. A file elsewhere under the runtime's
    root is listed under the path that reaches it through a symlink.

    With `written`, the rules are the default checkpoint patterns and not the caller's. The set then
    has only the matching files that the program wrote in its own folder, and the small files beside
    them.
    """

    def __init__(
        self,
        root: str,
        folder: str,
        rules: list[tuple[str, bool | None]],
        written: Written | None = None,
    ) -> None:
        self._root, self._folder, self._rules, self._written = root, folder, Rules(rules), written
        self._modes: dict[str, int] = {}
        self.stamps: dict[str, list[int]] = {}
        # The real path of each file, with symlinks resolved.
        self.reals: dict[str, str] = {}
        # The target that each link gets when it is restored.
        self.links: dict[str, str] = {}
        # Maps each extra path that reaches a checkpoint file through a symlink to the file's own
        # path.
        self.aliases: dict[str, str] = {}
        # The paths that have content but cannot be included, each with the reason.
        self.left: dict[str, str] = {}
        # The links that lead into a mount, whose files outlast the runtime.
        self.into_mounts: list[str] = []

        scan = _UsualScan(folder, rules) if written else _LinkScan(folder, rules)
        files, left = scan.entries()
        for path, status in files.items():
            self._add(path, os.path.join(folder, path), status)
        self.left.update((path, why) for path, why in left if why not in LOSES_NOTHING)
        self.empty_folders = sorted(filter(self._is_programs, scan.empty_folders()))
        links = sorted(filter(self._is_programs, filter(self._is_selected, scan.links)))
        for link in links:
            with suppress(OSError):
                self.links[link] = self._text_of(link, links)
        if self.links:
            bounds = Bounds(root, folder, [], follows_links=True)
            for link in self.links:
                self._follow(link, bounds)
        if written:
            self._add_companions()
            self.left = {}  # Nobody asked for these files, and the results will account for them.

    def record(self) -> dict[str, object]:
        """The fields to compare to tell whether two scans found the same set."""
        names = ("stamps", "reals", "links", "aliases", "left", "empty_folders")
        return {name: getattr(self, name) for name in names}

    def leave_out(self, paths: list[str]) -> None:
        for path in paths:
            del self.stamps[path], self.reals[path]
        self.aliases = {alias: path for alias, path in self.aliases.items() if path in self.stamps}
        # Drop the symlinks in those files' `checkpoint-N` folders, or a restore would recreate
        # them.
        gone = set(map(saves.folder_of, paths)) - {None}
        self.links = {it: to for it, to in self.links.items() if saves.folder_of(it) not in gone}

    def has_dangling_link(self) -> bool:
        return not all(os.path.exists(os.path.join(self._folder, link)) for link in self.links)

    def attributes(self, given: list[str]) -> protocol.Attributes:
        """The modes, times and deletions to restore. `given` lists checkpoints sent as source."""
        # Skip an empty `checkpoint-N` folder, as it is a save that has only just begun.
        saved = {None, *map(saves.folder_of, self.stamps)}
        empty = [path for path in self.empty_folders if saves.folder_of(path) in saved]
        folders: set[str] = set()
        for path in [*self.stamps, *self.links, *filter(_is_utf8, empty)]:
            folder = os.path.dirname(path)
            while folder and folder not in folders:
                folders.add(folder)
                folder = os.path.dirname(folder)
        attributes: protocol.Attributes = {
            "modes": {path: self._modes[path] for path in self.stamps},
            "folder_times": {},
            "link_times": {},
            "deleted": [it for it in given if not os.path.lexists(f"{self._folder}/{it}")],
        }
        for path in sorted(folders.union(self.links)):
            with suppress(OSError):
                status = os.lstat(os.path.join(self._folder, path))
                if path in self.links:
                    attributes["link_times"][path] = status.st_mtime_ns
                elif stat.S_ISDIR(status.st_mode) and self._link_in(path) is None:
                    attributes["folder_times"][path] = status.st_mtime_ns
                    attributes["modes"][path] = stat.S_IMODE(status.st_mode)
        return attributes

    def _is_programs(self, path: str) -> bool:
        """Whether the program wrote this link or folder. Always true with the caller's patterns."""
        with suppress(OSError):
            return not self._written or self._written(os.lstat(os.path.join(self._folder, path)))
        return False

    def _add_companions(self) -> None:
        for folder in {os.path.dirname(path) for path in self.stamps if saves.is_tensors(path)}:
            with suppress(OSError), os.scandir(os.path.join(self._folder, folder)) as entries:
                for entry in entries:
                    if COMPANION.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        with suppress(FileNotFoundError):
                            self._add(os.path.join(folder, entry.name), entry.path, entry.stat())

    def _add(self, path: str, real: str, status: os.stat_result) -> None:
        if self._written and not (is_within(real, self._folder) and self._written(status)):
            return
        self._modes[path] = stat.S_IMODE(status.st_mode)
        if not _is_utf8(path + real):
            self.left[path] = "not_utf8"
        elif os.access(real, os.R_OK) or not os.path.exists(real):
            self.stamps[path], self.reals[path] = list(file_content.stamp(status)), real
        else:
            self.left[path] = "unreadable"

    def _is_selected(self, link: str) -> bool:
        """Whether the rules select a link, or a path through it: `out/model.pt` selects `out`.

        A link that is entered only by a search of every folder does not count, since it may lead to
        a data set.
        """
        if not _is_utf8(link):
            return False
        if self._rules.skipping(link) is None:
            return True
        any_other = os.path.join(os.path.dirname(link), "\0")
        return (
            self._rules.skipping(link + "/") is None
            and self._rules.skipping(any_other + "/") is not None
        )

    def _text_of(self, link: str, links: list[str]) -> str:
        place = os.path.join(self._folder, link)
        text, real = os.readlink(place), os.path.realpath(place)
        next_place = os.path.normpath(os.path.join(os.path.dirname(place), text))
        if not is_within(real, self._root):
            return text
        # Use a relative target, through no links but the checkpoint's own: the next runtime has no
        # others, and its root may lie elsewhere.
        is_to_a_link = os.path.relpath(next_place, self._folder) in links
        return os.path.relpath(next_place if is_to_a_link else real, os.path.dirname(place))

    def _follow(self, link: str, bounds: Bounds) -> None:
        place = os.path.join(self._folder, link)
        real = os.path.realpath(place)
        is_file = os.path.isfile(real)
        if not (is_file or os.path.isdir(real)) or is_within(place, real):
            return
        if self._written and not is_within(real, self._folder):
            return
        if not is_within(real, self._root):
            self.left[link] = "link_outside"
        elif not bounds.holds(real):
            self.into_mounts.append(link)
        elif is_file:
            with suppress(FileNotFoundError):
                self._add_linked(link, real, os.stat(real))
        else:
            scan = Scan(real, [("(?:.*/)?\\x2egit/?", False)], bounds)
            files, left = scan.entries()
            for path, status in files.items():
                self._add_linked(f"{link}/{path}", os.path.realpath(f"{real}/{path}"), status)
            for path, why in left:
                whole = f"{link}/{path}".rstrip("/")
                if why not in LOSES_NOTHING and self._rules.skipping(whole) is None:
                    self.left[whole] = why

    def _add_linked(self, path: str, real: str, status: os.stat_result) -> None:
        if self._rules.skipping(path) is not None:
            return
        own_path = self._own_path(path)
        self._add(own_path, real, status)
        if own_path == path or own_path not in self.stamps:
            return
        if len(self.aliases) < MOST_ALIASES:
            self.aliases[path] = own_path
        else:
            self.left[self._link_in(path) or path] = "too_many_links"

    def _own_path(self, path: str) -> str:
        """Resolves the checkpoint's symlinks in a path, as far as they stay in the job's folder."""
        for _ in range(MOST_LINKS_IN_A_ROW):
            link = self._link_in(path)
            if link is None:
                break
            target = os.path.normpath(os.path.join(os.path.dirname(link), self.links[link]))
            if os.path.isabs(target) or target.split("/")[0] == "..":
                break
            path = target + path[len(link) :]
        return path

    def _link_in(self, path: str) -> str | None:
        while path and path not in self.links:
            path = os.path.dirname(path)
        return path or None


def remove_empty(root: str, folder: str) -> None:
    """Removes a folder and those above it, as far as they are empty."""
    with suppress(OSError):
        while folder:
            os.rmdir(os.path.join(root, folder))
            folder = os.path.dirname(folder)


def _is_utf8(path: str) -> bool:
    return path.isascii() or os.fsencode(path).decode(errors="replace") == path
