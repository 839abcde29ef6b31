"""A folder on each side of the link, and the calls that sync them."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .rig import Rig
from .rsync import Rsync
from .server import Reply, check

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

    def seconds_by(self, rsync: Rsync) -> float:
        """How long rsync takes to bring the same files to an empty folder."""
        local = self.rig.folder / "work" / "by-rsync"
        start = local if self.direction == "push" else rsync.served
        shutil.copytree(self.source, start, copy_function=os.link, dirs_exist_ok=True)
        seconds = rsync.seconds(self.direction, local)
        for folder in (local, rsync.served):
            shutil.rmtree(folder)
        rsync.served.mkdir()
        return seconds

    def close(self) -> None:
        self.server.call("colab_stop", keep=[])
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
