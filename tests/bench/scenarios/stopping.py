"""What it costs a stop to look for the files that only its runtime has."""

import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from ..figures import MARGIN, Figure, median
from ..folders import write_tree
from ..rig import Rig
from ..server import check
from . import scenario

STOPS = 5
FILES = 100_000


def content(rig: Rig) -> Path:
    return Path(rig.steer("vms")[-1]["content"])


@scenario
def nothing_unsaved(rig: Rig) -> Iterator[Figure]:
    """A stop that finds nothing to save, beside one that has no need to look."""
    looking, blind = [], []
    for _ in range(STOPS):
        for timings in (looking, blind):
            server = rig.warm_server()
            # A runtime that has been replaced has no files of ours, and is released all the same.
            if timings is blind:
                rig.steer("replace", endpoint=rig.steer("vms")[-1]["endpoint"])
                reply = server.start("colab_execute", code="0").result()
                check(b"runtime_replaced" in reply.line, reply.line.decode())
            stop = server.call("colab_stop")
            check(stop.json["runtime_released"] and "saved" not in stop.json, stop.text)
            timings.append(stop.seconds)
            server.close()
    yield median("a stop that does not look", blind)
    yield median("a stop with nothing unsaved", looking)
    more = statistics.median(looking) - statistics.median(blind)
    yield Figure("what looking adds", more, "ms", rig.round_trip, rig.round_trip + 2 * MARGIN)


@scenario
def many_files(rig: Rig) -> Iterator[Figure]:
    """Finding the unsaved among 100,000 files. A file of 1 GB makes the stop answer with them."""
    local = rig.folder / "work" / "project"
    local.mkdir()
    write_tree(local, FILES, 200)
    for origin in ("written by work", "pushed"):
        server = rig.warm_server()
        if origin == "pushed":
            arguments = {"direction": "push", "local_folder": str(local), "max_files": FILES}
            server.call("colab_workspace_sync", **arguments, timeout=900)
        else:
            (content(rig) / "data").mkdir()
            write_tree(content(rig) / "data", FILES, 200)
        with (content(rig) / "model.pt").open("wb") as model:
            model.truncate(10**9)
        os.sync()
        time.sleep(1)
        replies = [server.start("colab_stop").result() for _ in range(STOPS)]
        found = 1 if origin == "pushed" else FILES + 1
        for reply in replies:
            error = json.loads(reply.line)["result"]["content"][0]["text"]
            check(error.startswith("unsaved_files") and f'"files":{found},' in error, error)
        seconds = [reply.seconds for reply in replies]
        yield median(f"100,000 files, {origin}", seconds, rig.round_trip, 3.0)
        server.call("colab_stop", keep=[], timeout=120)
        server.close()
