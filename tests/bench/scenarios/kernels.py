"""Loops in batches."""

from collections.abc import Iterator

from ..figures import Figure, median
from ..rig import Rig
from ..server import check
from . import scenario


@scenario
def batches(rig: Rig) -> Iterator[Figure]:
    """`colab_run_chunked` of 100 batches that do nothing, each with its checkpoint."""
    server = rig.warm_server()

    def loop(name: int) -> float:
        arguments = {"loop_code": "i", "n_iterations": 100, "batch_size": 1}
        reply = server.call("colab_run_chunked", checkpoint_name=str(name), **arguments)
        check(reply.json["completed"] == 100, reply.text)
        return reply.seconds

    yield median("100 batches", [loop(name) for name in range(5)], rig.round_trip, 2.0)
