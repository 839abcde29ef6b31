"""Notebooks, run on a warm kernel and saved."""

from collections.abc import Iterator

from ..figures import KB, MIB, Figure, median
from ..notebooks import printed, write
from ..rig import Rig
from ..server import check, peak_bytes
from . import scenario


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
