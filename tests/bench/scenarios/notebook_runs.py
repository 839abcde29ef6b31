"""Notebooks, run on a warm kernel and saved."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..client import check, peak_bytes
from ..figures import KB, MIB, Figure, median
from ..rig import Rig
from . import scenario


def write(rig: Rig, sources: list[str]) -> Path:
    blank: dict[str, Any] = {"execution_count": None, "metadata": {}, "outputs": []}
    cells = [
        {"cell_type": "code", "id": f"c{index}", **blank, "source": [source]}
        for index, source in enumerate(sources)
    ]
    path = rig.folder / "work" / "bench.ipynb"
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(notebook, indent=1))
    return path


def printed(path: Path) -> list[str]:
    cells = json.loads(path.read_text())["cells"]
    return ["".join("".join(output["text"]) for output in cell["outputs"]) for cell in cells]


@scenario
def hundred_cells(rig: Rig) -> Iterator[Figure]:
    """`colab_notebook_run` of 100 trivial cells, until their outputs are in the file."""
    server = rig.warm_server()

    def run(sample: int) -> float:
        path = write(rig, [f"print({sample} + {index})" for index in range(100)])
        reply = server.call("colab_notebook_run", path=str(path))
        check(printed(path) == [f"{sample + index}\n" for index in range(100)], reply.text)
        return reply.seconds

    yield Figure("the first, which starts its kernel", run(0), "s")
    timings = [run(1 + sample) for sample in range(min(rig.samples, 10))]
    yield median("100 cells", timings, rig.round_trip, 2.0)


@scenario
def million_lines(rig: Rig) -> Iterator[Figure]:
    """A cell that prints a million lines, saved and then saved over itself."""
    server = rig.warm_server()
    worker = server.worker_pid()
    path = write(rig, ["for n in range(1_000_000): print('line', n)"])
    whole = "".join(f"line {n}\n" for n in range(1_000_000))
    for name in ("run and save", "again, over the last outputs"):
        reply = server.call("colab_notebook_run", path=str(path), timeout=600)
        check(reply.json["outputs_saved"] and printed(path) == [whole], reply.text)
        yield Figure(name, reply.seconds, "s")
    yield Figure("the reply", len(reply.line), "KB", None, 10 * KB, "the whole JSON-RPC line")
    yield Figure("the worker's peak", peak_bytes(worker), "MiB", None, 100 * MIB)
