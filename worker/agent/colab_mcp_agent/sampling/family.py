"""Tracks a run's processes, and their open files, from one sample to the next.

A machine may have thousands of processes, so a process's parent is looked up only while it is new.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

import psutil

from ..common import descendants
from .search import is_log
from .subject import Subject

MOST_DESCRIPTORS = 1024
MOST_PIDS_REMEMBERED = 50_000
# How the names of experiment trackers' helper processes begin. Older wandb had `wandb-service`.
TRACKERS = ("wandb-core", "wandb-service")
# While a run is clearly alive, its open files are needed only to find logs. They are then listed
# for the first EARLY_LOOKS samples, and after that once every LOOKS_PER_LISTING samples.
EARLY_LOOKS, LOOKS_PER_LISTING = 10, 4


class Family:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.members: dict[int, psutil.Process] = {}
        self._strangers: set[int] = set()
        self._doubtful: set[int] = set()
        self._past = {subject.pid}
        self._looks = 0
        self._open: dict[int, dict[str, str]] | None = None
        self.is_any_hidden = False

    def refresh(self) -> None:
        top, present = self._subject.top, set(psutil.pids())
        self._strangers &= present
        self.members = {pid: it for pid, it in self.members.items() if pid in present}
        new = present - self._strangers - set(self.members)
        children: dict[int, list[int]] = {}
        for pid in new:
            with suppress(psutil.Error, OSError, IndexError):
                if not descendants.is_keepers_own(pid):
                    children.setdefault(descendants.parent(pid), []).append(pid)
        pending = [top] if top in new and self._subject.is_kernel else []
        for pid in (top, *self.members):
            pending += children.pop(pid, [])
        while pending:
            pid = pending.pop()
            pending += children.pop(pid, [])
            with suppress(psutil.Error):
                self.members[pid] = psutil.Process(pid)
        # A process whose parent exits during this scan looks unrelated to the run, so it is written
        # off only after two scans agree.
        unrelated = new - set(self.members)
        self._strangers |= unrelated & self._doubtful
        self._doubtful = unrelated
        if len(self._past) > MOST_PIDS_REMEMBERED:
            self._past.clear()
        self._past.update(self.members)
        self._looks += 1
        self._open = None

    def has_had(self, pid: int) -> bool:
        return pid in self._past

    def trackers(self) -> set[int]:
        """Experiment trackers' helper processes and their descendants."""
        pending = []
        for pid, process in self.members.items():
            with suppress(psutil.Error, OSError):
                if process.name().startswith(TRACKERS):
                    pending.append(pid)
        children: dict[int, list[int]] = {}
        if pending:
            for pid in self.members:
                with suppress(psutil.Error, OSError, IndexError):
                    children.setdefault(descendants.parent(pid), []).append(pid)
        found = set()
        while pending:
            pid = pending.pop()
            found.add(pid)
            pending += children.pop(pid, [])
        return found

    def open_files(self) -> dict[int, dict[str, str]]:
        """Each process's open files by pid, as a map from a path that reaches one to its name."""
        if self._open is None:
            self._open, self.is_any_hidden = {}, False
            for pid, process in self.members.items():
                try:
                    if sys.platform == "linux":
                        self._open[pid] = descriptors(pid)
                    else:
                        self._open[pid] = {file.path: file.path for file in process.open_files()}
                except (psutil.Error, OSError):
                    self.is_any_hidden = self.is_any_hidden or descendants.is_alive(process)
        return self._open

    def open_logs(self) -> list[str]:
        if self._open is None and self._looks > EARLY_LOOKS and self._looks % LOOKS_PER_LISTING:
            return []
        names = (name for held in self.open_files().values() for name in held.values())
        return [name for name in names if is_log(name.rpartition("/")[2])]


def descriptors(pid: int) -> dict[str, str]:
    """The target of each link in Linux's `/proc/PID/fd`, by the link's path."""
    targets = {}
    for number in os.listdir(f"/proc/{pid}/fd")[:MOST_DESCRIPTORS]:
        link = f"/proc/{pid}/fd/{number}"
        try:
            targets[link] = os.readlink(link)
        except FileNotFoundError:
            continue  # The descriptor was closed after the folder was listed.
    return targets
