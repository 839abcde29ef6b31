"""Syncing folders, with rsync over the same link beside it."""

import os
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..figures import MIB, Figure, median
from ..folders import Folders, each_way, write_tree
from ..rig import Rig
from ..rsync import Rsync
from ..server import check, peak_bytes
from . import scenario

# The share of the link that a large transfer must use, at 100 Mbit/s.
EFFICIENCY = 0.93
LONGEST_BULK_SECONDS = 25


@scenario
def bulk(rig: Rig) -> Iterator[Figure]:
    """256 MiB of random bytes each way, and the same by rsync; less where the link is slow."""
    size, rsync = 256 * MIB, Rsync(rig)
    while size / rig.bytes_per_second > LONGEST_BULK_SECONDS:
        size //= 2
    limit = size / rig.bytes_per_second
    for folders in each_way(rig):
        ours, theirs = [], []
        # Short transfers vary more, and can be afforded again.
        for sample in range(3 if limit < 5 else 1):
            folders.use(str(sample))
            (folders.source / "model").write_bytes(os.urandom(size))
            os.sync()  # Or the disk would be writing it out during whichever goes second.
            ours.append(folders.sync().seconds)
            # On a virtual machine, memory that is used for the first time is slow.
            shutil.rmtree(folders.destination)
            os.sync()
            theirs.append(folders.seconds_by(rsync))
        name = f"{folders.direction} {size // MIB} MiB"
        seconds, by_rsync = statistics.median(ours), statistics.median(theirs)
        target = limit / EFFICIENCY if rig.options.megabits == 100 else None
        note = f"{limit / seconds:.1%} of the link; median of {len(ours)}"
        yield Figure(name, seconds, "s", limit, target, note)
        yield Figure(f"{name}, against rsync", seconds, "s", limit, by_rsync)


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
