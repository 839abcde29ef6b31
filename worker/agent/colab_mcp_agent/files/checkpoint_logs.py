"""Finds the log files among a job's checkpoint files.

A log must neither delay a checkpoint by changing, nor count as a checkpoint.
"""

from __future__ import annotations

import os
import re
import time
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from . import saves
from .checkpoint_history import History
from .file_content import MODIFIED, SIZE

if TYPE_CHECKING:
    from .checkpoint_set import CheckpointSet

LOG = re.compile(
    r"(^|/)(wandb|mlruns)/|(^|/)("
    r"[^/]*tfevents[^/]*|[^/]*\.log(\.\d+)?|nohup\.out|hparams\.yaml"
    r"|([^/]*[-_.])?(logs?|metrics)([-_.][^/]*)?\.(txt|csv|tsv|jsonl)"
    r")$",
    re.IGNORECASE,
)
TEXT = re.compile(r"\.(txt|csv|tsv|jsonl?|out|err)$", re.IGNORECASE)
# Names of loss or metric histories, which may be saved in a format that is also used for weights.
CURVE = re.compile(
    r"(^|[-_./])(loss(es)?|history|metrics|logs?|stats|rewards|scores)\.(npy|npz|pkl)$",
    re.IGNORECASE,
)
# A file that stays open, or keeps changing, for this long is taken for a log rather than a save.
OPEN_NANOSECONDS = 2_000_000_000


def has_a_logs_name(path: str) -> bool:
    # Experiment trackers' folders (wandb, mlruns) can hold weights as well as logs.
    return bool(LOG.search(path)) and not saves.is_tensors(path)


def find(
    found: CheckpointSet, patterns: list[str], writing: dict[str, str], history: History
) -> list[str]:
    """The log files in `found`. `writing` has the mode of each file that is open for writing."""
    names = [os.path.basename(it.rstrip("/")) for it in patterns]
    names = [name for name in names if name.strip("*")]
    weights = {path for path in found.stamps if saves.is_tensors(path) and not CURVE.search(path)}
    saved_at = max((found.stamps[path][MODIFIED] for path in weights), default=None)
    known_logs, logs = set(history.logs), []
    for path, stamp in found.stamps.items():
        is_named = any(fnmatchcase(os.path.basename(path), name) for name in names)
        if is_named or path in weights:
            continue
        if has_a_logs_name(path) or path in known_logs:
            logs.append(path)
        # If there are no weights, a growing file may be what the program resumes from, so is no
        # log.
        elif saved_at is not None and _acts_like_a_log(path, stamp, saved_at, writing, history):
            history.logs.append(path)
            logs.append(path)
    return logs


def _acts_like_a_log(
    path: str, stamp: list[int], saved_at: int, writing: dict[str, str], history: History
) -> bool:
    """Whether the file stays open, or has been written twice since the weights were saved."""
    is_open, now = path in writing, time.time_ns()
    may_be_log = TEXT.search(path) or CURVE.search(path) or writing.get(path, "").startswith("a")
    if not (may_be_log and (is_open or (stamp[SIZE] and stamp[MODIFIED] > saved_at))):
        history.possible_logs.pop(path, None)
        return False
    sighting = [now, int(is_open), stamp[MODIFIED], saved_at]
    seen_at, was_open, modified, was_saved_at = history.possible_logs.setdefault(path, sighting)
    if is_open and was_open and was_saved_at == saved_at:
        return now - seen_at >= OPEN_NANOSECONDS
    if not is_open and not was_open and was_saved_at == saved_at:
        # Two writes count only if far apart: scans can see one save half written, then complete.
        return stamp[MODIFIED] - modified > OPEN_NANOSECONDS
    history.possible_logs[path] = sighting
    return False
