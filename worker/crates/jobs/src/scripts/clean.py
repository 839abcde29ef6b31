"""Lists or removes what jobs have left on a persistent disk. Usage: clean.py ORDERS (as JSON)

It may run on a cluster's login node, so it must work on Python 3.6.
"""

import fcntl
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

# The Rust worker takes this script's result from the output line with this prefix.
RESULT_MARK = "colab-mcp result: "
USES = ".colab-mcp-env/uses"


class Cleaner:
    def __init__(self, orders: Any) -> None:
        self.orders = orders
        self.store = Path(os.environ.get("COLAB_MCP_STORE") or Path.home() / ".cache/colab-mcp")
        self.counted: set[tuple[int, int]] = set()

    def leftovers(self) -> "Iterator[dict[str, Any]]":
        for job in self.orders["ended"]:
            if os.path.isdir(job["folder"]):
                yield self.settle("job", job["folder"], [Path(job["folder"])], job["kept"])
        # Find environments by their lock files, which even a half-built environment has.
        for lock in sorted(self.store.glob("environments/*.lock")):
            record = lock.with_suffix(".json")
            folders = sorted(lock.parent.glob(lock.stem + "-*"))
            if not folders:
                continue
            with lock.open("a") as file:
                is_in_use = not try_lock(file.fileno()) or lock.stem in self.environments_in_use()
                kept = self.why_kept(is_in_use, record)
                # Delete the JSON record first, so that no job reuses a half-removed environment.
                yield self.settle("environment", str(folders[0]), [record, *folders], kept)
        for folder in sorted(self.store.glob("data/*/")):
            if folder.is_dir():
                record = folder.with_suffix(".json")
                kept = self.why_kept(folder.name in self.orders["data_in_use"], record)
                yield self.settle("data", str(folder), [record, folder], kept)

    def environments_in_use(self) -> "set[str]":
        """Returns the names of the shared environments that jobs may still be using.

        Any job not known to have ended counts, as other machines may run jobs on this disk.
        """
        ended = {os.path.realpath(job["folder"]) for job in self.orders["ended"]}
        folders = [*self.orders["running"], *self.store.parent.glob("roots/*")]
        names = set()
        for folder in folders:
            if os.path.realpath(folder) not in ended:
                with suppress(OSError):
                    names.add(Path(folder, USES).read_text())
        return names

    def why_kept(self, is_in_use: bool, record: Path) -> "str | None":
        if is_in_use:
            return "a job is using it"
        with suppress(OSError):
            if 0 <= time.time() - record.stat().st_mtime < self.orders["older_than"]:
                return "it was used recently"
        return None

    def settle(
        self, kind: str, shown: str, paths: "list[Path]", kept: "str | None"
    ) -> "dict[str, Any]":
        size = sum(self.size(path) for path in paths)
        if self.orders["remove"] and not kept:
            try:
                for path in paths:
                    remove(path)
            except OSError as error:
                kept = f"it cannot be removed: {error}"
        return {"kind": kind, "path": shown, "bytes": size, "kept": kept}

    def size(self, top: Path) -> int:
        """Returns the bytes under `top`. A hard-linked file counts only where it is first seen."""
        total = 0
        for folder, _, names in os.walk(str(top)):
            for name in names:
                with suppress(OSError):
                    status = os.lstat(os.path.join(folder, name))
                    if (status.st_dev, status.st_ino) not in self.counted:
                        self.counted.add((status.st_dev, status.st_ino))
                        total += status.st_size
        return total


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # Some cluster file systems have no locks.
        pass
    return True


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(str(path))
        else:
            path.unlink()


print("\n" + RESULT_MARK + json.dumps(list(Cleaner(json.loads(sys.argv[1])).leftovers())))
