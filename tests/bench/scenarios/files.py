"""Syncing folders, with rsync over the same link beside it."""

import filecmp
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..client import Reply, check, peak_bytes
from ..figures import MIB, Figure, median
from ..rig import Rig
from ..rsync import Rsync
from . import scenario

DIRECTIONS = ("push", "pull")
PATIENCE_SECONDS = 900


class Folders:
    """A server that has not moved a file yet, and a folder on each side for one direction."""

    def __init__(self, rig: Rig, direction: str) -> None:
        self.rig, self.direction = rig, direction
        self.server = rig.warm_server()
        self.use("first")

    def use(self, name: str) -> None:
        """Goes on with a new pair of folders."""
        self.name, self.local = name, self.rig.folder / "work" / f"{self.direction}-{name}"
        ends = (self.local, Path(self.rig.steer("vms")[-1]["content"]) / name)
        self.source, self.destination = ends if self.direction == "push" else ends[::-1]
        self.source.mkdir()

    def arguments(self) -> dict[str, object]:
        places = {"local_folder": str(self.local), "remote_folder": self.name}
        return {
            "direction": self.direction,
            **places,
            "max_files": 10**5,
            "max_total_bytes": 10**10,
            "timeout": PATIENCE_SECONDS,
        }

    def sync(self) -> Reply:
        reply = self.server.call("colab_workspace_sync", **self.arguments())
        self.verify()
        return reply

    def verify(self) -> None:
        for path in self.source.rglob("*"):
            copy = self.destination / path.relative_to(self.source)
            check(path.is_dir() or filecmp.cmp(path, copy, shallow=False), f"{copy} differs")

    def beside(self, rsync: Rsync) -> str:
        """The same change, by rsync."""
        if self.direction == "push":
            return rsync.compare("push", self.source)
        shutil.copytree(self.source, rsync.served, dirs_exist_ok=True)
        return rsync.compare("pull", self.rig.folder / "work" / "by-rsync")

    def close(self) -> None:
        self.server.call("colab_stop")
        self.server.close()


def each_way(rig: Rig) -> Iterator[Folders]:
    for direction in DIRECTIONS:
        folders = Folders(rig, direction)
        yield folders
        folders.close()


def write_tree(folder: Path, count: int, size: int) -> None:
    for number in range(count):
        path = folder / f"{number // 100}" / f"{number}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.urandom(size))


@scenario
def large(rig: Rig) -> Iterator[Figure]:
    """64 MiB of random bytes, then an edit and an insertion in them."""
    size, rsync = 64 * MIB, Rsync(rig)
    limit = size / rig.bytes_per_second
    for folders in each_way(rig):
        way, content = folders.direction, bytearray(os.urandom(size))
        (folders.source / "model").write_bytes(content)
        seconds, target = folders.sync().seconds, 1.024 * limit + 5 * rig.round_trip
        yield Figure(f"{way} 64 MiB", seconds, "s", limit, target, folders.beside(rsync))
        for change, at, replaced in (("edit", 20_000_001, MIB), ("insertion", 1_001, 0)):
            content[at : at + replaced] = os.urandom(MIB)
            (folders.source / "model").write_bytes(content)
            before = rig.wire_bytes()
            seconds = folders.sync().seconds
            moved, note = rig.wire_bytes() - before, f"{seconds:.2f} s; {folders.beside(rsync)}"
            yield Figure(f"{way} a 1 MiB {change}", moved, "MB", MIB, 0.03 * size, note)


@scenario
def small(rig: Rig) -> Iterator[Figure]:
    """1,000 files of 4 KB, then the same unchanged."""
    count, size, rsync = 1000, 4000, Rsync(rig)
    transfer = count * size / rig.bytes_per_second
    for folders in each_way(rig):
        way = folders.direction
        write_tree(folders.source, count, size)
        seconds, limit = folders.sync().seconds, transfer + 2 * rig.round_trip
        target = transfer + 4.8 * rig.round_trip
        yield Figure(f"{way} 1,000 files", seconds, "s", limit, target, folders.beside(rsync))
        again = [folders.sync().seconds for _ in range(rig.samples)]
        figure = median(f"{way} them unchanged", again, rig.round_trip, 2 * rig.round_trip)
        yield replace(figure, note=f"{figure.note}; {folders.beside(rsync)}")


@scenario
def beside(rig: Rig) -> Iterator[Figure]:
    """Small calls while 64 MiB move, and the same calls on an idle link."""
    for folders in each_way(rig):
        server = folders.server
        process = server.call("colab_process_start", argv=["sleep", "3600"]).json["process_id"]
        calls = {
            "a process's status": partial(server.call, "colab_process_status", process_id=process),
            "a cell": partial(server.call, "colab_execute", code="0"),
        }
        idle = {name: [call().seconds for _ in range(rig.samples)] for name, call in calls.items()}
        (folders.source / "model").write_bytes(os.urandom(64 * MIB))
        moving = server.start("colab_workspace_sync", **folders.arguments())
        timings: dict[str, list[float]] = {name: [] for name in calls}
        while not moving.done():
            for name, call in calls.items():
                timings[name].append(call().seconds)
        check(moving.result().json["wire_bytes"], "nothing moved")
        folders.verify()
        for name, seconds in timings.items():
            title = f"{name} beside a {folders.direction}"
            figure = median(title, seconds, rig.round_trip, 1.5 * rig.round_trip)
            alone = statistics.median(idle[name]) * 1e3
            yield replace(figure, note=f"{figure.note}; {alone:.1f} ms with no transfer")


@scenario
def huge_file(rig: Rig) -> Iterator[Figure]:
    """A file of 512 MiB and one of 2 GiB, on a link with no limit."""
    rig.steer("set_link", round_trip=0, megabits=None)
    for folders in each_way(rig):
        seconds = []
        for name, mebibytes in (("quarter", 512), ("whole", 2048)):
            with (folders.source / name).open("wb") as file:
                file.writelines(os.urandom(MIB) for _ in range(mebibytes))
            seconds.append(folders.sync().seconds)
            for side in (folders.source, folders.destination):
                (side / name).unlink()
        yield from growth(folders, "2 GiB", *seconds)


@scenario
def huge_tree(rig: Rig) -> Iterator[Figure]:
    """A tree of 25,000 files and one of 100,000, on a link with no limit."""
    rig.steer("set_link", round_trip=0, megabits=None)
    for folders in each_way(rig):
        seconds = []
        for count in (25_000, 100_000):
            # Not the same folders emptied: ext4 is slow to create files where many were deleted.
            folders.use(str(count))
            write_tree(folders.source, count, 200)
            seconds.append(folders.sync().seconds)
        time.sleep(2)  # Until their hashes may be remembered.
        again = [
            folders.server.call("colab_workspace_sync", **folders.arguments()) for _ in range(2)
        ]
        yield Figure(f"{folders.direction} 100,000 unchanged", again[-1].seconds, "s")
        yield from growth(folders, "100,000 files", *seconds)


def growth(folders: Folders, what: str, quarter: float, whole: float) -> Iterator[Figure]:
    name, note = f"{folders.direction} {what}", f"a quarter of it takes {quarter:.2f} s"
    yield Figure(name, whole, "s", None, 6 * quarter, note)
    peak = peak_bytes(folders.server.worker_pid())
    yield Figure(f"the worker's peak, to {name}", peak, "MiB", None, 150 * MIB)
