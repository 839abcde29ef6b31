"""Guesses whether a program is in the middle of saving a checkpoint, when it does not say.

It is not enough that no file is being written, as a save may pause between two files for any length
of time. So the newest save is compared with the previous one: it must have the same files,
including the one that was written last then. A first save is judged by its file names alone.
"""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from typing import TYPE_CHECKING

from . import file_content, file_formats
from .checkpoint_history import History
from .file_content import CHANGED, INODE, MODIFIED, SIZE

if TYPE_CHECKING:
    from .checkpoint_set import CheckpointSet

# Files that are written closer together than this are taken to be one save.
QUIET_SECONDS = 2.0
# A file written this recently could be written again without its timestamps changing.
TICK_SECONDS = 0.05
# If the first save has only weights, and no other file follows for this long, it counts as
# complete.
ALONE_SECONDS = 120.0
SECOND = 1_000_000_000

NUMBERED_FOLDER = re.compile(r"(.*[-_.])?(checkpoint|ckpt|step|epoch|iter(ation)?)[-_=]?\d+", re.I)
# Matches the numbers in a path. Group 1 is a shard or rank number, which distinguishes the files of
# one save. Any other number is taken for a step counter.
NUMBER = re.compile(r"(\d+-of-\d+|(?:rank|shard|part)[-_]?\d+)|\d+(?:\.\d+)?")
TENSORS = re.compile(r"\.(pt|pth|ckpt|safetensors|bin|keras|h5|pkl|npz|npy|distcp|msgpack|tar)$")
WEIGHTS = re.compile(r"model|weight|net(?![a-z])|\.safetensors$", re.I)
TRAINING_STATE = re.compile(r"optim|(?<![a-z])opt(?![a-z])|sched|state(?!_dict)|metadata", re.I)
ALL_IN_ONE = re.compile(r"checkpoint|ckpt|\.keras$", re.I)
LIGHTNING = re.compile(r"(.*(epoch|step)=.*|(last|best)(-v\d+)?)\.ckpt")
# Hugging Face's Trainer writes the first file after the weights, and the second after the
# optimizer.
TRAINER_ARGUMENTS, TRAINER_STATE = "training_args.bin", "trainer_state.json"
TOO_FREQUENT = (
    "; a program that always saves this often must write `saving` and `saved` to the file named by"
    " COLAB_MCP_CHECKPOINT_STATE"
)


class UnsettledError(Exception):
    """The checkpoint files may be half written. The message says why."""


class LastingError(UnsettledError):
    """The checkpoint is not ready, and a few seconds of waiting are unlikely to change that."""


class MidSaveError(LastingError):
    """A part of the newest save is missing."""


def role_of(path: str) -> str:
    """The path with its step numbers replaced by `#`. This "role" is the same in every save."""
    return NUMBER.sub(lambda number: number[1] or "#", path)


def folder_of(path: str) -> str | None:
    """The numbered folder, such as `out/checkpoint-500`, that holds this path."""
    names = path.split("/")[:-1]
    depths = [depth for depth, name in enumerate(names) if NUMBERED_FOLDER.fullmatch(name)]
    if not depths:
        return None
    # Several levels may be numbered: a run's folder may be named after its epochs, and DeepSpeed
    # numbers a folder inside each save. So prefer the one named `checkpoint...`.
    depth = next((it for it in depths if names[it].startswith("checkpoint")), depths[0])
    return "/".join(names[: depth + 1])


def is_tensors(path: str) -> bool:
    return bool(TENSORS.search(path))


def newest_save(times: dict[str, int]) -> str:
    """The numbered folder or the file that best names what was saved last."""

    def rank(path: str) -> tuple[bool, int]:
        return is_tensors(path) and os.path.basename(path) != TRAINER_ARGUMENTS, times[path]

    newest = max(times, key=rank)
    return folder_of(newest) or newest


def times_by_role(times: dict[str, int]) -> dict[str, int]:
    newest: dict[str, int] = {}
    for path, modified in times.items():
        role = role_of(path)
        newest[role] = max(modified, newest.get(role, modified))
    return newest


def _is_state(path: str) -> bool:
    return bool(TRAINING_STATE.search(os.path.basename(path)))


def _is_weights(path: str) -> bool:
    return bool(WEIGHTS.search(os.path.basename(path))) and not _is_state(path)


def _is_best(path: str) -> bool:
    """Whether this is a best-so-far model, which is not rewritten with every save."""
    return "best" in path.lower()


class Saves:
    """Judges one scan of the checkpoint files of a program that is running or was cut off."""

    def __init__(
        self,
        found: CheckpointSet,
        history: History,
        whole: dict[str, list[int]],
        writing: dict[str, str] | None,
    ) -> None:
        """`whole` has the stamp (inode, size, times) of each file in the last complete set.

        `writing` has the files that are open for writing, or is None once the program has ended.
        """
        self._found, self._history, self._whole, self._writing = found, history, whole, writing
        # The numbered folders, such as `checkpoint-500`, that are known to be completely saved.
        self._finished: set[str] = set()

    def leave_out_unfinished_folders(self) -> UnsettledError | None:
        """Leaves out a `checkpoint-N` folder that is still being written, and returns the reason.

        The older folders can then be downloaded. Raises the reason instead if the other files would
        not be a usable checkpoint without that folder.
        """
        series: dict[str, dict[str, list[str]]] = {}
        for path in self._found.stamps:
            if folder := folder_of(path):
                name = folder.rstrip("0123456789")
                series.setdefault(name, {}).setdefault(folder, []).append(path)
        reason = None
        for name, folders in series.items():
            *older, newest = sorted(folders, key=lambda it: (self._end(folders[it]), len(it), it))
            self._finished.update(older)
            roles = {it: _roles_in(it, folders[it]) for it in [*older[-1:], newest]}
            before = self._roles_before(name, newest, roles)
            try:
                self._check_folder(newest, folders[newest], before)
                self._finished.add(newest)
            except UnsettledError as why:
                if not (older and self._stands_apart(newest, folders[newest])):
                    raise
                self._found.leave_out(folders[newest])
                reason = why
        return reason

    def check(self, printed_at: int | None) -> None:
        """Raises unless the checkpoint is complete.

        `printed_at` is the program's last output time.
        """
        paths = list(self._found.stamps)
        if all(map(self._is_known, paths)):
            self._check_nothing_vanished()
            return
        loose = [path for path in paths if folder_of(path) not in self._finished]
        self._check_closed(loose)
        times = times_by_role({path: self._end([path]) for path in loose})
        first_times = self._history.first_times
        repeated = {it for it, at in times.items() if first_times.setdefault(it, at) != at}
        repeated.update(self._history.whole_times)
        repeated.update(it for it, count in Counter(map(role_of, loose)).items() if count > 1)
        is_one_file = len(loose) == len(paths) == 1 and repeated.issuperset(times)
        is_lightning = all(LIGHTNING.fullmatch(os.path.basename(path)) for path in loose)
        if (is_one_file or is_lightning) and not self._found.has_dangling_link():
            self._check_quiet(paths, TICK_SECONDS)
            return
        self._check_quiet(paths, QUIET_SECONDS, advice=TOO_FREQUENT)
        # A save prints little, so later output means that the program has gone back to its work.
        has_moved_on = (printed_at or 0) > self._end(paths) + QUIET_SECONDS * SECOND
        if not has_moved_on and self._may_be_only_a_start(paths):
            for path in loose:
                if _is_weights(path) and role_of(path) not in repeated:
                    raise LastingError(f"`{path}` may be only the first part of a save")
        self._check_order(loose)

    def check_written(self, *, is_declared: bool) -> None:
        """The simpler check for one named file, or for files that the program declared saved."""
        self._check_quiet(list(self._found.stamps), TICK_SECONDS)
        if not is_declared:
            self._check_closed(list(self._found.stamps))

    def _end(self, paths: list[str]) -> int:
        return max(self._found.stamps[path][MODIFIED] for path in paths)

    def _start(self, paths: list[str]) -> int:
        """The earliest creation time of these files, using the write time where that is unknown."""
        births = (file_content.birth_time(self._found.reals[path]) for path in paths)
        return min(birth or self._end([path]) for birth, path in zip(births, paths))

    def _is_known(self, path: str) -> bool:
        """Whether the file is unchanged since the last complete checkpoint or its restore."""
        stamp = self._found.stamps[path]
        restored = self._history.restored.get(str(stamp[INODE]))
        return self._whole.get(path) == stamp or restored == [stamp[SIZE], stamp[MODIFIED]]

    def _roles_before(self, series: str, newest: str, roles: dict[str, list[str]]) -> list[str]:
        """The file names, without step numbers, of the previous save, even if it is now deleted."""
        seen = {**self._history.folders.get(series, {}), **roles}
        before = [folder for folder in (*seen, *roles) if folder != newest][-1:]
        self._history.folders[series] = {folder: seen[folder] for folder in [*before, newest]}
        return seen[before[0]] if before else []

    def _check_folder(self, folder: str, paths: list[str], before: list[str]) -> None:
        if all(map(self._is_known, paths)):
            return
        lacking = list(Counter(before) - Counter(_roles_in(folder, paths)))
        state, arguments = f"{folder}/{TRAINER_STATE}", f"{folder}/{TRAINER_ARGUMENTS}"
        if arguments in paths:
            weights = [arguments, *filter(_is_weights, paths)]
            if state not in paths or self._end([state]) < self._end(weights):
                lacking.append(TRAINER_STATE)
        if lacking:
            raise MidSaveError(f"`{folder}` does not have its `{lacking[0]}` yet")
        if arguments in paths:
            # The Trainer closes the other files before it begins `trainer_state.json`.
            last = [path for path in paths if self._end([path]) >= self._end([state])]
            self._check_closed(last if self._writing is None else paths)
            return
        self._check_closed(paths)
        self._check_quiet(paths, QUIET_SECONDS)
        # The folder's number may name a training run, which overwrites the files in it on each
        # save.
        if any(path in self._whole or self._is_known(path) for path in paths):
            self._check_order(paths)
        if not before and self._may_be_only_a_start(paths):
            # Once the program rewrites one of these files, they are known to be all that a save
            # has.
            first_times, ends = self._history.first_times, {it: self._end([it]) for it in paths}
            if all(first_times.setdefault(path, end) == end for path, end in ends.items()):
                raise LastingError(f"`{folder}` may be only the first part of a save")

    def _may_be_only_a_start(self, paths: list[str]) -> bool:
        """Whether a first save has only weights, and the rest could still follow."""
        if self._writing is not None and self._quiet_seconds(paths) >= ALONE_SECONDS:
            return False
        return not any(map(_can_be_resumed_from, paths))

    def _stands_apart(self, folder: str, paths: list[str]) -> bool:
        """Whether the folder is new and holds all of its save, so it can be left out alone."""
        was_taken = any(folder_of(path) == folder for path in self._whole)
        is_linked_to = not set(paths).isdisjoint(self._found.aliases.values())
        if was_taken or is_linked_to or any(map(self._is_known, paths)):
            return False
        began = self._start(paths) - QUIET_SECONDS * SECOND
        loose = (path for path in self._found.stamps if folder_of(path) is None)
        return all(self._end([path]) < began for path in loose)

    def _check_closed(self, paths: list[str]) -> None:
        if self._writing is not None:
            for path in paths:
                if path in self._writing:
                    raise UnsettledError(f"`{path}` is open for writing")
            return
        has_tensors = any(map(is_tensors, paths))
        for path in paths:
            is_note = has_tensors and file_formats.is_short_note(
                path, self._found.stamps[path][SIZE]
            )
            if self._is_known(path) or is_note:
                continue
            if not file_formats.is_complete(self._found.reals[path]):
                raise UnsettledError("the program may have been cut off while it wrote them")

    def _check_quiet(self, paths: list[str], seconds: float, advice: str = "") -> None:
        newest = max(paths, key=lambda path: self._found.stamps[path][CHANGED])
        if self._writing is not None and self._quiet_seconds([newest]) < seconds:
            raise UnsettledError(f"`{newest}` was written less than {seconds:g} s ago{advice}")

    def _quiet_seconds(self, paths: list[str]) -> float:
        changed = max(self._found.stamps[path][CHANGED] for path in paths)
        return abs(time.time() - changed / SECOND)

    def _check_nothing_vanished(self) -> None:
        """Raises if weights have vanished, as some programs delete a save before the next."""
        # Count the files reclassified as logs, which have left the checkpoint but still exist.
        roles = set(map(role_of, [*self._found.stamps, *self._history.logs]))
        for role in self._history.whole_times:
            if role not in roles and is_tensors(role):
                raise MidSaveError(f"`{role}` was deleted, and nothing has been saved since")

    def _check_order(self, paths: list[str]) -> None:
        """Raises if a file that is usually saved after the newest file is not yet rewritten."""
        by_role: dict[str, list[str]] = {}
        for path in sorted(paths, key=lambda it: self._end([it])):
            by_role.setdefault(role_of(path), []).append(path)
        times = {role: self._end(files) for role, files in by_role.items()}
        by_time = sorted(times, key=times.__getitem__)
        regular = [role for role in by_time if not _is_best(role)]
        reasons = []
        for ahead in {*by_time[-1:], *regular[-1:]}:
            for behind in by_time:
                is_related = _is_best(ahead) == _is_best(behind) and times[behind] < times[ahead]
                if is_related and self._is_awaited(by_role[ahead], by_role[behind]):
                    newer, older = by_role[ahead][-1], by_role[behind][-1]
                    reasons.append(f"`{newer}` has been saved again, and `{older}` not yet")
        if reasons:
            raise MidSaveError(reasons[0])

    def _is_awaited(self, ahead: list[str], behind: list[str]) -> bool:
        """Whether the save that wrote the files `ahead` has still to write the files `behind`."""
        history, roles = self._history, (role_of(ahead[0]), role_of(behind[0]))
        pair, times = "\0".join(roles), [self._end(ahead), self._end(behind)]
        earlier = history.lags.get(pair, times)
        if earlier[0] != times[0] and earlier[1] == times[1] and pair not in history.unrelated:
            history.unrelated.append(pair)  # Another save has come, and has left it out too.
        if pair in history.unrelated:
            return False

        is_order_known = all(role in history.whole_times for role in roles)
        if is_order_known:
            follows = history.whole_times[roles[1]] >= history.whole_times[roles[0]]
        else:
            # A file that is overwritten keeps its birth time, which shows the first save's order.
            follows = self._start(behind) >= self._start(ahead)
        is_usual_order = _is_weights(roles[0]) and _is_state(roles[1])
        is_unusual_order = _is_weights(roles[1]) and _is_state(roles[0])
        if not (follows or is_usual_order):
            return False
        history.lags[pair] = times
        lag = (times[0] - times[1]) / SECOND
        if self._writing is None:
            return follows or lag >= QUIET_SECONDS
        if follows and is_usual_order:
            return True
        if follows and is_order_known and not is_unusual_order and lag >= QUIET_SECONDS:
            return True
        # The order is unknown. Assume that the save is over once the time since the last write
        # exceeds the gap between the two files' writes.
        return self._quiet_seconds(ahead) < lag


def _roles_in(folder: str, paths: list[str]) -> list[str]:
    return sorted(role_of(path[len(folder) + 1 :]) for path in paths)


def _can_be_resumed_from(path: str) -> bool:
    """Whether the file's name suggests that it holds training state, and not just weights."""
    return _is_state(path) or bool(ALL_IN_ONE.search(os.path.basename(path)))


def oldest_beyond(found: CheckpointSet, most_bytes: int, most_files: int) -> list[str] | None:
    """The files of the oldest saves to drop to fit the limits. None if the newest cannot fit."""
    saves: dict[str, list[str]] = {}
    for path in found.stamps:
        saves.setdefault(folder_of(path) or path, []).append(path)
    ends = {name: max(found.stamps[it][MODIFIED] for it in saves[name]) for name in saves}
    by_time = sorted(saves, key=ends.__getitem__)
    needed = set({role_of(name): name for name in by_time}.values())
    size, count = sum(stamp[SIZE] for stamp in found.stamps.values()), len(found.stamps)
    beyond: list[str] = []
    for name in by_time:
        if name not in needed and (size > most_bytes or count > most_files):
            beyond += saves[name]
            size -= sum(found.stamps[path][SIZE] for path in saves[name])
            count -= len(saves[name])
    return beyond if size <= most_bytes and count <= most_files else None
