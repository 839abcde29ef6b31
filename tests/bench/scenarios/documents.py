"""Reading and editing a large notebook, which needs no runtime."""

import base64
import json
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..figures import KB, MB, Figure, median
from ..rig import Rig
from ..server import check, peak_bytes
from . import scenario

CELLS, BYTES = 300, 20 * MB
# Ten times the size may take this many times as long, which leaves room for noise.
LINEAR = 15


def _output(size: int, is_picture: bool) -> dict[str, Any]:
    if is_picture:
        data = {"image/png": base64.b64encode(random.randbytes(size * 3 // 4)).decode()}
        return {"data": data, "metadata": {}, "output_type": "display_data"}
    line = "epoch 12 | step 3400 | loss 0.123456 | accuracy 0.987654 | 12.3 it/s\n"
    # In the file each line also has a margin, quotes and a comma.
    return {"name": "stdout", "output_type": "stream", "text": [line] * (size // (len(line) + 11))}


def _write_notebook(path: Path, count: int) -> None:
    """Half of the bytes are pictures, and half are printed lines."""
    cells = [
        {
            "cell_type": "code",
            "execution_count": index + 1,
            "id": f"cell-{index}",
            "metadata": {},
            "outputs": [_output(int(BYTES / CELLS), is_picture=index % 2 == 0)],
            "source": [f"step({index}, line={line})\n" for line in range(10)] + ["rate = 0"],
        }
        for index in range(count)
    ]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(notebook, indent=1) + "\n")


def _fastest(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def _measure(rig: Rig, scale: int) -> list[Figure]:
    path = rig.folder / "work" / f"{scale}.ipynb"
    _write_notebook(path, scale * CELLS)
    size = f"{path.stat().st_size / MB:.0f} MB"

    def copy() -> None:
        with path.with_suffix(".copy").open("wb") as file:
            file.write(path.read_bytes())
            file.flush()
            os.fsync(file.fileno())

    server, samples = rig.server(), range(rig.samples if scale == 1 else min(rig.samples, 3))
    reads = [server.call("colab_notebook_read", path=path.name) for _ in samples]
    check(reads[0].json["cell_count"] == scale * CELLS, reads[0].text)
    patches = []
    for index in samples:
        edit = {"op": "patch", "cell": f"cell-{index}", "old": "rate = 0", "new": "rate = 1"}
        patches.append(server.call("colab_notebook_edit", path=path.name, edits=[edit]))
    check(path.read_bytes().count(b"rate = 1") == len(samples), "a patch was not saved")
    peak = peak_bytes(server.worker_pid())
    server.close()
    read_target, patch_target = (0.100, 0.200) if scale == 1 else (None, None)
    read_times, patch_times = ([it.seconds for it in calls] for calls in (reads, patches))
    return [
        median(f"first outline page, {size}", read_times, _fastest(path.read_bytes), read_target),
        median(f"one-line patch, {size}", patch_times, _fastest(copy), patch_target),
        Figure(f"size of that page, {size}", len(reads[0].line), "KB", None, 10 * KB),
        Figure(f"worker's peak memory, {size}", peak, "MiB"),
    ]


@scenario
def large(rig: Rig) -> Iterator[Figure]:
    """300 cells in 20 MB, then ten times that. The limits are a plain read and a synced copy."""
    small, big = _measure(rig, 1), _measure(rig, 10)
    yield from small + big
    for name, before, after in zip(("outline", "patch"), small, big, strict=False):
        yield Figure(f"{name}: times as long", after.value / before.value, "", 10, LINEAR)
